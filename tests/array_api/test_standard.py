"""Every function of the Array API standard, against array-api-strict, with its derivatives."""

import re

import array_api_strict as strict
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp

pytestmark = pytest.mark.every_backend

MOVING = {
    "X": [[0.6, -1.4, 2.1], [0.3, 3.2, -0.8]],
    "Y": [2.3, -1.7, 0.45],
    "P": [0.15, 0.55, 0.9],
    "M": [[[2.0, -1.0, 0.5], [0.3, 1.5, 1.0], [-0.7, 0.2, 3.0]], np.diag([1.0, -2.0, 4.0]) + 0.1],
}
FIXED = {
    "F": np.float32([1.5, -2.5, 0.1]),
    "ODD": [np.nan, -0.0, np.inf, -np.inf, 5e-324],
    "Z": [[1 + 2j, -0.5j, 3], [0.5 - 1j, -2 + 0.25j, 1j]],
    "N": np.int8([[3, -128, 7], [127, 0, -1]]),
    "U": np.uint8([1, 200, 7]),
    "BIG": [2**62 + 1, -(2**62) - 3, 2**53 + 1],
    "I": [2, 0, 2],
    "B": [[True, False, True], [False, False, True]],
}
DATA = {name: np.array(each) for name, each in (MOVING | FIXED).items()}
POSITIVE = "(M @ M.mT)"


def each(names, *arguments):
    """Several functions of the same arguments make one row, and so share a program."""
    return [", ".join(f"{name}({a})" for name in names.split()) for a in arguments]


