"""Sums and maxima of the rows that have the same index. Their bits do not vary between runs."""

import math
from typing import Any, NamedTuple

from ..dtypes import BOOL, COMPLEX, FLOAT32, FLOAT64, INT64, INTEGERS, NUMBERS, REALS
from ..graph import Node, apply, constant, integer
from ..masks import Gradient, expanded, moving
from ..record import Input, Kind, Primitive, X, backward, custom_gradient
from ..shapes import check_dtype, check_operand, floating
from ..tensors import TensorSpec
from .elementwise.chain_rule import scaled, wide
from .elementwise.complex import imag, joined, real
from .indexing import take
from .reductions import shared_by_ties, sum_dtype

_PART_BITS = 22  # so that 2^31 parts of integers add up exactly in float64
_BAD_ID = "a segment id is {index}; expected 0 or more, and under {size}"
_BY_ID = {"axis": 0, "refusal": _BAD_ID}


def _infer(x: TensorSpec, indices: TensorSpec, size: int, axis: int, **_: Any) -> TensorSpec:
    if -1 not in (*indices.shape, x.shape[axis]):
        check_operand("a sum at indices", indices.shape, (x.shape[axis],))
    return TensorSpec(FLOAT64, (*x.shape[:axis], size, *x.shape[axis + 1 :]))


def _combining(name: str) -> Primitive:
    """It has a vector of indices, one for each position on x's `axis`, which then gets `size`.

    It may have a `refusal`, as a `Selection` does.
    """
    inputs = X, Input("indices", "", checked=True)
    return Primitive(name=name, kind=Kind.SCATTER, inputs=inputs, infer=_infer)


def _as_terms(x: Node) -> Node:
    """In a dtype that `_add_at` and `_max_at` read."""
    return x if x.dtype in (FLOAT32, BOOL) else x.astype(FLOAT64)


def _add_at_rule(g: Node, out: Node) -> Node:
    terms = g if g.dtype == BOOL else g.astype(out["x"].dtype)
    return take(terms, out["indices"], out.attributes["axis"], out.attributes.get("refusal"))


_combining("_add_at").rules["x"] = moving(_add_at_rule)


def add_at(x: Node, indices: Node, **along: Any) -> Node:
    """The sums in float64, complex128 or, wrapping, int64. `along` has `_add_at`'s attributes."""
    if x.dtype in COMPLEX:
        return joined(*(add_at(part, indices, **along) for part in (real(x), imag(x))))
    if x.dtype not in INTEGERS:
        return apply("_add_at", _as_terms(x), indices, **along)
    total, whole, starts = integer(0), x.astype(INT64), range(0, 8 * x.dtype.itemsize, _PART_BITS)
    for start in starts:
        part = apply("bitwise_right_shift", whole, integer(start))
        if start != starts[-1]:
            part = apply("bitwise_and", part, integer((1 << _PART_BITS) - 1))
        sums = add_at(wide(part), indices, **along).astype(INT64)
        total += apply("bitwise_left_shift", sums, integer(start))
    return total


class _Exponentials(NamedTuple):
    peak: Node  # of each segment
    terms: Node  # exp(x - peak)
    rest: Node  # the sum of a segment's terms, less 1


class Segments:
    """The rows of a tensor, each with the id of its segment."""

    def __init__(self, ids: Node, count: int) -> None:
        self._ids, self._count = ids, count

    def spread(self, each: Node) -> Node:
        """From one row for each segment, to one for each id."""
        return take(each, self._ids, 0, _BAD_ID)

    def total(self, x: Node) -> Node:
        return add_at(x, self._ids, size=self._count, **_BY_ID)

    def peak(self, x: Node) -> Node:
        """In float64, and -inf for an empty segment."""
        return apply("_max_at", _as_terms(x), self._ids, size=self._count, **_BY_ID)

    def sum(self, x: Node) -> Node:
        check_dtype("a sum", x.dtype, NUMBERS)
        return self.total(x).astype(sum_dtype(x.dtype))

    def mean(self, x: Node) -> Node:
        ones = constant(1).broadcast((x.shape[0], *[1] * (len(x.shape) - 1)), BOOL)
        total = self.total(wide(x) if x.dtype in INTEGERS else x)
        return (total / self.total(ones)).astype(floating("a mean", x.spec))

    def max(self, x: Node) -> Node:
        check_dtype("a maximum", x.dtype, REALS)
        if x.dtype not in INTEGERS or x.dtype.itemsize < 8:
            return self.peak(x).astype(x.dtype)
        # float64 holds only half of each at a time.
        bits = integer(32, x.dtype)
        high = apply("bitwise_right_shift", x, bits)
        low, top = x - apply("bitwise_left_shift", high, bits), self.peak(high)
        rest = self.peak(apply("where", apply("equal", wide(high), self.spread(top)), wide(low), 0))
        found = apply("bitwise_left_shift", top.astype(x.dtype), bits) + rest.astype(x.dtype)
        return apply("where", apply("less", rest, 0), top.astype(x.dtype), found)

    def _exponentials(self, x: Node) -> _Exponentials:
        peak = apply("stop_gradient", self.peak(x))
        peaks = self.spread(peak.astype(x.dtype))
        ties, infinite = apply("equal", x, peaks), apply("equal", apply("abs", x), math.inf)
        at_infinity = apply("where", apply("greater", x, 0), 0, -math.inf)
        both = apply("logical_and", infinite, ties)
        terms = apply("exp", apply("where", both, at_infinity, wide(x) - peaks))
        # Ties with the peak are counted apart, so that log1p gets all that is left.
        rest = self.total(apply("where", ties, 0, terms))
        rest += apply("maximum", self.total(ties) - 1, 0)
        return _Exponentials(peak, terms, apply("stop_gradient", rest))

    def logsumexp(self, x: Node) -> Node:
        x = x.astype(floating("logsumexp", x.spec))
        peak, _, rest = self._exponentials(x)
        out = (peak + apply("log1p", rest)).astype(x.dtype)
        return apply("_segment_logsumexp", out, x, self._ids)

    def shares(self, x: Node) -> Node:
        """In float64. A segment of all -inf gives zeros, and elements of +inf share alike."""
        _, terms, rest = self._exponentials(x)
        return terms / self.spread(apply("_segment_total", rest + 1, terms, self._ids))

    def softmax(self, x: Node) -> Node:
        x = x.astype(floating("softmax", x.spec))
        return self.shares(x).astype(x.dtype)


def _spread(g: Gradient, segments: Segments) -> Gradient:
    used = g.used and segments.spread(expanded(g.used, g.value.shape))
    return Gradient(segments.spread(g.value), used)


@backward(_combining("_max_at"))
def _max_rule(g: Gradient, out: Node) -> Gradient:
    segments = Segments(out["indices"], out.shape[0])
    peak = segments.spread(out.astype(out["x"].dtype))
    return shared_by_ties(
        _spread(g, segments), out["x"], peak, lambda ties: segments.spread(segments.total(ties))
    )


@backward(custom_gradient("_segment_logsumexp", "logits", "ids"), "logits")
def _logsumexp_rule(g: Gradient, out: Node) -> Gradient:
    segments = Segments(out["ids"], out.shape[0])
    return scaled(_spread(g, segments), segments.shares(out["logits"]), g.value.dtype)


@backward(custom_gradient("_segment_total", "terms", "ids"), "terms")
def _total_rule(g: Gradient, out: Node) -> Gradient:
    return _spread(g, Segments(out["ids"], out.shape[0]))
