from typing import Any

from gradwire._core import COMPLEX, InvalidDTypeError, TensorSpec

from ..backends import Backend, fill
from ..backends.array import Array
from ..formulas import scans
from .chain_rule import wide
from .gradients import CHECKED_OUT, gradient
from .graph import Node, apply, backward, conjugate
from .record import Op, Sample, X, Y
from .rules import check_operand
from .scanning import cumulative, lines

_NEAR_ONE = (0.98, 1.02)

CUMPROD = cumulative(
    "cumprod",
    scans.cumprod,
    summary="The running product along an axis.",
    formula="out[i] = x[0] x[1] … x[i]",
    in_place=True,
    samples=(
        Sample((20, 300), {"dim": 1}, _NEAR_ONE),
        Sample((40, 300), {"dim": 0, "exclusive": True, "reverse": True}, _NEAR_ONE),
        Sample((20000,), {}, _NEAR_ONE),
    ),
)


def _grad(
    backend: Backend,
    result: Array,
    x: Array,
    out_grad: Array,
    dim: int | None,
    exclusive: bool,
    reverse: bool,
    **_: Any,
) -> None:
    x, out_grad, result = lines([x, out_grad, result], dim, reverse)
    if exclusive:  # out[1:] is the plain product of x[:-1], and nothing depends on x[-1]
        fill(backend, result.slice(1, slice(-1, None)), 0)
        x, result = x.slice(1, slice(-1)), result.slice(1, slice(-1))
        out_grad = out_grad.slice(1, slice(1, None))
    if result.size:
        backend.scan_both_ways(scans.cumprod_grad, [x, out_grad], result)


CUMPROD_GRAD = gradient(
    CUMPROD,
    formula="x_grad[i] = Σ over j ≥ i of out_grad[j] conj(∂out[j] / ∂x[i])",
    reads=(X, CHECKED_OUT),
    kernel=_grad,
    scratch=1 / 3,
    out_grad=[1.0, 1.0, 1.0],
)


# Second derivatives are written in the recurrence out[i + 1] = x[i] out[i] + y[i], out[0] = 0.
# It never divides, and its own gradients are the same recurrence from the other end.


def _infer_recur(x: TensorSpec, y: TensorSpec, **_: Any) -> TensorSpec:
    check_operand("a recurrence", y.shape, x.shape)
    return y


def _recur(backend: Backend, result: Array, x: Array, y: Array, dim: int, reverse: bool) -> None:
    x, y, result = lines([x, y, result], dim, reverse)
    backend.scan(scans.recurrence, [x, y], result, exclusive=True)


RECUR = Op(name="_recur", inputs=(X, Y), infer=_infer_recur, kernel=_recur)


@backward(RECUR, "y")
def _recur_by_y(g: Node, out: Node) -> Node:
    dim, reverse = out.attributes["dim"], out.attributes["reverse"]
    return apply("_recur", conjugate(out["x"]), g, dim=dim, reverse=not reverse)


@backward(RECUR, "x")
def _recur_by_x(g: Node, out: Node) -> Node:
    return _recur_by_y(g, out) * conjugate(out)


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
