"""Ops that read, write or combine the elements at slices and indices."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..attributes import BOUNDS, INTEGER, INTEGER_LIST, REQUIRED, Attribute
from ..dtypes import ANY_DTYPE, INT64, INTEGERS, NUMBERS, ORDERED, REALS, DType
from ..errors import InvalidArgumentError, InvalidShapeError, brief
from ..graph import Node, apply
from ..lists import MAX_RANK
from ..primitives.indexing import Selection, common_shape, gather, scatter, take
from ..primitives.layout import Part, part_of, sliced
from ..primitives.segments import Segments
from ..record import Input, X, Y, array_step, public_op
from ..shapes import check_dtype, product, resolve_axis
from ..tensors import TensorSpec

_SLICES = (
    Attribute("axes", INTEGER_LIST, REQUIRED, "The axes to slice."),
    Attribute("starts", BOUNDS, REQUIRED, "Where each begins, as in Python; null is open."),
    Attribute("ends", BOUNDS, REQUIRED, "Where each ends, as in Python; null is open."),
    Attribute("strides", INTEGER_LIST, None, "The step on each; 1 by default."),
)
_INDICES = Input(
    "indices",
    "Positions on the axis; negative ones count from the end.",
    checked=True,
    list_dtype=lambda **_: INT64,
)


def _slices(
    rank: int,
    axes: Sequence[int],
    starts: Sequence[int | None],
    ends: Sequence[int | None],
    strides: Sequence[int] | None,
) -> Iterator[tuple[int, slice]]:
    steps = (1,) * len(axes) if strides is None else strides
    for field, values in (("starts", starts), ("ends", ends), ("strides", steps)):
        if len(values) != len(axes):
            detail = f"{field} has {len(values)} items for {len(axes)} axes"
            raise InvalidArgumentError(detail, field)
    if 0 in steps:
        raise InvalidArgumentError(f"strides is {brief(strides)}; none may be 0", "strides")
    if axes and not rank:
        raise InvalidShapeError("x is 0-d, and has no axis to slice", "x")
    resolved = [resolve_axis(axis, rank, "axes") for axis in axes]
    if len(set(resolved)) < len(resolved):
        raise InvalidArgumentError(f"axes is {brief(axes)}, which names an axis twice", "axes")
    return zip(resolved, map(slice, starts, ends, steps), strict=True)


def _infer_slice(x: TensorSpec, **attributes: Any) -> TensorSpec:
    shape = list(x.shape)
    for axis, part in _slices(len(shape), **attributes):
        shape[axis] = -1 if shape[axis] < 0 else len(range(shape[axis])[part])
    return TensorSpec(x.dtype, tuple(shape))


def _part_given(x: Node, **attributes: Any) -> Part:
    return part_of(x.shape, _slices(len(x.shape), **attributes))


@public_op(
    "Evenly spaced elements along some axes.",
    "out = x[start:end:stride] on each axis",
    ANY_DTYPE,
    {"x": [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], "axes": [1], "starts": [1], "ends": [3]},
    *_SLICES,
    infer=_infer_slice,
)
def _slice(x: Node, **attributes: Any) -> Node:
    return sliced(x, _part_given(x, **attributes))


@public_op(
    "x, with y in place of a slice of it.",
    "out[start:end:stride] = y, and elsewhere x",
    ANY_DTYPE,
    {"x": [1.0, 2.0, 3.0], "y": [9.0], "axes": [0], "starts": [1], "ends": [3]},
    X,
    Y,
    *_SLICES,
    group="shapes",
)
def _assign_slice(x: Node, y: Node, **attributes: Any) -> Node:
    updates = _as_updates(y, x, _infer_slice(x.spec, **attributes).shape)
    if -1 in x.shape:
        return x.described(TensorSpec(x.dtype, x.shape))
    return scatter(x, updates, [], Selection(_part_given(x, **attributes)))


@public_op(
    "The elements at some positions along an axis.",
    "out[…, k, …] = x[…, indices[k], …]",
    ORDERED,
    {"x": [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], "indices": [2, 0, 2], "axis": 1},
    X,
    _INDICES,
    Attribute("axis", INTEGER, None, "The axis; by default x is flattened."),
)
def _take(x: Node, indices: Node, axis: int | None) -> Node:
    check_dtype("take", x.dtype, ORDERED)
    check_dtype("take", indices.dtype, INTEGERS, "indices")
    lines = x.reshape((product(x.shape),)) if axis is None or not x.shape else x
    return take(lines, indices, resolve_axis(axis or 0, len(x.shape), "axis"))


def _as_updates(y: Node, x: Node, shape: tuple[int, ...]) -> Node:
    """y in x's dtype and this shape. It is refused where those ops would refuse it."""
    return apply("broadcast_to", apply("cast", y, dtype=x.dtype), shape=shape)


