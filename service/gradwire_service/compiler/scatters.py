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
    last_writers,
    may_repeat,
    number_of,
    permuted,
    places_of,
    same_places,
    scatter,
    summed,
    take,
)

from ..ir.views import around
from .job import Job
from .simplify import rewritten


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


def _resolved(node: Node, _: object) -> Node:
    if node.op is not SCATTER:
        return node
    x, updates, indices, where = (
        node["x"],
        node["updates"],
        indices_of(node),
        node.attributes["where"],
    )
    if 0 in updates.shape or 0 in x.shape:
        return x
    # Adding True to a bool sets it.
    if x.dtype == BOOL and number_of(x) == 0 and number_of(updates) and indices:
        return _marked(node)
    if not node.attributes["adds"] or (x.dtype == BOOL and number_of(updates)):
        if may_repeat(node) and not _are_alike(node):
            updates = take(_in_rows(node), last_writers(node), where.at).reshape(updates.shape)
        return scatter(x, updates, indices, where)
    if not may_repeat(node):
        return _stored(x, updates, indices, where)
    if math.prod(updates.shape) * math.prod(common_shape(indices)) <= math.prod(x.shape):
        return _stored(x, _totals_by_pairs(node), indices, where)
    return _stored(x, _totals_by_places(node), [], Selection(where.part))


def resolve_scatters(graph: Graph, job: Job) -> Graph:
    return rewritten(graph, _resolved, job)
