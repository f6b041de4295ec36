"""Elementary and special functions on their whole domains."""

import math

from . import coefficients as fits
from . import symbolic
from .coefficients import LN2
from .elementary import exp_parts, ldexp, log1p_finite, log_normal, power_of_two, scaled_exp
from .elements import formula_of
from .polynomials import Precision
from .symbolic import Value, at_least, at_most, constant, copysign, fma, library, rarely, where

_STIRLING_CONSTANT = (math.log(2 * math.pi) - 1) / 2


@formula_of("exp")
def exp(precision: Precision, x: Value) -> Value:
    if precision is Precision.SINGLE:  # float64's subnormals do not matter
        return scaled_exp(precision, at_most(x, 700), constant(0))
    e, k = exp_parts(precision, at_most(at_least(x, -800), 800))
    return ldexp(e + 1, k)


@formula_of("expm1")
def expm1(_: Precision, x: Value) -> Value:
    # The single fit is exact enough beside 1 + e, but not beside e alone.
    e, k = exp_parts(Precision.DOUBLE, at_most(at_least(x, -50), 800))
    scale = power_of_two(at_most(k, 60))
    return where(k < 60, where(x.equals(0), x, fma(e, scale, scale - 1)), ldexp(e + 1, k))


def _logarithm(argument: Value, value: Value) -> Value:
    """`value` where the argument is positive and finite."""
    outside = where(argument.equals(0), -math.inf, math.nan)
    return where(argument > 0, where(argument < math.inf, value, argument), outside)


@formula_of("log")
def log(precision: Precision, x: Value) -> Value:
    subnormal = x < 2.0**-1022
    scaled = log_normal(precision, x * where(subnormal, 2.0**64, 1.0))
    return _logarithm(x, scaled - where(subnormal, 64 * LN2, 0.0))


@formula_of("log1p")
def log1p(precision: Precision, x: Value) -> Value:
    return where(x.equals(0), x, _logarithm(x + 1, log1p_finite(precision, x)))


@formula_of("sqrt", in_float32=True)
def sqrt(_: Precision, x: Value) -> Value:
    return symbolic.sqrt(x)


@formula_of("sigmoid")
def sigmoid(precision: Precision, x: Value) -> Value:
    small = exp(precision, -abs(x))
    return where(x < 0, small, 1.0) / (small + 1)


@formula_of("tanh")
def tanh(precision: Precision, x: Value) -> Value:
    e = expm1(precision, abs(x) * -2)
    return copysign(e / (e + 2), x)


@formula_of("softplus")
def softplus(precision: Precision, x: Value) -> Value:
    return at_least(x, 0) + log1p_finite(precision, exp(precision, -abs(x)))


@formula_of("erf")
def erf(precision: Precision, x: Value) -> Value:
    if precision is Precision.SINGLE:
        x = at_most(at_least(x, -4), 4)  # from there on, it rounds to 1
        return x * fits.ERF[precision](x * x)
    return library("erf", x)


@formula_of("lgamma")
def lgamma(precision: Precision, x: Value) -> Value:
    """Below 8, its roots at 1 and 2 times a fitted factor. From there on, Stirling's series."""
    logarithm, below_one = log_normal(precision, x), x < 1
    t = where(below_one, x, x - 1)  # lgamma(x) = lgamma(x + 1) - log(x)
    p, q = fits.LGAMMA[precision].parts(t)
    large = x >= 8
    ratio = where(large, 1.0, p) / where(large, x, q)
    # Adding 0 makes the value at 1 positive zero.
    small = fma(t * (t - 1), ratio, where(below_one, -logarithm, 0.0))
    remainder = fma(ratio, fits.STIRLING[precision](ratio * ratio), _STIRLING_CONSTANT)
    usual = where(large, fma(x - 0.5, logarithm - 1, remainder), small)
    return rarely(~((x >= 2.0**-1022) & (x < math.inf)), library("lgamma", x), usual)
