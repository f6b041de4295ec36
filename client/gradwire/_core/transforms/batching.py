"""The rules of vmap for primitives that hold no body: one for each kind, and a few exceptions.

A value that differs between lanes is *mapped*, and has the lanes as its first axis. The others
stay as they are. A rule is used only where some input is mapped, and gives a mapped result.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..dtypes import BOOL, INT64
from ..graph import Node, apply, build, constant, integer, scalar
from ..masks import expanded, masked, of_rank
from ..primitives.elementwise.chain_rule import times
from ..primitives.indexing import Selection, common_shape, gather, indices_of, scatter, take
from ..primitives.joins import concatenate
from ..primitives.layout import along, permuted, positions, transposed
from ..primitives.products import matmul
from ..record import Kind, Role
from ..tensors import TensorSpec


class Lanes(NamedTuple):
    """A value in all the lanes."""

    node: Node
    is_mapped: bool

    def repeated(self, size: int) -> Node:
        """Mapped, whether or not it was."""
        node = self.node
        if self.is_mapped:
            return node
        if node.op.kind is Kind.IDENTITY and "axes" in node.attributes:  # which rules look for
            return _on_later_axes(node, Batch(size, unmapped(node.inputs)))
        return node.broadcast((size, *node.shape), node.dtype)

    def of_rank(self, rank: int) -> Node:
        """In a shape that broadcasts against mapped values whose lanes have this rank."""
        if not self.is_mapped:
            return self.node
        size, *shape = self.node.shape
        return self.node.reshape((size, *[1] * (rank - len(shape)), *shape))


def unmapped(nodes: Mapping[str, Node]) -> dict[str, Lanes]:
    return {name: Lanes(node, False) for name, node in nodes.items()}


@dataclass(frozen=True)
class Batch:
    """The inputs of one node."""

    size: int
    inputs: Mapping[str, Lanes]

    def __getitem__(self, name: str) -> Node:
        return self.inputs[name].repeated(self.size)

    def maps(self, name: str) -> bool:
        return self.inputs[name].is_mapped

    @property
    def nodes(self) -> dict[str, Node]:
        return {name: each.node for name, each in self.inputs.items()}


def moved(x: Node, source: int, target: int) -> Node:
    """With one axis in another place."""
    others = [axis for axis in range(len(x.shape)) if axis != source]
    return permuted(x, [*others[:target], source, *others[target:]])


# What each attribute that speaks of axes becomes, given the number of lanes.
_WITH_LANES: dict[str, Callable[[Any, int], Any]] = {
    "axis": lambda axis, _: axis + 1,
    "axes": lambda axes, _: tuple(axis + 1 for axis in axes),
    "order": lambda order, _: (0, *(axis + 1 for axis in order)),
    "part": lambda part, _: (None, *part),
    "shifts": lambda shifts, _: (0, *shifts),
    "shape": lambda shape, size: (size, *shape),
    "spec": lambda spec, size: TensorSpec(spec.dtype, (size, *spec.shape)),
}


def _attributes(node: Node, size: int) -> dict[str, Any]:
    found = node.attributes.items()
    return {k: _WITH_LANES[k](value, size) if k in _WITH_LANES else value for k, value in found}


def _on_later_axes(node: Node, batch: Batch) -> Node:
    inputs = batch.nodes | {name: batch[name] for name in node.read}
    return build(node.op, inputs, _attributes(node, batch.size))


def _broadcasting(node: Node, batch: Batch) -> Node:
    """For inputs that line up from their last axes."""
    rank = max(len(each.shape) for each in (node, *node.inputs.values()))
    inputs = {name: each.of_rank(rank) for name, each in batch.inputs.items()}
    found = build(node.op, inputs, _attributes(node, batch.size))
    is_whole = found.shape == (batch.size, *node.shape)
    return found if is_whole else _on_later_axes(node, batch)  # its inputs must have one shape


def _diagonal_of(shape: tuple[int, ...], offset: int, length: int) -> tuple[None, range]:
    """Its places in each lane's flattened matrix."""
    start, step = offset if offset > 0 else -offset * shape[1], shape[1] + 1
    return None, range(start, start + step * length, step) if length else range(0)


