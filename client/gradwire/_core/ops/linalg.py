"""Factorisations of the matrices in the last two axes, which LAPACK or cuSOLVER computes.

A private op has one result, so several factors are packed side by side in its last axis.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..attributes import BOOLEAN, Attribute
from ..dtypes import COMPLEX, FLOAT32, FLOAT64, FLOATS, DType
from ..errors import InvalidShapeError, TooLargeError, brief
from ..graph import Node, apply
from ..record import Input, Op, X, no_gradient
from ..tensors import TensorSpec
from .chain_rule import times
from .complex import imag, joined, real
from .elementwise import NUMBERS, conjugate
from .joining import along
from .logic import promoted
from .shapes import broadcast_shapes, check_dtype
from .sorting import positions

Shape = tuple[int, ...]

# Of rows * columns * the fewer of the two. One factorisation cannot be stopped once it has begun.
MOST_WORK = 4096**3
_MATRIX = replace(X, checked=True, description="The matrices.")
_SQUARE = {"x": [[4.0, 1.0], [1.0, 3.0]]}


def _sizes(x: Node | TensorSpec, square: bool = False) -> tuple[Shape, int, int]:
    if len(x.shape) < 2 or (square and x.shape[-1] != x.shape[-2]) or -1 in x.shape[-2:]:
        kind = "square matrices" if square else "matrices"
        raise InvalidShapeError(f"x has shape {brief(x.shape)}; expected {kind} of known size", "x")
    *batch, rows, columns = x.shape
    if rows * columns * min(rows, columns) > MOST_WORK:
        detail = f"x has {rows} by {columns} matrices; the most work is that of 4096 by 4096"
        raise TooLargeError(detail, "x")
    return tuple(batch), rows, columns


def _working(x: Node) -> Node:
    check_dtype("a factorisation", x.dtype, NUMBERS)
    if x.dtype in FLOATS and x.dtype.itemsize == 2:
        return x.astype(FLOAT32)
    return x if x.dtype in (*FLOATS, *COMPLEX) else x.astype(FLOAT64)


def _narrowed(out: Node, dtype: DType) -> Node:
    return out.astype(dtype) if dtype in FLOATS else out


def adjoint(x: Node) -> Node:
    return conjugate(apply("transpose", x, perm=(*range(len(x.shape) - 2), -1, -2)))


def product(x: Node, y: Node) -> Node:
    if x.dtype not in COMPLEX:
        return apply("matmul", x, y)
    (a, b), (c, d) = ((real(each), imag(each)) for each in (x, y))
    return joined(product(a, c) - product(b, d), product(a, d) + product(b, c))


def _offsets(n: int) -> Node:
    """For each place in a matrix, its column less its row."""
    return positions((n, n), 1) - positions((n, n), 0)


def _identity(x: Node) -> Node:
    return apply("equal", _offsets(x.shape[-1]), 0).astype(x.dtype)


def _hermitian_part(x: Node) -> Node:
    return (x + adjoint(x)) * 0.5


def _solve(x: Node, y: Node) -> Node:
    return apply("_solve", x, y)


def _packed(name: str, parts: Callable[..., list[Shape]], rule: Callable[..., Node]) -> Any:
    """Gives a function of x and attributes, to the factors. `parts` gives their shapes."""

    def infer(x: TensorSpec, **attributes: Any) -> TensorSpec:
        shapes = parts(*x.shape[-2:], **attributes)
        return TensorSpec(x.dtype, (*x.shape[:-2], sum(map(math.prod, shapes))))

    def unpack(packed: Node, x: Node, **attributes: Any) -> list[Node]:
        found, start = [], 0
        for shape in parts(*x.shape[-2:], **attributes):
            part = along(packed, -1, start, start := start + math.prod(shape))
            found.append(part.reshape((*x.shape[:-2], *shape)))
        return found

    def by_x(g: Node, out: Node) -> Node:
        x, attributes = out["x"], out.attributes
        return rule(unpack(g, x, **attributes), out, *unpack(out, x, **attributes))

    Op(name=name, inputs=(_MATRIX,), contracts=True, infer=infer, rules={"x": by_x})
    return lambda x, **attributes: unpack(apply(name, x, **attributes), x, **attributes)


def _define(
    name: str, summary: str, formula: str, square: bool = True, **record: Any
) -> Callable[[Callable[..., Any]], None]:
    """A public op. Its function takes x in a dtype that LAPACK has."""

    def enter(function: Callable[..., Any]) -> None:
        def expand(x: Node, **fields: Any) -> list[Node]:
            _sizes(x, square)
            x = promoted(x, fields["y"])[0] if "y" in fields else x
            found = function(_working(x), **fields)
            return [
                _narrowed(each, x.dtype) for each in ([found] if type(found) is Node else found)
            ]

        fields = {"example": _SQUARE, "inputs": (_MATRIX,), "dtypes": NUMBERS, **record}
        Op(
            name=name,
            group="linear algebra",
            summary=summary,
            formula=formula,
            expand=expand,
            **fields,
        )

    return enter


def _cholesky_rule(g: Node, factor: Node) -> Node:
    """L^-H Φ(L^H g) L^-1, where Φ takes the lower triangle and halves its diagonal."""
    upper = adjoint(factor)
    weights = apply("sign", -_offsets(g.shape[-1])).astype(FLOAT64) * 0.5 + 0.5
    middle = product(upper, g) * weights.astype(g.dtype)
    return _hermitian_part(_solve(upper, adjoint(_solve(upper, middle))))


Op(
    name="_cholesky",
    inputs=(_MATRIX,),
    infer=lambda x: replace(x, lod=()),
    rules={"x": _cholesky_rule},
)
_define("cholesky", "The lower factor of a positive definite matrix.", "out outᴴ = x")(
    lambda x: apply("_cholesky", x)
)

Op(
    name="_solve",
    inputs=(_MATRIX, Input("y", "")),
    contracts=True,
    infer=lambda x, y: TensorSpec(
        x.dtype, (*broadcast_shapes(x.shape[:-2], y.shape[:-2]), *y.shape[-2:])
    ),
    rules={
        "x": lambda g, out: -product(_solve(adjoint(out["x"]), g), adjoint(out)),
        "y": lambda g, out: _solve(adjoint(out["x"]), g),
    },
)


@_define(
    "solve",
    "The solution of a linear system.",
    "x out = y",
    inputs=(_MATRIX, Input("y", "One vector, or matrices of right-hand sides.")),
    example={**_SQUARE, "y": [1.0, 2.0]},
)
def _solve_any(x: Node, y: Node) -> Node:
    sides = y.reshape((*y.shape, 1)) if len(y.shape) == 1 else y
    if sides.shape[-2:-1] != x.shape[-1:]:
        shapes = f"x has shape {brief(x.shape)} and y {brief(y.shape)}"
        raise InvalidShapeError(f"{shapes}, so their numbers of rows differ", "y")
    out = _solve(x, sides.astype(x.dtype))
    return out.reshape(out.shape[:-1]) if len(y.shape) == 1 else out


_define("inv", "The inverse.", "x out = I")(lambda x: _solve(x, _identity(x)))


def _by_logarithm(g: Node, x: Node) -> Node:
    """The gradient of x, from that of the logarithm of its determinant."""
    return g.reshape((*g.shape, 1, 1)) * _solve(adjoint(x), _identity(x))


def _slogdet_rule(g: list[Node], out: Node, sign: Node, _: Node) -> Node:
    by_sign, by_logarithm = g
    if sign.dtype in COMPLEX:  # whose sign turns with x
        by_logarithm = joined(real(by_logarithm), imag(by_sign * conjugate(sign)))
    return _by_logarithm(by_logarithm, out["x"])


_slogdet = _packed("_slogdet", lambda *_: [(), ()], _slogdet_rule)


@_define(
    "slogdet",
    "The determinant's sign, and the logarithm of its magnitude.",
    "det x = sign e^logabsdet",
    outputs=("sign", "logabsdet"),
)
def _sign_and_logarithm(x: Node) -> list[Node]:
    sign, logarithm = _slogdet(x)
    return [sign, real(logarithm)]


Op(
    name="_det",
    inputs=(_MATRIX,),
    contracts=True,
    infer=lambda x: TensorSpec(x.dtype, x.shape[:-2]),
    rules={"x": lambda g, out: _by_logarithm(g * conjugate(out), out["x"])},
)
_define("det", "The determinant.", "out = det x")(lambda x: apply("_det", x))


def _row(x: Node) -> Node:
    return x.reshape((*x.shape[:-1], 1, x.shape[-1]))


def _eigh_rule(g: list[Node], _: Node, values: Node, vectors: Node) -> Node:
    """Where eigenvalues repeat it is infinite, unless their vectors get no gradient."""
    diagonal, values = apply("equal", _offsets(vectors.shape[-1]), 0), _row(real(values))
    gaps = apply("where", diagonal, 1, values - adjoint(values))
    turned = times((1 / gaps).astype(vectors.dtype), product(adjoint(vectors), g[1]), vectors.dtype)
    middle = apply("where", diagonal, _row(real(g[0])), turned)
    return _hermitian_part(product(product(vectors, middle), adjoint(vectors)))


_eigh = _packed("_eigh", lambda n, _: [(n,), (n, n)], _eigh_rule)


@_define(
    "eigh",
    "The eigenvalues of a Hermitian matrix, rising, and its eigenvectors as columns.",
    "x eigenvectors = eigenvectors diag(eigenvalues)",
    outputs=("eigenvalues", "eigenvectors"),
)
def _eigen(x: Node) -> list[Node]:
    values, vectors = _eigh(x)
    return [real(values), vectors]


def _inner(rows: int, columns: int, full: bool) -> tuple[int, int]:
    if full and max(rows, columns) ** 2 * min(rows, columns) > MOST_WORK:
        raise TooLargeError(f"the full factors of {rows} by {columns} are too large", "x")
    return (rows, columns) if full else (min(rows, columns),) * 2


def _refuse(_: Any, out: Node, *__: Node) -> Any:
    return no_gradient(out, out)


_FULL = Attribute("full", BOOLEAN, False, "Make each orthogonal factor square.")
_qr = _packed("_qr", lambda m, n, full: [(m, k := _inner(m, n, full)[0]), (k, n)], _refuse)
_define(
    "qr",
    "An orthogonal factor and an upper triangular one.",
    "q r = x",
    square=False,
    outputs=("q", "r"),
    attributes=(_FULL,),
)(_qr)


def _svd_shapes(m: int, n: int, full: bool) -> list[Shape]:
    left, right = _inner(m, n, full)
    return [(m, left), (min(m, n),), (right, n)]


_svd = _packed("_svd", _svd_shapes, _refuse)


@_define(
    "svd",
    "The singular value decomposition.",
    "u diag(s) vh = x",
    square=False,
    outputs=("u", "s", "vh"),
    attributes=(_FULL,),
)
def _singular(x: Node, full: bool) -> list[Node]:
    u, s, vh = _svd(x, full=full)
    return [u, real(s), vh]


def _svdvals_rule(g: list[Node], out: Node, _: Node) -> Node:
    u, _, vh = _svd(out["x"], full=False)
    return product(u * _row(real(g[0])), vh)


_svdvals = _packed("_svdvals", lambda m, n: [(min(m, n),)], _svdvals_rule)
_define("svdvals", "The singular values, falling.", "out = √eig(xᴴ x)", square=False)(
    lambda x: real(_svdvals(x)[0])
)
