"""Numbers of about 48 bits, each held as the unevaluated sum of two float32s."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gradwire._core import FLOAT32

from .. import coefficients as fits
from ..coefficients import LN2
from ..elementary import two_sum
from ..polynomials import Precision, polynomial
from ..symbolic import Value, constant, copysign, fma

ONE, EXPONENT = 127 << 23, 0xFF << 23  # as bits
_SQRT_HALF = int(np.sqrt(np.float32(0.5)).view(np.uint32))


def _is_zero(x: Value) -> bool:
    return x.op == "constant" and x.literal == 0


def _plus(a: Value, b: Value) -> Value:
    return a if _is_zero(b) else b if _is_zero(a) else a + b


def _plus_product(total: Value, a: Value, b: Value) -> Value:
    return total if _is_zero(a) or _is_zero(b) else fma(a, b, total)


@dataclass(frozen=True)
class Pair:
    """high + low. Where `high` is infinite or NaN, `low` is NaN.

    Products and quotients assume that `low` is within a few ULP of `high`. A sum whose terms may
    cancel must be `normalised` to make that so.
    """

    high: Value
    low: Value

    @classmethod
    def of(cls, x: Pair | Value | float) -> Pair:
        if isinstance(x, Pair):
            return x
        if isinstance(x, Value):
            return cls(x, constant(0, FLOAT32))
        high = constant(x, FLOAT32)
        return cls(high, constant(x - high.literal, FLOAT32))

    @classmethod
    def unpack(cls, word: Value) -> Pair:
        bits = word.view(np.uint64)
        return cls(*(half.astype(np.uint32).view(FLOAT32) for half in (bits >> 32, bits)))

    def pack(self) -> Value:
        """Both as the bits of one float64, which is what backends keep a state in."""
        high, low = (half.view(np.uint32).astype(np.uint64) for half in (self.high, self.low))
        return ((high << 32) | low).view(np.float64)

    def __neg__(self) -> Pair:
        return Pair(-self.high, self.low if _is_zero(self.low) else -self.low)

    def __add__(self, other: Pair | Value | float) -> Pair:
        other = Pair.of(other)
        high, error = two_sum(self.high, other.high)
        return Pair(high, _plus(error, _plus(self.low, other.low)))

    def __sub__(self, other: Pair | Value | float) -> Pair:
        return self + -other

    def __mul__(self, other: Pair | Value | float) -> Pair:
        other = Pair.of(other)
        high = self.high * other.high
        low = _plus_product(fma(self.high, other.high, -high), self.low, other.high)
        return Pair(high, _plus_product(low, self.high, other.low))

    def __truediv__(self, other: Pair) -> Pair:
        inverse = 1 / other.high
        high = inverse * self.high
        rest = _plus(fma(-high, other.high, self.high), self.low)
        return Pair(high, _plus_product(rest, -high, other.low) * inverse)

    def scaled(self, power_of_two: Value | float) -> Pair:
        low = self.low if _is_zero(self.low) else self.low * power_of_two
        return Pair(self.high * power_of_two, low)

    def normalised(self) -> Pair:
        high = self.rounded()
        return Pair(high, self.low - (high - self.high))

    def rounded(self) -> Value:
        return _plus(self.high, self.low)

    def times(self, factor: Value) -> Value:
        """The product, rounded once. The pair must be positive, so a zero keeps its sign."""
        return copysign(fma(factor, self.high, factor * self.low), factor)


def paired_polynomial(x: Pair, coefficients: tuple[float, ...], paired: int) -> Pair:
    """Horner's rule. The first `paired` terms are added in pairs, and the rest as plain floats."""
    near, rest = x.rounded(), coefficients[paired:]
    total = Pair.of(coefficients[paired - 1])
    if rest:
        total += polynomial(near, rest) * near
    for coefficient in reversed(coefficients[: paired - 1]):
        total = total * x + coefficient
    return total


def log(precision: Precision, x: Pair) -> Pair:
    """k ln 2 + 2 atanh((m - 1) / (m + 1)), where x = m 2^k is positive and normal."""
    bits = x.high.view(np.uint32) + (ONE - _SQRT_HALF)
    k = ((bits >> 23) | (150 << 23)).view(FLOAT32) - (2**23 + 127)
    m = ((bits & 0x7FFFFF) + _SQRT_HALF).view(FLOAT32)
    low = x.low * (2 * ONE - (bits & EXPONENT)).view(FLOAT32)
    s = (Pair(m - 1, low) / (Pair(m, low) + 1)).normalised()
    if precision is Precision.SINGLE:
        z = s.high * s.high
        series = Pair(2 * s.high, fma(s.high * z, fits.LOG[precision](z), 2 * s.low))
    else:
        series = s * paired_polynomial(s * s, (2, *fits.LOG[precision].numerator), 2)
    return (Pair.of(k) * LN2 + series).normalised()
