"""sum and mean."""

from typing import Any

from ..attributes import BY_SEQUENCE
from ..dtypes import INT64, INTEGERS, DType
from ..graph import Node, apply
from ..record import Op, backward, custom_gradient
from ..tensors import TensorSpec
from .elementwise import NUMBERS
from .reducing import ATTRIBUTES, against_x, reduced, reduced_axes
from .shapes import REALS, check_dtype, floating, product

_EXAMPLE = {"x": [[1.0, 2.0], [3.0, 4.0]], "axis": 1}


def _infer_sum(x: TensorSpec, into: DType | None = None, **attributes: Any) -> TensorSpec:
    """Backward rules give `into`, to round a sum of floats to another float dtype."""
    check_dtype("sum", x.dtype, NUMBERS)
    own = INT64 if x.dtype in INTEGERS else x.dtype
    return reduced(x, own if into is None else into, **attributes)


def _spread(g: Node, out: Node) -> Node:
    return against_x(g, out).broadcast(out["x"].shape, out["x"].dtype)


Op(
    name="sum",
    summary="The sum over axes.",
    formula="out = Σ x",
    dtypes=NUMBERS,
    example=_EXAMPLE,
    attributes=(*ATTRIBUTES, BY_SEQUENCE),
    contracts=True,
    infer=_infer_sum,
    rules={"x": _spread},
)


def _mean_rule(g: Node, out: Node) -> Node:
    shape = out["x"].shape
    count = product(shape[k] for k in reduced_axes(len(shape), **out.attributes))
    return apply("_mean_grad", _spread(g / count, out), g, **out.attributes)


@backward(custom_gradient("_mean_grad", "out_grad"), "out_grad")
def _mean_again(h: Node, grad: Node) -> Node:
    """A sum that was divided afterwards could overflow."""
    return apply("mean", h, **grad.attributes)


Op(
    name="mean",
    summary="The mean over axes.",
    formula="out = Σ x / n",
    dtypes=REALS,
    example=_EXAMPLE,
    attributes=(*ATTRIBUTES, BY_SEQUENCE),
    contracts=True,
    infer=lambda x, **attributes: reduced(x, floating("mean", x), **attributes),
    rules={"x": _mean_rule},
)
