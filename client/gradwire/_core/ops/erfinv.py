from dataclasses import replace

from ..graph import Node, apply
from ..primitives.elementwise.chain_rule import derivative, rule_of, times, wide
from ..primitives.elementwise.families import unary
from ..record import Input, X
from .gradients import elementwise_gradient, gradient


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
    "The inverse error function.",
    "erf(out) = x",
    group="main",
    example={"x": [-0.5, 0.0, 0.9]},
    in_place=True,
)
elementwise_gradient("_erfinv_grad_of_x", _FROM_X)
elementwise_gradient("_erfinv_grad_of_out", _FROM_OUT)


def _gradient(out_grad: Node, **given: Node) -> Node:
    field = "out" if "out" in given else "x"
    return apply(f"_erfinv_grad_of_{field}", given[field], out_grad)


_X = replace(X, description="The input; read if there is no out.", required=False, unless="out")
_OUT = Input("out", "The forward result.", ("Out",), required=False)
gradient(ERFINV, _gradient, "x_grad = out_grad (√π / 2) exp(out²)", [1.0, 1.0, 1.0], _X, _OUT)
