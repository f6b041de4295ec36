"""How a function made of several ops keeps what it computes on the way in range.

Narrow floats are computed in a wider dtype, and rounded once at the end. float64 has nothing wider,
so it is multiplied by a power of two, which changes no digit.
"""

import math
from collections.abc import Callable
from typing import Any

from .._array.array import Array
from .._array.operands import cast, to_value
from .._core import COMPLEX, FLOAT32, FLOAT64, DType
from .._core.dtypes import inexact
from . import _reductions
from ._elementwise import clip, isfinite, maximum, nextafter, stop_gradient, where
from ._reductions import Axes

DOUBLES = FLOAT64, COMPLEX[1]
_REACH = 2.0**600  # so that a scale, and a gradient times it, stay far inside float64's range


def converted(x: Any, dtype: DType) -> Array:
    return Array(cast(to_value(x), dtype))


def widened(x: Any) -> Array:
    """x in float64, or in complex128 if it is complex."""
    value = to_value(x)
    return converted(value, COMPLEX[1] if value.spec.dtype in COMPLEX else FLOAT64)


def real_floating(dtype: DType) -> DType:
    """The dtype of a norm or a variance."""
    return (FLOAT32, FLOAT64)[COMPLEX.index(dtype)] if dtype in COMPLEX else inexact(dtype)


def largest(sizes: Array, axis: Axes, keepdims: bool = True) -> Array:
    """The largest of some magnitudes, or 0 if there are none."""
    return (_reductions.max if sizes.size else _reductions.sum)(sizes, axis=axis, keepdims=keepdims)


def peak(x: Array, axis: Axes) -> Array:
    """For each line, the largest magnitude of a real or imaginary part. It has no gradient."""
    x = stop_gradient(x)
    return largest(maximum(abs(x.real), abs(x.imag)) if x.dtype in COMPLEX else abs(x), axis)


def unit_scale(x: Array, axis: Axes) -> Array:
    """For each line, a float64 power of two that takes its peak near 1, or within 2^±474 of it."""
    size = clip(widened(peak(x, axis)), 1 / _REACH, _REACH)
    last_place = nextafter(size, math.inf) - size
    return 2.0**-52 / last_place


def with_headroom(linear: Callable[[Array], Array], x: Array, bits: int) -> Array:
    """A linear function of float64 numbers, whose terms may grow by 2^bits on the way."""
    plain, scale = linear(x), 0.5 ** min(bits, 512)
    return where(isfinite(plain), plain, linear(x * scale) / scale)
