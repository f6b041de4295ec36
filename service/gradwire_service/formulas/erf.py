"""The error function, its complement and the normal distribution function, with their rules."""

import math

from gradwire._core import FLOAT32

from . import coefficients as fits
from .chain_rule import Scaled, chain_unless, magnifies_underflow
from .elementary import decay
from .elements import formula_of
from .polynomials import Precision
from .symbolic import Value, at_least, at_most, constant, copysign, early, fma, sqrt, where

PEAK_DENSITY = 0.3989422804014327  # 1 / sqrt(2 pi)


def _size(x: Value) -> Value:
    """|x|, but no more than where every bell has underflowed."""
    return at_most(abs(x), 40)


def _log_of_bell(size: Value, rate: float) -> tuple[Value, Value]:
    """-rate size², and its rounding error, which exp would magnify. The rate is a power of two."""
    factor = size * -rate
    return factor * size, fma(factor, size, -(factor * size))


def bell(precision: Precision, x: Value, rate: float) -> Value:
    """exp(-rate x²)."""
    return decay(precision, *_log_of_bell(_size(x), rate))


def _upper_erfc(precision: Precision, x: Value) -> Value:
    """erfc(|x|). The fit is a small part of the divisor, so its rounding errors hardly show."""
    size = _size(x)
    divisor = fma(size, 1.5, fma(size, early(fits.ERFC[precision](size)), 1))
    return bell(precision, x, 1) / divisor


@formula_of("erfc", in_float32=True)
def erfc(precision: Precision, x: Value) -> Value:
    tail = _upper_erfc(precision, x)
    return where(x < 0, 2 - tail, tail)


@formula_of("ndtr", in_float32=True)
def ndtr(precision: Precision, x: Value) -> Value:
    size = _size(x)
    divisor = fma(size, 2, fma(size, early(fits.NDTR[precision](size)), 2))
    tail = bell(precision, x, 0.5) / divisor
    return where(x > 0, 1 - tail, tail)


@formula_of("erf", in_float32=True)
def erf(precision: Precision, x: Value) -> Value:
    if x.dtype == FLOAT32:  # as the sine of an angle, it damps the errors of its tangent near 1
        x = at_most(at_least(x, -4), 4)
        tangent = fma(x, fits.ERF_TANGENT[precision](x * x), x)
        return tangent / sqrt(fma(tangent, tangent, 1))
    central = early(fma(x, fits.ERF[Precision.DOUBLE](x * x), x))
    return where(abs(x) < 1, central, copysign(1 - _upper_erfc(precision, x), x))


def _bell_grad(precision: Precision, x: Value, out_grad: Value, rate: float, peak: float) -> Value:
    def scaled(x: Value) -> Scaled:
        high, low = _log_of_bell(at_most(abs(x), 80), rate)
        found = Scaled.exp(precision, where(abs(x) < math.inf, high, -abs(x)), low)
        return found * Scaled(constant(peak), constant(0))

    derivative = bell(precision, x, rate) * peak
    return chain_unless(magnifies_underflow(derivative, out_grad), derivative, scaled, x, out_grad)


@formula_of("_erf_grad", in_float32=True)
def erf_grad(precision: Precision, x: Value, out_grad: Value) -> Value:
    return _bell_grad(precision, x, out_grad, 1, 2 * fits.INVERSE_SQRT_PI)


@formula_of("_ndtr_grad", in_float32=True)
def ndtr_grad(precision: Precision, x: Value, out_grad: Value) -> Value:
    return _bell_grad(precision, x, out_grad, 0.5, PEAK_DENSITY)
