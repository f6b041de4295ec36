"""Reductions, in the stages that both backends run.

A backend finds each line's peak, adds up its terms, and then either writes one result for the line
or spreads a result over its elements.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from gradwire._core import BOOL, FLOAT32, FLOAT64, DType, is_float

from .chain_rule import masked
from .elementary import compensated, log1p_finite, two_sum
from .elements import Words, decode, encode
from .exponentials import DIRECT, Exponentials, is_moderate
from .polynomials import Precision
from .summation import join_units, pairwise, split_units
from .symbolic import Value, at_least, constant, fma, rarely, rint, where

# A count of some elements, a sum of terms, and that sum's rounding error.
Total: TypeAlias = tuple[Value, Value, Value]

# The most terms that a backend may add to a total at once.
LONGEST_RUN = 4
# The longest float64 line whose mean is one reduction.
LONGEST_COUNTED = 2047
_LONGEST_PLAIN_SUM = 1 << 10


def merge_totals(a: Total, b: Total) -> Total:
    high, error = two_sum(a[1], b[1])
    return a[0] + b[0], high, a[2] + b[2] + error


def _merge_plainly(a: Total, b: Total) -> Total:
    """For totals of narrow numbers, whose last word stays 0."""
    return a[0] + b[0], a[1] + b[1], a[2]


def _one_by_one(add: Callable[[Total, Words], Total]) -> Callable[..., Total]:
    return lambda total, *run: functools.reduce(add, run, total)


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
    add: Callable[..., Total]  # (total, a run of terms) -> total; so may the total's count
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


def _of_exponentials(
    terms: Exponentials,
    term: Callable[[Words, Value], Words],
    add: Callable[..., Total],
    finish: Callable[[Value, Total], Words] | Spreading,
    one_pass: OnePass,
) -> Reduction:
    merge = _merge_plainly if terms.working == FLOAT32 else merge_totals
    return Reduction(terms.working, terms.running_max, term, add, finish, one_pass, merge)


def logsumexp(dtype: DType, out: DType) -> Reduction:
    return logsumexp_of(Exponentials.of(dtype), out)


def logsumexp_of(terms: Exponentials, out: DType) -> Reduction:
    """peak + log1p(the other terms / the peak's).

    Beside a peak near 0 the others matter however small they are. There, elements that equal the
    peak are counted instead of added.
    """
    counts_ties = terms.counts_ties

    def term(element: Words, peak: Value) -> Words:
        x, peak = terms.read(element), peak.astype(terms.working)
        return counts_ties(peak), x.equals(peak), terms.term(x, peak)

    def add(total: Total, *run: Words) -> Total:
        count, counting = total[0], run[0][0]
        counted = functools.reduce(lambda n, each: where(each[1], n + 1, n), run, count)
        apart = terms.add(*total[1:], [where(tie, 0, value) for _, tie, value in run])
        together = terms.add(*total[1:], [value for *_, value in run])
        high, low = (
            usual if usual is rare else rarely(counting, rare, usual)
            for rare, usual in zip(apart, together, strict=True)
        )
        return rarely(counting, counted, count), high, low

    def finish(wide_peak: Value, total: Total) -> Words:
        (ties, high, low), peak = total, wide_peak.astype(terms.working)
        moderate = where(is_moderate(peak), peak, 0)
        own, counting = terms.direct(moderate, moderate).astype(np.float64), counts_ties(peak)
        rest = rarely(counting, fma(ties - 1, own, high), high - own)
        rest = (rest if terms.working == FLOAT32 else rest + low) / own
        logarithm = where(rest >= 0, log1p_finite(Precision.of(out), rest), rest)
        return encode(out, (wide_peak + logarithm,))

    never = constant(False, BOOL)
    one_pass = _one_pass(terms, lambda peak: is_moderate(peak) & ~counts_ties(peak), never, never)
    return _of_exponentials(terms, term, add, finish, one_pass)


def with_ties(working: DType, peak: Value, total: Words) -> Words:
    """From logsumexp's total, the sum of all the terms, which is what its gradient needs."""
    terms, (ties, high, low) = Exponentials.of(working), total
    own = terms.direct(peak, peak).astype(FLOAT64)
    return rarely(terms.counts_ties(peak), fma(ties, own, high), high), low


def logsumexp_grad(dtype: DType, out: DType) -> Reduction:
    return logsumexp_grad_of(Exponentials.of(dtype), out)


def logsumexp_grad_of(terms: Exponentials, out: DType) -> Reduction:
    """A term is multiplied by two factors in turn, since out_grad / total could underflow."""
    working = terms.working

    def term(element: Words, peak: Value) -> Words:
        return (terms.term(terms.read(element), peak.astype(working)),)

    def add(total: Total, *run: Words) -> Total:
        return total[0], *terms.add(*total[1:], [value for (value,) in run])

    def weigh(peak: Value, total: Total, out_grad: Words) -> Words:
        grad, found = decode(out, out_grad)[0].astype(working), terms.rounded(*total[1:])
        is_empty = ~(peak.astype(working) > -math.inf)
        if working == FLOAT64:
            return where(is_empty, 0.0, 1.0) / found, grad
        # The second factor is a power of two, so that a share is rounded no more often.
        is_large, one = abs(grad) > 1, constant(1, FLOAT32)
        lift, lower = where(is_large, one, 2.0**48), where(is_large, one, 2.0**-terms.shift)
        weight = grad * where(is_empty, 0, lift) / (found * lower)
        rest = masked(where(is_large, one, 2.0 ** -(terms.shift + 48)), grad)
        return weight.astype(FLOAT64), rest.astype(FLOAT64)

    def share(term: Words, factors: Words) -> Words:
        first, second = (each.astype(working) for each in factors)
        # A line with a NaN may not be used.
        return encode(out, (masked(term[0] * first * second, second),))

    one_pass = _one_pass(terms, is_moderate)
    return _of_exponentials(terms, term, add, Spreading(weigh, share), one_pass)


def _summing(dtype: DType, finish: Callable[[Value, Value], Words]) -> Reduction:
    """`finish` takes the count of the elements, and their sum."""

    def read(element: Words, _: Value) -> Words:
        return decode(dtype, element)

    def add_narrow(total: Total, *run: Words) -> Total:
        return (
            total[0] + len(run),
            total[1] + pairwise([x.astype(FLOAT64) for (x,) in run]),
            total[2],
        )

    def add(total: Total, number: Words) -> Total:
        (count, high, low), (x,) = total, number
        if dtype.itemsize == 8:  # its low bits go where they stay exact
            low += (x & 0x7FF).astype(np.float64)
            x = x - (x & 0x7FF)
        high, error = two_sum(high, x.astype(np.float64))
        return count + 1, high, low + error

    if is_float(dtype):
        return Reduction(
            FLOAT64, None, read, add_narrow, lambda _, sums: finish(*sums[:2]), merge=_merge_plainly
        )
    return Reduction(
        FLOAT64, None, read, _one_by_one(add), lambda _, sums: finish(sums[0], sums[1] + sums[2])
    )


def _summing_doubles(finish: Callable[[Total], Words], tally: float = 0) -> Reduction:
    """The total's first word has the elements' units (see summation.py), and `tally` for each."""

    def add(total: Total, number: Words) -> Total:
        units, rest = split_units(number[0])
        high, error = two_sum(total[1], rest)
        return total[0] + (units + tally if tally else units), high, total[2] + error

    return Reduction(
        FLOAT64, None, lambda element, _: element, _one_by_one(add), lambda _, sums: finish(sums)
    )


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
        _one_by_one(lambda total, number: plus(total, number[0].astype(out))),
        lambda _, total: (total[2].view(out),),
        merge=lambda a, b: plus(a, b[2]),
    )


