from typing import Any

from ..attributes import BY_SEQUENCE
from ..dtypes import REALS
from ..graph import Node, apply
from ..record import Op, X
from ..shapes import floating
from .gradients import CHECKED_OUT, gradient
from .reductions import ATTRIBUTES, EXAMPLE, over_axes, reduced, reduced_axes

LOGSUMEXP = Op(
    name="logsumexp",
    group="main",
    summary="The logarithm of the sum of exponentials, without overflow.",
    formula="out = log Σ exp(x)",
    dtypes=REALS,
    attributes=(*ATTRIBUTES, BY_SEQUENCE),
    infer=lambda x, **attributes: reduced(x, floating("logsumexp", x), **attributes),
    expand=lambda x, **attributes: over_axes("_logsumexp", x, attributes),
    example=EXAMPLE,
)


def _gradient(x: Node, out_grad: Node, **fields: Any) -> Node:
    axes = reduced_axes(len(x.shape), **fields)
    per_line = out_grad.reshape(tuple(1 if k in axes else n for k, n in enumerate(x.shape)))
    return apply("_logsumexp_grad", x, per_line, axes=axes)


gradient(LOGSUMEXP, _gradient, "x_grad = out_grad exp(x) / Σ exp(x)", [1.0, 1.0], X, CHECKED_OUT)
