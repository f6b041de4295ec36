"""Arithmetic on the matrices in the last two axes, real or complex, for backward rules."""

from typing import NamedTuple

from ..dtypes import COMPLEX, FLOAT64, INT64
from ..graph import Node, apply, build
from ..masks import Gradient, expanded, summed, whole_along
from ..record import Kind, Primitive
from ..tensors import TensorSpec
from .elementwise.complex import imag, joined, real
from .elementwise.families import conjugate
from .layout import along, positions, transposed
from .products import matmul

_LEAST_FACTORISED = 17  # rows. A smaller matrix is factorised again sooner than it is read twice.


class Factorised(NamedTuple):
    """A real matrix's LU factorisation, in float64. It passes on no gradient."""

    factors: Node  # L and U in one matrix
    order: Node  # the rows of the matrix that they are the factors of
    places: Node  # where each of its rows went
    sign: Node  # of its determinant
    logarithm: Node  # of that one's magnitude


def _infer_lu(x: TensorSpec) -> tuple[TensorSpec, ...]:
    rows, number = TensorSpec(INT64, x.shape[:-1]), TensorSpec(FLOAT64, x.shape[:-2])
    return TensorSpec(FLOAT64, x.shape), rows, rows, number, number


_LU = Primitive(name="_lu", kind=Kind.LIBRARY, costly=True, infer=_infer_lu)


def factorised(x: Node) -> tuple[Factorised, bool] | None:
    """The factors of x or of its transpose, and whether the latter. None if they gain nothing.

    They are a node of their own, so a matrix's systems, its determinant and their gradients share
    them, and a loop that does not change the matrix computes them once.
    """
    turned = False
    while x.op.kind is Kind.IDENTITY or x.op.name == "_transpose":
        x, turned = x["x"], turned ^ (x.op.name == "_transpose")
    is_general = x.dtype not in COMPLEX and x.op.name != "_cholesky"
    if is_general and len(x.shape) == 2 and x.shape[0] >= _LEAST_FACTORISED:
        return Factorised(*build(_LU, {"x": x}, {}).results), turned
    return None


def adjoint(x: Node) -> Node:
    return conjugate(transposed(x))


def hermitian_part(x: Node) -> Node:
    return (x + adjoint(x)) * 0.5


def product(x: Node, y: Node) -> Node:
    if x.dtype not in COMPLEX:
        return matmul(x, y, in_rule=True)
    (a, b), (c, d) = ((real(each), imag(each)) for each in (x, y))
    return joined(product(a, c) - product(b, d), product(a, d) + product(b, c))


def solve(x: Node, y: Node, errors: str = "raise") -> Node:
    if (found := factorised(x)) is None:
        return apply("_solve", x, y, errors=errors)
    lu, turned = found
    order = lu.places if turned else lu.order
    return apply("_solve", x, y, errors=errors, factors=lu.factors, order=order, turned=turned)


def solve_triangular(x: Node, y: Node, lower: bool = False, errors: str = "nan") -> Node:
    return apply("_solve_triangular", x, y, lower=lower, errors=errors)


def as_row(x: Node) -> Node:
    return x.reshape((*x.shape[:-1], 1, x.shape[-1]))


def _offsets(n: int) -> Node:
    """For each place in an n by n matrix, its column less its row."""
    return positions((n, n), 1) - positions((n, n), 0)


def on_diagonal(n: int) -> Node:
    return apply("equal", _offsets(n), 0)


def identity(x: Node) -> Node:
    return on_diagonal(x.shape[-1]).astype(x.dtype)


def diagonal_of(x: Node) -> Node:
    """As a row."""
    return summed(apply("where", on_diagonal(x.shape[-1]), x, 0), [len(x.shape) - 2])


def magnitude(x: Node) -> Node:
    return apply("hypot", real(x), imag(x)) if x.dtype in COMPLEX else apply("abs", x)


def largest(x: Node, *axes: int) -> Node:
    """The largest magnitude along these axes, which stay with size 1."""
    return apply("max", magnitude(x), axis=axes, keepdim=True)


def used_along(g: Gradient, *axes: int) -> Node:
    """Whether any element is used along these axes from the end, which stay with size 1."""
    return whole_along(*axes)(expanded(g.used, g.value.shape), g.value)


def columns_of(g: Gradient, *bounds: int | None) -> Gradient:
    return Gradient(*(along(x, -1, *bounds) for x in (g.value, expanded(g.used, g.value.shape))))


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