@public_op(
    "x, with y added at some positions along an axis. Repeats add up.",
    "out[…, indices[k], …] = x[…, indices[k], …] + Σ y[…, k, …]",
    NUMBERS,
    {"x": [1.0, 2.0, 3.0], "indices": [2, 0, 2], "y": [10.0, 20.0, 30.0]},
    X,
    _INDICES,
    Input("y", "What to add."),
    Attribute("axis", INTEGER, 0, "The axis that is indexed."),
    group="segments",
)
def _scatter_add(x: Node, indices: Node, y: Node, axis: int) -> Node:
    check_dtype("scatter_add", x.dtype, NUMBERS)
    check_dtype("scatter_add", indices.dtype, INTEGERS, "indices")
    if not x.shape:
        raise InvalidShapeError("x is 0-d, and has no axis to add along", "x")
    axis = resolve_axis(axis, len(x.shape), "axis")
    if -1 in (*x.shape, *indices.shape, *y.shape):
        return x
    where = Selection.on_axis(len(x.shape), axis)
    updates = _as_updates(y, x, where.shape(x.shape, indices.shape))
    out = scatter(x, updates, [indices], where, adds=True)
    return out.described(TensorSpec(x.dtype, x.shape, x.spec.lod))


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

    public_op(
        f"The {what} of the rows that have each id. An empty segment gives {empty}.",
        f"out[s] = {name} of x[k] where indices[k] = s",
        dtypes,
        {"x": [1.0, 2.0, 3.0], "indices": [0, 1, 0], "num_segments": 2},
        X,
        replace(_INDICES, description="Each row's segment."),
        Attribute("num_segments", INTEGER, REQUIRED, "How many ids there are."),
        name=f"segment_{name}",
        group="segments",
    )(expand)


_segment_op("sum", "sum", "0", NUMBERS)
_segment_op("mean", "mean", "NaN", REALS)
_segment_op("max", "largest", "-inf, or the lowest integer", REALS)
_segment_op("logsumexp", "logsumexp", "-inf", REALS)


# NumPy's indexing, as the SDK records it. There is an input for each axis that may be indexed.
_BY_AXIS = tuple(replace(_INDICES, name=f"indices{k}", required=False) for k in range(MAX_RANK))
_AT = Attribute("at", INTEGER, 0, "How many of the other axes come before the indices' shape.")


def _selection(x: Node, fields: Mapping[str, Any]) -> tuple[list[Node], Selection]:
    part = _part_given(x, **{each.name: fields[each.name] for each in _SLICES})
    indices = {k: fields[each.name] for k, each in enumerate(_BY_AXIS) if each.name in fields}
    for axis, index in indices.items():
        check_dtype("indexing", index.dtype, INTEGERS, "indices")
        if axis >= len(part) or part[axis] is not None:
            raise InvalidShapeError(f"x has no whole axis {axis} to index", "indices")
    if not 0 <= (at := fields["at"]) <= len(part) - len(indices):
        raise InvalidArgumentError(f"at is {at}, and x has no such number of other axes", "at")
    return list(indices.values()), Selection(part, tuple(indices), at)


@array_step(X, *_BY_AXIS, *_SLICES, _AT)
def _index(x: Node, **fields: Any) -> Node:
    return gather(x, *_selection(x, fields))


@array_step(X, Y, *_BY_AXIS, *_SLICES, _AT)
def _assign(x: Node, y: Node, **fields: Any) -> Node:
    indices, where = _selection(x, fields)
    updates = _as_updates(y, x, where.shape(x.shape, common_shape(indices)))
    return scatter(x, updates, indices, where)
