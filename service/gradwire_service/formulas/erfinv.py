"""The inverse error function and its derivative, as fits in w = -log(1 - x^2).

A single result needs no logarithm: its fits are in the gap 1 - x^2, and in the tails its root.
"""

import functools
import math

from . import coefficients as fits
from .chain_rule import Guard, Scaled, chain, masked, unguarded
from .coefficients import HALF_SQRT_PI, HALF_SQRT_PI_LOW
from .elementary import exp_parts, log_normal, power_of_two
from .elements import formula_of
from .polynomials import Precision
from .symbolic import Value, at_most, copysign, early, fma, rarely, sqrt, where

_TAIL_ROOT = 2.5
TAIL_GAP = math.exp(-(_TAIL_ROOT**2))


def _tail(gap: Value, tail: Value) -> Value:
    """`tail` gives way to infinity at |x| = 1, and to NaN beyond."""
    return where(gap > 0, tail, where(gap.equals(0), math.inf, math.nan))


def _unless_tail(gap: Value, tail: Value, centre: Value) -> Value:
    return rarely(~(gap > TAIL_GAP), tail, centre)


@formula_of("erfinv")
def erfinv(precision: Precision, x: Value) -> Value:
    gap = fma(-x, x, 1)
    if precision is Precision.SINGLE:
        tail = fits.ERFINV_TAIL_IN_ROOT[precision](sqrt(gap))
        p, q = fits.ERFINV_IN_GAP[precision].adapted_parts(gap)
        return x * _unless_tail(gap, _tail(gap, tail), p / q)
    w = -early(log_normal(precision, gap))
    # erfinv(x) / x is almost a line in w, so the fit supplies only a small correction. The
    # constant is split into two positive parts, so that -0 keeps its sign.
    bend = fma(w, fits.ERFINV_CENTRE[precision](w), HALF_SQRT_PI_LOW + 2.0**-53)
    centre = fma(x, HALF_SQRT_PI - 2.0**-53, x * fma(w, 15 / 64, bend))
    root = sqrt(w)
    far = _tail(gap, root + fits.ERFINV_TAIL[precision](root - _TAIL_ROOT))
    return _unless_tail(gap, copysign(far, x), centre)


@formula_of("_erfinv_grad")
def product_from_x(
    precision: Precision, x: Value, out_grad: Value, guard: Guard = unguarded
) -> Value:
    """(sqrt(pi) / 2) exp(out^2), with exp(-out^2) = (1 - x^2) times a slowly growing fit."""
    gap = fma(-x, x, 1)
    if precision is Precision.SINGLE:
        both = (
            fits.ERFINV_SLOPE_TAIL_IN_ROOT[precision].parts(sqrt(gap)),
            fits.ERFINV_SLOPE_IN_GAP[precision].adapted_parts(gap),
        )
        tail, centre = (p / (gap * q) for p, q in both)
    else:
        w = -early(log_normal(precision, gap))
        centre = HALF_SQRT_PI / fma(gap, w * fits.ERFINV_SLOPE_CENTRE[precision](w), gap)
        tail = HALF_SQRT_PI / (gap * fits.ERFINV_SLOPE_TAIL[precision](sqrt(w) - _TAIL_ROOT))
    return out_grad * _unless_tail(gap, guard(_tail(gap, tail), out_grad), centre)


@formula_of("_erfinv_grad_from_out")
def product_from_out(
    precision: Precision, out: Value, out_grad: Value, guard: Guard = unguarded
) -> Value:
    """(sqrt(pi) / 2) exp(out^2); exp magnifies the square's rounding error, so that is kept."""

    def derivative(size: Value) -> Scaled:
        square = size * size
        e, k = exp_parts(precision, square, fma(size, size, -square))
        return Scaled(fma(e, HALF_SQRT_PI, HALF_SQRT_PI), k)

    usual = derivative(out)
    product = out_grad * (usual.mantissa * power_of_two(usual.exponent))
    far = chain(derivative(at_most(abs(out), 40)), out_grad)
    return rarely(~(abs(out) < 26), guard(far, out_grad), product)


erfinv_grad_from_x = functools.partial(product_from_x, guard=masked)
erfinv_grad_from_out = functools.partial(product_from_out, guard=masked)
formula_of("_erfinv_grad_of_x")(erfinv_grad_from_x)
formula_of("_erfinv_grad_of_out")(erfinv_grad_from_out)
