"""The digamma function and its derivative."""

import math

from . import coefficients as fits
from .chain_rule import Guard, masked, unguarded
from .coefficients import DIGAMMA_ROOT, DIGAMMA_ROOT_LOW, LN2
from .elementary import log1p_finite, log_normal
from .elements import formula_of
from .polynomials import Precision
from .symbolic import Value, at_most, early, fma, rarely, rint, where

# The fitted ratios are constant from here on, and their polynomials have not yet overflowed.
_FLAT = 2.0**64
_PAST_FLOAT32 = 2.0**128
# Guarded terms leave a single result its precision unless they cancel to less than this.
CANCELLED = 2.0**-9


def _positive(x: Value) -> Value:
    """psi(x) = log1p(t / 2) + K(x) t / x, where t = x - root and K stays within 2% of ln 2.

    Both terms have the sign of t, so nothing cancels, beside the root or anywhere else.
    """
    half = (x - DIGAMMA_ROOT) * 0.5 - DIGAMMA_ROOT_LOW / 2
    logarithm = early(log1p_finite(Precision.DOUBLE, half))
    near = at_most(x, _FLAT)
    t = near - DIGAMMA_ROOT
    ratio = early(fits.DIGAMMA[Precision.DOUBLE](near))
    small = fma(t - DIGAMMA_ROOT_LOW, ratio, -DIGAMMA_ROOT_LOW * LN2)
    return where(x < math.inf, logarithm + fma(t, LN2, small) / near, x)


def _positive_float32(precision: Precision, x: Value) -> Value:
    """The same for an x of float32's range, in which none comes within 2^-27 of the root."""
    logarithm = log_normal(precision, fma(x, 0.5, 1 - DIGAMMA_ROOT / 2))
    near = at_most(x, _PAST_FLOAT32 if precision is Precision.SINGLE else _FLAT)
    p, q = fits.DIGAMMA[precision].plus(LN2).parts(near)
    t = (x if precision is Precision.SINGLE else near) - DIGAMMA_ROOT
    return logarithm + early(t * p) / early(near * q)


def _reflected(precision: Precision, x: Value, mirrored: Value) -> Value:
    """psi(x) = psi(1 - x) - pi cot(pi x)."""
    r = x - rint(x)
    cotangent = fma(-r, fits.COTANGENT[precision](r * r), 1 / r)
    return where(r.equals(0), math.nan, early(mirrored) - cotangent)


@formula_of("digamma")
def digamma(precision: Precision, x: Value) -> Value:
    negative = x < 0
    if precision is Precision.DOUBLE:
        mirrored = _positive(where(negative, 1 - x, x))
        return rarely(negative, _reflected(precision, x, mirrored), mirrored)
    guarded = _reflected(Precision.GUARDED, x, _positive_float32(Precision.GUARDED, 1 - x))
    double = _reflected(Precision.DOUBLE, x, _positive(1 - x))
    reflected = rarely(negative & (abs(guarded) < CANCELLED), double, guarded)
    return rarely(negative, reflected, _positive_float32(precision, x))


def _trigamma_branches(precision: Precision, x: Value) -> tuple[Value, Value, Value]:
    """What `rarely` takes. The usual value is always finite, since tiny x are reflected too.

    It is (1 / x + 1 / x^2) times a factor near 1; the other is (pi / sin pi x)^2 - psi'(1 - x).
    """
    y = abs(x)
    near, inverse = at_most(y, _FLAT), 1 / y
    if precision is Precision.SINGLE:
        p, q = fits.TRIGAMMA[precision].plus(1).adapted_parts(near)
        direct = fma(p, near, p) / (near * y * q)
        beyond = fma(-inverse, inverse, direct)
    else:
        leading, excess = fma(inverse, inverse, inverse), fits.TRIGAMMA[precision](near)
        direct, beyond = fma(leading, excess, leading), fma(leading, excess, inverse)
    r = x - rint(x)
    pole, mirrored = 1 / r, where(y > 1 / _FLAT, beyond, 0)  # psi'(1 + y) = psi'(y) - 1 / y^2
    return ~(x > 1 / _FLAT), fma(pole, pole, fits.COSECANT[precision](r * r) - mirrored), direct


def trigamma(precision: Precision, x: Value) -> Value:
    return rarely(*_trigamma_branches(precision, x))


def digamma_product(
    precision: Precision, x: Value, out_grad: Value, guard: Guard = unguarded
) -> Value:
    reflects, reflected, direct = _trigamma_branches(precision, x)
    if precision is Precision.SINGLE:
        return out_grad * rarely(reflects, guard(reflected, out_grad), direct)
    # 1 / x^2 may overflow where the product does not.
    product = rarely(abs(x) < 1 / _FLAT, out_grad / x / x, out_grad * reflected)
    return rarely(reflects, guard(product, out_grad), out_grad * direct)


@formula_of("_digamma_grad")
def digamma_grad(precision: Precision, x: Value, out_grad: Value) -> Value:
    return digamma_product(precision, x, out_grad, masked)
