"""The digamma function and its derivative."""

import math

from . import coefficients as fits
from .coefficients import DIGAMMA_ROOT, DIGAMMA_ROOT_LOW, LN2
from .elementary import log1p_finite
from .polynomials import Precision
from .symbolic import Value, at_most, fma, rarely, rint, where

# The fitted ratios are constant from here on, and their polynomials have not yet overflowed.
_FLAT = 2.0**64


def _positive(precision: Precision, x: Value) -> Value:
    """psi(x) = log1p(t / 2) + K(x) t / x, where t = x - root and K stays within 2% of ln 2.

    Both terms have the sign of t, so nothing cancels, beside the root or anywhere else.
    """
    logarithm = log1p_finite(precision, (x - DIGAMMA_ROOT) * 0.5 - DIGAMMA_ROOT_LOW / 2)
    near = at_most(x, _FLAT)
    t = near - DIGAMMA_ROOT
    p, q = fits.DIGAMMA[precision].parts(near)
    if precision is Precision.SINGLE:
        rest = (t - DIGAMMA_ROOT_LOW) * fma(q, LN2, p) / (near * q)
    else:
        small = fma(t - DIGAMMA_ROOT_LOW, p / q, -DIGAMMA_ROOT_LOW * LN2)
        rest = fma(t, LN2, small) / near
    return where(x < math.inf, logarithm + rest, x)


def digamma(precision: Precision, x: Value) -> Value:
    """For x < 0, psi(x) = psi(1 - x) - pi cot(pi x)."""
    negative = x < 0
    # The two terms cancel at the negative roots, so a single result needs double terms too.
    mirrored = _positive(Precision.DOUBLE, where(negative, 1 - x, x))
    r = x - rint(x)
    cotangent = fma(-r, fits.COTANGENT[Precision.DOUBLE](r * r), 1 / r)
    reflected = where(r.equals(0), math.nan, mirrored - cotangent)
    direct = mirrored if precision is Precision.DOUBLE else _positive(precision, x)
    return rarely(negative, reflected, direct)


def trigamma(precision: Precision, x: Value) -> Value:
    """(1 / x + 1 / x^2) times a factor near 1; for x < 0, (pi / sin pi x)^2 - psi'(1 - x)."""
    negative = x < 0
    y = where(negative, 1 - x, abs(x))
    inverse = 1 / y
    direct = fma(inverse, inverse, inverse) * (fits.TRIGAMMA[precision](at_most(y, _FLAT)) + 1)
    r = x - rint(x)
    pole = 1 / r
    return rarely(negative, fma(pole, pole, fits.COSECANT[precision](r * r) - direct), direct)


def digamma_grad(precision: Precision, x: Value, out_grad: Value) -> Value:
    return out_grad * trigamma(precision, x)
