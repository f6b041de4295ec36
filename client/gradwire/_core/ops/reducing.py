"""What ops that reduce axes have in common."""

from typing import Any

from ..attributes import BOOLEAN, INTEGERS, Attribute
from ..dtypes import DType
from ..errors import InvalidArgumentError, brief
from ..graph import Node, apply
from ..shapes import resolve_axis
from ..tensors import TensorSpec

ATTRIBUTES = (
    Attribute("axis", INTEGERS, None, "The axis or axes to reduce; all by default.", ("dim",)),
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


def over_axes(primitive: str, x: Node, **attributes: Any) -> Node:
    """The primitive, over the axes that these attributes name."""
    return apply(primitive, x, axes=reduced_axes(len(x.shape), **attributes))
