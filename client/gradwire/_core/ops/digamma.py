from ..graph import Node, apply
from ..record import backward
from .chain_rule import times
from .elementwise import unary
from .gradients import gradient

DIGAMMA = unary(
    "digamma",
    group="main",
    summary="The logarithmic derivative of the gamma function.",
    formula="out = Γ'(x) / Γ(x)",
    example={"x": [0.5, 1.0, 2.0]},
    in_place=True,
)


DIGAMMA_GRAD = gradient(
    DIGAMMA,
    formula="x_grad = out_grad ψ'(x)",
    out_grad=[1.0, 1.0, 1.0],
)


@backward(DIGAMMA_GRAD, "x")
def _by_x(h: Node, grad: Node) -> Node:
    return apply("_polygamma_grad", grad["x"], times(h, grad["out_grad"]), n=2, dtype=h.dtype)


@backward(DIGAMMA_GRAD, "out_grad")
def _by_out_grad(h: Node, grad: Node) -> Node:
    return apply("digamma_grad", grad["x"], h)