def total(dtype: DType, out: DType) -> Reduction:
    if dtype == FLOAT64:
        return _summing_doubles(lambda sums: encode(out, (join_units(*sums),)))

    if not is_float(out):
        return _wrapping_total(dtype, out)
    return _summing(dtype, lambda _, found: encode(out, (found,)))


def mean(dtype: DType, out: DType) -> Reduction:
    """A float64 line is counted in the fraction of its units, up to LONGEST_COUNTED elements."""
    tally = 0.5 / (LONGEST_COUNTED + 1)

    def finish(sums: Total) -> Words:
        units = rint(sums[0])
        return (join_units(units, *sums[1:], (sums[0] - units) * (1 / tally)),)

    if dtype == FLOAT64:
        return _summing_doubles(finish, tally)
    return _summing(dtype, lambda count, found: encode(out, (found / count,)))


def maximum(dtype: DType, out: DType) -> Reduction:
    """The peak itself. The total counts the NaNs, which the peak passes over."""
    terms = Exponentials.of(dtype)

    def add(total: Total, element: Words) -> Total:
        x = terms.read(element)
        return where(x.equals(x), total[0], 1), *total[1:]

    def finish(peak: Value, total: Total) -> Words:
        return encode(out, (where(total[0] > 0, math.nan, peak),))

    return Reduction(
        terms.working, terms.running_max, lambda element, _: element, _one_by_one(add), finish
    )


def total_of_products(dtype: DType, terms: int) -> Callable[[DType, DType], Reduction]:
    """How to add up this many terms of a matrix product. Long float32 sums are kept in float64."""
    return plain_total if dtype == FLOAT64 or terms <= _LONGEST_PLAIN_SUM else total


def plain_total(dtype: DType, out: DType) -> Reduction:
    """A sum in the elements' own precision, as BLAS adds the terms of a product."""

    def add(total: Total, *run: Words) -> Total:
        return total[0] + pairwise([x for (x,) in run]).astype(total[0].dtype), *total[1:]

    return Reduction(dtype, None, lambda x, _: x, add, lambda _, total: encode(out, total[:1]))
