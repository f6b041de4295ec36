from .chain_rule import rule_of
from .elementwise import unary
from .functions import POLYGAMMA_GRAD
from .gradients import as_product, gradient

DIGAMMA = unary(
    "digamma",
    rule_of(POLYGAMMA_GRAD, "x", n=1),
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
DIGAMMA_GRAD.rules.update(
    x=as_product(POLYGAMMA_GRAD, "x", by="x", n=1),
    out_grad=as_product(POLYGAMMA_GRAD, "x", by="out_grad", n=1),
)