def _diagonal(node: Node, batch: Batch) -> Node:
    shape = node["x"].shape
    part = _diagonal_of(shape, node.attributes["offset"], *node.shape)
    return gather(batch["x"].reshape((batch.size, math.prod(shape))), [], Selection(part))


def _pad_diagonal(node: Node, batch: Batch) -> Node:
    fill = scalar(node.attributes["fill"], node.dtype)
    flat = fill.broadcast((batch.size, math.prod(node.shape)), node.dtype)
    part = _diagonal_of(node.shape, node.attributes["offset"], *node["x"].shape)
    return scatter(flat, batch["x"], [], Selection(part)).reshape((batch.size, *node.shape))


def _selection(node: Node, batch: Batch, x_is_mapped: bool) -> tuple[list[Node], Selection, int]:
    """The indices, what they select, and which axis of that the lanes are."""
    where, given = node.attributes["where"], Role.INDEX.among(batch.inputs).values()
    rank = len(common_shape(indices_of(node)))
    indices = [each.of_rank(rank) for each in given]
    if not x_is_mapped:
        return indices, where, where.at
    where = where._replace(part=(None, *where.part), axes=tuple(k + 1 for k in where.axes))
    if not any(each.is_mapped for each in given):
        return indices, where._replace(at=where.at + 1), 0
    lane = positions((batch.size, *[1] * rank), 0)
    return [lane, *indices], where._replace(axes=(0, *where.axes)), where.at


def _gather(node: Node, batch: Batch) -> Node:
    indices, where, axis = _selection(node, batch, batch.maps("x"))
    return moved(gather(batch.nodes["x"], indices, where), axis, 0)


def _scatter(node: Node, batch: Batch) -> Node:
    indices, where, axis = _selection(node, batch, True)
    updates = moved(batch["updates"], 0, axis)
    return scatter(batch["x"], updates, indices, where, adds=node.attributes["adds"])


def _joined_ids(node: Node, ids: Node) -> Node:
    """One vector, in which each lane's segments follow those of the lane before."""
    count = node.shape[node.attributes.get("axis", 0)]
    checked = take(positions((count,), 0), ids, 0, node.attributes.get("refusal"))
    return (checked + positions(ids.shape, 0) * integer(count)).reshape((math.prod(ids.shape),))


def _joined_boundaries(node: Node, boundaries: Node) -> Node:
    starts = along(boundaries, 1, None, -1)
    starts = apply("logical_or", starts, apply("equal", positions(starts.shape, 1), 0))
    end = constant(1).broadcast((1,), BOOL)
    return concatenate([starts.reshape((math.prod(starts.shape),)), end], 0)


def _by_segments(name: str, join: Callable[[Node, Node], Node]) -> Callable[[Node, Batch], Node]:
    """For a primitive whose input `name` is a vector that groups the rows of the others."""

    def rule(node: Node, batch: Batch) -> Node:
        axis, attributes = node.attributes.get("axis", 0), dict(node.attributes)
        data = [each for each in node.inputs if each != name]
        if not batch.maps(name):  # so the lanes can be part of each row
            inputs = batch.nodes | {each: moved(batch[each], 0, axis + 1) for each in data}
            return moved(build(node.op, inputs, attributes), axis + 1, 0)
        inputs = {name: join(node, batch[name])}
        for each in data:
            shape = node[each].shape
            rows = *shape[:axis], batch.size * shape[axis], *shape[axis + 1 :]
            inputs[each] = moved(batch[each], 0, axis).reshape(rows)
        attributes |= {"size": batch.size * attributes["size"]} if "size" in attributes else {}
        apart = *node.shape[:axis], batch.size, *node.shape[axis:]
        return moved(build(node.op, inputs, attributes).reshape(apart), axis, 0)

    return rule


def _times_shared(rows: Node, matrix: Node, used: Node | None, in_rule: bool) -> Node:
    """rows @ matrix. What is not finite in the matrix spoils only the lanes that have `used` it."""
    if used is None:
        return matmul(rows, matrix, in_rule)
    finite = apply("less", apply("abs", matrix), math.inf)
    needed = expanded(transposed(used), (*used.shape[:-2], 1, matrix.shape[0]))
    faults = matmul(needed.astype(rows.dtype), apply("logical_not", finite).astype(rows.dtype))
    spoiled = apply("where", apply("equal", faults, 0), 1, math.nan)
    return times(spoiled, matmul(rows, masked(matrix, finite, True), in_rule), rows.dtype)


