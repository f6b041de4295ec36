"""Exponentials, logarithms and exact sums, from which the other formulas are built."""

import math

import numpy as np

from gradwire._core import FLOAT32

from . import coefficients as fits
from .coefficients import LN2, LN2_LOW
from .polynomials import Precision, horner
from .symbolic import Operand, Value, at_least, at_most, constant, early, fma, rint, where

MANTISSA, EXPONENT = (1 << 52) - 1, 0x7FF << 52
ONE = 1023 << 52
_SQRT_HALF = int(np.float64(math.sqrt(0.5)).view(np.uint64))
_TWO_THIRDS = int(np.float32(2 / 3).view(np.uint32))


def two_sum(a: Value, b: Operand) -> tuple[Value, Value]:
    """a + b, and exactly what rounding took from it."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def _bits(x: Value) -> Value:
    return x.view(f"u{x.dtype.itemsize}")


def is_abnormal(x: Value) -> Value:
    """Whether x is anything but a positive normal number."""
    least = 1 << np.finfo(x.dtype).nmant  # adding it carries infinity's bits into the sign
    return (_bits(x) + least).view(f"i{x.dtype.itemsize}") < 2 * least


def power_of_two(k: Value) -> Value:
    """2^k for a whole float k; the power must be a normal number."""
    info = np.finfo(k.dtype)
    # Adding 2^nmant leaves the biased exponent in the low bits.
    biased = k + ((1 << info.nmant) + info.maxexp - 1)
    return (_bits(biased) << info.nmant).view(k.dtype)


def exponent(bits: Value) -> Value:
    """The unbiased exponent of a positive float64's bits, as a float."""
    return ((bits >> 52) | (1075 << 52)).view(np.float64) - (2**52 + 1023)


def ldexp(x: Value, k: Value) -> Value:
    """x 2^k, rounded once, for a float64 x of moderate size and any whole k."""
    k = at_most(at_least(k, -2000), 2000)
    half = rint(k * 0.5)
    return x * power_of_two(half) * power_of_two(k - half)


def _rest(x: Value, low: Value | None, k: Value) -> Value:
    """x + low - k ln 2."""
    ln2 = float(x.dtype.type(LN2))
    r, ln2_error = fma(k, -ln2, x), ln2 - LN2 - LN2_LOW
    return early(fma(k, ln2_error, r) if low is None else r + fma(k, ln2_error, low))


def _rounded(x: Value, factor: float, bias: Operand) -> tuple[Value, Value]:
    """The whole k that is nearest to x factor, and a word whose low bits are k + bias."""
    anchor = bias + 1.5 * 2.0 ** np.finfo(x.dtype).nmant  # adding it rounds to a whole number
    biased = fma(x, factor, anchor)
    return biased - anchor, _bits(biased)


def nearest_power(x: Value, factor: float) -> tuple[Value, Value]:
    """That k, and 2^k, which must be a normal number."""
    info = np.finfo(x.dtype)
    k, word = _rounded(x, factor, info.maxexp - 1)
    return k, early((word << info.nmant).view(x.dtype))


def _reduced(x: Value, low: Value | None, bias: Operand) -> tuple[Value, Value]:
    """r = x + low - k ln 2 for the nearest whole k, and a word whose low bits are k + bias."""
    k, word = _rounded(x, 1 / LN2, bias)
    return _rest(x, low, k), word


def _expm1_near_zero(precision: Precision, r: Value) -> Value:
    return fma(r * r, fits.EXP[precision](r), r)


def _exp_near_zero(precision: Precision, r: Value, scale: float = 1) -> Value:
    return fma(fma(fits.EXP[precision].times(scale)(r), r, scale), r, scale)


def exp_parts(precision: Precision, x: Value, low: Value | None = None) -> tuple[Value, Value]:
    """(e, k) with exp(x + low) = (1 + e) 2^k, for |x| < 4000 and a `low` of rounding-error size."""
    k = rint(x * (1 / LN2))
    return _expm1_near_zero(precision, _rest(x, low, k)), k


def exp_factors(
    precision: Precision, x: Value, shift: Operand = 0, low: Value | None = None
) -> tuple[Value, Value]:
    """(e, s) with `scaled_exp` = (1 + e) s, where s is a power of two or 0."""
    info = np.finfo(x.dtype)
    bias = shift + (info.maxexp - 1)
    r, power = _reduced(at_least(x, bias * -LN2), low, bias)  # there, s has the bits of 0
    return _expm1_near_zero(precision, r), early((power << info.nmant).view(x.dtype))


def scaled_exp(precision: Precision, x: Value, shift: Value, low: Value | None = None) -> Value:
    """exp(x + low) 2^shift, for a whole shift. It may be 0 if subnormal, and must not overflow."""
    e, scale = exp_factors(precision, x, shift, low)
    return fma(e, scale, scale)


def _short_of_underflow(x: Value) -> Value:
    """x, but no less than where its exponential is a quarter of the least subnormal number."""
    info = np.finfo(x.dtype)
    return at_least(x, (info.minexp - info.nmant - 2) * LN2)


def exp(precision: Precision, x: Value, low: Value | None = None) -> Value:
    """exp(x + low), within 1 ULP. 2^k comes as two factors, so that each is a normal number."""
    info = np.finfo(x.dtype)
    x = at_most(_short_of_underflow(x), info.maxexp * LN2 + 1)
    r, power = _reduced(x, low, 2 * (info.maxexp - 1))
    half = (power >> 1) << info.nmant
    other_half = (power << info.nmant) - half
    return _exp_near_zero(precision, r) * half.view(x.dtype) * other_half.view(x.dtype)


