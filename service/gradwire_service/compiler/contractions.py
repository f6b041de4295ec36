"""Sums of the chain rule's terms that amount to a matrix product, as that product.

The gradient through a matrix times a vector is written term by term, so that an exact zero can
hide an infinity. Under vmap it is a product of two matrices, which BLAS computes many times faster.
Where that is finite it is right, so the terms are added up only if it is not.
"""

import math

from gradwire._core import (
    BOOL,
    FLOAT32,
    FLOAT64,
    Graph,
    Node,
    apply,
    branch,
    permuted,
    summed,
)

from .job import Job
from .simplify import rewritten

_FEWEST_ROWS, _LEAST_SIDE, _FEWEST_TERMS = 2, 32, 1 << 20


def _as_matrix(x: Node, rank: int, rows: list[int], columns: list[int]) -> Node:
    """Its other axes have size 1."""
    x = x.reshape((1,) * (rank - len(x.shape)) + x.shape)
    sizes = (math.prod(x.shape[k] for k in axes) for axes in (rows, columns))
    others = (k for k in range(rank) if k not in rows + columns)
    return permuted(x, [*others, *rows, *columns]).reshape(tuple(sizes))


def _contracted(node: Node, _: object) -> Node:
    if not node.attributes.get("of_products") or (terms := node["x"]).op.name != "_multiply_grad":
        return node
    factor, g, rank, inner = terms["x"], terms["out_grad"], len(node.shape), node.attributes["axes"]
    of_g, of_factor = (
        [k for k, size in enumerate(x.shape, rank - len(x.shape)) if size > 1] for x in (g, factor)
    )
    rows, columns = ([k for k in axes if k not in inner] for axes in (of_g, of_factor))
    sizes = [math.prod(terms.shape[k] for k in axes) for axes in (rows, inner, columns)]
    is_product = set(of_g) & set(of_factor) == set(inner) and math.prod(sizes) == math.prod(
        terms.shape
    )
    is_large = sizes[0] >= _FEWEST_ROWS and min(sizes[1:]) >= _LEAST_SIDE
    is_real = node.dtype == g.dtype == factor.dtype and node.dtype in (FLOAT32, FLOAT64)
    if not (is_product and is_real and is_large and math.prod(sizes) >= _FEWEST_TERMS):
        return node
    left, right = _as_matrix(g, rank, rows, [*inner]), _as_matrix(factor, rank, [*inner], columns)
    product, axes = apply("_matmul", left, right), rows + columns
    fails = summed(apply("not_equal", product - product, 0).astype(FLOAT32), (0, 1))
    fails = fails.reshape(()).astype(BOOL)
    product = product.reshape(tuple(node.shape[k] for k in axes))
    product = permuted(product, [axes.index(k) for k in sorted(axes)]).reshape(node.shape)
    return apply("where", fails, *branch(fails, [node], {node, terms}), product)


def contract(graph: Graph, job: Job) -> Graph:
    if not any(
        node.attributes.get("of_products") or "body" in node.attributes for node in graph.nodes
    ):
        return graph
    return rewritten(graph, _contracted, job)
