"""Evaluation of fitted polynomials and rational functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import zip_longest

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

    def __call__(self, x: Value) -> Value:
        p, q = self.parts(x)
        return p / q if len(self.denominator) > 1 else p
