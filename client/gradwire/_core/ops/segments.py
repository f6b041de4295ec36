"""Ops that combine the rows which have the same id. Their bits do not vary between runs."""

from collections.abc import Callable
from dataclasses import replace

from ..attributes import INTEGER, REQUIRED, Attribute
from ..dtypes import INTEGERS, NUMBERS, REALS, DType
from ..errors import InvalidArgumentError, InvalidShapeError, brief
from ..graph import Node
from ..primitives.indexing import Selection, scatter
from ..primitives.segments import Segments
from ..record import Input, Op, X
from ..shapes import check_dtype, resolve_axis
from ..tensors import TensorSpec
from .slice import as_updates
from .take import INDICES


def _scatter_add(x: Node, indices: Node, y: Node, axis: int) -> Node:
    check_dtype("scatter_add", x.dtype, NUMBERS)
    check_dtype("scatter_add", indices.dtype, INTEGERS, "indices")
    if not x.shape:
        raise InvalidShapeError("x is 0-d, and has no axis to add along", "x")
    axis = resolve_axis(axis, len(x.shape), "axis")
    if -1 in (*x.shape, *indices.shape, *y.shape):
        return x
    where = Selection.on_axis(len(x.shape), axis)
    updates = as_updates(y, x, where.shape(x.shape, indices.shape))
    out = scatter(x, updates, [indices], where, adds=True)
    return out.described(TensorSpec(x.dtype, x.shape, x.spec.lod))


Op(
    name="scatter_add",
    group="segments",
    summary="x, with y added at some positions along an axis. Repeats add up.",
    formula="out[…, indices[k], …] = x[…, indices[k], …] + Σ y[…, k, …]",
    dtypes=NUMBERS,
    example={"x": [1.0, 2.0, 3.0], "indices": [2, 0, 2], "y": [10.0, 20.0, 30.0]},
    inputs=(X, INDICES, Input("y", "What to add.")),
    attributes=(Attribute("axis", INTEGER, 0, "The axis that is indexed."),),
    expand=_scatter_add,
)


def _segment_op(name: str, what: str, empty: str, dtypes: tuple[DType, ...]) -> None:
    combine: Callable[[Segments, Node], Node] = getattr(Segments, name)

    def expand(x: Node, indices: Node, num_segments: int) -> Node:
        check_dtype(f"segment_{name}", indices.dtype, INTEGERS, "indices")
        if num_segments < 0:
            detail = f"num_segments is {num_segments}; expected 0 or more"
            raise InvalidArgumentError(detail, "num_segments")
        sizes = {*x.shape[:1], *indices.shape} - {-1}
        if len(indices.shape) != 1 or not x.shape or len(sizes) > 1:
            shapes = f"x has shape {brief(x.shape)} and its ids {brief(indices.shape)}"
            raise InvalidShapeError(f"{shapes}; expected one id for each row", "indices")
        return combine(Segments(indices, num_segments), x)

    Op(
        name=f"segment_{name}",
        group="segments",
        summary=f"The {what} of the rows that have each id. An empty segment gives {empty}.",
        formula=f"out[s] = {name} of x[k] where indices[k] = s",
        dtypes=dtypes,
        example={"x": [1.0, 2.0, 3.0], "indices": [0, 1, 0], "num_segments": 2},
        inputs=(X, replace(INDICES, description="Each row's segment.")),
        attributes=(Attribute("num_segments", INTEGER, REQUIRED, "How many ids there are."),),
        expand=expand,
    )


_segment_op("sum", "sum", "0", NUMBERS)
_segment_op("mean", "mean", "NaN", REALS)
_segment_op("max", "largest", "-inf, or the lowest integer", REALS)
_segment_op("logsumexp", "logsumexp", "-inf", REALS)