def decay(precision: Precision, x: Value, low: Value | None = None) -> Value:
    """`exp` for x <= 0, where one of those factors can be a constant inside the polynomial."""
    info, shift = np.finfo(x.dtype), 64
    r, power = _reduced(_short_of_underflow(x), low, info.maxexp - 1 + shift)
    return _exp_near_zero(precision, r, 2.0**-shift) * (power << info.nmant).view(x.dtype)


def _split(x: Value) -> tuple[Value, Value]:
    """(m, k) with x = m 2^k and sqrt(1/2) <= m < sqrt(2), for a positive normal x."""
    bits = x.view(np.uint64) + (ONE - _SQRT_HALF)
    return ((bits & MANTISSA) + _SQRT_HALF).view(np.float64), exponent(bits)


def _split_finite(x: Value) -> tuple[Value, Value]:
    """`_split` for an x that may be subnormal."""
    subnormal = x < 2.0**-1022
    m, k = _split(where(subnormal, x * 2.0**64, x))
    return m, k - where(subnormal, 64.0, 0.0)


def _log_parts(precision: Precision, f: Value, k: Value) -> Value:
    """log(1 + f) + k ln 2, by log(1 + f) = 2 atanh(s) with s = f / (2 + f)."""
    s = early(f / (f + 2))
    z = s * s
    series = fits.LOG[precision](z)
    if precision is not Precision.DOUBLE:
        return fma(k, LN2, s * fma(z, series, 2))
    # 2s = f - sf, so the rounding error of s reaches only the smaller term.
    return fma(k, LN2, f + fma(s, fma(z, series, -f), k * LN2_LOW))


def _exponent_field(x: Value) -> Value:
    """k in a float32's exponent field, where x = m 2^k and 2/3 <= m < 4/3."""
    return (_bits(x) - _TWO_THIRDS) & 0xFF800000


def _log_in_float32(f: Value, field: Value) -> Value:
    """`_log_parts` for an m in that range, where the last sum is exact if its terms cancel most."""
    s = f / (f + 2)
    near_one = fma(s, fma(s * s, fits.LOG_WIDER[Precision.SINGLE](s * s), -f), f)
    return fma(field.view(np.int32).astype(FLOAT32), LN2 * 2.0**-23, near_one)


def log_normal(precision: Precision, x: Value) -> Value:
    """log(x) for a positive normal x."""
    if x.dtype == FLOAT32:
        field = _exponent_field(x)
        return _log_in_float32((_bits(x) - field).view(FLOAT32) - 1, field)
    m, k = _split(x)
    return _log_parts(precision, m - 1, k)


def log_finite(precision: Precision, x: Value) -> Value:
    """log(x) for a positive finite float64."""
    m, k = _split_finite(x)
    return _log_parts(precision, m - 1, k)


def _less_one(x: Value, field: Value) -> Value:
    """m - 1, where 1 + x = m 2^k and `field` has k. It uses the bits of x that 1 + x drops."""
    scaled, four = ((_bits(each) - field).view(x.dtype) for each in (x, constant(4, x.dtype)))
    return scaled + fma(four, 0.25, -1)  # 2^-k itself may not be normal


def log1p_finite(precision: Precision, x: Value) -> Value:
    """log(1 + x) for a finite x > -1."""
    if x.dtype == FLOAT32:
        field = _exponent_field(x + 1)
        return _log_in_float32(_less_one(x, field), field)
    biased = _bits(x + 1) + (ONE - _SQRT_HALF)
    return _log_parts(precision, _less_one(x, (biased & EXPONENT) - ONE), exponent(biased))


def log1p_to_one(precision: Precision, x: Value) -> Value:
    """log(1 + x) for x from 0 to 1."""
    if x.dtype == FLOAT32:  # the even and the odd terms would cancel, if they were added apart
        return fma(x * x, horner(x, fits.LOG1P_TO_ONE[precision].numerator), x)
    halved = x > math.sqrt(2) - 1
    return _log_parts(precision, where(halved, fma(x, 0.5, -0.5), x), where(halved, 1.0, 0.0))


def fast_two_sum(larger: Value, smaller: Value) -> tuple[Value, Value]:
    """`two_sum`, where it is known which term is the larger."""
    total = larger + smaller
    return total, (larger - total) + smaller


def log_pair(x: Value) -> tuple[Value, Value]:
    """log(x) as a sum of two float64s, to 63 bits, for a positive finite x.

    It is k ln 2 + 2s + 2s³ / 3 + …, and the rounding errors of those three terms are kept.
    """
    m, k = _split_finite(x)
    f, inverse = m - 1, 1 / (m + 1)
    s = early(f * inverse)
    s_low = fma(-s, f, fma(s, -2, f)) * inverse
    z = s * s
    cube = s * z
    cube_low = fma(s, fma(s, s, -z), fma(s, z, -cube))
    term = cube * (2 / 3)
    tail = fma(z, fits.LOG_TAIL[Precision.DOUBLE](z), 2.0**-53 / 3)  # with what 2 / 3 lacks
    low = fma(cube, tail, fma(cube_low, 2 / 3, fma(cube, 2 / 3, -term)))
    low = fma(s_low * 2, fma(z, z + 1, 1), low)
    ln2 = round(LN2 * 2**40) / 2**40  # whose product with k is exact
    high, first_error = fast_two_sum(k * ln2, s * 2)
    high, second_error = fast_two_sum(high, term)
    low += fma(k, LN2 - ln2 + LN2_LOW, first_error + second_error)
    high, low = fast_two_sum(high, low)
    return early(high), early(low)


def compensated(high: Value, low: Operand) -> Value:
    """A sum with its rounding error put back. That error is NaN once the sum is not finite."""
    return where(abs(high) < math.inf, high + low, high)