TABLE = [
    *each("sin cos tan sinh cosh tanh atan asinh exp expm1", "X", "F", "Z"),
    *each("asin acos atanh log log1p log2 log10 sqrt", "P", "Z + 0.1j"), "acosh(P + 1), acosh(Z)",
    *each("abs negative positive square sign round", "X", "N", "Z", "ODD"),
    *each("ceil floor trunc", "X", "N", "ODD"), *each("reciprocal real conj", "X", "Z"), "imag(Z)",
    *each("isnan isinf isfinite", "ODD", "N", "Z"), "signbit(ODD[1:])",
    *each("add subtract multiply", "X, Y", "F, X", "N, U", "Z, 2", "BIG, 3"),
    *each("divide pow", "P, X", "Z, Z + 1"), "pow(N, U), X ** 3, 2 ** X",
    *each("floor_divide remainder maximum minimum", "X, Y", "N, U", "BIG, -7"),
    *each("remainder maximum minimum", "ODD, 2.0"),
    *each("atan2 hypot logaddexp copysign", "X, Y", "F, 2.0", "ODD, ODD"), "nextafter(F, 0.0)",
    *each("less less_equal greater greater_equal equal not_equal", "X, Y", "N, U", "ODD, 0.0"),
    *each("logical_and logical_or logical_xor", "B, B[1, :]"), "logical_not(B)",
    *each("bitwise_and bitwise_or bitwise_xor", "N, U", "B, True"),
    *each("bitwise_left_shift bitwise_right_shift", "N, 2", "BIG, I", "U, U"),
    "bitwise_invert(U), ~N, ~B", "clip(X, -1.0, 2.0), clip(X, min=Y), clip(N, max=5)",
    "where(B, X, Y), where(B, N, 1)",
    # Reductions and scans
    *each("sum prod max min", "X", "X, axis=0, keepdims=True", "N, axis=1", "U", "BIG"),
    *each("mean var std", "X", "M, axis=(0, 2)"), "var(X, axis=1, correction=1)",
    *each("sum prod mean", "Z, axis=1"), *each("all any count_nonzero", "B, axis=0", "N"),
    *each("argmax argmin", "X", "N, axis=1, keepdims=True", "ODD"),
    *each("cumulative_sum cumulative_prod", "Y", "X, axis=1, include_initial=True", "U"),
    "diff(X), diff(Y, n=2, prepend=P), diff(N, axis=0)",
    # Shapes
    "concat([X, Y[None, :]]), concat([N, U], axis=None), stack([Y, P], axis=1)",
    "unstack(X, axis=1)",
    "reshape(X, (3, -1)), expand_dims(X, axis=1), squeeze(X[:1, :], axis=0), flip(M, axis=1)",
    "permute_dims(M, (2, 0, 1)), moveaxis(M, 0, -1), matrix_transpose(M), X.T",
    "[broadcast_to(Y, (2, 3)), *broadcast_arrays(X, P), *meshgrid(Y, P[:2])]",
    "roll(X, 2), roll(M, (1, -1), axis=(1, 2)), tile(X, (2, 1, 2)), repeat(X, 2, axis=1)",
    "tril(M), triu(X, k=1)", "take(X, I, axis=1), take(Z, I, axis=1), X[I[1:] // 2, I[:2]]",
    "take_along_axis(X, argsort(X, axis=0), axis=0)",
    *each("sort argsort", "X", "N, axis=0, descending=True", "I, descending=True"),
    "searchsorted(P, X), searchsorted(sort(I), I, side='right')",
    "isin(N, U), isin(I, 2), isin(7, N), isin(N, I[:0]), isin(7, arange(20))",
    "isin(N, arange(-128, 127)), isin(BIG, arange(20) + 2**53 + 1)",
    "searchsorted(P, 0.5), expand_dims(X, axis=(0, -1, 2)), permute_dims(M, (-1, 0, -2))",
    # Creation
    "arange(2, 9, 3), linspace(0, 1, 4), eye(2, 3, k=1), full((2,), 7), zeros(2), ones((1, 2))",
    "zeros_like(N), ones_like(B), full_like(F, 2), empty((0, 2)), empty_like(N[:0, :])",
    "asarray(X), astype(Y, float64), astype(X, int16), astype(N, bool), from_dlpack(F)",
    # Linear algebra. A factor's signs are arbitrary.
    *each("matmul linalg.matmul", "X, M", "N, N.T", "BIG, BIG", "Z, Z.T"),
    *each("vecdot linalg.vecdot", "X, Y", "Z, Z"),
    *each("tensordot linalg.tensordot", "X, M[0, ...], axes=1"),
    "linalg.outer(Y, P), linalg.cross(X, Y[None, :]), linalg.matrix_transpose(X)",
    *each("linalg.diagonal linalg.trace", "M", "X, offset=1"),
    *each("linalg.inv linalg.det linalg.svdvals", "M", "Z[:, :2]"), "linalg.slogdet(M)",
    "linalg.solve(M, Y), linalg.solve(M, X.T)",
    "linalg.matrix_power(M, 5), linalg.matrix_power(M, -2)",
    f"linalg.cholesky({POSITIVE}), linalg.cholesky({POSITIVE}, upper=True)",
    f"linalg.eigvalsh({POSITIVE}), linalg.eigh({POSITIVE}).eigenvectors ** 2",
    ", ".join(f"linalg.vector_norm(X, axis=1, ord={p})" for p in (2, 1, 0, 3, -1, "inf", "-inf")),
    ", ".join(f"linalg.matrix_norm(M, ord={p})" for p in ("'fro'", "'nuc'", 1, 2, -2, "inf")),
    "[abs(each) for each in linalg.qr(X.T)]", "[abs(each) for each in linalg.svd(X)]",
    "linalg.pinv(X), linalg.pinv(Z)", "abs(linalg.eigvals(M)), abs(linalg.eig(M).eigenvectors)",
    "linalg.matrix_rank(M), linalg.matrix_rank(linalg.outer(F, F))",
]  # fmt: skip
# They have a shape that depends on values, which cannot be traced.
VALUES_ONLY = [
    "nonzero(N)", "X[B], repeat(Y, I)",
    "unique_all(N // 100)", "unique_counts(I)", "unique_inverse(B)", "sort(unique_values(I))",
]  # fmt: skip
QUESTIONS = [
    "finfo(float32).eps, finfo(Z).bits, iinfo(N).min, iinfo(uint64).max",
    "can_cast(N, int16), can_cast(int64, int8), result_type(N, U) == int16",
    "isdtype(uint8, 'integral'), isdtype(float32, ('bool', 'complex floating'))",
    "e, pi, inf, nan != nan, newaxis, __array_api_version__",
    "broadcast_shapes((2, 1), (3,), ()), [broadcast_shapes()]",
    "type(broadcast_arrays(X, P)), type(meshgrid(Y)), type(__array_namespace_info__().devices())",
    "sorted(__array_namespace_info__().dtypes(kind='numeric'))",
]


