"""Linear algebra on the matrices in the last two axes."""

from collections.abc import Callable
from typing import Any

from ..attributes import BOOLEAN, Attribute
from ..dtypes import COMPLEX, FLOAT32, FLOAT64, FLOATS, DType
from ..errors import InvalidShapeError, TooLargeError, brief
from ..graph import Node, apply
from ..primitives import factorisations
from ..primitives.elementwise.families import NUMBERS
from ..primitives.elementwise.logic import promoted
from ..primitives.factorisations import MATRIX, MOST_WORK, identity, solve
from ..primitives.products import matmul
from ..primitives.spectral_rules import tolerance_of
from ..record import Input, Op, X, Y
from ..shapes import REALS, check_dtype

_SQUARE = {"x": [[4.0, 1.0], [1.0, 3.0]]}
_FULL = Attribute("full", BOOLEAN, False, "Make each orthogonal factor square.")


def _check_sizes(x: Node, square: bool) -> None:
    if len(x.shape) < 2 or (square and x.shape[-1] != x.shape[-2]) or -1 in x.shape[-2:]:
        kind = "square matrices" if square else "matrices"
        raise InvalidShapeError(f"x has shape {brief(x.shape)}; expected {kind} of known size", "x")
    rows, columns = x.shape[-2:]
    if rows * columns * min(rows, columns) > MOST_WORK:
        detail = f"x has {rows} by {columns} matrices; the most work is that of 4096 by 4096"
        raise TooLargeError(detail, "x")


def _working(x: Node) -> Node:
    """x in a dtype that BLAS has, for the backward rules."""
    if x.dtype in FLOATS and x.dtype.itemsize == 2:
        return x.astype(FLOAT32)
    return x if x.dtype in (*FLOATS, *COMPLEX) else x.astype(FLOAT64)


def _narrowed(out: Node, dtype: DType) -> Node:
    return out.astype(dtype) if dtype in FLOATS else out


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
        _check_sizes(x, square)
        x = promoted(x, fields["y"])[0] if "y" in fields else x
        check_dtype("a factorisation", x.dtype, NUMBERS)
        fields |= {"tolerance": tolerance_of(x.dtype)} if spectral else {}
        found = function(_working(x), **fields)
        return [_narrowed(each, x.dtype) for each in ([found] if type(found) is Node else found)]

    fields = {"example": _SQUARE, "inputs": (MATRIX,), "dtypes": NUMBERS, **record}
    Op(name=name, group="linear algebra", summary=summary, formula=formula, expand=expand, **fields)


def _solve_any(x: Node, y: Node) -> Node:
    sides = y.reshape((*y.shape, 1)) if len(y.shape) == 1 else y
    if sides.shape[-2:-1] != x.shape[-1:]:
        shapes = f"x has shape {brief(x.shape)} and y {brief(y.shape)}"
        raise InvalidShapeError(f"{shapes}, so their numbers of rows differ", "y")
    out = solve(x, sides.astype(x.dtype))
    return out.reshape(out.shape[:-1]) if len(y.shape) == 1 else out


_define(
    "cholesky",
    lambda x: apply("_cholesky", x),
    "The lower factor of a positive definite matrix.",
    "out outᴴ = x",
)
_define(
    "solve",
    _solve_any,
    "The solution of a linear system.",
    "x out = y",
    inputs=(MATRIX, Input("y", "One vector, or matrices of right-hand sides.")),
    example={**_SQUARE, "y": [1.0, 2.0]},
)
_define("inv", lambda x: solve(x, identity(x)), "The inverse.", "x out = I")
_define(
    "slogdet",
    factorisations.slogdet,
    "The determinant's sign, and the logarithm of its magnitude.",
    "det x = sign e^logabsdet",
    outputs=("sign", "logabsdet"),
)
_define("det", lambda x: apply("_det", x), "The determinant.", "out = det x")
_define(
    "eigh",
    factorisations.eigh,
    "The eigenvalues of a Hermitian matrix, rising, and its eigenvectors as columns.",
    "x eigenvectors = eigenvectors diag(eigenvalues)",
    outputs=("eigenvalues", "eigenvectors"),
    spectral=True,
)
_define(
    "qr",
    factorisations.qr,
    "An orthogonal factor and an upper triangular one.",
    "q r = x",
    square=False,
    outputs=("q", "r"),
    attributes=(_FULL,),
)
_define(
    "svd",
    factorisations.svd,
    "The singular value decomposition.",
    "u diag(s) vh = x",
    square=False,
    outputs=("u", "s", "vh"),
    attributes=(_FULL,),
)
_define(
    "svdvals",
    factorisations.svdvals,
    "The singular values, falling.",
    "out = √eig(xᴴ x)",
    square=False,
    spectral=True,
)


Op(
    name="matmul",
    summary="The matrix product, batched as in NumPy.",
    formula="out[…, i, j] = Σ x[…, i, k] y[…, k, j]",
    dtypes=REALS,
    example={"x": [[1.0, 2.0], [3.0, 4.0]], "y": [2.0, 0.5]},
    inputs=(X, Y),
    expand=matmul,
)
