"""The backward rule of `qr`. It gives NaN where the leading columns are dependent."""

import math

from ..graph import Node, apply
from ..masks import Gradient
from .elementwise.chain_rule import scaled, times
from .joins import concatenate
from .layout import along
from .matrices import (
    adjoint,
    columns_of,
    diagonal_of,
    identity,
    largest,
    lower_half,
    lower_triangle,
    magnitude,
    product,
    solve,
    solve_triangular,
    used_along,
)


def _nan_unless(holds: Node, like: Node) -> Node:
    return apply("where", holds, 1, math.nan).astype(like.dtype)


def _of_thin(by_q: Node, by_r: Node, q: Node, r: Node, tolerance: float) -> Node:
    """(g of Q + Q M) R⁻ᴴ for a square R. M is Hermitian, and below as R (g of R)ᴴ - (g of Q)ᴴ Q."""
    half = lower_half(product(r, lower_triangle(adjoint(by_r))) - product(adjoint(by_q), q))
    found = solve_triangular(r, adjoint(by_q + product(q, half + adjoint(half))))
    independent = apply("greater", magnitude(diagonal_of(r)), largest(r, -2) * tolerance)
    return times(largest(_nan_unless(independent, r), -1).astype(r.dtype), adjoint(found), r.dtype)


def _through_extra_columns(g: Gradient, q: Node, tolerance: float) -> Node:
    """From the gradient of the columns that make Q square, that of the first ones, which are q.

    With A and B the top and the bottom of q, Householder's reflections make those columns
    [0; I] + [A - I; B] (A - I)⁻ᴴ Bᴴ. They jump where A - I is singular: a reflection is left out.
    """
    top, bottom = along(q, -2, n := q.shape[-1]), along(q, -2, n, None)
    inverse = solve(top - identity(top), identity(top), errors="nan")
    z = product(bottom, inverse)
    s = adjoint(product(inverse, product(adjoint(q), g.value) - along(g.value, -2, n)))
    found = product(g.value, z) + concatenate([-product(adjoint(z), s), s], len(q.shape) - 2)
    smooth = _nan_unless(apply("less", largest(inverse, -2, -1), 1 / tolerance), q)
    return scaled(Gradient(found, used_along(g, -2, -1)), smooth, q.dtype).value


def qr_rule(g: list[Gradient], out: Node, q: Node, r: Node) -> Node:
    x, tolerance = out["x"], out.attributes["tolerance"]
    if 0 in x.shape:
        return x
    (m, n), count = x.shape[-2:], min(x.shape[-2:])
    q, r = along(q, -1, count), along(r, -2, count)
    by_q, by_r = along(g[0].value, -1, count), along(g[1].value, -2, count)
    if m > n and out.attributes["full"]:
        by_q += _through_extra_columns(columns_of(g[0], n, None), q, tolerance)
    if m >= n:
        return _of_thin(by_q, by_r, q, r, tolerance)
    # Q is that of the leading square, and the rest of R is Qᴴ times the rest of x.
    by_rest = along(by_r, -1, m, None)
    by_q += product(along(x, -1, m, None), adjoint(by_rest))
    square = _of_thin(by_q, along(by_r, -1, m), q, along(r, -1, m), tolerance)
    return concatenate([square, product(q, by_rest)], len(x.shape) - 1)