def _product(node: Node, batch: Batch) -> Node:
    """With a matrix that all the lanes share, they make one tall product."""
    own, shared = ("x", "y") if batch.maps("x") else ("y", "x")
    if not batch.maps(own) or batch.maps(shared) or len(node[shared].shape) > 2:
        return _broadcasting(node, batch)

    def turned(x: Node) -> Node:
        return x if own == "x" else transposed(of_rank(x, max(len(x.shape), 2)))

    rank, used = len(node.shape), None
    rows = turned(batch.inputs[own].of_rank(rank))
    if "used" in node.inputs:
        used = turned(of_rank(batch.inputs["used"].of_rank(rank), rank + 1))
        if node.attributes["masks"] == own:
            rows, used = masked(rows, used, True), None
    found = _times_shared(rows, turned(batch.nodes[shared]), used, node.attributes["in_rule"])
    return turned(found)


def _routine(node: Node, batch: Batch) -> Node:
    """A system that all the lanes share is factorised once, with all their right-hand sides."""
    if "y" not in node.inputs:
        return _on_later_axes(node, batch)
    if any(batch.maps(name) for name in node.inputs if name != "y"):
        rank = len(node.shape)  # a batch of systems has no factors apart, so those are left out
        x, y = Lanes(batch["x"], True).of_rank(rank), batch.inputs["y"].of_rank(rank)
        options = {name: each for name, each in node.attributes.items() if name != "turned"}
        return apply(node.op.name, x, y, **options)
    last = len(node["y"].shape) - 1
    *leading, columns = node["y"].shape
    sides = moved(batch["y"], 0, last).reshape((*leading, batch.size * columns))
    found = build(node.op, batch.nodes | {"y": sides}, dict(node.attributes))
    return moved(found.reshape((*node.shape[:-1], batch.size, columns)), len(node.shape) - 1, 0)


def _searchsorted(node: Node, batch: Batch) -> Node:
    """Where each lane has its own table, a bisection that is written out."""
    if not batch.maps("x"):
        return build(node.op, batch.nodes, dict(node.attributes))
    x, y, (length,) = batch["x"], batch["y"], node["x"].shape
    found, lane = constant(0).broadcast(y.shape, INT64), positions(y.shape, 0)
    for bit in reversed(range(length.bit_length())):
        trial = apply("minimum", found + integer(1 << bit), integer(length))
        met = gather(x, [lane, trial - integer(1)], Selection((None, None), (0, 1)))
        a, b = (met, y) if node.attributes["side"] == "left" else (y, met)
        # NaN is larger than any number.
        less = apply("where", apply("equal", b, b), apply("less", a, b), apply("equal", a, a))
        found = apply("where", less, *((trial, found) if a is met else (found, trial)))
    return found


_BY_KIND = {
    **dict.fromkeys((Kind.IDENTITY, Kind.LAYOUT, Kind.JOIN), _on_later_axes),
    **dict.fromkeys((Kind.REDUCTION, Kind.SCAN), _on_later_axes),
    Kind.ELEMENTWISE: _broadcasting,
    Kind.GATHER: _gather,
    Kind.SCATTER: _scatter,
    Kind.PRODUCT: _product,
    Kind.LIBRARY: _routine,
}
_BY_NAME = {
    "_convert": _broadcasting,
    "_diagonal": _diagonal,
    "_pad_diagonal": _pad_diagonal,
    "_searchsorted": _searchsorted,
    "_segmented_scan": _by_segments("boundaries", _joined_boundaries),
    **dict.fromkeys(("_add_at", "_max_at"), _by_segments("indices", _joined_ids)),
    **dict.fromkeys(("_segment_logsumexp", "_segment_total"), _by_segments("ids", _joined_ids)),
}


def mapped_results(node: Node, batch: Batch) -> list[Lanes]:
    found = (_BY_NAME.get(node.op.name) or _BY_KIND[node.op.kind])(node, batch)
    return [Lanes(each, True) for each in (found.results if len(node.specs) > 1 else [found])]
