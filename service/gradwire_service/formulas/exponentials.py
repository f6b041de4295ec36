"""The terms of logsumexp and of its gradient, scaled so that none that matters underflows."""

from dataclasses import dataclass

import numpy as np

from gradwire._core import FLOAT32, FLOAT64, DType, is_float

from .coefficients import LN2
from .elementary import power_of_two, scaled_exp
from .elements import Words, decode
from .polynomials import Precision
from .symbolic import Value, at_least, constant, rint, where

# Under this size, x - k ln 2 loses nothing, so x need not have its peak subtracted first.
DIRECT = 1024


@dataclass(frozen=True)
class Exponentials:
    """Terms that are proportional to exp(x), with the peak's near 2^shift.

    The shift keeps every term that can matter a normal number, so many that would each underflow
    still add up. Terms below exp(peak + cutoff) may be dropped: 2^48 of them sum to less than any
    subnormal.
    """

    dtype: DType
    working: DType
    shift: int
    cutoff: float

    @classmethod
    def of(cls, dtype: DType) -> "Exponentials":
        if is_float(dtype) and dtype.itemsize < 8:
            return cls(dtype, FLOAT32, 100, -150)
        return cls(dtype, FLOAT64, 200, -800)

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

    def counts_ties(self, peak: Value) -> Value:
        """Whether the peak is huge, or so near 0 that the others matter however small they are."""
        least = 2.0**-20 if self.working == FLOAT32 else 2.0**-4
        return ~((abs(peak) >= least) & (abs(peak) < DIRECT))

    def relative(self, x: Value, peak: Value, tie: float) -> Value:
        """exp(x - peak) 2^shift, with the subtraction's rounding error kept; `tie` at the peak."""
        gap, shift = x - peak, constant(self.shift, self.working)
        term = scaled_exp(Precision.of(self.working), gap, shift, (x - gap) - peak)
        return where(x.equals(peak), tie, where(gap < self.cutoff, 0, term))

    def add(self, high: Value, low: Value, term: Value) -> tuple[Value, Value]:
        if self.working == FLOAT32:
            return high + term.astype(np.float64), low
        term += low  # Kahan's summation, which is enough since no term is negative
        total = high + term
        return total, term - (total - high)

    def lower(self, high: Value, low: Value, power: Value) -> tuple[Value, Value]:
        """A sum times 2^power, for a power that is not positive."""
        factor = power_of_two(at_least(power, -1023).astype(np.float64))  # the lowest is 0
        return high * factor, low * factor
