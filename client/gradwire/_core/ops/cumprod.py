from typing import Any

from ..dtypes import COMPLEX
from ..errors import InvalidDTypeError
from ..graph import Node, apply
from ..record import Op, X, Y, backward
from ..tensors import TensorSpec
from .chain_rule import wide
from .elementwise import conjugate
from .gradients import CHECKED_OUT, gradient
from .scanning import cumulative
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


@backward(RECUR, "y")
def _recur_by_y(g: Node, out: Node) -> Node:
    dim, reverse = out.attributes["dim"], out.attributes["reverse"]
    return apply("_recur", conjugate(out["x"]), g, dim=dim, reverse=not reverse)


@backward(RECUR, "x")
def _recur_by_x(g: Node, out: Node) -> Node:
    return apply("multiply", _recur_by_y(g, out), conjugate(out))


def _pushed(h: Node, grad: Node) -> tuple[Node, Node, Node, dict[str, Any]]:
    """x as it was scanned, h times the products before each element, and their recurrence.

    All are wide, so that only the rule's result is rounded to a narrow dtype.
    """
    along = {"dim": grad.attributes["dim"] or 0, "reverse": grad.attributes["reverse"]}
    g = grad["out_grad"]
    x, h = wide(grad["x"].astype(g.dtype)).reshape(g.shape), h.reshape(g.shape)
    steps = h * apply("cumprod", x, exclusive=True, **along)
    return x, steps, apply("_recur", x, steps, **along), along


@backward(CUMPROD_GRAD, "out_grad")
def _by_out_grad(h: Node, grad: Node) -> Node:
    x, steps, earlier, _ = _pushed(h, grad)
    return earlier if grad.attributes["exclusive"] else steps + x * earlier


@backward(CUMPROD_GRAD, "x")
def _by_x(h: Node, grad: Node) -> Node:
    """x_grad is the products before each element times `tails`, and x moves both."""
    g = wide(grad["out_grad"])
    if g.dtype in COMPLEX:
        raise InvalidDTypeError("complex tensors have first derivatives only", "x")
    x, _, earlier, along = _pushed(h, grad)
    back = {**along, "reverse": not along["reverse"]}
    if grad.attributes["exclusive"]:
        tails = apply("_recur", x, g, **back)
    else:
        tails = g + apply("_recur", x, x * g, **back)
    weights = h.reshape(g.shape) * tails
    through_products = apply("cumprod_grad", x, out_grad=weights, exclusive=True, **along)
    return (through_products + earlier * tails).reshape(grad.shape)
