"""The backward rules of factorisations that find a basis: eigh, eig, svd and qr.

A vector has a derivative only if its value is apart from the others. The rules give NaN if one that
is not apart is used, and for qr if the leading columns are dependent.
"""

import math

import ml_dtypes

from ..dtypes import COMPLEX, DType, inexact
from ..graph import Node, apply, full
from ..masks import Gradient, Mask, any_over, either, expanded, masked, summed
from .elementwise.chain_rule import scaled, times
from .elementwise.complex import imag, joined, real
from .elementwise.families import conjugate
from .joins import concatenate
from .layout import along, positions, transposed
from .matrices import (
    adjoint,
    as_row,
    columns_of,
    diagonal_of,
    hermitian_part,
    identity,
    largest,
    lower_half,
    lower_triangle,
    magnitude,
    on_diagonal,
    onto_lower_triangle,
    product,
    solve,
    solve_triangular,
    used_along,
)


def tolerance_of(dtype: DType) -> float:
    """Values closer than this, relative to the largest, count as repeated.

    A gradient's rounding error is about ε over the gap. In float64, this leaves it six digits.
    """
    epsilon = ml_dtypes.finfo(inexact(dtype)).eps  # type: ignore[no-untyped-call]
    return max(math.pow(epsilon, 0.8), 1e-10)


def _over_gaps(g: Node, gaps: Node, values: Node, used: Mask, tolerance: float) -> Node:
    """g / gaps, where column j of g belongs to vector j. A gap that may be rounding gives NaN."""
    if 0 in g.shape:
        return g
    apart = apply("greater", apply("abs", gaps), largest(values, -1) * tolerance)
    inverses = (1 / apply("where", apart, gaps, math.nan)).astype(g.dtype)
    return scaled(Gradient(g, used), inverses, g.dtype).value


def _by_phase(g: Node, vectors: Node) -> Node:
    """A row of the gradients by each vector's phase."""
    return summed(imag(times(vectors, g, g.dtype)), [len(g.shape) - 2])


def _with_phase(g: Node, vectors: Node, by_phase: Node, tolerance: float) -> Node:
    """g, with the effect of the turn that keeps each vector's first element real.

    Where that element is 0 the phase is arbitrary, and has no derivative to add.
    """
    first = real(along(vectors, -2, 0, 1))
    fixed = apply("greater", apply("abs", first), math.sqrt(tolerance))
    shift = by_phase / apply("where", fixed, first, math.inf)
    shift = apply("where", apply("equal", positions(g.shape[-2:], 0), 0), shift, 0)
    return g - joined(full(shift, 0), shift)


def eigh_rule(g: list[Gradient], out: Node, values: Node, vectors: Node) -> Node:
    """V (diag(g of w) + F ∘ (Vᴴ g of V)) Vᴴ, where F[i, j] is 1 / (w[j] - w[i])."""
    by_values, by_vectors, values = as_row(g[0].value), g[1].value, as_row(values)
    tolerance = out.attributes["tolerance"]
    if vectors.dtype in COMPLEX:
        by_vectors = _with_phase(by_vectors, vectors, _by_phase(by_vectors, vectors), tolerance)
    gaps = values - transposed(values)
    used = used_along(g[1], -2)
    turned = _over_gaps(product(adjoint(vectors), by_vectors), gaps, values, used, tolerance)
    # For the next derivative: an eigenvalue that is used alone needs only its own vector.
    any_vector = any_over(used, len(used.shape), [len(used.shape) - 1])
    vectors = masked(vectors, either(any_vector, g[0].used and as_row(g[0].used)))
    middle = apply("where", on_diagonal(vectors.shape[-1]), by_values, turned)
    return onto_lower_triangle(product(product(vectors, middle), adjoint(vectors)))


