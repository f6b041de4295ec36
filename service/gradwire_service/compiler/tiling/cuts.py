"""The ways in which a node can be computed a block at a time."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gradwire._core import (
    VIEW,
    Kind,
    Node,
    Role,
    TensorSpec,
    build,
    is_iota,
    positions,
)

from ...ir.views import resized

_LINE_BY_LINE = Kind.ELEMENTWISE, Kind.REDUCTION, Kind.SCAN, Kind.JOIN
_MIX_LINES = "_segmented_scan", "_pad_diagonal"


class Cut(NamedTuple):
    """A block of the result, along `axis`, comes from the same block of some of the inputs.

    With no axis, each block gives a part of a total instead.
    """

    axis: int | None
    length: int
    inputs: Mapping[str, int | None]  # each one's axis, or None if all of it is read
    counter: str = ""  # an index that only counts along the axis, and so starts again in each block


def _aligned(inputs: Mapping[str, Node], from_end: int) -> dict[str, int | None]:
    """For inputs that broadcast together."""
    axes = {name: len(x.shape) - from_end for name, x in inputs.items()}
    return {name: k if k >= 0 and inputs[name].shape[k] > 1 else None for name, k in axes.items()}


def _axes_worked_on(attributes: Mapping[str, Any]) -> set[int]:
    moves = attributes.get("part") or attributes.get("shifts") or ()
    moved = (k for k, each in enumerate(moves) if each not in (None, 0))
    return {*attributes.get("axes", ()), attributes.get("axis", -1), *moved}


def _of_view(node: Node, axis: int) -> Mapping[str, int | None] | None:
    """The axis must be neither split nor merged."""
    old, new = node["x"].shape, node.shape
    same = (k for k, n in enumerate(old) if n == new[axis])
    return next(({"x": k} for k in same if math.prod(old[:k]) == math.prod(new[:axis])), None)


def _of_product(node: Node, x_axis: int | None, y_axis: int | None) -> dict[str, int | None]:
    """From the factors' axes, counted from the end. A mask goes with the factor that it masks."""
    axes = {"x": x_axis, "y": y_axis}
    axes["used"] = axes.get(node.attributes.get("masks", ""))
    return {
        name: _aligned({name: x}, axis)[name] if (axis := axes[name]) else None
        for name, x in node.inputs.items()
    }


def _of_indexing(node: Node, axis: int) -> Cut | None:
    """Where each line is indexed apart from the others, as in `take_along_axis`."""
    where, indices, x = node.attributes["where"], Role.INDEX.among(node.inputs), node["x"]
    if len(where.axes) < len(x.shape):
        return None
    for (name, index), own in zip(indices.items(), where.axes, strict=True):
        length, selected = x.shape[own], node.inputs.get("updates", node).shape
        counts = is_iota(index) and index.shape[:1] == (math.prod(index.shape),) == (length,)
        result_axis = len(selected) - len(index.shape) if node.op.kind is Kind.GATHER else own
        if counts and axis == result_axis:
            return Cut(axis, length, _aligned(node.inputs, len(index.shape)) | {"x": own}, name)
    return None


def cut_along(node: Node, axis: int) -> Cut | None:
    from_end, name = len(node.shape) - axis, node.op.name
    inputs: Mapping[str, int | None] | None = None
    if node.op.kind in (Kind.GATHER, Kind.SCATTER) and "where" in node.attributes:
        return _of_indexing(node, axis)
    if node.op.kind is Kind.IDENTITY:
        inputs = {"x": axis}
    elif node.op is VIEW:
        inputs = _of_view(node, axis)
    elif name == "_transpose":
        inputs = {"x": node.attributes["order"][axis]}
    elif node.op.kind is Kind.PRODUCT:
        inputs = _of_product(node, *(None if from_end == k else from_end for k in (1, 2)))
    elif node.op.kind in _LINE_BY_LINE or name in ("_convert", "_slice", "_argsort"):
        is_free = axis not in _axes_worked_on(node.attributes) and name not in _MIX_LINES
        inputs = _aligned(node.inputs, from_end) if is_free else None
    return None if inputs is None else Cut(axis, node.shape[axis], inputs)


def cuts_of(node: Node) -> Iterator[Cut]:
    """Those that give blocks of the result come first."""
    if len(node.specs) == 1:
        long = (axis for axis, size in enumerate(node.shape) if size > 1)
        yield from filter(None, (cut_along(node, axis) for axis in long))
    if node.op.kind is Kind.PRODUCT:
        yield Cut(None, node["x"].shape[-1], _of_product(node, 1, 2))
    if node.op.name in ("_sum", "_mean", "_max"):
        yield from (Cut(None, node["x"].shape[k], {"x": k}) for k in node.attributes["axes"])


def block_of(node: Node, cut: Cut, inputs: dict[str, Node], rows: int) -> Node:
    """`rows` of the node along the cut's axis, from those of its inputs."""
    assert cut.axis is not None
    if node.op.kind is Kind.IDENTITY:
        return inputs["x"]
    if cut.counter:
        inputs[cut.counter] = positions(resized(node[cut.counter].shape, 0, rows), 0)
    shape = resized(node.shape, cut.axis, rows)
    sizes = {"shape": shape, "spec": TensorSpec(node.dtype, shape)}
    return build(node.op, inputs, {k: sizes.get(k, each) for k, each in node.attributes.items()})
