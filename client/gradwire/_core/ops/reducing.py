"""What ops that reduce axes have in common."""

from typing import Any

from ..attributes import BOOLEAN, INTEGERS, Attribute
from ..dtypes import DType
from ..errors import InvalidArgumentError, brief
from ..graph import Node
from ..masks import any_over, of_rank
from ..tensors import TensorSpec
from .shapes import resolve_axis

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
    return axes if axes and rank and not reduce_all else tuple(range(rank))


def reduced(x: TensorSpec, dtype: DType, keepdim: bool, **attributes: Any) -> TensorSpec:
    axes = reduced_axes(len(x.shape), **attributes)
    sizes = enumerate(x.shape)
    shape = tuple(1 if k in axes else size for k, size in sizes if keepdim or k not in axes)
    return TensorSpec(dtype, shape, () if 0 in axes else x.lod)


def against_x(per_line: Node, node: Node) -> Node:
    """A value for each line of `node`'s reduction, in a shape that broadcasts against its x."""
    kept = reduced(node["x"].spec, per_line.dtype, **{**node.attributes, "keepdim": True})
    return per_line.reshape(kept.shape)


def used_lines(used: Node, node: Node) -> Node:
    """The mask of a reduction's results, in a shape that broadcasts against its x."""
    rank = len(node["x"].shape)
    if node.attributes["keepdim"]:
        return used
    axes = reduced_axes(rank, **node.attributes)
    sizes = iter(of_rank(used, rank - len(axes)).shape)
    return used.reshape(tuple(1 if k in axes else next(sizes) for k in range(rank)))


def whole_lines(used: Node, node: Node) -> Node:
    """From a mask like x, whether any element is used on each line of `node`'s axes."""
    rank = len(node["x"].shape)
    return any_over(used, rank, reduced_axes(rank, **node.attributes))


def used_results(used: Node, node: Node) -> Node:
    """`whole_lines`, in a shape that broadcasts against the reduction's results."""
    lines = whole_lines(used, node)
    return lines.reshape(reduced(lines.spec, lines.dtype, **node.attributes).shape)
