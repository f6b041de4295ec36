"""The backward rules of eigenvectors and singular vectors.

A vector has a derivative only if its value is apart from the others. The rules give NaN if one that
is not apart is used. `_over_gaps` is the one place where that NaN arises.
"""

import math

import ml_dtypes

from ..dtypes import COMPLEX, FLOAT64, FLOATS, DType
from ..graph import Node, apply, full
from .chain_rule import times
from .complex import imag, joined, real
from .joining import along
from .matrices import (
    adjoint,
    as_row,
    hermitian_part,
    on_diagonal,
    onto_lower_triangle,
    product,
    transposed,
)
from .sorting import positions


def tolerance_of(dtype: DType) -> float:
    """Values closer than this, relative to the largest, count as repeated.

    A gradient's rounding error is about ε over the gap. In float64, this leaves it six digits.
    """
    epsilon = ml_dtypes.finfo(dtype if dtype in FLOATS + COMPLEX else FLOAT64).eps
    return max(math.pow(epsilon, 0.8), 1e-10)


def _over_gaps(g: Node, gaps: Node, values: Node, tolerance: float) -> Node:
    """g / gaps, where column j of g belongs to vector j. A gap that may be rounding gives NaN."""
    largest = apply("max", apply("abs", values), axis=(-1,), keepdim=True)
    apart = apply("greater", apply("abs", gaps), largest * tolerance)
    return times((1 / apply("where", apart, gaps, math.nan)).astype(g.dtype), g, g.dtype)


def _with_phase(g: Node, vectors: Node, tolerance: float) -> Node:
    """g, with the effect of the turn that keeps each vector's first element real.

    Where that element is 0 the phase is arbitrary, and has no derivative to add.
    """
    first = real(along(vectors, -2, 0, 1))
    by_phase = apply("sum", real(vectors) * imag(g) - imag(vectors) * real(g), axis=(-2,))
    fixed = apply("greater", apply("abs", first), math.sqrt(tolerance))
    shift = as_row(by_phase) / apply("where", fixed, first, math.inf)
    shift = apply("where", apply("equal", positions(g.shape[-2:], 0), 0), shift, 0)
    return g - joined(full(shift, 0), shift)


def eigh_rule(g: list[Node], out: Node, values: Node, vectors: Node) -> Node:
    """V (diag(g of w) + F ∘ (Vᴴ g of V)) Vᴴ, where F[i, j] is 1 / (w[j] - w[i])."""
    by_values, by_vectors, values = as_row(real(g[0])), g[1], as_row(real(values))
    tolerance = out.attributes["tolerance"]
    if vectors.dtype in COMPLEX:
        by_vectors = _with_phase(by_vectors, vectors, tolerance)
    gaps = values - transposed(values)
    turned = _over_gaps(product(adjoint(vectors), by_vectors), gaps, values, tolerance)
    middle = apply("where", on_diagonal(vectors.shape[-1]), by_values, turned)
    return onto_lower_triangle(product(product(vectors, middle), adjoint(vectors)))


def singular_values_rule(g: Node, u: Node, vh: Node) -> Node:
    """U diag(g) Vᴴ."""
    return product(u * as_row(real(g)), vh)


def thin_svd_rule(g: list[Node], out: Node, u: Node, s: Node, vh: Node) -> Node:
    """The rule for a function that the phase of a pair of singular vectors does not change."""
    by_u, by_v, v, s = g[0], adjoint(g[2]), adjoint(vh), as_row(real(s))
    tolerance, diagonal = out.attributes["tolerance"], on_diagonal(s.shape[-1])
    left, right = product(adjoint(u), by_u), product(vh, by_v)
    # 1 / (s[j]² - s[i]²) in partial fractions, so that no square overflows.
    together = _over_gaps(left + right, s - transposed(s), s, tolerance)
    opposed = _over_gaps(left - right, s + transposed(s), s, tolerance)
    if u.dtype not in COMPLEX:  # the diagonal only turns the phase of u against that of v
        opposed = apply("where", diagonal, 0, opposed)
    inside = hermitian_part(apply("where", diagonal, 0, together))
    inside += (opposed - adjoint(opposed)) * 0.5
    found = product(product(u, inside), vh) + singular_values_rule(g[1], u, vh)
    # The longer vectors can also leave the space that they span.
    if u.shape[-2] > v.shape[-2]:
        found += product(_over_gaps(by_u - product(u, left), s, s, tolerance), vh)
    if u.shape[-2] < v.shape[-2]:
        found += product(u, adjoint(_over_gaps(by_v - product(v, right), s, s, tolerance)))
    return found
