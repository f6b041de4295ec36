"""The terms of logsumexp and of its gradient, scaled so that none that matters underflows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gradwire._core import FLOAT32, FLOAT64, DType, is_float

from .coefficients import LN2
from .elementary import power_of_two, scaled_exp
from .elements import Words, decode
from .polynomials import Precision
from .summation import pairwise
from .symbolic import Value, at_least, rarely, rint, where

# Under this size, x - k ln 2 loses nothing, so x need not have its peak subtracted first.
DIRECT = 1024


def is_moderate(peak: Value) -> Value:
    return abs(peak) < DIRECT


@dataclass(frozen=True)
class Exponentials:
    """Terms that are proportional to exp(x), with the peak's near 2^shift.

    The shift keeps every term that can matter a normal number, so many that would each underflow
    still add up. Smaller terms are dropped: 2^48 of them sum to less than any subnormal. As many
    of the largest do not overflow.
    """

    dtype: DType
    working: DType

    @classmethod
    def of(cls, dtype: DType) -> "Exponentials":
        return cls(dtype, FLOAT32 if is_float(dtype) and dtype.itemsize < 8 else FLOAT64)

    @property
    def shift(self) -> int:
        return 78 if self.working == FLOAT32 else 200

    def read(self, element: Words) -> Value:
        return decode(self.dtype, element)[0].astype(self.working)

    def running_max(self, peak: Value, element: Words) -> Value:
        # A NaN is passed over here, and poisons the total instead.
        return at_least(peak, self.read(element))

    def power(self, peak: Value) -> Value:
        return self.shift - rint(peak.astype(self.working) * (1 / LN2))

    def direct(self, x: Value, peak: Value) -> Value:
        """exp(x) times a power of two, which needs no subtraction. For |peak| < DIRECT only."""
        return scaled_exp(Precision.of(self.working), x.astype(self.working), self.power(peak))

    def term(self, x: Value, peak: Value) -> Value:
        """For any peak. A huge one is subtracted first, which is exact for the x that matter."""
        huge = ~is_moderate(peak)
        gap = where(x.equals(peak), 0, x - peak)
        return self.direct(rarely(huge, gap, x), where(huge, 0, peak))

    def counts_ties(self, peak: Value) -> Value:
        """Whether the peak is so near 0 that the others matter however small they are."""
        return abs(peak) < (2.0**-20 if self.working == FLOAT32 else 2.0**-4)

    def add(self, high: Value, low: Value, terms: Sequence[Value]) -> tuple[Value, Value]:
        """No term is negative, so adding a few to each other first costs little accuracy."""
        if self.working == FLOAT32:
            return high + pairwise(terms).astype(np.float64), low
        for k in range(0, len(terms), 2):  # Kahan's summation
            term = pairwise(terms[k : k + 2]) + low
            total = high + term
            high, low = total, term - (total - high)
        return high, low

    def rounded(self, high: Value, low: Value) -> Value:
        """A sum in the working precision."""
        return high.astype(FLOAT32) if self.working == FLOAT32 else high + low

    def lower(self, high: Value, low: Value, power: Value) -> tuple[Value, Value]:
        """A sum times 2^power, for a power that is not positive."""
        factor = power_of_two(at_least(power, -1023).astype(np.float64))  # the lowest is 0
        return high * factor, low * factor
