from typing import Any

from ..graph import Node, apply
from ..record import X
from .gradients import CHECKED_OUT, gradient
from .scans import as_lines, cumulative

CUMPROD = cumulative(
    "cumprod",
    group="main",
    summary="The running product along an axis.",
    formula="out[i] = x[0] x[1] … x[i]",
    in_place=True,
)


def _gradient(x: Node, out_grad: Node, **fields: Any) -> Node:
    x, way = as_lines(x, **fields)
    return apply("_cumprod_grad", x, out_grad.reshape(x.shape), zero_is_unused=True, **way)


_FORMULA = "x_grad[i] = Σ over j ≥ i of out_grad[j] conj(∂out[j] / ∂x[i])"
gradient(CUMPROD, _gradient, _FORMULA, [1.0, 1.0, 1.0], X, CHECKED_OUT)
