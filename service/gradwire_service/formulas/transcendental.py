"""Exponentials, logarithms and the functions that are made from them, on their whole domains."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from gradwire._core import FLOAT32

from . import coefficients as fits
from .coefficients import LN2
from .elementary import (
    decay,
    exp,
    exp_factors,
    is_abnormal,
    log1p_finite,
    log1p_to_one,
    log_normal,
    log_pair,
    nearest_power,
    two_sum,
)
from .elements import formula_of
from .polynomials import Precision
from .symbolic import (
    Value,
    at_least,
    at_most,
    constant,
    early,
    fma,
    library,
    rarely,
    rarely_wide,
    where,
)

TANH_FLAT = 20  # from here on, it rounds to 1
_STIRLING_CONSTANT = (math.log(2 * math.pi) - 1) / 2


formula_of("exp", in_float32=True)(exp)


@formula_of("expm1", in_float32=True)
def expm1(_: Precision, x: Value) -> Value:
    """Half of it comes first, since 2^k may overflow where the result does not."""
    info = np.finfo(x.dtype)
    e, half = exp_factors(Precision.of(x.dtype), at_most(x, (info.maxexp + 0.25) * LN2), -1)
    return where(abs(x) < float(info.eps) / 4, x, fma(e, half, half - 0.5) * 2)


def _on_log_domain(argument: Value, value: Value) -> Value:
    """`value` where the argument is positive and finite, and elsewhere its logarithm."""
    outside = where(argument.equals(0), constant(-math.inf, value.dtype), math.nan)
    return where(argument > 0, where(argument < math.inf, value, argument), outside)


@formula_of("log", in_float32=True)
def log(precision: Precision, x: Value) -> Value:
    rescaled = fma(-100, LN2, log_normal(precision, x * 2.0**100))
    return rarely(is_abnormal(x), _on_log_domain(x, rescaled), log_normal(precision, x))


@formula_of("log1p", in_float32=True)
def log1p(precision: Precision, x: Value) -> Value:
    found = where(x.equals(0), x, log1p_finite(precision, x))
    return rarely(is_abnormal(x + 1), _on_log_domain(x + 1, found), found)


def _log_to_base(precision: Precision, x: Value, high: float, low: float) -> Value:
    """log(x) (high + low), so nearly right that it is exact at the base's powers."""
    if precision is Precision.SINGLE:
        return log(precision, x) * high
    first, second = log_pair(x)
    return _on_log_domain(x, fma(first, high, fma(first, low, second * high)))


@formula_of("log2")
def log2(precision: Precision, x: Value) -> Value:
    return _log_to_base(precision, x, fits.LOG2_E, fits.LOG2_E_LOW)


@formula_of("log10")
def log10(precision: Precision, x: Value) -> Value:
    return _log_to_base(precision, x, fits.LOG10_E, fits.LOG10_E_LOW)


def share_at_odds(is_smaller: Value, odds: Value) -> Value:
    """One of two shares that add up to 1, from the smaller over the larger."""
    return where(is_smaller, odds, 1.0) / (odds + 1)


@formula_of("sigmoid", in_float32=True)
def sigmoid(precision: Precision, x: Value) -> Value:
    return share_at_odds(x < 0, decay(precision, -abs(x)))


class TanhParts(NamedTuple):
    """tanh x by its addition theorem, for x = r + k ln 2 / 2, as the quotient of two sums."""

    rest: Value  # tanh r
    power: Value  # 2^k
    numerator: Value
    denominator: Value

    @classmethod
    def of(cls, x: Value) -> "TanhParts":
        x = at_most(at_least(x, -TANH_FLAT), TANH_FLAT)
        k, power = nearest_power(x, 2 / LN2)
        r = fma(k, -LN2 / 2, x)
        r = r if x.dtype == FLOAT32 else early(fma(k, -fits.LN2_LOW / 2, r))
        rest = r * fma(r * r, fits.TANH[Precision.of(x.dtype)](r * r), 1)
        more, less = power + 1, -(1 - power)  # which is -0 at 0, so that x keeps its sign
        return cls(rest, power, fma(more, rest, less), fma(less, rest, more))


@formula_of("tanh", in_float32=True)
def tanh(_: Precision, x: Value) -> Value:
    parts = TanhParts.of(x)
    return parts.numerator / parts.denominator


@formula_of("softplus", in_float32=True)
def softplus(precision: Precision, x: Value) -> Value:
    return at_least(x, 0) + log1p_to_one(precision, decay(precision, -abs(x)))


def odds_between(precision: Precision, x: Value, y: Value) -> Value:
    """exp(-|x - y|), which is 1 for equal infinities. The rounding of x - y is made good."""
    gap, error = two_sum(at_most(y, x), -at_least(x, y))
    return decay(precision, where(x.equals(y), 0.0, gap), where(gap > -800, error, 0.0))


@formula_of("logaddexp", in_float32=True)
def logaddexp(precision: Precision, x: Value, y: Value) -> Value:
    return at_least(x, y) + log1p_to_one(precision, odds_between(precision, x, y))


@formula_of("lgamma", in_float32=True)
def lgamma(precision: Precision, x: Value) -> Value:
    """Below 8, its roots at 1 and 2 times a fitted factor. From there on, Stirling's series."""
    logarithm, large = log_normal(precision, x), x >= 8
    shifts = x < (0.5 if x.dtype == FLOAT32 else 1)  # lgamma(x) = lgamma(x + 1) - log(x)
    t, shift = where(shifts, x, x - 1), where(shifts, -logarithm, 0.0)
    fit, at = (fits.LGAMMA_DIVISOR, t + 0.5) if x.dtype == FLOAT32 else (fits.LGAMMA, t)
    p, q = fit[precision].parts(at)
    ratio = where(large, 1.0, p) / where(large, x, q)
    if x.dtype == FLOAT32:  # the fit is a small part of a divisor, so its errors hardly show
        small = fma(t, t, -t) / fma(t + 1, 0.5, fma(t + 1, ratio, 1)) + shift
    else:
        small = fma(t * (t - 1), ratio, shift)  # a shift of 0 makes the value at 1 positive zero
    remainder = fma(ratio, fits.STIRLING[precision](ratio * ratio), _STIRLING_CONSTANT)
    usual = where(large, fma(x - 0.5, logarithm - 1, remainder), small)
    return rarely_wide(is_abnormal(x), partial(library, "lgamma"), [x], usual)
