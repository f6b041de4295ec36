"""Gather and scatter: reading and writing at indices that are known only when the graph runs."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..dtypes import FLOAT64, INT64
from ..graph import Node, apply, build, constant, full, integer
from ..masks import Gradient, moving
from ..record import Input, Kind, Primitive, Role, X
from ..shapes import broadcast_shapes, check_operand
from ..tensors import TensorSpec
from .layout import IOTA, Part, positions, shape_of, sliced

_SMALL_PART, _FEWEST_ELEMENTS = 8, 256


class Selection(NamedTuple):
    """Which elements of a tensor are meant, given an array of indices for each of `axes`.

    The indices broadcast together, and their shape goes after the first `at` of the other axes.
    """

    part: Part  # which is whole on `axes`
    axes: tuple[int, ...] = ()
    at: int = 0
    # If given, a negative index is out of range too, and this is the error's text, with {index}
    # and {size} filled in.
    refusal: str | None = None

    @classmethod
    def on_axis(cls, rank: int, axis: int, refusal: str | None = None) -> "Selection":
        return cls((None,) * rank, (axis,), axis, refusal)

    def shape(self, whole: tuple[int, ...], indexed: tuple[int, ...]) -> tuple[int, ...]:
        """That of the elements, from the tensor's and the indices'."""
        others = [n for k, n in enumerate(shape_of(self.part, whole)) if k not in self.axes]
        return *others[: self.at], *indexed, *others[self.at :]


def common_shape(indices: Sequence[Node | TensorSpec]) -> tuple[int, ...]:
    return functools.reduce(broadcast_shapes, (each.shape for each in indices), ())


def indices_of(node: Node) -> list[Node]:
    return list(Role.INDEX.among(node.inputs).values())


def gather(x: Node, indices: Sequence[Node], where: Selection) -> Node:
    if not indices:
        return sliced(x, where.part)
    return build(GATHER, {"x": x, **Role.INDEX.slots(indices)}, {"where": where})


def take(x: Node, indices: Node, axis: int, refusal: str | None = None) -> Node:
    return gather(x, [indices], Selection.on_axis(len(x.shape), axis, refusal))


def scatter(
    x: Node, updates: Node, indices: Sequence[Node], where: Selection, *, adds: bool = False
) -> Node:
    """x, with `updates` in place of what `gather` would read. Of repeated indices the last wins.

    With `adds`, they are all added instead. For bools that is a logical or.
    """
    shape = where.shape(x.shape, common_shape(indices))
    if (updates.shape, updates.dtype) != (shape, x.dtype):
        updates = updates.broadcast(shape, x.dtype)
    inputs = {"x": x, "updates": updates, **Role.INDEX.slots(indices)}
    return build(SCATTER, inputs, {"where": where, "adds": adds})


def _infer_gather(x: TensorSpec, where: Selection, **indices: TensorSpec) -> TensorSpec:
    return TensorSpec(x.dtype, where.shape(x.shape, common_shape([*indices.values()])))


def _infer_scatter(x: TensorSpec, updates: TensorSpec, adds: bool, **fields: Any) -> TensorSpec:
    check_operand("a scatter", updates.shape, _infer_gather(x, **fields).shape)
    return TensorSpec(x.dtype, x.shape)


def _beneath_views(x: Node) -> Node:
    """What x has the elements of, in the same order."""
    while x.op.kind is Kind.IDENTITY or x.op.name == "_view":
        x = x["x"]
    return x


def is_iota(index: Node) -> bool:
    return _beneath_views(index).op is IOTA


def _counts_up(index: Node) -> bool:
    """Whether it is consecutive integers, as `start + arange(n)` is."""
    index = _beneath_views(index)
    while index.op.name == "add" and index.dtype == INT64:
        several = [each for each in index.inputs.values() if math.prod(each.shape) > 1]
        if len(several) != 1:
            break
        index = _beneath_views(several[0])
    return index.op is IOTA


def may_repeat(node: Node) -> bool:
    """Whether two of a scatter's updates might go to one place."""
    indices, axes = indices_of(node), node.attributes["where"].axes
    count = math.prod(common_shape(indices))
    return count > 1 and not any(
        _counts_up(index) and count == math.prod(index.shape) <= node.shape[axis]
        for index, axis in zip(indices, axes, strict=True)
    )


