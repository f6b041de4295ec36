"""Reductions, in the stages that both backends run.

A backend finds each line's peak, adds up its terms, and then either writes one result for the line
or spreads a result over its elements.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from gradwire._core import BOOL, FLOAT32, FLOAT64, DType, is_float

from .chain_rule import masked
from .elementary import compensated, log1p_finite, two_sum
from .elements import Words, decode, encode
from .exponentials import DIRECT, Exponentials
from .polynomials import Precision
from .summation import join_units, split_units
from .symbolic import Value, at_least, constant, fma, rarely, rint, where

# A count of some elements, a sum of terms, and that sum's rounding error.
Total: TypeAlias = tuple[Value, Value, Value]

# The longest float64 line whose mean is one reduction.
LONGEST_COUNTED = 2047
_LONGEST_PLAIN_SUM = 1 << 10


def merge_totals(a: Total, b: Total) -> Total:
    high, error = two_sum(a[1], b[1])
    return a[0] + b[0], high, a[2] + b[2] + error


class Spreading(NamedTuple):
    weigh: Callable[[Value, Total, Words], Words]  # (peak, total, out_grad) -> two factors
    share: Callable[[Words, Words], Words]  # (term, factors) -> result


class OnePass(NamedTuple):
    """A way to add up a line's terms before its peak is known. Peaks are in `working`."""

    term: Callable[[Words, Value], Words]  # (element, the peak so far) -> term
    rescale: Callable[[Total, Value, Value], Total]  # (total, its peak, a higher peak) -> total
    holds: Callable[[Value], Value]  # the line's peak -> whether its total may be found this way


@dataclass(frozen=True)
class Reduction:
    """The formulas of one reduction for one dtype. Peaks, totals and factors are float64."""

    working: DType
    # (peak, element) -> peak, both in `working`. None if the reduction needs no peak.
    running_max: Callable[[Value, Words], Value] | None
    term: Callable[[Words, Value], Words]  # (element, peak) -> term; the peak may be in `working`
    add: Callable[[Total, Words], Total]  # (total, term) -> total; so may the total's count
    finish: Callable[[Value, Total], Words] | Spreading  # (peak, total) -> result
    one_pass: OnePass | None = None
    merge: Callable[[Total, Total], Total] = merge_totals  # of two parts of a line


def _one_pass(terms: Exponentials, holds: Callable[[Value], Value], *before: Value) -> OnePass:
    """Direct terms, after the words `before`. A higher peak changes only their power of two."""

    def term(element: Words, peak: Value) -> Words:
        return *before, terms.direct(terms.read(element), at_least(peak, -DIRECT))

    def rescale(total: Total, *peaks: Value) -> Total:
        old, new = (terms.power(at_least(peak, -DIRECT)) for peak in peaks)
        return total[0], *terms.lower(*total[1:], new - old)

    return OnePass(term, rescale, holds)


def logsumexp(dtype: DType, out: DType) -> Reduction:
    return logsumexp_of(Exponentials.of(dtype), out)


def logsumexp_of(terms: Exponentials, out: DType) -> Reduction:
    """peak + log1p(the other terms / the peak's).

    Beside a peak near 0 the others matter however small they are. There, and at a huge one,
    elements that equal the peak are counted instead of added.
    """
    counts_ties = terms.counts_ties

    def term(element: Words, peak: Value) -> Words:
        x, peak = terms.read(element), peak.astype(terms.working)
        counting = counts_ties(peak)
        return (
            counting,
            x.equals(peak),
            rarely(counting, terms.relative(x, peak, 0), terms.direct(x, peak)),
        )

    def add(total: Total, term: Words) -> Total:
        (ties, high, low), (counting, tie, value) = total, term
        ties = rarely(counting, where(tie, ties + 1, ties), ties)
        return ties, *terms.add(high, low, value)

    def finish(peak: Value, total: Total) -> Words:
        ties, high, low = total
        own = terms.direct(peak, peak).astype(np.float64)
        counted = fma(high + low, 2.0**-terms.shift, at_least(ties - 1, 0))
        rest = rarely(counts_ties(peak), counted, (high - own + low) / own)
        logarithm = where(rest >= 0, log1p_finite(Precision.of(out), rest), rest)
        return encode(out, (peak + logarithm,))

    never = constant(False, BOOL)
    one_pass = _one_pass(terms, lambda peak: ~counts_ties(peak), never, never)
    return Reduction(terms.working, terms.running_max, term, add, finish, one_pass)


def logsumexp_grad(dtype: DType, out: DType) -> Reduction:
    return logsumexp_grad_of(Exponentials.of(dtype), out)


