"""digamma, erfinv and their gradients. Leading terms are pairs, and small corrections are floats.

A formula gives its result, and whether that can be trusted. Where it cannot, as beside a root, in
a far tail or at a pole, the element takes the float64 formula instead.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from gradwire._core import FLOAT32, DType

from .. import coefficients as fits
from ..coefficients import DIGAMMA_ROOT, HALF_SQRT_PI, LN2
from ..digamma import CANCELLED
from ..elementary import power_of_two
from ..elements import Words, decode, encode
from ..erfinv import TAIL_GAP
from ..polynomials import Precision
from ..symbolic import Value, at_most, constant, rarely, rint, where
from .pairs import Pair, log, paired_polynomial

PairedFormula: TypeAlias = Callable[..., tuple[Value, Value]]

_SINGLE, _GUARDED = Precision.SINGLE, Precision.GUARDED
_ONE = Pair.of(1)
_FLAT = 2.0**24  # the fitted ratios are constant from here on, and have not yet overflowed
_BESIDE_ROOT = 2.0**-16
_TINY = 2.0**-100  # under which a pair's low half is subnormal


def elementwise(
    paired: PairedFormula, formula: Callable[..., Value], inputs: tuple[DType, ...], out: DType
) -> Callable[..., tuple[Words]]:
    """The function of a Map. `formula` is the float64 one."""

    def apply(*elements: Words) -> tuple[Words]:
        numbers = [decode(*pair)[0] for pair in zip(inputs, elements, strict=True)]
        result, trusted = paired(*numbers)
        size = abs(result)
        trusted &= (size < math.inf) & ((size > _TINY) | size.equals(0))
        wide = formula(_SINGLE, *(each.astype(np.float64) for each in numbers))
        return (encode(out, (rarely(~trusted, wide.astype(FLOAT32), result),)),)

    return apply


def _positive_digamma(precision: Precision, x: Pair) -> Pair:
    """log1p((x - root) / 2) + K(x) (1 - root / x), where K stays within 2% of ln 2."""
    fit = fits.DIGAMMA[precision]
    if precision is _SINGLE:
        k = Pair.of(LN2) + fit(at_most(x.high, _FLAT))
    else:  # the correction needs about 30 bits
        p, q = (paired_polynomial(x, each, len(each)) for each in (fit.numerator, fit.denominator))
        k = p / q + LN2
    share = (_ONE - Pair.of(DIGAMMA_ROOT) / x).normalised()
    return log(precision, x.scaled(0.5) + (1 - DIGAMMA_ROOT / 2)) + k * share


def digamma(x: Value) -> tuple[Value, Value]:
    r, negative = Pair.of(x - rint(x)), x < 0
    cotangent = _ONE / r - r * paired_polynomial(r * r, fits.COTANGENT[_GUARDED].numerator, 6)
    reflected = _positive_digamma(_GUARDED, _ONE - x) - cotangent
    result = rarely(negative, reflected.rounded(), _positive_digamma(_SINGLE, Pair.of(x)).rounded())
    return result, abs(result) > where(negative, constant(CANCELLED, FLOAT32), _BESIDE_ROOT)


def _positive_trigamma(x: Pair) -> Pair:
    """1 / x^2 + psi'(x + 1), whose inverse is x + 1 / 2 and a little more."""
    inverse = _ONE / x
    shift = Pair(constant(0.5, FLOAT32), fits.TRIGAMMA_SHIFT[_SINGLE](at_most(x.high, _FLAT)))
    return inverse * inverse + _ONE / (x + shift.normalised())


def digamma_grad(x: Value, out_grad: Value) -> tuple[Value, Value]:
    r = Pair.of(x - rint(x))
    pole, rest = _ONE / r, paired_polynomial(r * r, fits.COSECANT[_SINGLE].numerator, 3)
    reflected = pole * pole + rest - _positive_trigamma(_ONE - x)
    direct = _positive_trigamma(Pair.of(x))
    return rarely(x < 0, reflected.times(out_grad), direct.times(out_grad)), x < 1 / _TINY


def trigamma(x: Value) -> tuple[Value, Value]:
    return digamma_grad(x, constant(1, FLOAT32))


def _gap(x: Value) -> tuple[Pair, Pair]:
    """1 - x^2, and minus its logarithm."""
    gap = (_ONE - Pair.of(x) * x).normalised()
    return gap, -log(_SINGLE, gap)


def erfinv(x: Value) -> tuple[Value, Value]:
    gap, w = _gap(x)
    line = w * (15 / 64) + HALF_SQRT_PI
    ratio = Pair(line.high, line.low + w.high * fits.ERFINV_CENTRE[_SINGLE](w.high))
    return ratio.times(x), gap.high > TAIL_GAP


def erfinv_grad_from_x(x: Value, out_grad: Value) -> tuple[Value, Value]:
    (gap, w), slope = _gap(x), 13 / 64
    line, bend = w * slope + 1, fits.ERFINV_SLOPE_CENTRE[_SINGLE].plus(-slope)(w.high)
    growth = Pair(line.high, line.low + w.high * bend).normalised()
    return (Pair.of(HALF_SQRT_PI) / (gap * growth)).times(out_grad), gap.high > TAIL_GAP


def erfinv_grad_from_out(out: Value, out_grad: Value) -> tuple[Value, Value]:
    square = Pair.of(out) * out
    k = rint(square.high * (1 / LN2))
    r = (square - Pair.of(k) * LN2).normalised()
    exp = paired_polynomial(r, (1, 1, *fits.EXP[_SINGLE].numerator), 3)
    return (exp * HALF_SQRT_PI).scaled(power_of_two(k)).times(out_grad), abs(out) < 8
