"""Ops that combine the rows which have the same id. Their bits do not vary between runs."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..attributes import INTEGER, REQUIRED, Attribute
from ..dtypes import BOOL, COMPLEX, FLOAT64, INT64, INTEGERS
from ..errors import InvalidArgumentError, InvalidShapeError, brief
from ..graph import Node, apply, constant
from ..masks import Gradient, expanded
from ..record import Input, Op, X, backward, custom_gradient
from ..tensors import TensorSpec
from .chain_rule import scaled, wide
from .complex import imag, joined, real
from .elementwise import NUMBERS
from .extremes import shared_by_ties
from .shapes import REALS, check_dtype, floating, resolve_axis
from .sums import sum_dtype
from .take import INDICES, as_terms

_PART_BITS = 22  # so that 2^31 parts of integers add up exactly in float64
_BY_ID = {"axis": 0, "refusal": "a segment id is {index}; expected 0 or more, and under {size}"}


def _integer(number: int) -> Node:
    return constant(number).astype(INT64)


def add_at(x: Node, indices: Node, shape: tuple[int, ...], **along: Any) -> Node:
    """The sums in float64, complex128 or, wrapping, int64. `along` has take's attributes."""
    if x.dtype in COMPLEX:
        return joined(*(add_at(part, indices, shape, **along) for part in (real(x), imag(x))))
    if x.dtype not in INTEGERS:
        return apply("_add_at", as_terms(x), indices, shape=shape, **along)
    total, whole, starts = _integer(0), x.astype(INT64), range(0, 8 * x.dtype.itemsize, _PART_BITS)
    for start in starts:
        part = apply("bitwise_right_shift", whole, _integer(start))
        if start != starts[-1]:
            part = apply("bitwise_and", part, _integer((1 << _PART_BITS) - 1))
        sums = add_at(wide(part), indices, shape, **along).astype(INT64)
        total += apply("bitwise_left_shift", sums, _integer(start))
    return total


def _scatter_add(x: Node, indices: Node, y: Node, axis: int) -> Node:
    check_dtype("scatter_add", x.dtype, NUMBERS)
    check_dtype("scatter_add", indices.dtype, INTEGERS, "indices")
    if not x.shape:
        raise InvalidShapeError("x is 0-d, and has no axis to add along", "x")
    axis = resolve_axis(axis, len(x.shape), "axis")
    if -1 in (*x.shape, *indices.shape, *y.shape):
        return x
    shape = x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
    updates = apply("broadcast_to", apply("cast", y, dtype=x.dtype), shape=shape)
    sums = add_at(updates, indices, x.shape, axis=axis)
    return (x.astype(sums.dtype) + sums).astype(x.dtype)


Op(
    name="scatter_add",
    group="segments",
    summary="x, with y added at some positions along an axis. Repeats add up.",
    formula="out[…, indices[k], …] = x[…, indices[k], …] + Σ y[…, k, …]",
    dtypes=NUMBERS,
    example={"x": [1.0, 2.0, 3.0], "indices": [2, 0, 2], "y": [10.0, 20.0, 30.0]},
    inputs=(X, INDICES, Input("y", "What to add.")),
    attributes=(Attribute("axis", INTEGER, 0, "The axis that is indexed."),),
    expand=_scatter_add,
)


class _Exponentials(NamedTuple):
    peak: Node  # of each segment
    terms: Node  # exp(x - peak)
    rest: Node  # the sum of a segment's terms, less 1


class Segments:
    """The rows of a tensor, each with the id of its segment."""

    def __init__(self, ids: Node, count: int) -> None:
        self._ids, self._count = ids, count

    def _shape(self, x: Node) -> tuple[int, ...]:
        return self._count, *x.shape[1:]

    def spread(self, each: Node) -> Node:
        """From one row for each segment, to one for each id."""
        if each.dtype in COMPLEX:
            return joined(self.spread(real(each)), self.spread(imag(each)))
        return apply("take", each, self._ids, **_BY_ID)

    def total(self, x: Node) -> Node:
        return add_at(x, self._ids, self._shape(x), **_BY_ID)

    def peak(self, x: Node) -> Node:
        """In float64, and -inf for an empty segment."""
        return apply("_max_at", as_terms(x), self._ids, shape=self._shape(x), **_BY_ID)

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
        bits = constant(32).astype(x.dtype)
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
        rest = self.total(apply("where", ties, 0, terms)) + apply(
            "maximum", self.total(ties) - 1, 0
        )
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


def _max_rule(g: Gradient, out: Node) -> Gradient:
    segments = Segments(out["indices"], out.shape[0])
    peak = segments.spread(out.astype(out["x"].dtype))
    return shared_by_ties(
        _spread(g, segments), out["x"], peak, lambda ties: segments.spread(segments.total(ties))
    )


Op(
    name="_max_at",
    inputs=(X, INDICES),
    infer=lambda x, indices, shape, **_: TensorSpec(FLOAT64, shape),
    rules={"x": _max_rule},
)


@backward(custom_gradient("_segment_logsumexp", "logits", "ids"), "logits")
def _logsumexp_rule(g: Gradient, out: Node) -> Gradient:
    segments = Segments(out["ids"], out.shape[0])
    return scaled(_spread(g, segments), segments.shares(out["logits"]), g.value.dtype)


@backward(custom_gradient("_segment_total", "terms", "ids"), "terms")
def _total_rule(g: Gradient, out: Node) -> Gradient:
    return _spread(g, Segments(out["ids"], out.shape[0]))


def _segment_op(name: str, what: str, empty: str, dtypes: tuple[np.dtype[Any], ...]) -> None:
    combine: Callable[[Segments, Node], Node] = getattr(Segments, name)

    def expand(x: Node, indices: Node, num_segments: int) -> Node:
        check_dtype(f"segment_{name}", indices.dtype, INTEGERS, "indices")
        if num_segments < 0:
            detail = f"num_segments is {num_segments}; expected 0 or more"
            raise InvalidArgumentError(detail, "num_segments")
        sizes = {*x.shape[:1], *indices.shape} - {-1}
        if len(indices.shape) != 1 or not x.shape or len(sizes) > 1:
            shapes = f"x has shape {brief(x.shape)} and its ids {brief(indices.shape)}"
            raise InvalidShapeError(f"{shapes}; expected one id for each row", "indices")
        return combine(Segments(indices, num_segments), x)

    Op(
        name=f"segment_{name}",
        group="segments",
        summary=f"The {what} of the rows that have each id. An empty segment gives {empty}.",
        formula=f"out[s] = {name} of x[k] where indices[k] = s",
        dtypes=dtypes,
        example={"x": [1.0, 2.0, 3.0], "indices": [0, 1, 0], "num_segments": 2},
        inputs=(X, replace(INDICES, description="Each row's segment.")),
        attributes=(Attribute("num_segments", INTEGER, REQUIRED, "How many ids there are."),),
        expand=expand,
    )


_segment_op("sum", "sum", "0", NUMBERS)
_segment_op("mean", "mean", "NaN", REALS)
_segment_op("max", "largest", "-inf, or the lowest integer", REALS)
_segment_op("logsumexp", "logsumexp", "-inf", REALS)
