"""Elementwise backward rules, each as one private op that is computed wide and rounded once.

Such an op gives out_grad times a derivative. If one is 0 and the other is not finite, that is NaN,
with two exceptions. Where `used` is 0, so is the result. And in reverse mode, a derivative that is
exactly 0 gives 0 whatever arrives, which keeps the gradient of sqrt(Σ x²) at the origin finite.

The op is linear in out_grad, so its rule for out_grad is the op again, in the opposite mode. In
forward mode an exact zero starts a mask: the value does not move, whatever is done to it next.
"""

import math
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

import numpy as np

from ...attributes import TEXT, Attribute
from ...dtypes import COMPLEX, FLOAT64, DType, at_least_single
from ...graph import Node, Operand, apply, number_of
from ...masks import USED, Gradient, Rule, both, masked
from ...record import Primitive
from .families import conjugate, private_map


class Mode(Enum):
    REVERSE = "reverse"
    FORWARD = "forward"
    PLAIN = "plain"  # no zero is special, since it may have underflowed or be about to move


_OPPOSITE = {Mode.REVERSE: Mode.FORWARD, Mode.FORWARD: Mode.REVERSE, Mode.PLAIN: Mode.PLAIN}


def wide(x: Node) -> Node:
    return x.astype(np.dtype(np.complex128) if x.dtype in COMPLEX else FLOAT64)


def gradient_dtype(g: Node, target: Node) -> DType:
    """What to round the gradient of `target` to: its own dtype, unless a sum is still to come."""
    summed = math.prod(g.shape) != math.prod(target.shape)
    return at_least_single(g.dtype) if summed or g.dtype in COMPLEX else target.dtype


def product_op(name: str, *operands: str) -> Primitive:
    """The record of such an op, without rules."""
    mode = Attribute("mode", TEXT, Mode.PLAIN, "What an exactly zero derivative does.")
    return private_map(name, *operands, "out_grad", optional=(USED,), attributes=(mode,))


def chained(op: Primitive, operands: Sequence[Operand], g: Gradient, **attributes: Any) -> Gradient:
    """g, times the op's derivative at these operands."""
    mask = () if g.used is None else (g.used,)
    return Gradient(apply(op.name, *operands, g.value, *mask, **attributes), g.used)


def times(a: Node, b: Node, dtype: DType = FLOAT64) -> Node:
    """conj(a) b, for use inside a rule. Unlike `multiply`'s, its derivatives let no zero win."""
    return apply("_multiply_grad", a, b, dtype=dtype)


def zero_times(a: Node, b: Node, dtype: DType = FLOAT64) -> Node:
    """conj(a) b, and 0 wherever a is."""
    return apply("_multiply_grad", a, b, dtype=dtype, mode=Mode.REVERSE)


def is_infinite(x: Node, **_: Any) -> Node:
    return apply("equal", apply("abs", x), math.inf)


def _operands_of(grad: Node) -> list[Node]:
    return [each for name, each in grad.inputs.items() if name not in ("out_grad", "used")]


def _own_attributes(grad: Node) -> dict[str, Any]:
    return {k: v for k, v in grad.attributes.items() if k not in ("dtype", "mode")}


def _transposed(
    h: Gradient, grad: Node, operands: Sequence[Node], vanishes: Callable[..., Node] | None
) -> Gradient:
    """The rule for out_grad."""
    mode, own = _OPPOSITE[grad.attributes["mode"]], _own_attributes(grad)
    dtype = gradient_dtype(h.value, grad["out_grad"])
    value, used = chained(grad.op, operands, h, dtype=dtype, mode=mode, **own)
    if mode is Mode.FORWARD and vanishes:  # an infinite tangent gave NaN, which must not be lost
        still = apply("logical_and", vanishes(*operands, **own), apply("equal", value, 0))
        used = both(used, apply("logical_not", still))
    return Gradient(value, used)


def derivative(
    name: str, *by_operand: Callable[..., Node] | None, vanishes: Callable[..., Node] | None = None
) -> Primitive:
    """A private op that gives out_grad times a derivative. It takes x, perhaps y, and out_grad.

    `by_operand` has the second derivatives, one for each operand, or None for 0. Each takes the
    operands, a float64 gradient and the op's attributes, and works in float64 too. `vanishes` takes
    the operands and the attributes, and says where the derivative is exactly 0.
    """
    names = ("x", "y")[: len(by_operand)]
    op = product_op(name, *names)

    def second(function: Callable[..., Node]) -> Rule:
        def rule(h: Gradient, grad: Node) -> Gradient:
            used, weight = both(h.used, grad.inputs.get("used")), times(h.value, grad["out_grad"])
            value = function(*_operands_of(grad), weight, **_own_attributes(grad))
            return Gradient(masked(value, used), used)

        return rule

    op.rules.update({k: second(f) for k, f in zip(names, by_operand, strict=True) if f})
    op.rules["out_grad"] = lambda h, grad: _transposed(h, grad, _operands_of(grad), vanishes)
    return op


def reverse_mode(*operands: Node) -> Mode:
    """REVERSE, unless an operand is 0 only by underflow, which must not win."""
    may_underflow = any(each.positive and number_of(each) is None for each in operands)
    return Mode.PLAIN if may_underflow else Mode.REVERSE


def rule_of(op: Primitive, *operands: str, by: str = "x", **attributes: Any) -> Rule:
    """The rule for the input `by`, which applies `op` to these inputs of the forward op."""

    def rule(g: Gradient, out: Node) -> Gradient:
        dtype, inputs = gradient_dtype(g.value, out[by]), [out[each] for each in operands]
        return chained(op, inputs, g, dtype=dtype, mode=reverse_mode(*inputs), **attributes)

    return rule


MULTIPLY_GRAD = product_op("_multiply_grad", "x")


def scaled(
    g: Gradient, factor: Node, dtype: DType, mode: Mode = Mode.PLAIN, **own: bool
) -> Gradient:
    """conj(factor) g. `of_products` marks a matrix product's terms, and their derivatives."""
    return chained(MULTIPLY_GRAD, [factor], g, dtype=dtype, mode=mode, **own)


def _by_factor(h: Gradient, grad: Node) -> Gradient:
    g = Gradient(grad["out_grad"], both(h.used, grad.inputs.get("used")))
    return scaled(g, h.value, gradient_dtype(h.value, grad["x"]), **_own_attributes(grad))


def _by_out_grad(h: Gradient, grad: Node) -> Gradient:
    return _transposed(h, grad, [conjugate(grad["x"])], lambda x, **_: apply("equal", x, 0))


MULTIPLY_GRAD.rules.update(x=_by_factor, out_grad=_by_out_grad)


def slope(
    function: Callable[..., Node], *operands: str, by: str = "x", exact_zeros: bool = False
) -> Rule:
    """The rule for the input `by`, from a derivative that takes these inputs in float64.

    `exact_zeros` says that the derivative can be 0, and never is through underflow or cancelling.
    """

    def rule(g: Gradient, out: Node) -> Gradient:
        found = function(*(wide(out[each]) for each in operands))
        mode = Mode.REVERSE if exact_zeros else Mode.PLAIN
        return scaled(g, found, gradient_dtype(g.value, out[by]), mode)

    return rule