@pytest.fixture(autouse=True)
def version():
    with strict.ArrayAPIStrictFlags(api_version="2025.12"):
        yield


def evaluate(expression, namespace, data):
    names = {name: getattr(namespace, name) for name in xp.__all__ if hasattr(namespace, name)}
    with np.errstate(all="ignore"):
        found = eval(expression, names | {k: namespace.asarray(x) for k, x in data.items()})
    return list(found) if isinstance(found, tuple | list) else [found]


def expected(expression, data=DATA):
    return [np.from_dlpack(each) for each in evaluate(expression, strict, data)]


def test_the_table_has_every_function():
    used = set(re.findall(r"([\w.]+)\(", " ".join(TABLE + VALUES_ONLY + QUESTIONS)))
    functions = {
        prefix + name
        for prefix, module in (("", xp), ("linalg.", xp.linalg))
        for name in module.__all__
        if type(getattr(module, name)) is type(expected)
    }
    beyond_the_standard = {"diag", "einsum", "scatter_add", "stop_gradient", *xp._ops.__all__}
    beyond_the_standard |= {f"segment_{each}" for each in ("sum", "mean", "max", "logsumexp")}
    assert functions - used == beyond_the_standard | {"linalg.solve_triangular"}


@pytest.mark.parametrize("expression", QUESTIONS)
def test_questions(expression):
    assert evaluate(expression, xp, DATA) == evaluate(expression, strict, DATA)


@pytest.mark.parametrize("expression", TABLE + VALUES_ONLY)
def test_values(expression):
    found = gradwire.compute(evaluate(expression, xp, DATA))
    for got, right in zip(map(np.asarray, found), expected(expression), strict=True):
        if right.dtype.kind in "fc":
            tolerance = 16 * np.finfo(right.dtype).eps
            assert_allclose(
                got, right, tolerance, tolerance * ("linalg" in expression), strict=True
            )
        else:
            assert_array_equal(got, right, strict=True)


@pytest.mark.parametrize("expression", [each for each in TABLE if re.search(r"\b[XYPM]\b", each)])
def test_gradients_and_tangents(rng, expression):
    point = {name: DATA[name] for name in MOVING if re.search(rf"\b{name}\b", expression)}
    along, size = {name: rng.normal(size=x.shape) for name, x in point.items()}, 1e-6
    ahead, behind = (
        expected(expression, DATA | {name: x + step * along[name] for name, x in point.items()})
        for step in (size, -size)
    )
    real = [k for k, each in enumerate(ahead) if each.dtype == float]
    slopes = [(ahead[k] - behind[k]) / (2 * size) for k in real]
    weights = [rng.normal(size=np.shape(each)) for each in slopes]

    def f(moving):
        found = evaluate(expression, xp, DATA | moving)
        return [found[k] for k in real]

    tangents, (gradients,) = gradwire.compute(
        gradwire.jvp(f, [point], [along])[1], gradwire.vjp(f, point)[1](weights)
    )
    for tangent, slope in zip(tangents, slopes, strict=True):
        assert_allclose(tangent, slope, 1e-6, 1e-7)
    total = sum(np.vdot(np.asarray(gradients[name]), along[name]) for name in point)
    assert total == pytest.approx(sum(map(np.vdot, weights, slopes)), 1e-6, 1e-6)
