"""sum and mean."""

from typing import Any

from ..attributes import BY_SEQUENCE
from ..dtypes import INT64, INTEGERS, UINT64, DType
from ..graph import Node, apply
from ..masks import Gradient
from ..record import Op, backward, custom_gradient
from ..tensors import TensorSpec
from .elementwise import NUMBERS
from .reducing import ATTRIBUTES, against_x, reduced, reduced_axes, used_lines, used_results
from .shapes import REALS, check_dtype, floating, product

_EXAMPLE = {"x": [[1.0, 2.0], [3.0, 4.0]], "axis": 1}


def sum_dtype(dtype: DType) -> DType:
    return INT64 if dtype in INTEGERS and dtype != UINT64 else dtype


def _infer_sum(x: TensorSpec, into: DType | None = None, **attributes: Any) -> TensorSpec:
    """Backward rules give `into`, to round a sum of floats to another float dtype.

    They give `of_products` where the sum need be no more accurate than a matrix product.
    """
    check_dtype("sum", x.dtype, NUMBERS)
    return reduced(x, sum_dtype(x.dtype) if into is None else into, **attributes)


def _spread(g: Gradient, out: Node) -> Gradient:
    value = against_x(g.value, out).broadcast(out["x"].shape, out["x"].dtype)
    return Gradient(value, g.used and used_lines(g.used, out))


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


def _mean_rule(g: Gradient, out: Node) -> Gradient:
    shape = out["x"].shape
    count = product(shape[k] for k in reduced_axes(len(shape), **out.attributes))
    value, used = _spread(g._replace(value=g.value / count), out)
    return Gradient(apply("_mean_grad", value, g.value, **out.attributes), used)


@backward(custom_gradient("_mean_grad", "out_grad"), "out_grad")
def _mean_again(h: Gradient, grad: Node) -> Gradient:
    """A sum that was divided afterwards could overflow."""
    value = apply("mean", h.value, **grad.attributes)
    return Gradient(value, h.used and used_results(h.used, grad))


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
