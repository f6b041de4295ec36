"""Elementwise backward rules, each as one private op that is computed wide and rounded once.

Such an op gives out_grad times a derivative, and 0 if either is 0. It is linear in out_grad, so
its rule for out_grad is the op again. A mask on out_grad in its place would hide the second
derivative wherever the first is 0.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ..dtypes import COMPLEX, FLOAT32, FLOAT64, DType
from ..graph import Node, apply
from ..record import Op, backward
from .elementwise import conjugate, private_map

Rule: TypeAlias = Callable[[Node, Node], Node]


def wide(x: Node) -> Node:
    return x.astype(np.dtype(np.complex128) if x.dtype in COMPLEX else FLOAT64)


def at_least_single(dtype: DType) -> DType:
    return FLOAT32 if dtype.itemsize < 4 else dtype


def gradient_dtype(g: Node, target: Node) -> DType:
    """What to round the gradient of `target` to: its own dtype, unless a sum is still to come."""
    summed = math.prod(g.shape) != math.prod(target.shape)
    return at_least_single(g.dtype) if summed or g.dtype in COMPLEX else target.dtype


def times(a: Node, b: Node, dtype: DType = FLOAT64) -> Node:
    """conj(a) b, and 0 if either is 0."""
    return apply("_multiply_grad", a, b, dtype=dtype)


def derivative(name: str, *by_operand: Callable[..., Node]) -> Op:
    """A private op that gives out_grad times a derivative. It takes x, perhaps y, and out_grad.

    `by_operand` has the second derivatives, one for each operand. Each takes the operands, a
    float64 gradient and the op's attributes, and works in float64 too.
    """
    operands = ("x", "y")[: len(by_operand)]
    op = private_map(name, *operands, "out_grad")

    def second(function: Callable[..., Node]) -> Rule:
        def rule(h: Node, grad: Node) -> Node:
            attributes = {k: v for k, v in grad.attributes.items() if k != "dtype"}
            both = times(h, grad["out_grad"])
            return function(*(grad[each] for each in operands), both, **attributes)

        return rule

    op.rules.update(zip(operands, map(second, by_operand), strict=True))
    op.rules["out_grad"] = linear_rule
    return op


def linear_rule(h: Node, grad: Node) -> Node:
    """The rule for out_grad of a real op that multiplies it by a derivative."""
    attributes = {**grad.attributes, "dtype": gradient_dtype(h, grad["out_grad"])}
    return apply(grad.op.name, **{**grad.inputs, "out_grad": h}, **attributes)


def rule_of(op: Op, *operands: str, by: str = "x", **attributes: Any) -> Rule:
    """The rule for the input `by`, which applies `op` to these inputs of the forward op."""

    def rule(g: Node, out: Node) -> Node:
        dtype = gradient_dtype(g, out[by])
        return apply(op.name, *(out[each] for each in operands), g, dtype=dtype, **attributes)

    return rule


MULTIPLY_GRAD = private_map("_multiply_grad", "x", "out_grad")


@backward(MULTIPLY_GRAD, "x")
def _by_factor(h: Node, grad: Node) -> Node:
    return times(h, grad["out_grad"], gradient_dtype(h, grad["x"]))


@backward(MULTIPLY_GRAD, "out_grad")
def _by_out_grad(h: Node, grad: Node) -> Node:
    return times(conjugate(grad["x"]), h, gradient_dtype(h, grad["out_grad"]))


def slope(function: Callable[..., Node], *operands: str, by: str = "x") -> Rule:
    """The rule for the input `by`, from a derivative that takes these inputs in float64."""

    def rule(g: Node, out: Node) -> Node:
        found = function(*(wide(out[each]) for each in operands))
        return times(found, g, gradient_dtype(g, out[by]))

    return rule
