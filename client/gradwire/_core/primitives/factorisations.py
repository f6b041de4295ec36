"""Factorisations of the matrices in the last two axes, which LAPACK or cuSOLVER computes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from ..dtypes import COMPLEX
from ..graph import Node, apply, build
from ..masks import (
    Gradient,
    Rule,
    any_over,
    both,
    either,
    expanded,
    masked,
    mixing,
    summed,
    unused,
    whole_along,
)
from ..record import Input, Kind, Primitive, X, Y, backward, custom_gradient
from ..shapes import broadcast_shapes
from ..tensors import TensorSpec
from .basis_rules import eig_rule, eigh_rule, qr_rule, singular_values_rule, svd_rule
from .elementwise.chain_rule import times, wide
from .elementwise.complex import imag, joined
from .elementwise.families import conjugate
from .layout import along, transposed
from .matrices import (
    adjoint,
    factorised,
    identity,
    in_lower_triangle,
    lower_half,
    lower_triangle,
    onto_lower_triangle,
    product,
    solve,
    solve_triangular,
)

Shape = tuple[int, ...]
_MOST_UNBLOCKED = 128  # rows

MATRIX = replace(X, checked=True, description="The matrices.")
_routine = partial(Primitive, kind=Kind.LIBRARY, inputs=(MATRIX,))
_whole_matrices, _used_columns = whole_along(-2, -1), whole_along(-2)


def _for_each_element(x: Node) -> Node:
    """One number for each matrix, in a shape that broadcasts over it."""
    return x.reshape((*x.shape, 1, 1))


def _in_lower_triangle(g: Gradient) -> Gradient:
    """For an op that does not read the rest of x."""
    return Gradient(g.value, both(g.used, in_lower_triangle(g.value.shape[-1])))


def _factorisation(
    name: str,
    shapes: Callable[..., list[Shape]],
    rule: Callable[..., Node],
    real: int | None = None,
    lower: bool = False,
    is_complex: bool = False,
) -> Callable[..., tuple[Node, ...]]:
    """Gives a function from x and the attributes to the factors.

    `shapes` takes x's rows, its columns and the attributes. `rule` takes the factors' gradients,
    the node and the factors. The factor numbered `real` is never complex. With `lower`, only the
    lower triangle of x is read. With `is_complex`, the factors are complex for a real x too.
    """

    def infer(x: TensorSpec, **attributes: Any) -> tuple[TensorSpec, ...]:
        dtype = np.promote_types(x.dtype, COMPLEX[0]) if is_complex else x.dtype
        return tuple(
            TensorSpec(np.finfo(dtype).dtype if k == real else dtype, x.shape[:-2] + shape)
            for k, shape in enumerate(shapes(*x.shape[-2:], **attributes))
        )

    def pullback(node: Node, out_grads: Mapping[int, Gradient], *_: Any) -> list[Gradient]:
        factors, batch = node.results, node["x"].shape[:-2]
        given = (out_grads.get(k) or unused(factor) for k, factor in enumerate(factors))
        g = [Gradient(value, expanded(used, value.shape)) for value, used in given]

        def used_matrices(each: Gradient) -> Node | None:
            rank = len(each.value.shape)
            found = each.used and any_over(each.used, rank, range(len(batch), rank))
            return found and _for_each_element(found.reshape(found.shape[: len(batch)]))

        used = reduce(either, map(used_matrices, out_grads.values()))
        found = Gradient(masked(rule(g, node, *factors), used), used)
        return [_in_lower_triangle(found) if lower else found]

    op = _routine(name=name, costly=True, infer=infer, pullback=pullback)
    return lambda x, **attributes: build(op, {"x": x}, attributes).results


def _cholesky_rule(g: Node, factor: Node) -> Node:
    """L^-H Φ(L^H g) L^-1, where Φ takes the lower triangle and halves its diagonal."""
    if factor.shape[-1] > _MOST_UNBLOCKED and factor.dtype not in COMPLEX:
        return apply("_cholesky_grad", factor, g)
    upper = adjoint(factor)
    middle = lower_half(product(upper, lower_triangle(g)))
    return onto_lower_triangle(solve_triangular(upper, adjoint(solve_triangular(upper, middle))))


def _by_lower_triangle(rule: Callable[[Node, Node], Node]) -> Rule:
    return lambda g, out: _in_lower_triangle(mixing(rule, _whole_matrices)(g, out))


def _whitened(u: Node, factor: Node) -> Node:
    """L^-1 U L^-T, where U is the symmetric matrix that has u's lower triangle."""
    half = solve_triangular(factor, lower_half(u) + transposed(lower_half(u)), lower=True)
    return solve_triangular(factor, transposed(half), lower=True)


