"""Exponentials, logarithms and exact sums, from which the other formulas are built."""

import math

import numpy as np

from . import coefficients as fits
from .coefficients import LN2, LN2_LOW
from .polynomials import Precision
from .symbolic import Operand, Value, at_least, at_most, early, fma, rint, where

MANTISSA = (1 << 52) - 1
ONE = 1023 << 52
_SQRT_HALF = int(np.float64(math.sqrt(0.5)).view(np.uint64))


def two_sum(a: Value, b: Operand) -> tuple[Value, Value]:
    """a + b, and exactly what rounding took from it."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def power_of_two(k: Value) -> Value:
    """2^k for a whole float k; the power must be a normal number."""
    info = np.finfo(k.dtype)
    # Adding 2^nmant leaves the biased exponent in the low bits.
    biased = k + ((1 << info.nmant) + info.maxexp - 1)
    return (biased.view(f"u{k.dtype.itemsize}") << info.nmant).view(k.dtype)


def exponent(bits: Value) -> Value:
    """The unbiased exponent of a positive float64's bits, as a float."""
    return ((bits >> 52) | (1075 << 52)).view(np.float64) - (2**52 + 1023)


def ldexp(x: Value, k: Value) -> Value:
    """x 2^k, rounded once, for a float64 x of moderate size and any whole k."""
    k = at_most(at_least(k, -2000), 2000)
    half = rint(k * 0.5)
    return x * power_of_two(half) * power_of_two(k - half)


def _expm1_of_rest(precision: Precision, x: Value, low: Value | None, k: Value) -> Value:
    """exp(x + low - k ln 2) - 1."""
    ln2 = float(x.dtype.type(LN2))
    r, ln2_error = fma(k, -ln2, x), ln2 - LN2 - LN2_LOW
    r = early(fma(k, ln2_error, r) if low is None else r + fma(k, ln2_error, low))
    return fma(r * r, fits.EXP[precision](r), r)


def exp_parts(precision: Precision, x: Value, low: Value | None = None) -> tuple[Value, Value]:
    """(e, k) with exp(x + low) = (1 + e) 2^k, for |x| < 2000 and a `low` of rounding-error size."""
    k = rint(x * (1 / LN2))
    return _expm1_of_rest(precision, x, low, k), k


def scaled_exp(precision: Precision, x: Value, shift: Value, low: Value | None = None) -> Value:
    """exp(x + low) 2^shift, for a whole shift. It may be 0 if subnormal, and must not overflow."""
    info = np.finfo(x.dtype)
    bias = shift + (info.maxexp - 1)
    x = at_least(x, bias * -LN2)  # where the power of two has the bits of 0
    # One addition rounds x / ln 2 to a whole k, and leaves the biased exponent in the low bits.
    anchor = bias + 1.5 * 2.0**info.nmant
    biased = fma(x, 1 / LN2, anchor)
    scale = early((biased.view(f"u{x.dtype.itemsize}") << info.nmant).view(x.dtype))
    return fma(_expm1_of_rest(precision, x, low, biased - anchor), scale, scale)


def _split(x: Value) -> tuple[Value, Value]:
    """(m, k) with x = m 2^k and sqrt(1/2) <= m < sqrt(2), for a positive normal x."""
    bits = x.view(np.uint64) + (ONE - _SQRT_HALF)
    return ((bits & MANTISSA) + _SQRT_HALF).view(np.float64), exponent(bits)


def _log_parts(precision: Precision, f: Value, k: Value) -> Value:
    """log(1 + f) + k ln 2, by log(1 + f) = 2 atanh(s) with s = f / (2 + f)."""
    s = early(f / (f + 2))
    z = s * s
    series = fits.LOG[precision](z)
    if precision is not Precision.DOUBLE:
        return fma(k, LN2, s * fma(z, series, 2))
    # 2s = f - sf, so the rounding error of s reaches only the smaller term.
    return fma(k, LN2, f + fma(s, fma(z, series, -f), k * LN2_LOW))


def log_normal(precision: Precision, x: Value) -> Value:
    """log(x) for a positive normal x."""
    m, k = _split(x)
    return _log_parts(precision, m - 1, k)


def log1p_finite(precision: Precision, x: Value) -> Value:
    """log(1 + x) for a finite x > -1."""
    m, k = _split(x + 1)
    scale = power_of_two(-k)
    # m - 1 again, but from x itself, which still has the bits that 1 + x dropped.
    return _log_parts(precision, where(x < 2.0**53, fma(x, scale, scale - 1), m - 1), k)


def compensated(high: Value, low: Operand) -> Value:
    """A sum with its rounding error put back. That error is NaN once the sum is not finite."""
    return where(abs(high) < math.inf, high + low, high)
