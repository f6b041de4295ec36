"""Ops that work over axes: sum, mean, softmax and max, and what logsumexp shares with them."""

from collections.abc import Mapping
from typing import Any

from ..attributes import BOOLEAN, BY_SEQUENCE, INTEGER, INTEGER_LIST, Attribute
from ..dtypes import FLOAT64, INT64, INTEGERS, NUMBERS, ORDERED, REALS, DType
from ..errors import InvalidArgumentError, InvalidShapeError, brief
from ..graph import Node, apply, integer
from ..primitives.reductions import sum_dtype
from ..primitives.softmax import softmax
from ..record import public_op
from ..shapes import check_dtype, floating, resolve_axis
from ..tensors import TensorSpec

ATTRIBUTES = (
    Attribute("axis", INTEGER_LIST, None, "The axis or axes to reduce; all by default.", ("dim",)),
    Attribute(
        "keepdim", BOOLEAN, False, "Keep reduced axes, with size 1.", ("keep_dim", "keepdims")
    ),
    Attribute(
        "reduce_all", BOOLEAN, False, "Reduce every axis, whatever axis says.", keyword_only=True
    ),
)


def reduced_axes(
    rank: int, axis: tuple[int, ...] | None, reduce_all: bool, **_: Any
) -> tuple[int, ...]:
    axes = tuple(resolve_axis(each, rank, "axis") for each in axis or ())
    if len(set(axes)) < len(axes):
        raise InvalidArgumentError(f"axis is {brief(axis)}, which names an axis twice", "axis")
    return tuple(sorted(axes) if axes and rank and not reduce_all else range(rank))


def reduced(x: TensorSpec, dtype: DType, keepdim: bool, **attributes: Any) -> TensorSpec:
    axes = reduced_axes(len(x.shape), **attributes)
    sizes = enumerate(x.shape)
    shape = tuple(1 if k in axes else size for k, size in sizes if keepdim or k not in axes)
    return TensorSpec(dtype, shape, () if 0 in axes else x.lod)


def over_axes(primitive: str, x: Node, attributes: Mapping[str, Any], **own: Any) -> Node:
    """The primitive with its `own` attributes, over the axes that the op's `attributes` name."""
    out = apply(primitive, x, axes=reduced_axes(len(x.shape), **attributes), **own)
    return out.described(reduced(x.spec, out.dtype, **attributes))


EXAMPLE = {"x": [[1.0, 2.0], [3.0, 4.0]], "axis": 1}


@public_op("The sum over axes.", "out = Σ x", NUMBERS, EXAMPLE, *ATTRIBUTES, BY_SEQUENCE)
def _sum(x: Node, **attributes: Any) -> Node:
    check_dtype("sum", x.dtype, NUMBERS)
    return over_axes("_sum", x, attributes, dtype=sum_dtype(x.dtype))


@public_op("The mean over axes.", "out = Σ x / n", REALS, EXAMPLE, *ATTRIBUTES, BY_SEQUENCE)
def _mean(x: Node, **attributes: Any) -> Node:
    return over_axes("_mean", x, attributes)


@public_op(
    "Exponentials, normalised to sum to 1 along an axis.",
    "out = exp(x) / Σ exp(x)",
    REALS,
    {"x": [[1.0, 2.0], [3.0, 3.0]]},
    Attribute("axis", INTEGER, -1, "The axis to normalise."),
    BY_SEQUENCE,
)
def _softmax(x: Node, axis: int, **_: Any) -> Node:
    x = x.astype(floating("softmax", x.spec))
    return softmax(x, reduced_axes(len(x.shape), (axis,), reduce_all=False))


@public_op(
    "The largest element over axes, or NaN if there is one.",
    "out = max x",
    ORDERED,
    {"x": [[1.0, 2.0], [4.0, 3.0]], "axis": 1},
    *ATTRIBUTES,
    group="sorting and searching",
)
def _max(x: Node, **attributes: Any) -> Node:
    check_dtype("max", x.dtype, ORDERED)
    axes = reduced_axes(len(x.shape), **attributes)
    if any(x.shape[axis] == 0 for axis in axes):
        raise InvalidShapeError("an axis of size 0 has no largest element", "x")
    peak = apply("_max", x, axes=axes)
    if x.dtype in INTEGERS and x.dtype.itemsize == 8:
        # Those that float64 cannot tell from the peak are within 2^11 of it, so compare them again.
        near = apply("equal", x.astype(FLOAT64), peak.astype(FLOAT64))
        gaps = apply("where", near, (x - peak).astype(INT64), integer(-(2**12)))
        peak += apply("_max", gaps, axes=axes).astype(x.dtype)
    return peak.described(reduced(x.spec, x.dtype, **attributes))
