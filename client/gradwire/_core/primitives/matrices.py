"""Arithmetic on the matrices in the last two axes, real or complex, for backward rules."""

from ..dtypes import COMPLEX
from ..graph import Node, apply
from .elementwise.complex import imag, joined, real
from .elementwise.families import conjugate
from .layout import positions, transposed
from .products import matmul


def adjoint(x: Node) -> Node:
    return conjugate(transposed(x))


def hermitian_part(x: Node) -> Node:
    return (x + adjoint(x)) * 0.5


def product(x: Node, y: Node) -> Node:
    if x.dtype not in COMPLEX:
        return matmul(x, y, in_rule=True)
    (a, b), (c, d) = ((real(each), imag(each)) for each in (x, y))
    return joined(product(a, c) - product(b, d), product(a, d) + product(b, c))


def as_row(x: Node) -> Node:
    return x.reshape((*x.shape[:-1], 1, x.shape[-1]))


def _offsets(n: int) -> Node:
    """For each place in an n by n matrix, its column less its row."""
    return positions((n, n), 1) - positions((n, n), 0)


def on_diagonal(n: int) -> Node:
    return apply("equal", _offsets(n), 0)


def in_lower_triangle(n: int) -> Node:
    return apply("less_equal", _offsets(n), 0)


def lower_triangle(x: Node) -> Node:
    return apply("where", in_lower_triangle(x.shape[-1]), x, 0)


def lower_half(x: Node) -> Node:
    """The lower triangle, with half of the diagonal."""
    return apply("where", on_diagonal(x.shape[-1]), x * 0.5, lower_triangle(x))


def onto_lower_triangle(g: Node) -> Node:
    """From the gradient of a Hermitian matrix, that of the lower triangle that it was read from."""
    return lower_half(g + adjoint(g))
