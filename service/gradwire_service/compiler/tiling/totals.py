"""Reductions whose lines run across the blocks."""

import math
from collections.abc import Sequence

from gradwire._core import (
    FLOAT64,
    Node,
    along,
    apply,
    build,
    concatenate,
    constant,
    is_float,
    summed,
)

_SHRINKING = 2.0**-64


def _may_overflow(node: Node) -> bool:
    """Such a sum is also taken of shrunken terms, since a part can overflow where it does not."""
    return node.op.name == "_sum" and node.dtype == FLOAT64 and "of_products" not in node.attributes


def part_of(node: Node, inputs: dict[str, Node]) -> Node:
    """One block's part of a sum, a mean, a maximum or a product. No float in it is narrow."""
    wide = FLOAT64 if is_float(node.dtype) else node.dtype
    if _may_overflow(node):
        terms = inputs["x"], inputs["x"].astype(wide) * _SHRINKING
        return concatenate([summed(x, node.attributes["axes"], wide) for x in terms], 0)
    if node.op.name == "_sum":
        return summed(inputs["x"], node.attributes["axes"], wide)
    if node.op.name == "_mean":  # in which the blocks' sums could overflow
        share = math.prod(inputs["x"].shape) / math.prod(node["x"].shape)
        return apply("_mean", inputs["x"].astype(wide), **node.attributes) * share
    return build(node.op, inputs, dict(node.attributes)).astype(wide)


def start_of(node: Node, part: Node) -> list[Node]:
    """The totals before the first block: a sum with its rounding error, or a maximum."""
    if node.op.name == "_max":
        return [constant(-math.inf).broadcast(part.shape, FLOAT64)]
    zeros = constant(0).broadcast(part.shape, part.dtype)
    return [zeros, zeros] if node.dtype == FLOAT64 else [zeros]


def with_part(node: Node, totals: Sequence[Node], part: Node) -> list[Node]:
    if node.op.name == "_max":
        return [apply("maximum", totals[0], part.astype(FLOAT64))]
    total = totals[0] + part
    if len(totals) == 1:
        return [total]
    added = total - totals[0]
    return [total, totals[1] + ((totals[0] - (total - added)) + (part - added))]


def result_of(node: Node, totals: Sequence[Node]) -> Node:
    total, *errors = totals
    for error in errors:  # which is NaN if the total is infinite
        total = apply("where", apply("equal", error, error), total + error, total)
    if _may_overflow(node):
        plain, shrunken = along(total, 0, node.shape[0]), along(total, 0, node.shape[0], None)
        return apply("where", apply("equal", plain - plain, 0), plain, shrunken / _SHRINKING)
    return total.astype(node.dtype)


def as_sums(node: Node, _: object) -> Node:
    """logsumexp or its gradient, from a maximum and sums in float64. They keep their bounds."""
    if node.op.name not in ("_logsumexp", "_logsumexp_grad"):
        return node
    x, axes = node["x"].astype(FLOAT64), node.attributes["axes"]
    peak = apply("_max", x, axes=axes)
    is_peak, term = apply("equal", x, peak), apply("exp", x - peak)
    ties = summed(is_peak.astype(FLOAT64), axes)
    rest = summed(apply("where", is_peak, 0, term), axes)
    if node.op.name == "_logsumexp":
        return (peak + apply("log1p", rest + (ties - 1))).astype(node.dtype)
    out_grad = node["out_grad"]
    weight = apply("greater", peak, -math.inf).astype(FLOAT64) / (rest + ties)
    share = apply("where", is_peak, 1, term) * weight * out_grad
    return apply("where", apply("equal", out_grad, 0), 0, share).astype(node.dtype)
