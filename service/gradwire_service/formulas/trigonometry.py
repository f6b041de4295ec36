"""Circular and hyperbolic functions, and their inverses."""

import math

import numpy as np

from . import coefficients as fits
from .chain_rule import zero_if
from .coefficients import LN2
from .elementary import exp_factors, fast_two_sum
from .elements import formula_of
from .polynomials import Precision, polynomial
from .symbolic import (
    Operand,
    Value,
    at_most,
    constant,
    copysign,
    fma,
    library,
    rarely,
    rint,
    sqrt,
    where,
)
from .transcendental import log1p

# pi / 2 as a sum of three floats.
_HALF_PI = 1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33
_MOST_REDUCED = 2.0**30  # a larger angle needs more digits of pi, which the C library has


def _taylor_tails(precision: Precision, square: Value) -> tuple[Value, Value]:
    """(sin r - r) / r³ and (cos r - 1) / r², from r², on a quarter of a turn."""
    orders = range(1, 9 if precision is Precision.DOUBLE else 6)
    odd, even = (tuple((-1) ** n / math.factorial(2 * n + j) for n in orders) for j in (1, 0))
    return polynomial(square, odd), polynomial(square, even)


def _has_bit(whole: Value, bit: int) -> Value:
    return ~((whole + 1.5 * 2.0**52).view(np.uint64) & bit).equals(0)


def _sine(precision: Precision, x: Value, quarters: int) -> Value:
    """sin(x + quarters pi / 2)."""
    k, r = rint(x * (2 / math.pi)), x
    for part in _HALF_PI:
        r = fma(k, -part, r)
    square, quadrant = r * r, k + quarters if quarters else k
    odd, even = _taylor_tails(precision, square)
    chosen = where(_has_bit(quadrant, 1), fma(square, even, 1), fma(r * square, odd, r))
    return where(_has_bit(quadrant, 2), -chosen, chosen)


@formula_of("sin")
def sin(precision: Precision, x: Value) -> Value:
    usual = where(x.equals(0), x, _sine(precision, x, 0))
    return rarely(~(abs(x) < _MOST_REDUCED), library("sin", x), usual)


@formula_of("cos")
def cos(precision: Precision, x: Value) -> Value:
    return rarely(~(abs(x) < _MOST_REDUCED), library("cos", x), _sine(precision, x, 1))


@formula_of("tan")
def tan(precision: Precision, x: Value) -> Value:
    """The angle, its sine and its cosine each keep their rounding error, for the quotient."""
    k = rint(x * (2 / math.pi))
    rough = fma(k, -_HALF_PI[0], x)
    r = fma(k, -_HALF_PI[1], rough)
    low, square = fma(k, -_HALF_PI[2], fma(k, -_HALF_PI[1], rough - r)), r * r
    odd, even = _taylor_tails(precision, square)
    sine = fast_two_sum(r, fma(r * square, odd, low))
    cosine = fast_two_sum(constant(1), fma(square, even, -(r * low)))
    turned = _has_bit(k, 1)
    top, top_low = (where(turned, -c, s) for s, c in zip(sine, cosine, strict=True))
    bottom, bottom_low = (where(turned, s, c) for s, c in zip(sine, cosine, strict=True))
    inverse = 1 / bottom
    quotient = top * inverse
    rest = fma(-quotient, bottom_low, fma(-quotient, bottom, top) + top_low)
    usual = where(x.equals(0), x, fma(rest, inverse, quotient))
    return rarely(~(abs(x) < _MOST_REDUCED), library("tan", x), usual)


def _from_right_angles(count: Value, factor: Operand, first: Value, rest: Value) -> Value:
    """count pi / 2 + factor (first + rest), where `rest` is the smaller."""
    total, error = fast_two_sum(count * _HALF_PI[0], first * factor)
    return total + fma(factor, rest, fma(count, _HALF_PI[1], error))


def _arcsine_terms(precision: Precision, x: Value) -> tuple[Value, Value, Value]:
    """Whether |x| > 1/2, and two terms that add up to asin |x| or, if so, to acos |x| / 2."""
    outer = abs(x) > 0.5
    square = where(outer, fma(abs(x), -0.5, 0.5), x * x)
    sine = where(outer, sqrt(square), abs(x))
    return outer, sine, sine * square * fits.ASIN[precision](square)


