import math
from typing import Any

from ..backends import Backend, fill
from ..backends.array import Array
from ..formulas import reductions
from .chain_rule import times
from .gradients import CHECKED_OUT, gradient
from .graph import Node, apply, backward
from .record import Op, Sample, X
from .reducing import ATTRIBUTES, against_x, reduced, reduced_axes
from .rules import REALS, floating
from .softmax_jacobian import jacobian_product, working_shares


def _kernel(backend: Backend, result: Array, x: Array, **attributes: Any) -> None:
    if x.size:
        backend.reduce(reductions.logsumexp, x, reduced_axes(len(x.shape), **attributes), result)
    else:
        fill(backend, result, -math.inf)


LOGSUMEXP = Op(
    name="logsumexp",
    summary="The logarithm of the sum of exponentials, without overflow.",
    formula="out = log Σ exp(x)",
    dtypes=REALS,
    attributes=ATTRIBUTES,
    infer=lambda x, **attributes: reduced(x, floating("logsumexp", x), **attributes),
    kernel=_kernel,
    example={"x": [[1.0, 2.0], [3.0, 4.0]], "axis": 1},
    samples=(
        Sample((70, 300), {"axis": 1}),
        Sample((300, 70), {"axis": 0}),
        Sample((300, 3), {"axis": 1}),
        Sample((20000,)),
    ),
)


def _grad(backend: Backend, result: Array, x: Array, out_grad: Array, **attributes: Any) -> None:
    axes = reduced_axes(len(x.shape), **attributes)
    backend.reduce(reductions.logsumexp_grad, x, axes, result, out_grad)


LOGSUMEXP_GRAD = gradient(
    LOGSUMEXP,
    formula="x_grad = out_grad exp(x) / Σ exp(x)",
    reads=(X, CHECKED_OUT),
    kernel=_grad,
    out_grad=[1.0, 1.0],
)


@backward(LOGSUMEXP_GRAD, "out_grad")
def _by_out_grad(h: Node, grad: Node) -> Node:
    shares = working_shares(grad["x"], **grad.attributes)
    return apply("sum", times(shares, h, shares.dtype), into=h.dtype, **grad.attributes)


@backward(LOGSUMEXP_GRAD, "x")
def _by_x(h: Node, grad: Node) -> Node:
    product = jacobian_product(working_shares(grad["x"], **grad.attributes), h)
    return times(product, against_x(grad["out_grad"], grad), h.dtype)
