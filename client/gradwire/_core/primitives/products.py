"""Matrix products, batched as in NumPy."""

import math
from functools import partial
from typing import Any

from ..attributes import BOOLEAN, Attribute
from ..dtypes import REALS, at_least_single, inexact
from ..errors import InvalidShapeError, brief
from ..graph import Node, apply
from ..masks import USED, Gradient, Mask, any_over, both, expanded, masked, of_rank
from ..record import Kind, Primitive, X, Y, transparent
from ..shapes import broadcast_shapes, check_dtype, check_operand, promote
from ..tensors import TensorSpec
from .elementwise.chain_rule import reverse_mode, scaled
from .layout import permuted, transposed


def _infer(x: TensorSpec, y: TensorSpec, **_: Any) -> TensorSpec:
    a, b = x.shape, y.shape
    if -1 not in (a[-1], b[-2]):
        check_operand("a matrix product", b, (*b[:-2], a[-1], b[-1]))
    return TensorSpec(x.dtype, (*broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1]))


def _with_axis(x: Node, at: int) -> Node:
    """A matrix's axes among three: rows, inner and columns. The one that it lacks has size 1."""
    *batch, m, n = of_rank(x, max(len(x.shape), 2)).shape
    return x.reshape((*batch, *[m, n][:at], 1, *[m, n][at:]))


def _term_by_term(g: Gradient, out: Node, by: str) -> Gradient:
    """The rule of sum(x * y), in which each term's zeros count, as in a product of elements."""
    factor, axis = (_with_axis(out["y"], 0), -1) if by == "x" else (_with_axis(out["x"], 2), -3)
    spread = Gradient(_with_axis(g.value, 1), g.used and _with_axis(g.used, 1))
    terms = scaled(spread, factor, out.dtype, reverse_mode(factor), of_products=True).value
    if terms.shape[axis] != 1:
        axes = (len(terms.shape) + axis,)
        terms = apply("_sum", terms, axes=axes, dtype=terms.dtype, of_products=True)
    value = terms.reshape((*out.shape[:-2], *out[by].shape[-2:]))
    return Gradient(value, _used_by(g, by))


def _lines(mask: Node, name: str) -> Node:
    """A row of x is used if that row of the product is, and likewise a column of y."""
    rank = len(mask.shape)
    return any_over(mask, rank, [rank - 1 if name == "x" else rank - 2])


def _used_by(g: Gradient, name: str) -> Mask:
    return g.used and _lines(of_rank(g.used, len(g.value.shape)), name)


# A gradient with its mask, as a factor in a backward rule. Only that product's own rule reads it.
WITH_MASK = transparent("_with_mask", inputs=(X, USED))


def _mask_of(factor: Node) -> Mask:
    """The one that it came with, before vmap or a rule rearranged it."""
    moves = []
    while factor.op.name in ("_view", "_transpose"):
        moves.append(factor)
        factor = factor["x"]
    if factor.op is not WITH_MASK:
        return None
    mask = expanded(factor["used"], factor.shape)
    for move in reversed(moves):
        order = move.attributes.get("order")
        mask = permuted(mask, order) if order else mask.reshape(move.shape)
    return mask


def _rule(by: str, g: Gradient, out: Node) -> Gradient:
    if 1 in out.shape[-2:] and not out.attributes["in_rule"]:
        return _term_by_term(g, out, by)
    name = "y" if by == "x" else "x"
    other = out[name]
    if earlier := _mask_of(other):  # this is a second derivative, and unused lines stay so
        g = Gradient(masked(g.value, _lines(earlier, name), infinities=True), g.used)
    used = _used_by(g, by)
    if (own := out.attributes.get("masks")) == by:
        used = both(used, out["used"])
    elif own == name:
        other = masked(other, out["used"], infinities=True)
    # What is not used must not spoil the sums that it is a term of. The gradient itself needs
    # no such pass: an unused row of it is NaN only where no used row is finite.
    fields: dict[str, Any] = {by: g.value, name: transposed(other)}
    if g.used:
        whole = of_rank(g.used, len(g.value.shape))
        fields[by] = apply(WITH_MASK.name, g.value, whole)
        fields |= {"used": transposed(_lines(whole, name)), "masks": name}
    value = apply("_matmul", **fields, in_rule=True)
    return Gradient(masked(value, used, infinities=True) if own == by else value, used)


# Matrices of one dtype that BLAS has. In a backward rule's own product, no zero may win. There
# `masks` may name a factor, which counts as 0 where it is neither finite nor `used`.
Primitive(
    name="_matmul",
    kind=Kind.PRODUCT,
    inputs=(X, Y, USED),
    attributes=(Attribute("in_rule", BOOLEAN, False, "Whether a backward rule made it."),),
    costly=True,
    infer=_infer,
    rules={name: partial(_rule, name) for name in "xy"},
)


def _product(a: Node, b: Node, in_rule: bool) -> Node:
    """A batch with one right factor is a tall matrix, so that factor's gradient needs no sum."""
    if len(b.shape) > 2 or len(a.shape) == 2 or -1 in (*a.shape, *b.shape):
        return apply("_matmul", a, b, in_rule=in_rule)
    tall = a.reshape((math.prod(a.shape[:-1]), a.shape[-1]))
    return apply("_matmul", tall, b, in_rule=in_rule).reshape((*a.shape[:-1], b.shape[-1]))


def matmul(x: Node, y: Node, in_rule: bool = False) -> Node:
    for field, each in (("x", x), ("y", y)):
        check_dtype("matmul", each.dtype, REALS, field)
        if not each.shape:
            raise InvalidShapeError(f"{field} is 0-d; use multiply for scalars", field)
    a = x.reshape((1, *x.shape)) if len(x.shape) == 1 else x
    b = y.reshape((*y.shape, 1)) if len(y.shape) == 1 else y
    if a.shape[-1] != b.shape[-2] and -1 not in (a.shape[-1], b.shape[-2]):
        shapes = f"x has shape {brief(x.shape)} and y {brief(y.shape)}"
        raise InvalidShapeError(f"{shapes}, so their inner sizes differ", "y")
    dtype = inexact(promote(x.spec, y.spec))
    working = at_least_single(dtype)
    out = _product(a.astype(working), b.astype(working), in_rule).astype(dtype)
    *batch, rows, columns = out.shape
    return out.reshape((*batch, *[rows][: len(x.shape) - 1], *[columns][: len(y.shape) - 1]))