def eig_rule(g: list[Gradient], out: Node, values: Node, vectors: Node) -> Node:
    """V⁻ᴴ (diag(g of w) + conj(F) ∘ (Vᴴ g of V)) Vᴴ, with `eigh_rule`'s F."""
    if 0 in vectors.shape:
        return out["x"]
    by_vectors, values, dtype = g[1].value, as_row(values), vectors.dtype
    rows, diagonal = [len(vectors.shape) - 2], on_diagonal(values.shape[-1])
    # Each vector keeps a length of 1, and its largest element stays real.
    reals = apply("where", apply("equal", imag(vectors), 0), real(vectors), 0)
    pivots = apply("where", apply("equal", apply("abs", reals), largest(reals, -2)), reals, 0)
    shift = pivots / summed(pivots * pivots, rows) * _by_phase(by_vectors, vectors)
    by_length = real(summed(times(vectors, by_vectors, dtype), rows))
    by_vectors -= joined(full(shift, 0), shift) + times(by_length.astype(dtype), vectors, dtype)
    # Rounding moves an eigenvalue in proportion to the length of its left eigenvector.
    left = solve(adjoint(vectors), identity(vectors), errors="nan")
    noise = largest(left, -2) * largest(out["x"], -2, -1) * out.attributes["tolerance"]
    gaps = values - transposed(values)
    apart = apply("logical_or", diagonal, apply("greater", magnitude(gaps), noise))
    inverses = apply("complex_divide", 1, apply("where", diagonal, 1, gaps))
    middle = apply("where", diagonal, as_row(g[0].value), product(adjoint(vectors), by_vectors))
    used = either(used_along(g[1], -2), g[0].used and as_row(g[0].used))
    middle = scaled(Gradient(middle, used), apply("where", apart, inverses, math.nan), dtype).value
    return product(product(left, middle), adjoint(vectors))


def singular_values_rule(g: Gradient, u: Node, vh: Node) -> Node:
    """U diag(g) Vᴴ. The masks tell the next derivative which vectors it needs."""
    used, weights = g.used and as_row(g.used), as_row(g.value).astype(u.dtype)
    left = times(conjugate(masked(u, used)), weights, u.dtype)
    return product(left, masked(vh, used and transposed(used)))


def _by_extra_vectors(g: Gradient, extra: Node, u: Node, s: Node, tolerance: float) -> Node:
    """For the columns that make U square, which turn to stay orthogonal to x's.

    Only a single real one is determined by x. Others may also turn among themselves in any way.
    """
    turned = -product(extra, product(adjoint(g.value), u))
    determined = extra.shape[-1] == 1 and u.dtype not in COMPLEX
    return _over_gaps(turned, s if determined else full(s, 0), s, used_along(g, -2, -1), tolerance)


def svd_rule(g: list[Gradient], out: Node, u: Node, s: Node, vh: Node) -> Node:
    if 0 in out["x"].shape:
        return out["x"]
    count, s, tolerance = s.shape[-1], as_row(s), out.attributes["tolerance"]
    whole = u, adjoint(vh)
    of_whole = g[0], Gradient(adjoint(g[2].value), transposed(expanded(g[2].used, vh.shape)))
    u, v = (along(each, -1, count) for each in whole)
    (by_u, _), (by_v, _) = of_thin = [columns_of(each, count) for each in of_whole]
    used = either(*(used_along(each, -2) for each in of_thin))
    vh, diagonal = along(vh, -2, count), on_diagonal(count)
    if u.dtype in COMPLEX:  # each left vector turns with its right one
        by_v = _with_phase(by_v, v, _by_phase(by_u, u) + _by_phase(by_v, v), tolerance)
    left, right = product(adjoint(u), by_u), product(vh, by_v)
    # 1 / (s[j]² - s[i]²) in partial fractions, so that no square overflows.
    together = _over_gaps(left + right, s - transposed(s), s, used, tolerance)
    opposed = _over_gaps(left - right, s + transposed(s), s, used, tolerance)
    if u.dtype not in COMPLEX:  # the diagonal only turns the phase of u against that of v
        opposed = apply("where", diagonal, 0, opposed)
    inside = hermitian_part(apply("where", diagonal, 0, together))
    inside += (opposed - adjoint(opposed)) * 0.5
    found = product(product(u, inside), vh) + singular_values_rule(g[1], u, vh)
    # The longer vectors can also leave the space that they span.
    if u.shape[-2] == v.shape[-2]:
        return found
    tall = u.shape[-2] > v.shape[-2]
    own, by_own, within = (u, by_u, left) if tall else (v, by_v, right)
    leaving = _over_gaps(by_own - product(own, within), s, s, used, tolerance)
    if out.attributes["full"]:
        by_extra = columns_of(of_whole[not tall], count, None)
        extra = along(whole[not tall], -1, count, None)
        leaving += _by_extra_vectors(by_extra, extra, own, s, tolerance)
    return found + (product(leaving, vh) if tall else product(u, adjoint(leaving)))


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
