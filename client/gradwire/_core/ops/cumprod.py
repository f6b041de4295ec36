from dataclasses import replace
from typing import Any

from ..dtypes import COMPLEX
from ..errors import InvalidDTypeError
from ..graph import Node, apply
from ..masks import Gradient, any_over, expanded
from ..record import Op, X, Y, backward
from ..tensors import TensorSpec
from .chain_rule import scaled, times, wide
from .elementwise import conjugate
from .gradients import CHECKED_OUT, gradient
from .masking import masked, mixing
from .scanning import cumulative, mask_of_terms, reached
from .shapes import check_operand

CUMPROD = cumulative(
    "cumprod",
    group="main",
    summary="The running product along an axis.",
    formula="out[i] = x[0] x[1] … x[i]",
    in_place=True,
)


CUMPROD_GRAD = gradient(
    CUMPROD,
    formula="x_grad[i] = Σ over j ≥ i of out_grad[j] conj(∂out[j] / ∂x[i])",
    reads=(X, CHECKED_OUT),
    out_grad=[1.0, 1.0, 1.0],
)
# The same with the same rules, but in which an out_grad of 0 is a number like any other.
replace(CUMPROD_GRAD, name="_cumprod_grad", summary="", aliases=(), variants={})


@backward(CUMPROD)
def _rule(g: Gradient, out: Node) -> Gradient:
    used = mask_of_terms(g.used, out)
    x = masked(out["x"], used, infinities=True)  # or it would spoil the terms before it
    return Gradient(
        masked(apply("_cumprod_grad", x, out_grad=g.value, **out.attributes), used), used
    )


# Second derivatives are written in the recurrence out[i + 1] = x[i] out[i] + y[i], out[0] = 0.
# It never divides, and its own gradients are the same recurrence from the other end.


def _infer_recur(x: TensorSpec, y: TensorSpec, **_: Any) -> TensorSpec:
    check_operand("a recurrence", y.shape, x.shape)
    return y


RECUR = Op(
    name="_recur",
    inputs=(X, Y),
    infer=_infer_recur,
)


def _recur_by_y(g: Node, out: Node) -> Node:
    dim, reverse = out.attributes["dim"], out.attributes["reverse"]
    return apply("_recur", conjugate(out["x"]), g, dim=dim, reverse=not reverse)


def _recur_by_x(g: Node, out: Node) -> Node:
    return times(out, _recur_by_y(g, out), out.dtype)


def _whole_lines(used: Node, node: Node) -> Node:
    rank, dim = len(node.shape), node.attributes["dim"]
    return any_over(used, rank, range(rank) if dim is None or not rank else [dim % rank])


RECUR.rules.update(x=mixing(_recur_by_x, _whole_lines), y=mixing(_recur_by_y, _whole_lines))


def _in_shape(h: Gradient, shape: tuple[int, ...]) -> Gradient:
    return Gradient(
        h.value.reshape(shape), h.used and expanded(h.used, h.value.shape).reshape(shape)
    )


def _pushed(h: Gradient, grad: Node) -> tuple[Node, Node, Node, dict[str, Any]]:
    """x as it was scanned, h times the products before each element, and their recurrence.

    All are wide, so that only the rule's result is rounded to a narrow dtype.
    """
    along = {"dim": grad.attributes["dim"] or 0, "reverse": grad.attributes["reverse"]}
    g = grad["out_grad"]
    x, h = wide(grad["x"].astype(g.dtype)).reshape(g.shape), _in_shape(h, g.shape)
    before = apply("cumprod", x, exclusive=True, **along)
    steps = scaled(h._replace(value=h.value.astype(x.dtype)), conjugate(before), x.dtype).value
    return x, steps, apply("_recur", x, steps, **along), along


@backward(CUMPROD_GRAD, "out_grad")
def _by_out_grad(h: Gradient, grad: Node) -> Gradient:
    x, steps, earlier, along = _pushed(h, grad)
    exclusive = grad.attributes["exclusive"]
    used = reached(_in_shape(h, x.shape).used, x.shape, exclusive=exclusive, **along)
    return Gradient(
        masked(earlier if exclusive else steps + times(conjugate(x), earlier, x.dtype), used), used
    )


def _by_x(h: Node, grad: Node) -> Node:
    """x_grad is the products before each element times `tails`, and x moves both."""
    g = wide(grad["out_grad"])
    if g.dtype in COMPLEX:
        raise InvalidDTypeError("complex tensors have first derivatives only", "x")
    x, _, earlier, along = _pushed(Gradient(h), grad)
    back = {**along, "reverse": not along["reverse"]}
    if grad.attributes["exclusive"]:
        tails = apply("_recur", x, g, **back)
    else:
        tails = g + apply("_recur", x, times(x, g), **back)
    weights = times(tails, h.reshape(g.shape))
    through_products = apply("_cumprod_grad", x, out_grad=weights, exclusive=True, **along)
    return (through_products + times(tails, earlier)).reshape(grad.shape)


CUMPROD_GRAD.rules["x"] = mixing(_by_x, _whole_lines)
