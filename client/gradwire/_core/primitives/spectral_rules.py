"""The backward rules of eigenvectors and singular vectors.

A vector has a derivative only if its value is apart from the others. The rules give NaN if one that
is not apart is used. `_over_gaps` is the one place where that NaN arises.
"""

import math

import ml_dtypes

from ..dtypes import COMPLEX, FLOAT64, FLOATS, DType
from ..graph import Node, apply, full
from ..masks import Gradient, Mask, any_over, either, expanded, summed
from .elementwise.chain_rule import scaled, times
from .elementwise.complex import imag, joined, real
from .elementwise.families import conjugate
from .layout import along, positions, transposed
from .masking import masked
from .matrices import (
    adjoint,
    as_row,
    hermitian_part,
    on_diagonal,
    onto_lower_triangle,
    product,
)


def tolerance_of(dtype: DType) -> float:
    """Values closer than this, relative to the largest, count as repeated.

    A gradient's rounding error is about ε over the gap. In float64, this leaves it six digits.
    """
    inexact = dtype if dtype in FLOATS + COMPLEX else FLOAT64
    epsilon = ml_dtypes.finfo(inexact).eps  # type: ignore[no-untyped-call]
    return max(math.pow(epsilon, 0.8), 1e-10)


def _used_vectors(g: Gradient, axis: int = -2) -> Node:
    """A row that says which vectors are used. Their elements lie along `axis`."""
    rank = len(g.value.shape)
    found = any_over(expanded(g.used, g.value.shape), rank, [rank + axis])
    return found if axis == -2 else transposed(found)


def _over_gaps(g: Node, gaps: Node, values: Node, used: Mask, tolerance: float) -> Node:
    """g / gaps, where column j of g belongs to vector j. A gap that may be rounding gives NaN."""
    if 0 in g.shape:
        return g
    largest = apply("max", apply("abs", values), axis=(-1,), keepdim=True)
    apart = apply("greater", apply("abs", gaps), largest * tolerance)
    inverses = (1 / apply("where", apart, gaps, math.nan)).astype(g.dtype)
    return scaled(Gradient(g, used), inverses, g.dtype).value


def _with_phase(g: Node, vectors: Node, tolerance: float) -> Node:
    """g, with the effect of the turn that keeps each vector's first element real.

    Where that element is 0 the phase is arbitrary, and has no derivative to add.
    """
    first = real(along(vectors, -2, 0, 1))
    by_phase = summed(imag(times(vectors, g, g.dtype)), [len(g.shape) - 2])
    fixed = apply("greater", apply("abs", first), math.sqrt(tolerance))
    shift = by_phase / apply("where", fixed, first, math.inf)
    shift = apply("where", apply("equal", positions(g.shape[-2:], 0), 0), shift, 0)
    return g - joined(full(shift, 0), shift)


def eigh_rule(g: list[Gradient], out: Node, values: Node, vectors: Node) -> Node:
    """V (diag(g of w) + F ∘ (Vᴴ g of V)) Vᴴ, where F[i, j] is 1 / (w[j] - w[i])."""
    by_values, by_vectors, values = as_row(g[0].value), g[1].value, as_row(values)
    tolerance = out.attributes["tolerance"]
    if vectors.dtype in COMPLEX:
        by_vectors = _with_phase(by_vectors, vectors, tolerance)
    gaps = values - transposed(values)
    used = _used_vectors(g[1])
    turned = _over_gaps(product(adjoint(vectors), by_vectors), gaps, values, used, tolerance)
    # For the next derivative: an eigenvalue that is used alone needs only its own vector.
    any_vector = any_over(used, len(used.shape), [len(used.shape) - 1])
    vectors = masked(vectors, either(any_vector, g[0].used and as_row(g[0].used)))
    middle = apply("where", on_diagonal(vectors.shape[-1]), by_values, turned)
    return onto_lower_triangle(product(product(vectors, middle), adjoint(vectors)))


def singular_values_rule(g: Gradient, u: Node, vh: Node) -> Node:
    """U diag(g) Vᴴ. The masks tell the next derivative which vectors it needs."""
    used, weights = g.used and as_row(g.used), as_row(g.value).astype(u.dtype)
    left = times(conjugate(masked(u, used)), weights, u.dtype)
    return product(left, masked(vh, used and transposed(used)))


def thin_svd_rule(g: list[Gradient], out: Node, u: Node, s: Node, vh: Node) -> Node:
    """The rule for a function that the phase of a pair of singular vectors does not change."""
    by_u, by_v, v, s = g[0].value, adjoint(g[2].value), adjoint(vh), as_row(s)
    used = either(_used_vectors(g[0]), _used_vectors(g[2], -1))
    tolerance, diagonal = out.attributes["tolerance"], on_diagonal(s.shape[-1])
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
    if u.shape[-2] > v.shape[-2]:
        found += product(_over_gaps(by_u - product(u, left), s, s, used, tolerance), vh)
    if u.shape[-2] < v.shape[-2]:
        found += product(u, adjoint(_over_gaps(by_v - product(v, right), s, s, used, tolerance)))
    return found
