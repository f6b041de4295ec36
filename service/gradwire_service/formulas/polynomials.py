"""Evaluation of fitted polynomials and rational functions."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from fractions import Fraction
from itertools import zip_longest

import numpy as np

from gradwire._core import DType

from .symbolic import Value, constant, fma


class Precision(Enum):
    """How exact a formula must be: enough to round to 32 bits or fewer, or to 64."""

    SINGLE = auto()
    GUARDED = auto()  # ten bits more than single, for terms that may cancel
    DOUBLE = auto()

    @classmethod
    def of(cls, dtype: DType) -> "Precision":
        return cls.SINGLE if dtype.itemsize < 8 else cls.DOUBLE


def horner(x: Value, coefficients: Sequence[float]) -> Value:
    total = constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def polynomial(x: Value, coefficients: tuple[float, ...]) -> Value:
    """Horner's rule, with the higher terms split into even and odd powers to halve the latency."""
    first, *rest = coefficients
    if len(rest) < 6:
        return horner(x, coefficients)
    square = x * x
    even, odd = (polynomial(square, tuple(rest[start::2])) for start in (0, 1))
    return fma(fma(odd, x, even), x, first)


@functools.cache
def _divided(coefficients: tuple[float, ...]) -> tuple[list[float], list[tuple[float, float]]]:
    """The last quotient, and each division's root and remainder, from the last to the first."""
    rest, divisions = [*map(Fraction, coefficients)], []
    for guess in sorted(np.roots(coefficients[1::2][::-1]), key=abs):
        root, odd = Fraction(guess), rest[1::2]
        for _ in range(2):  # Newton's method, so that every machine gets the same bits
            terms = [each * root**k for k, each in enumerate(odd)]
            root -= root * sum(terms) / sum(k * term for k, term in enumerate(terms))
        for k in reversed(range(2, len(rest))):
            rest[k - 2] += Fraction(float(root)) * rest[k]
        divisions.append((float(root), float(rest[0])))
        del rest[:2]
    return [*map(float, rest)], divisions[::-1]


def adapted(x: Value, coefficients: tuple[float, ...]) -> Value:
    """Knuth and Eve's form, which turns half of Horner's chain of products into separate sums.

    Dividing by x^2 - r leaves a constant remainder if r is a root of the odd terms. Those roots
    must be real. The terms cancel a little, so this is for fits that have a few bits to spare.
    """
    quotient, divisions = _divided(coefficients)
    total, square = horner(x, quotient), x * x
    for root, remainder in divisions:
        total = fma(total, square - root, remainder)
    return total


@dataclass(frozen=True)
class Fit:
    numerator: tuple[float, ...]
    denominator: tuple[float, ...] = (1.0,)

    def plus(self, term: float) -> "Fit":
        pairs = zip_longest(self.numerator, self.denominator, fillvalue=0.0)
        return Fit(tuple(p + term * q for p, q in pairs), self.denominator)

    def times(self, factor: float) -> "Fit":
        return Fit(tuple(p * factor for p in self.numerator), self.denominator)

    def parts(self, x: Value) -> tuple[Value, Value]:
        return polynomial(x, self.numerator), polynomial(x, self.denominator)

    def adapted_parts(self, x: Value) -> tuple[Value, Value]:
        return adapted(x, self.numerator), adapted(x, self.denominator)

    def __call__(self, x: Value) -> Value:
        p, q = self.parts(x)
        return p / q if len(self.denominator) > 1 else p
