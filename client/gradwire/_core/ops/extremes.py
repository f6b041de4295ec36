"""The largest element over some axes."""

from typing import Any

from ..dtypes import BOOL, FLOAT64, INT64, INTEGERS
from ..errors import InvalidShapeError
from ..graph import Node, apply, constant
from ..record import Op
from ..shapes import REALS, check_dtype
from ..tensors import TensorSpec
from .reducing import ATTRIBUTES, over_axes, reduced, reduced_axes


def _infer(x: TensorSpec, **attributes: Any) -> TensorSpec:
    check_dtype("max", x.dtype, (*REALS, BOOL))
    if any(x.shape[axis] == 0 for axis in reduced_axes(len(x.shape), **attributes)):
        raise InvalidShapeError("an axis of size 0 has no largest element", "x")
    return reduced(x, x.dtype, **attributes)


def _max(x: Node, **attributes: Any) -> Node:
    peak = over_axes("_max", x, **attributes)
    if x.dtype not in INTEGERS or x.dtype.itemsize < 8:
        return peak
    # Those that float64 cannot tell from the peak are within 2^11 of it, and are compared again.
    near = apply("equal", x.astype(FLOAT64), peak.astype(FLOAT64))
    gaps = apply("where", near, (x - peak).astype(INT64), constant(-(2**12)).astype(INT64))
    return peak + over_axes("_max", gaps, **attributes).astype(x.dtype)


Op(
    name="max",
    group="sorting and searching",
    summary="The largest element over axes, or NaN if there is one.",
    formula="out = max x",
    dtypes=(*REALS, BOOL),
    example={"x": [[1.0, 2.0], [4.0, 3.0]], "axis": 1},
    attributes=ATTRIBUTES,
    infer=_infer,
    expand=_max,
)
