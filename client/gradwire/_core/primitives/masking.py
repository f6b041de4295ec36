"""Backward rules that pass masks on, made from functions that know only values.

Such a function takes the result's gradient and the op's node. Which wrapper fits depends on how the
op's results depend on its input. For an elementwise derivative, see elementwise/chain_rule.py.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

from ..graph import Node, apply
from ..masks import Gradient, Mask, Rule, both, expanded
from ..record import Input, Kind, Primitive, X
from ..shapes import broadcast_shapes
from ..tensors import TensorSpec

OfValues: TypeAlias = Callable[[Node, Node], Node]
USED = Input("used", "Nonzero where the value is used.", required=False)


def masked(gradient: Node, used: Mask, infinities: bool = False) -> Node:
    """With 0 in place of each NaN that is not used, and perhaps of each infinity."""
    return gradient if used is None else apply("_masked", gradient, used, infinities=infinities)


def _masked_rule(g: Gradient, out: Node) -> Gradient:
    used = both(g.used, out["used"])
    return Gradient(masked(g.value, used), used)


Primitive(
    name="_masked",
    kind=Kind.ELEMENTWISE,
    inputs=(X, USED),
    infer=lambda x, used, infinities: TensorSpec(x.dtype, broadcast_shapes(x.shape, used.shape)),
    rules={"x": _masked_rule},
)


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


def mixing(rule: OfValues, reach: Callable[[Node, Node], Mask]) -> Rule:
    """For an op that computes each result from several elements.

    `reach` takes the result's mask and the op's node, and gives the mask of the input.
    """

    def with_mask(g: Gradient, out: Node) -> Gradient:
        used = g.used and reach(g.used, out)
        return Gradient(masked(rule(g.value, out), used), used)

    return with_mask
