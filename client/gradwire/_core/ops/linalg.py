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
from ..masks import Gradient, Rule, any_over, both, expanded
from ..record import Input, Op, X, no_gradient
from ..tensors import TensorSpec
from .chain_rule import times, wide
from .complex import imag, joined, real
from .elementwise import NUMBERS, conjugate
from .joining import along
from .logic import promoted
from .masking import masked, mixing
from .matrices import (
    adjoint,
    in_lower_triangle,
    lower_half,
    lower_triangle,
    on_diagonal,
    onto_lower_triangle,
    product,
    transposed,
)
from .shapes import broadcast_shapes, check_dtype
from .spectral_rules import eigh_rule, singular_values_rule, thin_svd_rule, tolerance_of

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
    """x in a dtype that BLAS has, for the backward rules."""
    if x.dtype in FLOATS and x.dtype.itemsize == 2:
        return x.astype(FLOAT32)
    return x if x.dtype in (*FLOATS, *COMPLEX) else x.astype(FLOAT64)


def _narrowed(out: Node, dtype: DType) -> Node:
    return out.astype(dtype) if dtype in FLOATS else out


def _identity(x: Node) -> Node:
    return on_diagonal(x.shape[-1]).astype(x.dtype)


def _whole_matrices(used: Node, out: Node) -> Node:
    rank = len(out.shape)
    return any_over(used, rank, [rank - 2, rank - 1])


def _of_lower_triangle(rule: Rule) -> Rule:
    """For an op that does not read the rest of x."""

    def narrowed(g: Gradient, out: Node) -> Gradient:
        value, used = rule(g, out)
        return Gradient(value, both(used, in_lower_triangle(value.shape[-1])))

    return narrowed


def _solve(x: Node, y: Node) -> Node:
    return apply("_solve", x, y)


def _packed(
    name: str, parts: Callable[..., list[Shape]], rule: Callable[..., Node], lower: bool = False
) -> Any:
    """Gives a function of x and attributes, to the factors. `parts` gives their shapes.

    `lower` says that only the lower triangle of x is read.
    """

    def infer(x: TensorSpec, **attributes: Any) -> TensorSpec:
        shapes = parts(*x.shape[-2:], **attributes)
        return TensorSpec(x.dtype, (*x.shape[:-2], sum(map(math.prod, shapes))))

    def unpack(packed: Node, x: Node, **attributes: Any) -> list[Node]:
        found, start = [], 0
        for shape in parts(*x.shape[-2:], **attributes):
            part = along(packed, -1, start, start := start + math.prod(shape))
            found.append(part.reshape((*x.shape[:-2], *shape)))
        return found

    def by_x(g: Gradient, out: Node) -> Gradient:
        x, attributes = out["x"], out.attributes
        whole = g.value, expanded(g.used, out.shape), out
        values, masks, factors = (unpack(each, x, **attributes) for each in whole)
        value = rule(list(map(Gradient, values, masks)), out, *factors)
        used = g.used and any_over(g.used, len(out.shape), [len(out.shape) - 1])
        used = used and used.reshape((*used.shape, 1))
        return Gradient(masked(value, used), used)

    rules = {"x": _of_lower_triangle(by_x) if lower else by_x}
    Op(name=name, inputs=(_MATRIX,), contracts=True, infer=infer, rules=rules)
    return lambda x, **attributes: unpack(apply(name, x, **attributes), x, **attributes)


def _define(
    name: str,
    summary: str,
    formula: str,
    square: bool = True,
    spectral: bool = False,
    **record: Any,
) -> Callable[[Callable[..., Any]], None]:
    """A public op. With `spectral`, its function is also told how finely x's dtype resolves."""

    def enter(function: Callable[..., Any]) -> None:
        def expand(x: Node, **fields: Any) -> list[Node]:
            _sizes(x, square)
            x = promoted(x, fields["y"])[0] if "y" in fields else x
            check_dtype("a factorisation", x.dtype, NUMBERS)
            fields |= {"tolerance": tolerance_of(x.dtype)} if spectral else {}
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
    middle = lower_half(product(upper, lower_triangle(g)))
    return onto_lower_triangle(_solve(upper, adjoint(_solve(upper, middle))))


Op(
    name="_cholesky",
    inputs=(_MATRIX,),
    infer=lambda x: replace(x, lod=()),
    rules={"x": _of_lower_triangle(mixing(_cholesky_rule, _whole_matrices))},
)
_define("cholesky", "The lower factor of a positive definite matrix.", "out outᴴ = x")(
    lambda x: apply("_cholesky", x)
)


