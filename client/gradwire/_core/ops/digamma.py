from functools import partial

from ..graph import apply
from ..primitives.elementwise.chain_rule import rule_of
from ..primitives.elementwise.families import unary
from ..primitives.elementwise.functions import POLYGAMMA_GRAD
from ..record import X
from .gradients import elementwise_gradient, gradient

DIGAMMA = unary(
    "digamma",
    rule_of(POLYGAMMA_GRAD, "x", n=1),
    "The logarithmic derivative of the gamma function.",
    "Γ'(x) / Γ(x)",
    group="main",
    example={"x": [0.5, 1.0, 2.0]},
    in_place=True,
)
elementwise_gradient("_digamma_grad", POLYGAMMA_GRAD, n=1)
gradient(DIGAMMA, partial(apply, "_digamma_grad"), "x_grad = out_grad ψ'(x)", [1.0, 1.0, 1.0], X)