def _cholesky_grad_by_factor(u: Node, out: Node) -> Node:
    """The inner product of u and `out` is that of W = `_whitened(u)` and Φ(L^T g)."""
    upper, g, w = transposed(out["x"]), lower_triangle(out["out_grad"]), _whitened(u, out["x"])
    middle = lower_half(product(upper, g))
    through_w = solve_triangular(upper, product(middle + transposed(middle), w))
    return lower_triangle(product(g, transposed(lower_half(w))) - through_w)


def _cholesky_grad_by_g(u: Node, out: Node) -> Node:
    return lower_triangle(product(out["x"], lower_half(_whitened(u, out["x"]))))


_routine(
    name="_cholesky",
    infer=lambda x, errors: replace(x, lod=()),
    rules={"x": _by_lower_triangle(_cholesky_rule)},
)
# `_cholesky_rule` for a large real factor x, in a sixth of the arithmetic and with no temporaries.
_routine(
    name="_cholesky_grad",
    inputs=(X, Input("out_grad", "")),
    infer=lambda x, out_grad: replace(x, lod=()),
    rules={
        "x": _by_lower_triangle(_cholesky_grad_by_factor),
        "out_grad": _by_lower_triangle(_cholesky_grad_by_g),
    },
)


def _solve_adjoint(g: Node, out: Node) -> Node:
    x, errors = adjoint(out["x"]), out.attributes["errors"]
    if "lower" in out.attributes:
        return solve_triangular(x, g, not out.attributes["lower"], errors)
    return solve(x, g, errors)


def _solve_by_y(g: Node, out: Node) -> Node:
    found = _solve_adjoint(g, out)
    if out.op.name == "_solve" and out.attributes["errors"] == "nan":
        # The adjoint's pivots are rounded otherwise, so it may not have failed where x did.
        first = along(out, -2, 0, 1)
        failed = apply("where", apply("equal", first, first), 1, math.nan)
        return times(failed.astype(out.dtype), found, out.dtype)
    return found


def _solve_by_x(g: Gradient, out: Node) -> Gradient:
    """An unused right-hand side must not spoil the sum over them all."""
    solutions = masked(out, g.used and _used_columns(g.used, out), infinities=True)
    used = g.used and _whole_matrices(g.used, out)
    found = -product(_solve_adjoint(g.value, out), adjoint(solutions))
    if "lower" not in out.attributes:
        return Gradient(masked(found, used), used)
    read = in_lower_triangle(found.shape[-1])
    read = read if out.attributes["lower"] else transposed(read)
    return Gradient(apply("where", read, masked(found, used), 0), both(used, read))


# With `errors` as "nan", these and _cholesky give NaN for a bad matrix, and raise nothing.
# A _solve may have the `factors` and an `order` from _lu: of x or, if `turned`, of its transpose.
for _name in ("_solve", "_solve_triangular"):
    _routine(
        name=_name,
        inputs=(MATRIX, Y),
        costly=True,
        infer=lambda x, y, **_: TensorSpec(
            x.dtype, (*broadcast_shapes(x.shape[:-2], y.shape[:-2]), *y.shape[-2:])
        ),
        rules={"x": _solve_by_x, "y": mixing(_solve_by_y, _used_columns)},
    )


def _through_logarithm(g: Node, x: Node, sign: Node) -> Node:
    """The gradient of log det x. It is NaN for a singular matrix, where that has a pole."""
    singular = _for_each_element(apply("equal", sign, 0))
    slopes = apply("where", singular, math.nan, transposed(solve(x, identity(x), errors="nan")))
    return times(slopes, _for_each_element(g), x.dtype)