def is_small_update(node: Node, *, repeats: bool = False) -> bool:
    """Whether it is a scatter that costs far less than a copy of x.

    Indices that may repeat are compared in pairs. `repeats` says that these will be made to.
    """
    if node.op is not SCATTER or -1 in (*node.shape, *node["updates"].shape):
        return False
    compared = math.prod(common_shape(indices_of(node))) if repeats or may_repeat(node) else 1
    work = _SMALL_PART * math.prod(node["updates"].shape) * compared
    return math.prod(node.shape) >= max(_FEWEST_ELEMENTS, work)


def places_of(node: Node) -> tuple[Node, int]:
    """A scatter's indices as one vector of places on its indexed axes, and how many there are."""
    where, place, total = node.attributes["where"], None, 1
    for index, axis in zip(indices_of(node), where.axes, strict=True):
        size = node.shape[axis]
        own = take(positions((size,), 0), index, 0, where.refusal)  # which checks the index
        place = own if place is None else place * integer(size) + own
        total *= size
    assert place
    return place.reshape((math.prod(place.shape),)), total


def same_places(places: Node) -> Node:
    """A matrix that says which of them are equal."""
    return apply("equal", places.reshape((*places.shape, 1)), places)


def last_writers(node: Node) -> Node:
    """For each of a scatter's places, the number of the last update that goes there."""
    places, total = places_of(node)
    order = positions(places.shape, 0).astype(FLOAT64)
    if places.shape[0] ** 2 <= total:  # so comparing every pair beats a table of all the places
        last = apply("_max", apply("where", same_places(places), order, 0), axes=(1,))
    else:
        last = take(apply("_max_at", order, places, size=total, axis=0), places, 0)
    return last.astype(INT64).reshape(places.shape)


def _gather_back(g: Node, out: Node) -> Node:
    zeros = constant(0).broadcast(out["x"].shape, g.dtype)
    return scatter(zeros, g, indices_of(out), out.attributes["where"], adds=True)


def _cleared(g: Node, out: Node) -> Node:
    return scatter(g, constant(0), indices_of(out), out.attributes["where"])


def _by_x(g: Gradient, out: Node) -> Gradient:
    return g if out.attributes["adds"] else moving(_cleared, selects=True)(g, out)


def _by_updates(g: Gradient, out: Node) -> Gradient:
    """An update that a later one replaced is not used."""
    indices, where = indices_of(out), out.attributes["where"]
    if out.attributes["adds"] or not may_repeat(out):
        return moving(lambda x, _: gather(x, indices, where))(g, out)
    last, indexed = last_writers(out), common_shape(indices)
    after = len(out["updates"].shape) - where.at - len(indexed)
    wins = apply("equal", last, positions(last.shape, 0)).reshape((*indexed, *[1] * after))

    def of_winners(x: Node, _: Node) -> Node:
        found = gather(x, indices, where)
        return apply("where", wins, found, full(found, 0))

    return moving(of_winners, selects=True)(g, out)


GATHER = Primitive(
    name="_gather",
    kind=Kind.GATHER,
    costly=True,  # or a loop would save all of x to read it again
    infer=_infer_gather,
    rules={"x": moving(_gather_back, selects=True)},
)
SCATTER = Primitive(
    name="_scatter",
    kind=Kind.SCATTER,
    inputs=(X, Input("updates", "")),
    infer=_infer_scatter,
    rules={"x": _by_x, "updates": _by_updates},
)
