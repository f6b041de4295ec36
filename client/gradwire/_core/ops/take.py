from ..attributes import INTEGER, Attribute
from ..dtypes import BOOL, INT64, INTEGERS, REALS
from ..graph import Node
from ..primitives.indexing import take
from ..record import Input, Op, X
from ..shapes import check_dtype, product, resolve_axis
from ..tensors import TensorSpec

_DTYPES = (*REALS, BOOL)
INDICES = Input(
    "indices",
    "Positions on the axis; negative ones count from the end.",
    checked=True,
    list_dtype=lambda **_: INT64,
)


def _infer(x: TensorSpec, indices: TensorSpec, axis: int | None) -> TensorSpec:
    check_dtype("take", x.dtype, _DTYPES)
    check_dtype("take", indices.dtype, INTEGERS, "indices")
    if axis is None:
        return TensorSpec(x.dtype, indices.shape)
    axis = resolve_axis(axis, len(x.shape), "axis")
    return TensorSpec(x.dtype, x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


def _take(x: Node, indices: Node, axis: int | None) -> Node:
    x = x.reshape((product(x.shape),)) if axis is None or not x.shape else x
    return take(x, indices, resolve_axis(axis or 0, len(x.shape), "axis"))


Op(
    name="take",
    summary="The elements at some positions along an axis.",
    formula="out[…, k, …] = x[…, indices[k], …]",
    dtypes=_DTYPES,
    example={"x": [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], "indices": [2, 0, 2], "axis": 1},
    inputs=(X, INDICES),
    attributes=(Attribute("axis", INTEGER, None, "The axis; by default x is flattened."),),
    infer=_infer,
    expand=_take,
)
