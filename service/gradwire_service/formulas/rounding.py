"""Rounding, signs, whole division and the bits of integers."""

import math
from collections.abc import Callable

import ml_dtypes
import numpy as np

from gradwire._core import DType

from .elements import formula_of, with_attributes
from .polynomials import Precision
from .symbolic import Value, at_least, constant, copysign, fma, library, rarely, rint, where


def _floor(x: Value) -> Value:
    nearest = rint(x)
    return where(nearest > x, nearest - 1, nearest)


def _rounding(name: str, function: Callable[[Value], Value]) -> None:
    formula_of(name, in_float32=True)(lambda _, x: function(x) if x.dtype.kind == "f" else x)


_rounding("round", rint)
_rounding("floor", _floor)
_rounding("ceil", lambda x: -_floor(-x))
_rounding("trunc", lambda x: copysign(_floor(abs(x)), x))


@formula_of("sign", in_float32=True)
def sign(_: Precision, x: Value) -> Value:
    one = constant(1, x.dtype)
    return where(x > 0, one, where(x < 0, -one, where(x.equals(0), constant(0, x.dtype), x)))


def _magnitude(x: Value) -> Value:
    """Of an integer, as uint64."""
    return where(x < 0, -x, x).view(np.uint64)


@formula_of("abs", in_float32=True)
def absolute(_: Precision, x: Value) -> Value:
    return abs(x) if x.dtype.kind == "f" else _magnitude(x).view(x.dtype)


@formula_of("_nextafter")
@with_attributes
def nextafter(dtype: DType, _: Precision, x: Value, y: Value) -> Value:
    """A step of 5/8 to 5/4 of the spacing rounds to the neighbour."""
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    eps, tiny, normal = map(float, (info.eps, info.smallest_subnormal, info.smallest_normal))
    way = where(y > x, 1.0, -1.0)
    moved = where(abs(x) <= normal, fma(way, tiny, x), fma(way * (0.625 * eps), abs(x), x))
    moved = where(abs(x).equals(math.inf), way * -float(info.max), moved)
    moved = where(x.equals(0), moved, copysign(moved, x))
    return where(x.equals(y), y, where((x < y) | (x > y), moved, math.nan))


def _truncated_remainder(x: Value, y: Value) -> Value:
    """C's fmod. A quotient under 2^52 is at most 1 too large, and leaves an exact remainder."""
    quotient = _floor(abs(x) / abs(y))
    rest = fma(-quotient, abs(y), abs(x))
    usual = copysign(where(rest < 0, rest + abs(y), rest), x)
    return rarely(~((quotient < 2.0**52) & (abs(y) < math.inf)), library("fmod", x, y), usual)


def _divided(x: Value, y: Value) -> tuple[Value, Value]:
    """The quotient and the remainder, as Python defines them."""
    if x.dtype.kind == "f":
        rest = _truncated_remainder(x, y)
        quotient = rint((x - rest) / y)
    else:
        whole = (_magnitude(x) / at_least(_magnitude(y), 1)).view(x.dtype)
        quotient = where(((x < 0) & (y > 0)) | ((x > 0) & (y < 0)), -whole, whole)
        rest = x - quotient * y
    opposed = ((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0))
    return where(opposed, quotient - 1, quotient), where(opposed, rest + y, rest)


@formula_of("floor_divide")
def floor_divide(_: Precision, x: Value, y: Value) -> Value:
    quotient = _divided(x, y)[0]
    if x.dtype.kind != "f":
        return where(y.equals(0), 0, quotient)
    ordinary = (abs(quotient) < math.inf) & (abs(y) < math.inf)
    return where(ordinary, copysign(quotient, x / y), x / y)


@formula_of("remainder")
def remainder(_: Precision, x: Value, y: Value) -> Value:
    rest = _divided(x, y)[1]
    return copysign(rest, y) if x.dtype.kind == "f" else where(y.equals(0), 0, rest)


@formula_of("bitwise_left_shift")
def left_shift(_: Precision, x: Value, y: Value) -> Value:
    count = y.view(np.uint64)
    return where(count < 64, x.view(np.uint64) << (count & 63), 0).view(x.dtype)


@formula_of("bitwise_right_shift")
def right_shift(_: Precision, x: Value, y: Value) -> Value:
    def flipped(number: Value) -> Value:
        return where(x < 0, -number - 1, number)

    count = y.view(np.uint64)
    return flipped(where(count < 64, flipped(x).view(np.uint64) >> (count & 63), 0).view(x.dtype))


@formula_of("integer_pow")
def integer_pow(_: Precision, x: Value, y: Value) -> Value:
    """By repeated squaring. y is not negative."""
    count, powers, square = y.view(np.uint64), [constant(1, x.dtype)], x
    for bit in range(64):
        powers.append(where((count & (1 << bit)).equals(0), powers[-1], powers[-1] * square))
        square = square * square
    return rarely(count > 63, powers[64], powers[6])
