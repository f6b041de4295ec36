"""The inverse error function and its derivative, as fits in w = -log(1 - x^2)."""

import math

from . import coefficients as fits
from .coefficients import HALF_SQRT_PI, HALF_SQRT_PI_LOW
from .elementary import exp_parts, ldexp, log_normal
from .polynomials import Precision
from .symbolic import Value, at_most, copysign, fma, rarely, sqrt, where

_TAIL_ROOT = 2.5
_TAIL_GAP = math.exp(-(_TAIL_ROOT**2))


def _gap_and_w(precision: Precision, x: Value) -> tuple[Value, Value]:
    gap = fma(-x, x, 1)
    return gap, -log_normal(precision, gap)


def _inside(gap: Value, value: Value) -> Value:
    """`value` for |x| < 1, infinity at 1, and NaN beyond."""
    return where(gap > 0, value, where(gap.equals(0), math.inf, math.nan))


def erfinv(precision: Precision, x: Value) -> Value:
    gap, w = _gap_and_w(precision, x)
    # erfinv(x) / x is almost a line in w, so the fit supplies only a small correction.
    bend = fma(w, fits.ERFINV_CENTRE[precision](w), HALF_SQRT_PI_LOW)
    centre = fma(x, HALF_SQRT_PI, x * fma(w, 15 / 64, bend))
    root = sqrt(w)
    tail = root + fits.ERFINV_TAIL[precision](root - _TAIL_ROOT)
    return rarely(~(gap > _TAIL_GAP), copysign(_inside(gap, tail), x), centre)


def erfinv_grad_from_x(precision: Precision, x: Value, out_grad: Value) -> Value:
    """(sqrt(pi) / 2) exp(out^2), with exp(-out^2) = (1 - x^2) times a slowly growing fit."""
    gap, w = _gap_and_w(precision, x)
    p, q = fits.ERFINV_SLOPE_CENTRE[precision].parts(w)
    if precision is Precision.SINGLE:
        centre = HALF_SQRT_PI * q / (gap * fma(w, p, q))
    else:
        centre = HALF_SQRT_PI / fma(gap, w * (p / q), gap)
    tail = HALF_SQRT_PI / (gap * fits.ERFINV_SLOPE_TAIL[precision](sqrt(w) - _TAIL_ROOT))
    return out_grad * rarely(~(gap > _TAIL_GAP), _inside(gap, tail), centre)


def erfinv_grad_from_out(precision: Precision, out: Value, out_grad: Value) -> Value:
    """(sqrt(pi) / 2) exp(out^2); exp magnifies the square's rounding error, so that is kept."""
    size = at_most(abs(out), 40)
    square = size * size
    e, k = exp_parts(precision, square, fma(size, size, -square))
    return out_grad * ldexp(fma(e, HALF_SQRT_PI, HALF_SQRT_PI), k)
