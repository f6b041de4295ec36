"""Reductions, in the stages that both backends run.

A backend finds each line's peak, adds up its terms, and then either writes one result for the line
or spreads a result over its elements.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from gradwire._dtypes import FLOAT32, FLOAT64, DType, is_float

from .elementary import compensated, exp_parts, log1p_finite, power_of_two, two_sum
from .elements import Words, decode, encode
from .polynomials import Precision
from .symbolic import Value, at_least, at_most, constant, fma, rarely, where

# How many elements equal the peak, the sum of the others' terms, and that sum's rounding error.
Total: TypeAlias = tuple[Value, Value, Value]


class Spreading(NamedTuple):
    weigh: Callable[[Value, Total, Words], Words]  # (peak, total, out_grad) -> two factors
    share: Callable[[Words, Value, Words], Words]  # (element, peak, factors) -> result


@dataclass(frozen=True)
class Reduction:
    """The formulas of one reduction for one dtype. Peaks, totals and factors are float64."""

    working: DType
    # (peak, element) -> peak, both in `working`. None if the reduction needs no peak.
    climb: Callable[[Value, Words], Value] | None
    add: Callable[[Total, Words, Value, Value], Total]  # (total, element, peak, counts?) -> total
    finish: Callable[[Value, Total], Words] | Spreading  # (peak, total) -> result


def merge_totals(a: Total, b: Total) -> Total:
    high, error = two_sum(a[1], b[1])
    return a[0] + b[0], high, a[2] + b[2] + error


@dataclass(frozen=True)
class _Exponentials:
    """Terms exp(x - peak) 2^shift.

    The shift keeps every term that can matter a normal number, so many that would each underflow
    still add up. Terms below exp(cutoff) are dropped: 2^48 of them sum to less than any subnormal.
    """

    dtype: DType
    working: DType
    shift: int
    cutoff: float

    @classmethod
    def of(cls, dtype: DType) -> "_Exponentials":
        if is_float(dtype) and dtype.itemsize < 8:
            return cls(dtype, FLOAT32, 100, -150)
        return cls(dtype, FLOAT64, 200, -800)

    def read(self, element: Words) -> Value:
        return decode(self.dtype, element)[0].astype(self.working)

    def climb(self, peak: Value, element: Words) -> Value:
        # A NaN is passed over here, and poisons the total instead.
        return at_least(peak, self.read(element))

    def term(self, x: Value, peak: Value) -> Value:
        gap = x - peak
        e, k = exp_parts(Precision.of(self.working), gap, (x - gap) - peak)
        scale = power_of_two(k, self.shift)
        return where(gap < self.cutoff, 0, fma(e, scale, scale))

    def add(self, total: Total, element: Words, peak: Value, counts: Value) -> Total:
        ties, high, low = total
        x, peak = self.read(element), peak.astype(self.working)
        x = rarely(~counts, constant(-math.inf, self.working), x)
        tie = x.equals(peak)
        term = where(tie, 0, self.term(x, peak)).astype(np.float64)
        ties = rarely(tie, ties + 1, ties)
        if self.working == FLOAT32:
            return ties, high + term, low
        high, error = two_sum(high, term)
        return ties, high, low + error

    def beyond_peak(self, total: Total) -> Value:
        """The sum of exp(x - peak), less the 1 of the peak itself."""
        ties, high, low = total
        return fma(high + low, 2.0**-self.shift, at_least(ties - 1, 0))


def logsumexp(dtype: DType, out: DType) -> Reduction:
    terms = _Exponentials.of(dtype)

    def finish(peak: Value, total: Total) -> Words:
        rest = terms.beyond_peak(total)
        logarithm = where(rest >= 0, log1p_finite(Precision.of(out), rest), rest)
        return encode(out, (peak + logarithm,))

    return Reduction(terms.working, terms.climb, terms.add, finish)


def logsumexp_grad(dtype: DType, out: DType) -> Reduction:
    terms = _Exponentials.of(dtype)

    def weigh(peak: Value, total: Total, out_grad: Words) -> Words:
        # Kept apart, since their product would underflow for a tiny out_grad.
        weight = where(peak > -math.inf, 2.0**-terms.shift, 0.0) / (terms.beyond_peak(total) + 1)
        return weight, decode(out, out_grad)[0].astype(np.float64)

    def share(element: Words, peak: Value, factors: Words) -> Words:
        x, peak = terms.read(element), peak.astype(terms.working)
        term = where(x.equals(peak), 2.0**terms.shift, terms.term(x, peak))
        return encode(out, (term.astype(np.float64) * factors[0] * factors[1],))

    return Reduction(terms.working, terms.climb, terms.add, Spreading(weigh, share))


def _summing(dtype: DType, finish: Callable[[Value, Total], Words]) -> Reduction:
    """The total's first word counts the elements."""

    def add(total: Total, element: Words, _: Value, counts: Value) -> Total:
        count, high, low = total
        (x,) = decode(dtype, element)
        if dtype.kind in "iu" and dtype.itemsize == 8:  # its low bits go where they stay exact
            low += where(counts, (x & 0x7FF).astype(np.float64), 0)
            x = x - (x & 0x7FF)
        term = rarely(~counts, constant(0), x.astype(np.float64))
        count += rarely(~counts, constant(0), constant(1))
        if is_float(dtype) and dtype.itemsize < 8:
            return count, high + term, low
        high, error = two_sum(high, term)
        return count, high, low + error

    return Reduction(FLOAT64, None, add, finish)


def total(dtype: DType, out: DType) -> Reduction:
    def finish(_: Value, sums: Total) -> Words:
        if is_float(out):
            return encode(out, (compensated(*sums[1:]),))
        high = at_most(sums[1], 2.0**63 - 1024)  # it may round up to 2^63 though the sum fits
        return (high.astype(out) + (sums[1] - high + sums[2]).astype(out),)

    return _summing(dtype, finish)


def mean(dtype: DType, out: DType) -> Reduction:
    return _summing(dtype, lambda _, sums: encode(out, (compensated(*sums[1:]) / sums[0],)))
