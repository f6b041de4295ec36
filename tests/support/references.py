"""The ops that NumPy or SciPy defines a little differently, written with gradwire's conventions.

Each raises ValueError, IndexError or OverflowError where the op refuses its arguments.
"""

import numpy as np
from scipy import special


def as_line(x):
    """A 0-d tensor has axes 0 and -1."""
    return np.atleast_1d(x)


def reduction(function):
    def reference(x, axis=None, keepdim=False):
        axes = tuple(np.atleast_1d(axis)) if axis not in (None, []) else None
        out = function(as_line(x), axis=axes, keepdims=keepdim)
        return out if x.ndim else out.reshape(())

    return reference


def scan(ufunc):
    def reference(x, axis=None, exclusive=False, reverse=False, dim=None):
        axis = dim if axis is None else axis
        lines = np.moveaxis(x.ravel() if axis is None else as_line(x), axis or 0, 0)
        lines = lines[:: -1 if reverse else 1]
        if exclusive:
            lines = np.concatenate([np.full_like(lines[:1], ufunc.identity), lines[:-1]])
        out = np.moveaxis(ufunc.accumulate(lines)[:: -1 if reverse else 1], 0, axis or 0)
        return out if axis is None else out.reshape(x.shape)

    return reference


def diag(x, offset=0, padding_value=0):
    if x.ndim == 2:
        return np.diagonal(x, max(-99, min(offset, 99)))
    if abs(offset) > 99:
        raise ValueError("too large")
    return np.where(
        np.diag(np.ones(as_line(x).shape, bool), offset), np.diag(as_line(x), offset), padding_value
    )


def reshape(x, shape):
    if min(shape, default=0) < -1:  # NumPy reads any negative size as the rest
        raise ValueError("a negative size")
    kept = [x.shape[k] if n == 0 and x.size and k < x.ndim else n for k, n in enumerate(shape)]
    return x.reshape(kept)


def softmax(x, axis=-1):
    return np.exp(as_line(x) - np.logaddexp.reduce(as_line(x), axis, keepdims=True)).reshape(
        x.shape
    )


def sliced(x, axes, starts, ends, strides=None):
    np.lib.array_utils.normalize_axis_tuple(axes, x.ndim)
    for axis, *part in zip(axes, starts, ends, strides or [1] * len(axes), strict=True):
        x = x[(slice(None),) * (axis % x.ndim) + (slice(*part),)]
    return x


def take(x, indices, axis=None):
    """An empty result reads no index."""
    if axis is not None and 0 in np.delete(as_line(x).shape, axis):
        return np.take(np.insert(x, [0], 0, axis), 0 * indices, axis)
    return np.take(x, indices, axis)


def polygamma(x, n):
    if not 0 <= n <= 8:
        raise ValueError("not an order that is served")
    return special.polygamma(n, x)
