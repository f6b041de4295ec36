"""The variance and the standard deviation. Both are computed in float64."""

import math
from typing import Any

from .._array.array import Array
from .._core import COMPLEX, FLOAT64, INTEGERS
from ._elementwise import hypot, sqrt, stop_gradient
from ._manipulation import as_array, to_axes
from ._reductions import Axes, mean
from ._scaling import converted, real_floating, unit_scale, widened

__all__ = ["std", "var"]


def _less_first(x: Array, axis: Axes) -> Array:
    """x less the first element of its line, which is exact where the elements are close."""
    axes = to_axes(axis, x.ndim)
    first = x[tuple(slice(1 if k in axes else None) for k in range(x.ndim))]
    return x - stop_gradient(first)


def _squared_gaps(x: Array, axis: Axes, keepdims: bool) -> Array:
    """The sum of the squared distances from the mean, in float64."""
    if x.dtype in INTEGERS and x.dtype.itemsize == 8:  # float64 holds half of one at a time
        high, low = (_less_first(widened(half), axis) for half in (x >> 32, x & 0xFFFFFFFF))
        x = high * 2.0**32 + low
    elif x.dtype == FLOAT64:  # the mean itself might round by as much as the elements differ
        x = _less_first(x, axis)
    else:
        x = widened(x)
    return ((x - mean(x, axis=axis, keepdims=True)) ** 2).sum(axis, keepdims=keepdims)


def _freedom(x: Array, axis: Axes, correction: float) -> float:
    return max(math.prod(x.shape[k] for k in to_axes(axis, x.ndim)) - float(correction), 0.0)


def var(x: Any, /, *, axis: Axes = None, correction: float = 0, keepdims: bool = False) -> Array:
    """The squared distances from the mean, summed, over their number less `correction`."""
    array = as_array(x)
    freedom = _freedom(array, axis, correction)
    if array.dtype in COMPLEX:
        parts = widened(array.real), widened(array.imag)
        real, imag = (var(p, axis=axis, correction=correction, keepdims=keepdims) for p in parts)
        variance = real + imag
    elif array.dtype == FLOAT64:
        scale = 0.5 ** (int(freedom).bit_length() // 2 + 1)  # the sum is then below the variance
        variance = _squared_gaps(array * scale, axis, keepdims) / (freedom * scale**2)
    else:
        variance = _squared_gaps(array, axis, keepdims) / freedom
    return converted(variance, real_floating(array.dtype))


def std(x: Any, /, *, axis: Axes = None, correction: float = 0, keepdims: bool = False) -> Array:
    """The square root of `var`, which need not be in range itself."""
    array = as_array(x)
    freedom = _freedom(array, axis, correction)
    if array.dtype in COMPLEX:
        parts = widened(array.real), widened(array.imag)
        root = hypot(*(std(p, axis=axis, correction=correction, keepdims=keepdims) for p in parts))
    elif array.dtype == FLOAT64:
        scale = unit_scale(array, axis)
        root = sqrt(_squared_gaps(array * scale, axis, keepdims) / freedom)
        root = root / scale.reshape(root.shape)
    else:
        root = sqrt(_squared_gaps(array, axis, keepdims) / freedom)
    return converted(root, real_floating(array.dtype))
