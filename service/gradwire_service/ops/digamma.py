from ..backends import Backend
from ..backends.array import Array
from ..formulas import digamma as formulas
from .chain_rule import times
from .elementwise import unary
from .gradients import gradient
from .graph import Node, apply, backward
from .record import Sample

DIGAMMA = unary(
    "digamma",
    formulas.digamma,
    summary="The logarithmic derivative of the gamma function.",
    formula="out = Γ'(x) / Γ(x)",
    example={"x": [0.5, 1.0, 2.0]},
    in_place=True,
    samples=(Sample((5000,)),),
)


def _grad(backend: Backend, result: Array, x: Array, out_grad: Array) -> None:
    backend.map(formulas.digamma_grad, [x, out_grad], result)


DIGAMMA_GRAD = gradient(
    DIGAMMA,
    formula="x_grad = out_grad ψ'(x)",
    kernel=_grad,
    out_grad=[1.0, 1.0, 1.0],
    overwrites=True,
)


@backward(DIGAMMA_GRAD, "x")
def _by_x(h: Node, grad: Node) -> Node:
    return apply("_polygamma_grad", grad["x"], times(h, grad["out_grad"]), n=2, dtype=h.dtype)


@backward(DIGAMMA_GRAD, "out_grad")
def _by_out_grad(h: Node, grad: Node) -> Node:
    return apply("digamma_grad", grad["x"], h)