@formula_of("asin")
def asin(precision: Precision, x: Value) -> Value:
    outer, *terms = _arcsine_terms(precision, x)
    return copysign(_from_right_angles(where(outer, 1.0, 0.0), where(outer, -2.0, 1.0), *terms), x)


@formula_of("acos")
def acos(precision: Precision, x: Value) -> Value:
    outer, *terms = _arcsine_terms(precision, x)
    sign = copysign(1, x)
    return _from_right_angles(where(outer, 1 - sign, 1.0), sign * where(outer, 2.0, -1.0), *terms)


@formula_of("atan2")
def atan2(precision: Precision, y: Value, x: Value) -> Value:
    """The angle from the nearest axis or diagonal, whose tangent is at most 5/8."""
    steep, leftward = abs(y) > abs(x), x.view(np.int64) < 0
    small, large = where(steep, abs(x), abs(y)), where(steep, abs(y), abs(x))
    diagonal, scale = (small >= large * 0.625) & (large > 0), where(large > 1e300, 0.5, 1.0)
    rise = where(diagonal, (small - large) * scale, small)
    run = where(diagonal, fma(small, scale, large * scale), large)
    tangent, count = zero_if(small.equals(large), rise / run), where(diagonal, 0.5, 0.0)
    for mirrored, around in (steep, 1), (leftward, 2):
        tangent, count = where(mirrored, -tangent, tangent), where(mirrored, around - count, count)
    square = tangent * tangent
    rest = fma(tangent * square, fits.ATAN[precision](square), count * _HALF_PI[1])
    return copysign(fma(count, _HALF_PI[0], tangent + rest), y)


@formula_of("atan")
def atan(precision: Precision, x: Value) -> Value:
    return atan2(precision, x, constant(1))


@formula_of("hypot")
def hypot(_: Precision, x: Value, y: Value) -> Value:
    size = abs(x) + abs(y)
    scale = where(size > 2.0**500, 2.0**-600, where(size < 2.0**-500, 2.0**600, 1.0))
    a, b = x * scale, y * scale
    infinite = abs(x).equals(math.inf) | abs(y).equals(math.inf)
    return where(infinite, math.inf, sqrt(fma(a, a, b * b)) / scale)


def _sixteenths(x: Value) -> tuple[Value, Value]:
    """exp |x| / 16 and expm1 |x| / 16, which are finite wherever cosh x is."""
    e, scale = exp_factors(Precision.DOUBLE, at_most(abs(x), 711), -4)
    return fma(e, scale, scale), fma(e, scale, scale - 1 / 16)


@formula_of("sinh")
def sinh(_: Precision, x: Value) -> Value:
    whole, less_one = _sixteenths(x)
    return where(abs(x) < 2.0**-30, x, copysign(fma(less_one, 8, less_one / whole * 0.5), x))


@formula_of("cosh")
def cosh(_: Precision, x: Value) -> Value:
    whole = _sixteenths(x)[0]
    return fma(whole, 8, (1 / 32) / whole)


def _hyperbolic_angle(precision: Precision, size: Value, expm1: Value) -> Value:
    """log1p(expm1). If the sinh or cosh is large, its `size` is enough, and expm1 may overflow."""
    large = size > 2.0**28
    return log1p(precision, where(large, size - 1, expm1)) + where(large, LN2, 0.0)


@formula_of("asinh")
def asinh(precision: Precision, x: Value) -> Value:
    size = abs(x)
    expm1 = fma(size, size / (sqrt(fma(x, x, 1)) + 1), size)
    return copysign(_hyperbolic_angle(precision, size, expm1), x)


@formula_of("acosh")
def acosh(precision: Precision, x: Value) -> Value:
    excess = where(x < 1, math.nan, x - 1)
    return _hyperbolic_angle(precision, x, excess + sqrt(fma(excess, excess, excess * 2)))


@formula_of("atanh")
def atanh(precision: Precision, x: Value) -> Value:
    return copysign(log1p(precision, abs(x) * 2 / (1 - abs(x))) * 0.5, x)