def logsumexp_grad_of(terms: Exponentials, out: DType) -> Reduction:
    def term(element: Words, peak: Value) -> Words:
        x, peak = terms.read(element), peak.astype(terms.working)
        relative = terms.relative(x, peak, 2.0**terms.shift)
        return (rarely(~(abs(peak) < DIRECT), relative, terms.direct(x, peak)),)

    def add(total: Total, term: Words) -> Total:
        return total[0], *terms.add(*total[1:], *term)

    def weigh(peak: Value, total: Total, out_grad: Words) -> Words:
        weight = where(peak > -math.inf, 1.0, 0.0) / (total[1] + total[2])
        grad = decode(out, out_grad)[0].astype(np.float64)
        # In float64 they are kept apart, since their product would underflow for a tiny out_grad.
        return (weight * grad, grad) if terms.working == FLOAT32 else (weight, grad)

    def share(term: Words, factors: Words) -> Words:
        part = term[0].astype(np.float64) * factors[0]
        part = part if terms.working == FLOAT32 else part * factors[1]
        # A line with a NaN may not be used. Narrow words take fewer instructions to mask.
        return (masked(encode(out, (part,))[0], factors[1].astype(terms.working)),)

    one_pass = _one_pass(terms, lambda peak: abs(peak) < DIRECT)
    return Reduction(terms.working, terms.running_max, term, add, Spreading(weigh, share), one_pass)


def _summing(dtype: DType, finish: Callable[[Value, Total], Words]) -> Reduction:
    """The total's first word counts the elements."""

    def add(total: Total, number: Words) -> Total:
        (count, high, low), (x,) = total, number
        if dtype.kind in "iu" and dtype.itemsize == 8:  # its low bits go where they stay exact
            low += (x & 0x7FF).astype(np.float64)
            x = x - (x & 0x7FF)
        count, term = count + 1, x.astype(np.float64)
        if is_float(dtype) and dtype.itemsize < 8:
            return count, high + term, low
        high, error = two_sum(high, term)
        return count, high, low + error

    return Reduction(FLOAT64, None, lambda element, _: decode(dtype, element), add, finish)


def _summing_doubles(finish: Callable[[Total], Words], tally: float = 0) -> Reduction:
    """The total's first word has the elements' units (see summation.py), and `tally` for each."""

    def add(total: Total, number: Words) -> Total:
        units, rest = split_units(number[0])
        high, error = two_sum(total[1], rest)
        return total[0] + (units + tally if tally else units), high, total[2] + error

    return Reduction(FLOAT64, None, lambda element, _: element, add, lambda _, sums: finish(sums))


def total_in_parts(dtype: DType, out: DType) -> Reduction:
    """A float64 sum that may be out of range, as its units and its rest in a complex128."""
    return _summing_doubles(lambda sums: (sums[0], compensated(*sums[1:])))


def _wrapping_total(dtype: DType, out: DType) -> Reduction:
    """The total's last word holds the bits of the sum so far."""

    def plus(total: Total, bits: Value) -> Total:
        return *total[:2], (total[2].view(np.uint64) + bits.view(np.uint64)).view(FLOAT64)

    return Reduction(
        FLOAT64,
        None,
        lambda element, _: element,
        lambda total, number: plus(total, number[0].astype(out)),
        lambda _, total: (total[2].view(out),),
        merge=lambda a, b: plus(a, b[2]),
    )


def total(dtype: DType, out: DType) -> Reduction:
    if dtype == FLOAT64:
        return _summing_doubles(lambda sums: encode(out, (join_units(*sums),)))

    if not is_float(out):
        return _wrapping_total(dtype, out)
    return _summing(dtype, lambda _, sums: encode(out, (compensated(*sums[1:]),)))


def mean(dtype: DType, out: DType) -> Reduction:
    """A float64 line is counted in the fraction of its units, up to LONGEST_COUNTED elements."""
    tally = 0.5 / (LONGEST_COUNTED + 1)

    def finish(sums: Total) -> Words:
        units = rint(sums[0])
        return (join_units(units, *sums[1:], (sums[0] - units) * (1 / tally)),)

    if dtype == FLOAT64:
        return _summing_doubles(finish, tally)
    return _summing(dtype, lambda _, sums: encode(out, (compensated(*sums[1:]) / sums[0],)))


def maximum(dtype: DType, out: DType) -> Reduction:
    """The peak itself. The total counts the NaNs, which the peak passes over."""
    terms = Exponentials.of(dtype)

    def add(total: Total, element: Words) -> Total:
        x = terms.read(element)
        return where(x.equals(x), total[0], 1), *total[1:]

    def finish(peak: Value, total: Total) -> Words:
        return encode(out, (where(total[0] > 0, math.nan, peak),))

    return Reduction(terms.working, terms.running_max, lambda element, _: element, add, finish)


def total_of_products(dtype: DType, terms: int) -> Callable[[DType, DType], Reduction]:
    """How to add up this many terms of a matrix product. Long float32 sums are kept in float64."""
    return plain_total if dtype == FLOAT64 or terms <= _LONGEST_PLAIN_SUM else total


def plain_total(dtype: DType, out: DType) -> Reduction:
    """A sum in the elements' own precision, as BLAS adds the terms of a product."""

    def add(total: Total, number: Words) -> Total:
        return total[0] + number[0].astype(total[0].dtype), *total[1:]

    return Reduction(dtype, None, lambda x, _: x, add, lambda _, total: encode(out, total[:1]))
