"""A gradient, with a mask that says which of its elements belong to values that are used.

An unused value's gradient is 0, and stays 0 through an infinite derivative. A zero that arithmetic
produced looks the same, but there the product has to be NaN. Only the mask tells them apart.

A mask is a node that broadcasts against its gradient, and is nonzero where the value is used. None
means everywhere, so a function that selects nothing computes no mask. A mask only ever turns a NaN
into 0, which keeps a rule linear in its gradient, and its own derivatives right.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from .dtypes import BOOL, FLOAT32, FLOATS, DType
from .graph import Node, apply, constant, full, number_of, substitute
from .record import Input, Kind, Primitive, X, transparent
from .shapes import broadcast_shapes
from .tensors import TensorSpec

Mask: TypeAlias = Node | None
USED = Input("used", "Nonzero where the value is used.", required=False)


class Gradient(NamedTuple):
    """In forward mode it is a tangent, and its mask says which values move."""

    value: Node
    used: Mask = None


# A backward rule: from a result's gradient and the op's node, to the gradient of one input. That is
# still to be summed over broadcast axes, and cast.
Rule: TypeAlias = Callable[[Gradient, Node], Gradient]


def _everywhere(holds: bool) -> Node:
    return constant(float(holds)).astype(BOOL)


# A caller's gradient or tangent, in its second role as its own mask.
GIVEN_MASK = transparent("_given_mask")


def given(value: Node) -> Gradient:
    """A gradient or a tangent from the caller, whose zeros mean "not used"."""
    return Gradient(value, None if number_of(value) else apply(GIVEN_MASK.name, value))


def unused(like: Node) -> Gradient:
    return Gradient(full(like, 0), _everywhere(False))


def as_bools(mask: Mask) -> Node:
    return _everywhere(True) if mask is None else mask.astype(BOOL)


def expanded(mask: Mask, shape: tuple[int, ...]) -> Node:
    """Bools in exactly this shape."""
    bools = as_bools(mask)
    return bools if bools.shape == shape else bools.broadcast(shape, BOOL)


def of_rank(mask: Node, rank: int) -> Node:
    return mask.reshape((1,) * (rank - len(mask.shape)) + mask.shape)


def both(a: Mask, b: Mask) -> Mask:
    if a is None or b is None or a is b:
        return a or b
    return apply("logical_and", as_bools(a), as_bools(b))


def either(a: Mask, b: Mask) -> Mask:
    if a is None or b is None:
        return None
    return a if a is b else apply("logical_or", as_bools(a), as_bools(b))


def is_addition(node: Node) -> bool:
    """Whether it adds its x and y, or for bools joins them as `either` does."""
    is_or = node.op.name == "_where" and node["condition"] is node["x"] and node.dtype == BOOL
    return is_or or node.op.name == "add"


def summed(x: Node, axes: Iterable[int], dtype: DType | None = None) -> Node:
    """The sum over these axes, which stay with size 1. It is rounded to `dtype`, or x's own."""
    return apply("_sum", x, axes=tuple(sorted(axes)), dtype=x.dtype if dtype is None else dtype)


def any_over(mask: Node, rank: int, axes: Iterable[int]) -> Node:
    """Whether any element is used along these axes, which stay with size 1."""
    mask = of_rank(mask, rank)
    if not (varying := tuple(axis for axis in axes if mask.shape[axis] != 1)):
        return mask
    return summed(as_bools(mask).astype(FLOAT32), varying).astype(BOOL)


def added(a: Gradient, b: Gradient) -> Gradient:
    return Gradient(a.value + b.value, either(a.used, b.used))


