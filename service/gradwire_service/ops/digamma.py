from ..backends import Backend
from ..backends.array import Array
from ..formulas import digamma as formulas
from .elementwise import unary
from .gradients import gradient

DIGAMMA = unary(
    "digamma",
    formulas.digamma,
    summary="The logarithmic derivative of the gamma function.",
    formula="out = Γ'(x) / Γ(x)",
    example=[0.5, 1.0, 2.0],
)


def _grad(backend: Backend, result: Array, x: Array, out_grad: Array) -> None:
    backend.map(formulas.digamma_grad, [x, out_grad], result)


DIGAMMA_GRAD = gradient(
    DIGAMMA, formula="x_grad = out_grad ψ'(x)", kernel=_grad, out_grad=[1.0, 1.0, 1.0]
)
