from dataclasses import replace

from ..graph import Node, apply
from ..record import Input, X, backward
from .chain_rule import times, wide
from .elementwise import unary
from .gradients import gradient

ERFINV = unary(
    "erfinv",
    group="main",
    summary="The inverse error function.",
    formula="erf(out) = x",
    example={"x": [-0.5, 0.0, 0.9]},
    in_place=True,
)


ERFINV_GRAD = gradient(
    ERFINV,
    formula="x_grad = out_grad (√π / 2) exp(out²)",
    reads=(
        replace(X, description="The input; read if there is no out.", required=False, unless="out"),
        Input("out", "The forward result.", ("Out",), required=False),
    ),
    out_grad=[1.0, 1.0, 1.0],
)


@backward(ERFINV_GRAD, "out")
def _by_out(h: Node, grad: Node) -> Node:
    out = wide(grad["out"])
    return apply("erfinv_grad", out=out, out_grad=times(out, times(h, grad["out_grad"]))) * 2


@backward(ERFINV_GRAD, "x")
def _by_x(h: Node, grad: Node) -> Node:
    x = wide(grad["x"])
    first = apply("erfinv_grad", x, out_grad=times(h, grad["out_grad"]))
    return apply("erfinv_grad", x, out_grad=times(apply("erfinv", x), first)) * 2


@backward(ERFINV_GRAD, "out_grad")
def _by_out_grad(h: Node, grad: Node) -> Node:
    return apply("erfinv_grad", **{**grad.inputs, "out_grad": h})