def summed_to(gradient: Gradient, like: Node) -> Gradient:
    """Undo broadcasting and promotion."""
    value, rank = gradient.value, len(gradient.value.shape)
    padded = (1,) * (rank - len(like.shape)) + like.shape
    axes = tuple(k for k, size in enumerate(value.shape) if padded[k] == 1 != size)
    if axes and "of_products" in value.attributes and value.dtype == like.dtype:
        value = apply("_sum", value, axes=axes, dtype=like.dtype, of_products=True)
    elif axes:
        value = summed(value, axes, like.dtype if value.dtype in FLOATS else None)
    value = value.reshape(like.shape).astype(like.dtype)
    if gradient.used is None or not gradient.used.shape:
        return Gradient(value, gradient.used)
    used = any_over(gradient.used, rank, axes)
    kept = used.shape[len(used.shape) - len(like.shape) :] if like.shape else ()
    return Gradient(value, used.reshape(() if math.prod(kept) == 1 else kept))


def nodes_of(gradients: Iterable[Gradient]) -> list[Node]:
    """Each one's value, and then its mask if it has one."""
    return [node for gradient in gradients for node in gradient if node is not None]


def rebuilt(like: Iterable[Gradient], nodes: Iterable[Node]) -> list[Gradient]:
    """The inverse of `nodes_of`. It takes only as many nodes as it needs."""
    each = iter(nodes)
    return [Gradient(next(each), None if old.used is None else next(each)) for old in like]


def substituted(gradients: Sequence[Gradient], new: Mapping[Node, Node]) -> list[Gradient]:
    return rebuilt(gradients, substitute(nodes_of(gradients), new))


def masked(gradient: Node, used: Mask, infinities: bool = False) -> Node:
    """With 0 in place of each NaN that is not used, and perhaps of each infinity."""
    return gradient if used is None else apply("_masked", gradient, used, infinities=infinities)


def _masked_rule(g: Gradient, out: Node) -> Gradient:
    used = both(g.used, out["used"])
    return Gradient(masked(g.value, used, out.attributes["infinities"]), used)


Primitive(
    name="_masked",
    kind=Kind.ELEMENTWISE,
    inputs=(X, USED),
    infer=lambda x, used, infinities: TensorSpec(x.dtype, broadcast_shapes(x.shape, used.shape)),
    rules={"x": _masked_rule},
)


# These make a backward rule, which passes masks on, of a function from the value of the result's
# gradient and the op's node. For an elementwise derivative, see chain_rule.py.
OfValues: TypeAlias = Callable[[Node, Node], Node]


def positionwise(rule: OfValues) -> Rule:
    """For an elementwise op whose derivative is always finite."""
    return lambda g, out: Gradient(rule(g.value, out), g.used)


def moving(rule: OfValues, *, selects: bool = False) -> Rule:
    """For an op that moves or adds up elements. The rule moves the mask too.

    `selects` says that the op may leave some elements out.
    """

    def with_mask(g: Gradient, out: Node) -> Gradient:
        value = rule(g.value, out)
        if not selects and (g.used is None or math.prod(g.used.shape) == 1):
            return Gradient(value, g.used and g.used.reshape(()))
        return Gradient(value, rule(expanded(g.used, g.value.shape), out))

    return with_mask


def whole_lines(used: Node, node: Node) -> Node:
    """For `mixing`: whether any element is used on each line of the node's `axes` or `axis`."""
    own = node.attributes
    return any_over(used, len(node.shape), own["axes"] if "axes" in own else [own["axis"]])


def whole_along(*axes: int) -> Callable[[Node, Node], Node]:
    """For `mixing`: whether any element is used along these axes, which count from the end."""
    return lambda used, node: any_over(used, len(node.shape), [len(node.shape) + k for k in axes])


def mixing(rule: OfValues, reach: Callable[[Node, Node], Mask]) -> Rule:
    """For an op that computes each result from several elements.

    `reach` takes the result's mask and the op's node, and gives the mask of the input.
    """

    def with_mask(g: Gradient, out: Node) -> Gradient:
        used = g.used and reach(g.used, out)
        return Gradient(masked(rule(g.value, out), used), used)

    return with_mask
