from collections.abc import Iterator, Sequence
from typing import Any

from ..attributes import BOUNDS, INTEGER_LIST, REQUIRED, Attribute
from ..dtypes import ANY_DTYPE
from ..errors import InvalidArgumentError, InvalidShapeError, brief
from ..graph import Node, apply
from ..primitives.indexing import Selection, scatter
from ..primitives.layout import Part, part_of, sliced
from ..record import Op, X, Y
from ..shapes import resolve_axis
from ..tensors import TensorSpec

ATTRIBUTES = (
    Attribute("axes", INTEGER_LIST, REQUIRED, "The axes to slice."),
    Attribute("starts", BOUNDS, REQUIRED, "Where each begins, as in Python; null is open."),
    Attribute("ends", BOUNDS, REQUIRED, "Where each ends, as in Python; null is open."),
    Attribute("strides", INTEGER_LIST, None, "The step on each; 1 by default."),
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
            raise InvalidArgumentError(
                f"{field} has {len(values)} items for {len(axes)} axes", field
            )
    if 0 in steps:
        raise InvalidArgumentError(f"strides is {brief(strides)}; none may be 0", "strides")
    if axes and not rank:
        raise InvalidShapeError("x is 0-d, and has no axis to slice", "x")
    resolved = [resolve_axis(axis, rank, "axes") for axis in axes]
    if len(set(resolved)) < len(resolved):
        raise InvalidArgumentError(f"axes is {brief(axes)}, which names an axis twice", "axes")
    return zip(resolved, map(slice, starts, ends, steps), strict=True)


def _infer(x: TensorSpec, **attributes: Any) -> TensorSpec:
    shape = list(x.shape)
    for axis, part in _slices(len(shape), **attributes):
        shape[axis] = -1 if shape[axis] < 0 else len(range(shape[axis])[part])
    return TensorSpec(x.dtype, tuple(shape))


def part_given(x: Node, **attributes: Any) -> Part:
    return part_of(x.shape, _slices(len(x.shape), **attributes))


Op(
    name="slice",
    summary="Evenly spaced elements along some axes.",
    formula="out = x[start:end:stride] on each axis",
    dtypes=ANY_DTYPE,
    example={"x": [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], "axes": [1], "starts": [1], "ends": [3]},
    attributes=ATTRIBUTES,
    infer=_infer,
    expand=lambda x, **attributes: sliced(x, part_given(x, **attributes)),
)


def as_updates(y: Node, x: Node, shape: tuple[int, ...]) -> Node:
    """y in x's dtype and this shape. It is refused where those ops would refuse it."""
    return apply("broadcast_to", apply("cast", y, dtype=x.dtype), shape=shape)


def _assign(x: Node, y: Node, **attributes: Any) -> Node:
    updates = as_updates(y, x, _infer(x.spec, **attributes).shape)
    if -1 in x.shape:
        return x.described(TensorSpec(x.dtype, x.shape))
    return scatter(x, updates, [], Selection(part_given(x, **attributes)))


Op(
    name="assign_slice",
    group="shapes",
    summary="x, with y in place of a slice of it.",
    formula="out[start:end:stride] = y, and elsewhere x",
    dtypes=ANY_DTYPE,
    example={"x": [1.0, 2.0, 3.0], "y": [9.0], "axes": [0], "starts": [1], "ends": [3]},
    inputs=(X, Y),
    attributes=ATTRIBUTES,
    expand=_assign,
)