def _slogdet_rule(g: list[Gradient], out: Node, sign: Node, _: Node) -> Node:
    by_sign, by_logarithm = (each.value for each in g)
    if sign.dtype in COMPLEX:  # whose sign turns with x
        by_logarithm = joined(by_logarithm, imag(times(sign, by_sign, sign.dtype)))
    return _through_logarithm(by_logarithm, out["x"], sign)


def _used_matrices(used: Node, _: Node) -> Node:
    return _for_each_element(used)


_slogdet = _factorisation("_slogdet", lambda *_: [(), ()], _slogdet_rule, real=1)
backward(custom_gradient("_log_determinant", "matrix", "sign"), "matrix")(
    mixing(lambda g, out: _through_logarithm(g, out["matrix"], out["sign"]), _used_matrices)
)


def slogdet(x: Node) -> tuple[Node, ...]:
    if (found := factorised(x)) is None:
        return _slogdet(x)
    sign, logarithm = found[0].sign.astype(x.dtype), found[0].logarithm.astype(x.dtype)
    return sign, apply("_log_determinant", logarithm, x, sign)


def _cofactors_rule(g: list[Gradient], _: Node, cofactors: Node, inverse: Node) -> Node:
    """With W the transposed inverse, dC = ⟨W, dx⟩ C - W dxᵀ C, and dW = -W dxᵀ W."""
    c, w = conjugate(cofactors), conjugate(inverse)
    by_c, by_w = (each.value for each in g)
    along_c = summed(times(cofactors, by_c, c.dtype), range(len(c.shape))[-2:])
    crossed = product(c, transposed(by_c)) + product(w, transposed(by_w))
    return times(inverse, along_c, c.dtype) - product(crossed, w)


# The cofactors, and the transposed inverse, which is NaN where x is nearly singular.
_cofactors = _factorisation("_cofactors", lambda n, _: [(n, n)] * 2, _cofactors_rule)


def _det_rule(g: Node, out: Node) -> Node:
    cofactors, _ = _cofactors(wide(out["x"]))
    return times(cofactors, _for_each_element(g), g.dtype)


_routine(
    name="_det",
    costly=True,
    infer=lambda x: TensorSpec(x.dtype, x.shape[:-2]),
    rules={"x": mixing(_det_rule, _used_matrices)},
)
eigh = _factorisation(
    "_eigh", lambda n, _, tolerance: [(n,), (n, n)], eigh_rule, real=0, lower=True
)
eig = _factorisation("_eig", lambda n, _, tolerance: [(n,), (n, n)], eig_rule, is_complex=True)


def _qr_shapes(m: int, n: int, full: bool, tolerance: float) -> list[Shape]:
    return [(m, inner := m if full else min(m, n)), (inner, n)]


def _svd_shapes(m: int, n: int, full: bool, tolerance: float) -> list[Shape]:
    inner = min(m, n)
    return [(m, m if full else inner), (inner,), (n if full else inner, n)]


qr = _factorisation("_qr", _qr_shapes, qr_rule)
svd = _factorisation("_svd", _svd_shapes, svd_rule, real=1)


def _svdvals_rule(g: list[Gradient], out: Node, _: Node) -> Node:
    u, _, vh = svd(out["x"], full=False, **out.attributes)
    return singular_values_rule(g[0], u, vh)


svdvals = _factorisation("_svdvals", lambda m, n, tolerance: [(min(m, n),)], _svdvals_rule, real=0)


def _pinv_rule(g: Node, x: Node, inverse: Node) -> Node:
    """Golub and Pereyra's, for a constant rank. No product has the longer side twice."""
    if x.shape[-2] < x.shape[-1]:
        return adjoint(_pinv_rule(adjoint(g), adjoint(x), adjoint(inverse)))
    back = adjoint(inverse)
    by_range = product(adjoint(g), product(inverse, back))
    by_kernel = product(back, product(inverse, adjoint(g)))
    by_range -= product(x, product(inverse, by_range))
    by_kernel -= product(by_kernel, product(inverse, x))
    return by_range + by_kernel - product(back, product(g, back))


# x is the pseudo-inverse of `matrix`. Unlike the SVD's rule, this holds where values repeat.
backward(custom_gradient("_pinv", "matrix"), "matrix")(
    mixing(lambda g, out: _pinv_rule(g, out["matrix"], out), _whole_matrices)
)
