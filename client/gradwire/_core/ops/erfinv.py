from dataclasses import replace

from ..graph import Node, apply
from ..masks import Gradient
from ..record import Input, X, backward
from .chain_rule import derivative, rule_of, times, wide
from .elementwise import unary
from .gradients import as_product, gradient


def _second_from_x(x: Node, g: Node) -> Node:
    first = apply("_erfinv_grad", x, g)
    return apply("_erfinv_grad", x, times(apply("erfinv", wide(x)), first)) * 2


_FROM_X = derivative("_erfinv_grad", _second_from_x)
_FROM_OUT = derivative(
    "_erfinv_grad_from_out", lambda out, g: apply("_erfinv_grad_from_out", out, times(out, g)) * 2
)
ERFINV = unary(
    "erfinv",
    rule_of(_FROM_X, "x"),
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
ERFINV_GRAD.rules.update(
    x=as_product(_FROM_X, "x", by="x"), out=as_product(_FROM_OUT, "out", by="x")
)


@backward(ERFINV_GRAD, "out_grad")
def _by_out_grad(h: Gradient, grad: Node) -> Gradient:
    op, operand = (_FROM_OUT, "out") if "out" in grad.inputs else (_FROM_X, "x")
    return as_product(op, operand, by="out_grad")(h, grad)
