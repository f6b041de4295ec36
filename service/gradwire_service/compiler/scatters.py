"""Scatters as plain stores, whose result does not depend on which of them a device does first.

Where indices may repeat, each repeat is first given the value that its place is to end with.
"""

import math

import numpy as np

from gradwire._core import (
    BOOL,
    COMPLEX,
    CONVERT,
    FLOAT64,
    INT64,
    INTEGERS,
    SCATTER,
    VIEW,
    Graph,
    Node,
    Selection,
    add_at,
    apply,
    common_shape,
    constant,
    full,
    gather,
    indices_of,
    is_iota,
    last_writers,
    may_repeat,
    number_of,
    permuted,
    places_of,
    positions,
    same_places,
    scatter,
    summed,
    take,
)

from ..ir.views import around, resized
from .job import Job
from .simplify import rewritten

_SHORT_LINE = 16  # elements, which cost about as much to choose as one does to store by its index


def _in_rows(node: Node) -> Node:
    """The updates, with one axis in place of the indices' shape."""
    indexed, at = common_shape(indices_of(node)), node.attributes["where"].at
    shape = node["updates"].shape
    return node["updates"].reshape((*shape[:at], math.prod(indexed), *shape[at + len(indexed) :]))


def _are_alike(node: Node) -> bool:
    """Whether every index has the same updates, as in x[indices] = 0."""
    rows, at = _in_rows(node), node.attributes["where"].at
    source, within_row = node["updates"], math.prod(rows.shape[at + 1 :])
    while source.op is VIEW or (source.op is CONVERT and source["x"].shape == source.shape):
        source = source["x"]
    if source.op is not CONVERT:
        return False
    repeats = math.prod(source.shape) // math.prod(own := source["x"].shape)
    leads = source.shape[len(source.shape) - len(own) :] == own
    return math.prod(own) == 1 or (repeats > 1 and leads and not within_row % math.prod(own))


def _stored(x: Node, terms: Node, indices: list[Node], where: Selection) -> Node:
    """x with terms added, which may be wider. Those of a repeated index are each the total."""
    if x.dtype == BOOL and number_of(x) != 0:
        terms = apply("logical_or", gather(x, indices, where), terms.astype(BOOL))
    elif number_of(x) != 0:
        terms = gather(x, indices, where).astype(terms.dtype) + terms
    if not indices and all(each is None for each in where.part):
        return terms.astype(x.dtype)
    return scatter(x, terms, indices, where)


def _totals_by_pairs(node: Node) -> Node:
    """For each update, the sum of all that go to its place."""
    rows, at = _in_rows(node), node.attributes["where"].at
    wide = np.dtype(np.complex128) if rows.dtype in COMPLEX else FLOAT64
    terms = rows.astype(INT64 if rows.dtype in INTEGERS else wide)
    outer, count, inner = around(rows.shape, at)
    terms = terms.reshape((outer, 1, count, inner))
    same = same_places(places_of(node)[0])
    terms = apply("where", same.reshape((*same.shape, 1)), terms, full(terms, 0))
    return summed(terms, [2]).reshape(node["updates"].shape)


def _totals_by_places(node: Node) -> Node:
    """For each element of the selected part of x, the sum of the updates that go there."""
    rows, where, indices = _in_rows(node), node.attributes["where"], indices_of(node)
    at, sizes = where.at, [node.shape[axis] for axis in where.axes]
    places = places_of(node)[0] if len(indices) > 1 else indices[0].reshape((rows.shape[at],))
    sums = add_at(rows, places, size=math.prod(sizes), axis=at, refusal=where.refusal)
    others = [axis for axis in range(len(node.shape)) if axis not in where.axes]
    axes = [*others[:at], *where.axes, *others[at:]]
    sums = sums.reshape((*rows.shape[:at], *sizes, *rows.shape[at + 1 :]))
    return permuted(sums, [axes.index(axis) for axis in range(len(axes))])


def _marked(node: Node) -> Node:
    """True at the indices and False elsewhere, as a gather's mask is. A row is marked only once."""
    where = node.attributes["where"]
    pairs = enumerate(zip(node.shape, where.part, strict=True))
    shape = tuple(n if axis in where.axes or part is not None else 1 for axis, (n, part) in pairs)
    x = constant(0).broadcast(shape, node.dtype)
    return scatter(x, constant(1), indices_of(node), where).broadcast(node.shape, node.dtype)


def _axis_of_lines(node: Node) -> int | None:
    """The axis, if each line along it gets one update, as in the gradient of `take_along_axis`.

    The indices on all the other axes then only count, and in the order of those axes.
    """
    indices = dict(zip(node.attributes["where"].axes, indices_of(node), strict=True))
    chosen = [axis for axis, index in indices.items() if not is_iota(index)]
    if len(indices) < len(node.shape) or len(chosen) != 1:
        return None
    counters = [(indices[axis], size) for axis, size in enumerate(node.shape) if axis not in chosen]
    if any(math.prod(x.shape) != size or max(x.shape, default=1) != size for x, size in counters):
        return None
    places = [x.shape.index(size) - len(x.shape) for x, size in counters if size > 1]
    has_all = math.prod(node["updates"].shape) * node.shape[chosen[0]] == math.prod(node.shape)
    return chosen[0] if has_all and places == sorted(set(places)) else None


def _chosen(node: Node, axis: int) -> Node:
    """The scatter as a choice for each element, which fuses with what reads it."""
    x, updates, where = node["x"], node["updates"], node.attributes["where"]
    index, lines = indices_of(node)[where.axes.index(axis)], resized(x.shape, axis, 1)
    place = take(positions((x.shape[axis],), 0), index, 0, where.refusal)  # which checks the index
    place, updates = place.broadcast(updates.shape, INT64).reshape(lines), updates.reshape(lines)
    if node.attributes["adds"] and number_of(x) != 0:
        updates = apply("logical_or" if x.dtype == BOOL else "add", x, updates)
    return apply("where", apply("equal", positions(x.shape, axis), place), updates, x)


def _resolved(node: Node, _: object) -> Node:
    if node.op is not SCATTER:
        return node
    x, updates, where = node["x"], node["updates"], node.attributes["where"]
    indices = indices_of(node)
    if 0 in updates.shape or 0 in x.shape:
        return x
    axis = _axis_of_lines(node)
    if axis is not None and (number_of(x) is not None or x.shape[axis] <= _SHORT_LINE):
        return _chosen(node, axis)
    repeats = axis is None and may_repeat(node)
    # Adding True to a bool sets it.
    if x.dtype == BOOL and number_of(x) == 0 and number_of(updates) and indices:
        return _marked(node)
    if not node.attributes["adds"] or (x.dtype == BOOL and number_of(updates)):
        if repeats and not _are_alike(node):
            updates = take(_in_rows(node), last_writers(node), where.at).reshape(updates.shape)
        return scatter(x, updates, indices, where)
    if not repeats:
        return _stored(x, updates, indices, where)
    if math.prod(updates.shape) * math.prod(common_shape(indices)) <= math.prod(x.shape):
        return _stored(x, _totals_by_pairs(node), indices, where)
    return _stored(x, _totals_by_places(node), [], Selection(where.part))


def resolve_scatters(graph: Graph, job: Job) -> Graph:
    return rewritten(graph, _resolved, job)