def _solve_by_y(g: Node, out: Node) -> Node:
    return _solve(adjoint(out["x"]), g)


def _used_columns(used: Node, out: Node) -> Node:
    return any_over(used, len(out.shape), [len(out.shape) - 2])


def _solve_by_x(g: Gradient, out: Node) -> Gradient:
    """An unused right-hand side must not spoil the sum over them all."""
    solutions = masked(out, g.used and _used_columns(g.used, out), infinities=True)
    used = g.used and _whole_matrices(g.used, out)
    return Gradient(masked(-product(_solve_by_y(g.value, out), adjoint(solutions)), used), used)


Op(
    name="_solve",
    inputs=(_MATRIX, Input("y", "")),
    contracts=True,
    infer=lambda x, y: TensorSpec(
        x.dtype, (*broadcast_shapes(x.shape[:-2], y.shape[:-2]), *y.shape[-2:])
    ),
    rules={"x": _solve_by_x, "y": mixing(_solve_by_y, _used_columns)},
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


def _for_each_element(x: Node) -> Node:
    """One number for each matrix, in a shape that broadcasts over it."""
    return x.reshape((*x.shape, 1, 1))


def _slogdet_rule(g: list[Gradient], out: Node, sign: Node, _: Node) -> Node:
    """It is NaN for a singular matrix, where the logarithm has a pole."""
    (by_sign, by_logarithm), x = (each.value for each in g), out["x"]
    if sign.dtype in COMPLEX:  # whose sign turns with x
        by_logarithm = joined(real(by_logarithm), imag(times(sign, by_sign, sign.dtype)))
    singular = _for_each_element(apply("equal", sign, 0))
    inverse = _solve(apply("where", singular, _identity(x), x), _identity(x))
    slopes = apply("where", singular, math.nan, transposed(inverse))
    return times(slopes, _for_each_element(by_logarithm), x.dtype)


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


def _cofactors_rule(g: list[Gradient], _: Node, cofactors: Node, inverse: Node) -> Node:
    """With W the transposed inverse, dC = ⟨W, dx⟩ C - W dxᵀ C, and dW = -W dxᵀ W."""
    c, w = conjugate(cofactors), conjugate(inverse)
    by_c, by_w = (each.value for each in g)
    along_c = apply("sum", times(cofactors, by_c, c.dtype), axis=(-2, -1), keepdim=True)
    crossed = product(c, transposed(by_c)) + product(w, transposed(by_w))
    return times(inverse, along_c, c.dtype) - product(crossed, w)


# The cofactors, and the transposed inverse, which is NaN where x is nearly singular.
_cofactors = _packed("_cofactors", lambda n, _: [(n, n)] * 2, _cofactors_rule)


def _det_rule(g: Node, out: Node) -> Node:
    cofactors, _ = _cofactors(wide(out["x"]))
    return times(cofactors, _for_each_element(g), g.dtype)


Op(
    name="_det",
    inputs=(_MATRIX,),
    contracts=True,
    infer=lambda x: TensorSpec(x.dtype, x.shape[:-2]),
    rules={"x": mixing(_det_rule, lambda used, _: _for_each_element(used))},
)
_define("det", "The determinant.", "out = det x")(lambda x: apply("_det", x))


_eigh = _packed("_eigh", lambda n, _, tolerance: [(n,), (n, n)], eigh_rule, lower=True)


@_define(
    "eigh",
    "The eigenvalues of a Hermitian matrix, rising, and its eigenvectors as columns.",
    "x eigenvectors = eigenvectors diag(eigenvalues)",
    outputs=("eigenvalues", "eigenvectors"),
    spectral=True,
)
def _eigen(x: Node, tolerance: float) -> list[Node]:
    values, vectors = _eigh(x, tolerance=tolerance)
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


# The factors for the gradient of svdvals, which their phases do not change. So these have a rule.
_thin_svd = _packed("_thin_svd", lambda m, n, tolerance: _svd_shapes(m, n, False), thin_svd_rule)


def _svdvals_rule(g: list[Gradient], out: Node, _: Node) -> Node:
    u, _, vh = _thin_svd(out["x"], **out.attributes)
    return singular_values_rule(g[0], u, vh)


_svdvals = _packed("_svdvals", lambda m, n, tolerance: [(min(m, n),)], _svdvals_rule)
_define(
    "svdvals", "The singular values, falling.", "out = √eig(xᴴ x)", square=False, spectral=True
)(lambda x, tolerance: real(_svdvals(x, tolerance=tolerance)[0]))
