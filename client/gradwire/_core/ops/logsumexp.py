from ..attributes import BY_SEQUENCE
from ..graph import Node, apply
from ..record import Op, X
from .chain_rule import times
from .gradients import CHECKED_OUT, gradient
from .masking import mixing
from .reducing import ATTRIBUTES, against_x, reduced, used_lines, used_results, whole_lines
from .shapes import REALS, floating
from .softmax_jacobian import jacobian_product, working_shares

LOGSUMEXP = Op(
    name="logsumexp",
    group="main",
    summary="The logarithm of the sum of exponentials, without overflow.",
    formula="out = log Σ exp(x)",
    dtypes=REALS,
    attributes=(*ATTRIBUTES, BY_SEQUENCE),
    contracts=True,
    infer=lambda x, **attributes: reduced(x, floating("logsumexp", x), **attributes),
    example={"x": [[1.0, 2.0], [3.0, 4.0]], "axis": 1},
)


LOGSUMEXP_GRAD = gradient(
    LOGSUMEXP,
    formula="x_grad = out_grad exp(x) / Σ exp(x)",
    reads=(X, CHECKED_OUT),
    out_grad=[1.0, 1.0],
)


def _by_logits(g: Node, out: Node) -> Node:
    return apply("logsumexp_grad", out["x"], out_grad=g, **out.attributes)


def _by_out_grad(h: Node, grad: Node) -> Node:
    shares = working_shares(grad["x"], **grad.attributes)
    return apply("sum", times(shares, h, shares.dtype), into=h.dtype, **grad.attributes)


def _by_x(h: Node, grad: Node) -> Node:
    product = jacobian_product(working_shares(grad["x"], **grad.attributes), h)
    return times(product, against_x(grad["out_grad"], grad), h.dtype)


LOGSUMEXP.rules["x"] = mixing(_by_logits, used_lines)
LOGSUMEXP_GRAD.rules.update(
    x=mixing(_by_x, whole_lines), out_grad=mixing(_by_out_grad, used_results)
)
