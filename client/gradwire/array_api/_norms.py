"""Norms of vectors."""

import math
from typing import Any

from .._array.array import Array
from .._core import COMPLEX
from .._core.dtypes import inexact
from ._elementwise import isfinite, maximum, sqrt, stop_gradient, where
from ._manipulation import as_array, to_axes
from ._reductions import Axes
from ._scaling import DOUBLES, converted, largest, real_floating, unit_scale, widened


def _euclidean(x: Array, axis: Axes) -> Array:
    parts = [widened(part) for part in ((x.real, x.imag) if x.dtype in COMPLEX else (x,))]
    # float64 has room for the squares of every narrower dtype.
    scale = unit_scale(x, axis) if x.dtype in DOUBLES else None
    first, *others = ((part if scale is None else part * scale) ** 2 for part in parts)
    length = sqrt(sum(others, first).sum(axis, keepdims=True))
    return length if scale is None else length / scale


def _power_sum(sizes: Array, extreme: Array, axis: Axes, ord: float) -> Array:
    """(Σ sizes^ord)^(1 / ord), with the sizes taken relative to the one that counts most."""
    unit: Any = stop_gradient(where(isfinite(extreme) & (extreme > 0), extreme, 1.0))
    if ord > 1:  # a gradient passes through times the unit, so that must not be subnormal
        unit = maximum(unit, 2.0 ** (min(900 / ord, 100) - 1074))
    elif ord > -1 / 16:  # the powers are in range, and a ratio that is not might matter
        unit = 1.0
    return ((sizes / unit) ** ord).sum(axis, keepdims=True) ** (1 / ord) * unit  # type: ignore[no-any-return]


def _norm(x: Array, axis: Axes, ord: float) -> Array:
    if ord == 0:
        return (x != 0).sum(axis, keepdims=True)
    if ord == 2:
        return _euclidean(x, axis)
    if ord == 1:
        size = norm = abs(converted(x, inexact(x.dtype))).sum(axis, keepdims=True)
    elif math.isinf(ord):
        sizes = abs(converted(x, inexact(x.dtype)))
        size = norm = largest(sizes, axis) if ord > 0 else sizes.min(axis, keepdims=True)
    else:
        sizes = abs(widened(x))
        size = largest(sizes, axis) if ord > 0 or not x.size else sizes.min(axis, keepdims=True)
        norm = _power_sum(sizes, size, axis, ord)
    # At 0 the root of a square has a gradient of 0, and no finite second derivative, as a norm has.
    return where(size == 0, sqrt(size**2), norm) if x.size else norm


def vector_norm(x: Any, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Array:
    """(Σ |x|^ord)^(1 / ord) over `axis`, or over all axes. Its gradient is 0 at the origin."""
    array = as_array(x)
    norm = converted(_norm(array, axis, float(ord)), real_floating(array.dtype))
    return norm if keepdims else norm.squeeze(to_axes(axis, array.ndim)).copy()
