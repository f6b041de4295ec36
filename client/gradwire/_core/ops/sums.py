"""sum and mean."""

from functools import partial
from typing import Any

from ..attributes import BY_SEQUENCE
from ..graph import Node
from ..masks import summed
from ..primitives.elementwise.families import NUMBERS
from ..primitives.reductions import sum_dtype
from ..record import Op
from ..shapes import REALS, check_dtype, floating
from ..tensors import TensorSpec
from .reducing import ATTRIBUTES, over_axes, reduced, reduced_axes

_EXAMPLE = {"x": [[1.0, 2.0], [3.0, 4.0]], "axis": 1}


def _infer_sum(x: TensorSpec, **attributes: Any) -> TensorSpec:
    check_dtype("sum", x.dtype, NUMBERS)
    return reduced(x, sum_dtype(x.dtype), **attributes)


def _sum(x: Node, **attributes: Any) -> Node:
    return summed(x, reduced_axes(len(x.shape), **attributes), sum_dtype(x.dtype))


Op(
    name="sum",
    summary="The sum over axes.",
    formula="out = Σ x",
    dtypes=NUMBERS,
    example=_EXAMPLE,
    attributes=(*ATTRIBUTES, BY_SEQUENCE),
    infer=_infer_sum,
    expand=_sum,
)
Op(
    name="mean",
    summary="The mean over axes.",
    formula="out = Σ x / n",
    dtypes=REALS,
    example=_EXAMPLE,
    attributes=(*ATTRIBUTES, BY_SEQUENCE),
    infer=lambda x, **attributes: reduced(x, floating("mean", x), **attributes),
    expand=partial(over_axes, "_mean"),
)
