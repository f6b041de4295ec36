"""Rewrites of a graph that leave its values as they are, and make them cheaper to compute."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import accumulate
from operator import itemgetter
from typing import TypeAlias

from gradwire._core import (
    BOOL,
    CONCATENATE,
    PAD,
    SCATTER,
    VIEW,
    Graph,
    Kind,
    Node,
    Selection,
    apply,
    build,
    concatenate,
    constant,
    gather,
    indices_of,
    is_addition,
    is_small_update,
    number_of,
    origins,
    pieces_of,
    scatter,
    transposed,
)

from ..ir.views import resized
from .job import Job

# From a node whose inputs are rewritten, and how often it and those are used, to an equal node.
Rewrite: TypeAlias = Callable[[Node, Mapping[Node, int]], Node]

_MOST_PIECES, _MOST_TERMS = 128, 64  # so that no rewrite takes more than linear time
_SPARSE, _FEWEST_ELEMENTS = 8, 64
_SLABS = 12  # the most that fill an axis. A thinner one is better added in place.
_MOST_PADDINGS, _TINY_PART = 6, 1024
_FEWEST_TAPS = 6


def rebuilt(node: Node, new: Mapping[Node, Node], change: Callable[[Graph], Graph]) -> Node:
    """On its `new` inputs, and with any body changed. The next nodes are named after it."""
    found = node.with_inputs({name: new[each] for name, each in node.inputs.items()})
    body = change(node.attributes["body"]) if node.op.kind is Kind.CONTROL else None
    origins().take_from(node.digest)
    return build(node.op, found.inputs, {**node.attributes, "body": body}) if body else found


def with_nodes(graph: Graph, new: Mapping[Node, Node]) -> Graph:
    """The graph itself, if every node is the same."""
    if all(old is each for old, each in new.items()):
        return graph
    return Graph.of(graph.parameters, map(new.__getitem__, graph.results), new.values())


def rewritten(
    graph: Graph, rewrite: Rewrite, job: Job, first: Callable[[Graph], Graph] | None = None
) -> Graph:
    """The graph with each node rewritten, inputs first, and those of its bodies too.

    `first` is applied to the whole of each of those graphs beforehand.
    """
    graph = first(graph) if first else graph
    counts = Counter(each for node in graph.nodes for each in node.inputs.values())
    counts.update(graph.results)
    new: dict[Node, Node] = {}
    uses = Counter[Node]()
    for node in graph.nodes:
        job.progress()
        found = rebuilt(node, new, lambda body: rewritten(body, rewrite, job, first))
        uses[found] += counts[node]
        new[node] = rewrite(found, uses).described(node.spec)
        if new[node] is not found:
            uses[new[node]] += counts[node]
    return with_nodes(graph, new)


def _flattened(node: Node, uses: Mapping[Node, int]) -> Node:
    """One concatenation in place of a tree of them, which would copy at each level."""
    axis, pieces = node.attributes["axis"], []
    for piece in pieces_of(node):
        joins = piece.op is CONCATENATE and piece.attributes["axis"] == axis
        pieces += pieces_of(piece) if joins and uses[piece] == 1 else [piece]
    return concatenate(pieces, axis) if len(pieces) <= _MOST_PIECES else node


def _placed(node: Node) -> tuple[int, list[tuple[int, Node]]] | None:
    """If the node is zeros but for a few slabs along one axis: that, and each with its start."""
    if node.op is CONCATENATE:
        axis, pieces = node.attributes["axis"], pieces_of(node)
        starts = accumulate((piece.shape[axis] for piece in pieces), initial=0)
        slabs = [each for each in zip(starts, pieces, strict=False) if number_of(each[1]) != 0]
        return (axis, slabs) if len(slabs) < len(pieces) else None
    parts = enumerate(node.attributes["part"] if node.op is PAD else ())
    match [(axis, places) for axis, places in parts if places is not None]:
        case [(axis, places)] if places.step == 1 and _SLABS * len(places) >= node.shape[axis]:
            return axis, [(places.start, node["x"])]
    return None


def _side_by_side(node: Node, x: Node, y: Node) -> Node | None:
    """x + y as a concatenation, if they are slabs that do not meet.

    The gradients of an array's columns are, as are those of the gates of an LSTM.
    """
    first, second = (_placed(each) if each.spec == node.spec else None for each in (x, y))
    if not (first and second) or (axis := first[0]) != second[0]:
        return None
    pieces: list[Node] = []
    end = 0
    for start, slab in (*sorted(first[1] + second[1], key=itemgetter(0)), (node.shape[axis], None)):
        if start < end or len(pieces) > 2 * _SLABS:
            return None
        if start > end:
            pieces.append(constant(0).broadcast(resized(node.shape, axis, start - end), node.dtype))
        if slab:
            pieces.append(slab)
            end = start + slab.shape[axis]
    return concatenate(pieces, axis)


def _sparse_terms(node: Node) -> list[Node] | None:
    """If the node is zeros with a few elements added, the pads and scatters that add them."""
    terms: list[Node] = []
    size, count = math.prod(node.shape), 0
    while len(terms) < _MOST_TERMS and _SPARSE * count <= size:
        while node.op is VIEW:
            node = node["x"]
        if number_of(node) == 0 or (terms and terms[-1].op is PAD):
            return terms[::-1]
        if node.op is not PAD and not (node.op is SCATTER and node.attributes["adds"]):
            break
        terms.append(node)
        count += math.prod(node["x" if node.op is PAD else "updates"].shape)
        node = node["x"]
    return None


def _stays_padded(total: Node, term: Node, is_shared: bool) -> bool:
    """Whether `term` is a padding that is best read where it is, as a stencil's edges are.

    It is if `total` is computed in full anyway, and has few paddings so far. It is also if several
    ops read the sum, which is then seldom updated in place, unless the term is a tiny part of it.
    """
    if term.op is not PAD or any(each and each.step != 1 for each in term.attributes["part"]):
        return False
    if is_shared and math.prod(term.shape) <= _TINY_PART * math.prod(term["x"].shape):
        return True
    for _ in range(_MOST_PADDINGS):
        if total.op.name not in ("add", "_where") or PAD not in (total["x"].op, total["y"].op):
            return total.op.kind in (Kind.ELEMENTWISE, Kind.JOIN) and not _sparse_terms(total)
        total = total["x" if total["y"].op is PAD else "y"]
    return False


def _added_in_place(node: Node, x: Node, y: Node, is_shared: bool) -> Node:
    """x + y, where one is mostly zeros, as a scatter into the other.

    The gradient of x[i] is such a term, so a loop then adds it as fast whatever x's size.
    """
    if math.prod(node.shape) <= _FEWEST_ELEMENTS or not x.dtype == y.dtype == node.dtype:
        return node
    for total, sparse in ((x, y), (y, x)):
        if sparse.shape == node.shape and (terms := _sparse_terms(sparse)):
            if _stays_padded(total, sparse, is_shared):
                break
            total = total if total.shape == node.shape else total.broadcast(node.shape, node.dtype)
            for term in terms:
                if term.op is PAD:
                    updates, where = term["x"], Selection(term.attributes["part"])
                else:
                    updates, where = term["updates"], term.attributes["where"]
                total = total.reshape(term.shape)
                total = scatter(total, updates, indices_of(term), where, adds=True)
            return total
    return node


def _from_halo(x: Node, padding: Node) -> Node:
    """x where that padding would put it, as a slice of a larger one that serves every shift."""
    shape, middle, window = [], [], []
    for size, whole, places in zip(x.shape, padding.shape, padding.attributes["part"], strict=True):
        halo = whole - size
        shape.append(whole + halo)
        middle.append(places and range(halo, whole))
        window.append(places and range(halo - places.start, halo - places.start + whole))
    padded = apply("_pad", x, shape=tuple(shape), part=tuple(middle))
    return apply("_slice", padded, part=tuple(window))


def _tap(node: Node, uses: Mapping[Node, int]) -> Node:
    """A padding of one value among many, each perhaps scaled, as in a wide stencil's gradient.

    That value is then stored once, with a halo of zeros, and each term is a plain read of it.
    """
    x, part = node["x"], node.attributes["part"]
    is_scaled = x.op.name == "_multiply_grad" and math.prod(x["x"].shape) == 1
    g = x["out_grad"] if is_scaled else x
    is_shift = 0 not in x.shape and all(each is None or each.step == 1 for each in part)
    is_most = 4 * math.prod(x.shape) >= 3 * math.prod(node.shape)
    taps = uses[x] + (uses[g] - 1) * is_scaled  # at most
    if not (is_shift and is_most and g.spec == x.spec and taps >= _FEWEST_TAPS):
        return node
    if not is_scaled:
        return _from_halo(g, node)
    used = x.inputs.get("used", constant(1)).broadcast(x.shape, BOOL)  # which the halo is not
    inputs = {"x": x["x"], "out_grad": _from_halo(g, node), "used": _from_halo(used, node)}
    return build(x.op, inputs, dict(x.attributes))


def _chosen_in_place(node: Node, uses: Mapping[Node, int]) -> Node:
    """A choice between an array and a few assignments to it, as a choice of what they write.

    Under vmap, a while_loop makes such a choice on each step, for the lanes that have left it.
    """
    for new, old in ("xy", "yx"):
        x, writes = node[new], list[Node]()
        while uses[x] == 1 and len(writes) < _MOST_TERMS and is_small_update(x):
            writes.append(x)
            x = x["x"]
        if not writes or x is not node[old] or (x.shape, x.dtype) != (node.shape, node.dtype):
            continue
        if any(write.attributes["adds"] for write in writes):
            continue
        holds = node["condition"].broadcast(node.shape, BOOL)
        for write in reversed(writes):
            at = indices_of(write), write.attributes["where"]
            sides = {new: write["updates"], old: gather(x, *at)}
            x = scatter(x, apply("where", gather(holds, *at), sides["x"], sides["y"]), *at)
        return x
    return node


def _transposed_product(product: Node) -> Node:
    """(x y)ᵀ as yᵀ xᵀ. BLAS reads a transposed factor as it is, but a result may need copying."""
    other = {"x": "y", "y": "x", "used": "used"}
    inputs = {other[name]: transposed(each) for name, each in product.inputs.items()}
    swapped = {"masks": other[masks]} if (masks := product.attributes.get("masks")) else {}
    return build(product.op, inputs, {**product.attributes, **swapped})


def _simplified(node: Node, uses: Mapping[Node, int]) -> Node:
    if node.op.name == "_with_mask":  # so that the mask is not computed for it
        return node["x"]
    if node.op is PAD:
        return _tap(node, uses)
    if node.op is CONCATENATE:
        return _flattened(node, uses)
    if node.op.name == "_transpose" and node["x"].op.kind is Kind.PRODUCT:
        *batch, rows, columns = range(len(node.shape))
        if uses[node["x"]] == 1 and node.attributes["order"] == (*batch, columns, rows):
            origins().take_from(node["x"].digest)
            return _transposed_product(node["x"])
    if is_addition(node):
        x, y = node["x"], node["y"]
        return _side_by_side(node, x, y) or _added_in_place(node, x, y, uses[node] > 1)
    return _chosen_in_place(node, uses) if node.op.name == "_where" else node


def simplify(graph: Graph, job: Job) -> Graph:
    return rewritten(graph, _simplified, job)
