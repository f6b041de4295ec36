"""Linear algebra on the matrices in the last two axes."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..attributes import BOOLEAN, Attribute, one_of
from ..dtypes import (
    COMPLEX,
    FLOAT32,
    FLOAT64,
    FLOATS,
    NUMBERS,
    REALS,
    DType,
    at_least_single,
    inexact,
)
from ..errors import InvalidShapeError, TooLargeError, brief
from ..graph import Node, apply
from ..primitives import factorisations
from ..primitives.basis_rules import tolerance_of
from ..primitives.elementwise.logic import promoted
from ..primitives.factorisations import MATRIX
from ..primitives.matrices import identity, solve, solve_triangular
from ..primitives.products import matmul
from ..record import Input, Op, X, Y, array_step, public_op
from ..shapes import check_dtype

_SQUARE = {"x": [[4.0, 1.0], [1.0, 3.0]]}
_FULL = Attribute("full", BOOLEAN, False, "Make each orthogonal factor square.")
_ERRORS = Attribute("errors", one_of("raise", "nan"), "raise", "What a bad matrix gives.")
_SYSTEM: dict[str, Any] = {
    "inputs": (MATRIX, Input("y", "One vector, or matrices of right-hand sides.")),
    "example": {**_SQUARE, "y": [1.0, 2.0]},
}
# The largest shorter side. These factorisations each have a step that cannot be stopped.
_MOST_ROWS = {"eig": 2048, "eigh": 8192, "svd": 8192, "svdvals": 8192}


def _check_sizes(name: str, x: Node, square: bool) -> None:
    if len(x.shape) < 2 or (square and x.shape[-1] != x.shape[-2]) or -1 in x.shape[-2:]:
        kind = "square matrices" if square else "matrices"
        raise InvalidShapeError(f"x has shape {brief(x.shape)}; expected {kind} of known size", "x")
    rows, columns = x.shape[-2:]
    if name in _MOST_ROWS and min(rows, columns) > (most := _MOST_ROWS[name]):
        limit = f"{name} takes a shorter side of at most {most}"
        raise TooLargeError(f"x has {rows} by {columns} matrices; {limit}", "x")


def _working(x: Node) -> Node:
    """x in a dtype that BLAS has, for the backward rules."""
    return x.astype(at_least_single(inexact(x.dtype)))


def _narrowed(out: Node, dtype: DType) -> Node:
    return out.astype(dtype) if dtype in FLOATS and out.dtype in FLOATS else out


def _define(
    name: str,
    function: Callable[..., Any],
    summary: str,
    formula: str,
    square: bool = True,
    spectral: bool = False,
    **record: Any,
) -> None:
    """With `spectral`, the function is also told how finely x's dtype resolves."""

    def expand(x: Node, **fields: Any) -> list[Node]:
        _check_sizes(name, x, square)
        x = promoted(x, fields["y"])[0] if "y" in fields else x
        check_dtype("a factorisation", x.dtype, NUMBERS)
        fields |= {"tolerance": tolerance_of(x.dtype)} if spectral else {}
        found = function(_working(x), **fields)
        return [_narrowed(each, x.dtype) for each in ([found] if type(found) is Node else found)]

    fields = {"example": _SQUARE, "inputs": (MATRIX,), "dtypes": NUMBERS, **record}
    Op(name=name, group="linear algebra", summary=summary, formula=formula, expand=expand, **fields)


def _solve_any(routine: Callable[..., Node], x: Node, y: Node, **options: Any) -> Node:
    sides = y.reshape((*y.shape, 1)) if len(y.shape) == 1 else y
    if sides.shape[-2:-1] != x.shape[-1:]:
        shapes = f"x has shape {brief(x.shape)} and y {brief(y.shape)}"
        raise InvalidShapeError(f"{shapes}, so their numbers of rows differ", "y")
    out = routine(x, sides.astype(x.dtype), **options)
    return out.reshape(out.shape[:-1]) if len(y.shape) == 1 else out


_with_errors = partial(_define, attributes=(_ERRORS,))
_eigen = partial(_define, spectral=True, outputs=("eigenvalues", "eigenvectors"))
_rectangular = partial(_define, spectral=True, square=False)

_factor, _solve = partial(apply, "_cholesky"), partial(_solve_any, solve)
_with_errors("cholesky", _factor, "The lower factor of a positive definite matrix.", "out outᴴ = x")
_with_errors("solve", _solve, "The solution of a linear system.", "x out = y", **_SYSTEM)
_define(
    "solve_triangular",
    partial(_solve_any, solve_triangular, errors="raise"),
    "The solution of a triangular system. The rest of x is not read.",
    "x out = y",
    attributes=(Attribute("lower", BOOLEAN, False, "Read the lower triangle, not the upper."),),
    **_SYSTEM,
)
_with_errors("inv", lambda x, errors: solve(x, identity(x), errors), "The inverse.", "x out = I")
_define(
    "slogdet",
    factorisations.slogdet,
    "The determinant's sign, and the logarithm of its magnitude.",
    "det x = sign e^logabsdet",
    outputs=("sign", "logabsdet"),
)
_define("det", lambda x: apply("_det", x), "The determinant.", "out = det x")
_eigen(
    "eigh",
    factorisations.eigh,
    "The eigenvalues of a Hermitian matrix, rising, and its eigenvectors as columns.",
    "x eigenvectors = eigenvectors diag(eigenvalues)",
)
_eigen(
    "eig",
    factorisations.eig,
    "The complex eigenvalues of any square matrix, and its eigenvectors as columns.",
    "x eigenvectors = eigenvectors diag(eigenvalues)",
)
_rectangular(
    "qr",
    factorisations.qr,
    "An orthogonal factor and an upper triangular one.",
    "q r = x",
    outputs=("q", "r"),
    attributes=(_FULL,),
)
_rectangular(
    "svd",
    factorisations.svd,
    "The singular value decomposition.",
    "u diag(s) vh = x",
    outputs=("u", "s", "vh"),
    attributes=(_FULL,),
)
_rectangular("svdvals", factorisations.svdvals, "The singular values, falling.", "out = √eig(xᴴ x)")


@array_step(X, Y)
def _pinv(x: Node, y: Node) -> Node:
    """x, with the gradient that it has as the pseudo-inverse of y."""
    check_dtype("pinv", x.dtype, (FLOAT32, FLOAT64, *COMPLEX))
    if len(y.shape) < 2 or x.shape != (*y.shape[:-2], *y.shape[:-3:-1]):
        raise InvalidShapeError(f"x has shape {brief(x.shape)}; expected that of y transposed", "x")
    return apply("_pinv", apply("stop_gradient", x), y.astype(x.dtype))


@public_op(
    "The matrix product, batched as in NumPy.",
    "out[…, i, j] = Σ x[…, i, k] y[…, k, j]",
    REALS,
    {"x": [[1.0, 2.0], [3.0, 4.0]], "y": [2.0, 0.5]},
    X,
    Y,
)
def _matmul(x: Node, y: Node) -> Node:
    return matmul(x, y)
