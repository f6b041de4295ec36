"""Sums of the chain rule's terms that amount to a matrix product, as that product.

The gradient through a matrix times a vector is written term by term, so that an exact zero can
hide an infinity. Under vmap it is a product of two matrices, which BLAS computes many times faster.
Where that is finite it is right, so the terms are added up only if it is not. Likewise in forward
mode, the mask of such a sum looks at each term only if the matrix has a zero.
"""

import math

from gradwire._core import (
    BOOL,
    CONVERT,
    FLOAT32,
    FLOAT64,
    Graph,
    Kind,
    Node,
    apply,
    branch,
    constant,
    number_of,
    permuted,
    postorder,
    summed,
)

from .job import Job
from .simplify import rewritten

_FEWEST_ROWS, _LEAST_SIDE, _FEWEST_TERMS = 2, 16, 1 << 20
_BY_TERM = Kind.ELEMENTWISE, Kind.LAYOUT


def _as_matrix(x: Node, rank: int, rows: list[int], columns: list[int]) -> Node:
    """Its other axes have size 1."""
    x = x.reshape((1,) * (rank - len(x.shape)) + x.shape)
    sizes = (math.prod(x.shape[k] for k in axes) for axes in (rows, columns))
    others = (k for k in range(rank) if k not in rows + columns)
    return permuted(x, [*others, *rows, *columns]).reshape(tuple(sizes))


def _unless_any(flags: Node, total: Node, quick: Node) -> Node:
    """`quick`, unless a flag is set. Only then are the terms of `total` computed."""
    fails = summed(flags.astype(FLOAT32), range(len(flags.shape))).reshape(()).astype(BOOL)

    def terms(node: Node) -> list[Node]:
        return [
            x for x in node.inputs.values() if x.shape == total["x"].shape and x.op.kind in _BY_TERM
        ]

    return apply("where", fails, *branch(fails, [total], set(postorder([total], terms))), quick)


def _unbroadcast(x: Node) -> Node:
    return x["x"] if x.op is CONVERT and x["x"].dtype == x.dtype else x


def _as_product(node: Node, terms: Node) -> Node:
    factor, g = _unbroadcast(terms["x"]), _unbroadcast(terms["out_grad"])
    rank, inner = len(node.shape), node.attributes["axes"]
    of_g, of_factor = (
        [k for k, size in enumerate(x.shape, rank - len(x.shape)) if size > 1] for x in (g, factor)
    )
    rows, columns = ([k for k in axes if k not in inner] for axes in (of_g, of_factor))
    sizes = [math.prod(terms.shape[k] for k in axes) for axes in (rows, inner, columns)]
    is_product = set(of_g) & set(of_factor) == {k for k in inner if terms.shape[k] > 1}
    is_product &= math.prod(sizes) == math.prod(terms.shape)
    is_large = sizes[0] >= _FEWEST_ROWS and min(sizes[1:]) >= _LEAST_SIDE
    is_real = node.dtype == g.dtype == factor.dtype and node.dtype in (FLOAT32, FLOAT64)
    if not (is_product and is_real and is_large):
        return node
    left, right = _as_matrix(g, rank, rows, [*inner]), _as_matrix(factor, rank, [*inner], columns)
    product, axes = apply("_matmul", left, right), rows + columns
    spoilt = apply("not_equal", product - product, 0)
    product = product.reshape(tuple(node.shape[k] for k in axes))
    product = permuted(product, [axes.index(k) for k in sorted(axes)]).reshape(node.shape)
    return _unless_any(spoilt, node, product)


def _conjuncts(mask: Node) -> tuple[Node, Node] | None:
    is_and = mask.op.name == "_where" and mask["condition"] is mask["y"]
    return (mask["y"], mask["x"]) if is_and else None


def _as_count(node: Node, mask: Node) -> Node:
    """The number of terms that are used and not (zeros and …), where `zeros` is far smaller."""
    used, moves = _conjuncts(mask) or (constant(1), mask)
    is_not = moves.op.name == "_equal" and number_of(moves["y"]) == 0
    zeros, _ = (is_not and _conjuncts(moves["x"])) or (mask, None)
    if _LEAST_SIDE * math.prod(used.shape) > math.prod(mask.shape) or zeros.shape == mask.shape:
        return node
    axes, own = node.attributes["axes"], (1,) * (len(mask.shape) - len(used.shape)) + used.shape
    lines = tuple(mask.shape[k] if k in axes else size for k, size in enumerate(own))
    count = summed(used.broadcast(lines, FLOAT32), axes)
    return _unless_any(zeros, node, count)


def _contracted(node: Node, _: object) -> Node:
    if node.op.name != "_sum" or math.prod((terms := node["x"]).shape) < _FEWEST_TERMS:
        return node
    if terms.op.name == "_multiply_grad" and "of_products" in node.attributes:
        return _as_product(node, terms)
    counts = terms.op is CONVERT and terms["x"].dtype == BOOL and terms["x"].shape == terms.shape
    return _as_count(node, terms["x"]) if counts and node.dtype == terms.dtype == FLOAT32 else node


def contract(graph: Graph, job: Job) -> Graph:
    if not any(
        node.attributes.get("of_products") or "body" in node.attributes for node in graph.nodes
    ):
        return graph
    return rewritten(graph, _contracted, job)
