"""Every function at the ends of each dtype's range, against NumPy in a wider type.

A row is an expression. In it `L` is the namespace, and the other capitals are the inputs:

- X and Y are lines of 4 values from the ends of the range. E and F broadcast to every pair of them.
- P and Q are lines whose products are in float32's range or float64's, as BLAS needs.
- M is a well-conditioned symmetric matrix, at sizes from tiny to huge.

Each kernel costs a compilation, so the quick suite takes a seeded sample.
"""

import functools
import itertools
import re
from types import SimpleNamespace
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
import scipy.special

import gradwire
import gradwire.array_api as xp

FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
KINDS = {"b": ["bool"], "i": INTEGERS, "f": FLOATS, "c": ["complex64", "complex128"]}
NUMBERS = [True, -1, 3, 32768, 2**63, 0.1, -2.5]
IDS = np.arange(4) // 3


class Row(NamedTuple):
    expression: str
    kinds: str
    places: float = 8  # the error allowed, in the result's eps
    terms: str = "0"  # the magnitudes that may cancel, whose float64 rounding is allowed too


def rows(names, arguments, kinds, *bounds):
    return [Row(f"L.{name}({arguments})", kinds, *bounds) for name in names.split()]


SUMS, PRODUCTS = "L.sum(abs(X), axis=1)", "2**29 * abs(P) @ abs(Q).T"
TABLE = [
    *rows("sin cos tan", "L.astype(E, L.float64)", "i"), *rows("sin cos tan", "E", "f"),
    *rows("asin acos atan sinh cosh tanh asinh acosh atanh", "E", "if"),
    *rows("exp expm1 log log1p log2 log10 sqrt reciprocal", "E", "if"),
    *rows("abs negative positive sign round real imag conj isnan isinf isfinite", "E", "ifc"),
    *rows("square ceil floor trunc signbit stop_gradient", "E", "if"),
    *rows("logical_not", "E", "bif"), *rows("bitwise_invert", "E", "bi"),
    *rows("add multiply divide maximum minimum", "E, F", "bif"),
    *rows("subtract floor_divide remainder atan2 hypot copysign", "E, F", "if"),
    *rows("logaddexp", "E, F", "if", 8, "2**52 * abs(L.maximum(E, F)) * L.finfo(D).eps"),
    *rows("less less_equal greater greater_equal equal not_equal", "E, F", "bif"),
    *rows("logical_and logical_or logical_xor", "E, F", "bif"),
    *rows("bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift", "E, F", "i"),
    *rows("pow", "E, F", "f"), *rows("pow", "E, 3", "if"), *rows("nextafter", "E, E.T", "f"),
    *rows("where", "E > 0, E, F", "bif"), *rows("clip", "E, E.T, E[0, 0]", "if"),
    *rows("special.erf special.erfinv special.expit special.softplus special.logit", "E", "if"),
    *rows("special.erfc special.ndtr special.log_ndtr special.ndtri", "E", "if", 16),
    *rows("special.digamma special.gammaln", "abs(E * 1.0)", "if", 32),
    *rows("special.polygamma", "2, abs(E * 1.0)", "if", 32), *rows("special.xlogy", "E, F", "if"),
    *rows("special.erfcx special.log_expit", "E", "if", 16), *rows("special.xlog1py", "E, F", "if"),
    *rows("special.multigammaln", "abs(E * 1.0), 1", "if", 32),
    *rows("special.betaln", "abs(X * 1.0), 1", "if", 64, "2**52 * L.finfo(D).eps"),
    # Lines
    *rows("sum mean", "X, axis=1", "bifc", 8, SUMS), *rows("prod", "X, axis=1", "bif"),
    *rows("var std linalg.vector_norm", "X, axis=1", "bifc"),
    *(Row(f"L.linalg.vector_norm(X, axis=1, ord={p})", "if", 32) for p in (0, 1, 3, -2, "L.inf")),
    *rows("linalg.matrix_norm", "L.reshape(X, (-1, 2, 2))", "ifc"),
    *rows("linalg.matrix_norm", "L.reshape(X, (-1, 2, 2)), ord=-1", "if"),
    *rows("linalg.trace", "L.reshape(X, (-1, 2, 2))", "if"),
    *rows("max min argmax argmin all any count_nonzero sort argsort", "X, axis=1", "bif"),
    *rows("cumulative_sum", "X, axis=1", "bif", 8, f"{SUMS}[:, None]"),
    *rows("cumulative_prod", "X, axis=1", "bif"), *rows("diff", "X", "bifc"),
    *rows("diff", "X, n=2", "if", 8, f"{SUMS}[:, None]"),
    *rows("special.logsumexp", "X, axis=1", "if", 8, "2**52 * L.finfo(D).eps"),
    *rows("special.logsumexp", "X, axis=1, b=abs(Y * 1.0)", "if", 8, "1000"),
    *rows("special.softmax special.log_softmax", "X, axis=1", "f", 16),
    *rows("segment_mean", "X.T, IDS, 2", "if", 8, SUMS),
    *rows("segment_sum", "X.T, L.asarray([0, 1, 1, 0]), 2", "if"),
    *rows("segment_max", "X.T, IDS, 2", "if"),
    *rows("segment_logsumexp", "X.T, IDS, 2", "if", 8, "2**52 * L.finfo(D).eps"),
    *rows("scatter_add", "X.T[:2], IDS[2:], X.T[2:]", "if", 8, SUMS),
    *rows("searchsorted", "L.sort(X[0]), Y", "if"), *rows("nonzero", "X", "bifc"),
    *rows("unique_all unique_counts unique_inverse unique_values", "X", "if"),
    # Products and factorisations
    *rows("vecdot linalg.vecdot", "X, Y", "bif", 8, "L.sum(abs(X * Y), axis=1)"),
    *rows("linalg.cross", "X[:, :3], Y[:, :3]", "if", 8, "abs(L.cross(X[:, :3], Y[:, :3], True))"),
    *rows("linalg.outer", "X[0], Y[0]", "bif"),
    *rows("matmul linalg.matmul", "P, Q.T", "bifc", 8, PRODUCTS),
    *rows("tensordot linalg.tensordot", "P, Q.T, axes=1", "if", 8, PRODUCTS),
    *rows("einsum", "'ij,kl->ik', P, Q", "bif", 8, "2**29 * L.einsum('ij,kl->ik', abs(P), abs(Q))"),
    *rows("linalg.cholesky linalg.det linalg.inv linalg.pinv linalg.matrix_rank", "M", "if", 4096),
    *rows("linalg.eigvals linalg.eigvalsh linalg.svdvals linalg.slogdet", "M", "if", 64),
    *(Row(f"[abs(each) for each in L.linalg.{f}(M)]", "if", 64) for f in ("eigh", "qr", "svd")),
    *rows("linalg.solve", "M, M[:, ::-1, :1]", "if", 64),
    *rows("linalg.solve_triangular", "M, M[:, ::-1, :1]", "if", 64),
    Row("[abs(each) for each in L.linalg.eig(M)]", "if", 64),
    *rows("linalg.matrix_power", "M, 3", "if"),
    # Those that move or make elements
    *rows("concat stack", "[X, X]", "bifc"), *rows("unstack", "X, axis=1", "bifc"),
    *rows("flip tril triu matrix_transpose linalg.matrix_transpose linalg.diagonal", "X", "bifc"),
    *rows("diag", "X", "fc"),
    *rows("asarray from_dlpack zeros_like ones_like", "X", "bifc"),
    *rows("empty_like", "X[:0]", "f"),
    *rows("roll tile repeat", "X, 2", "bifc"), *rows("reshape", "X, (2, -1)", "bifc"),
    *rows("expand_dims", "X, axis=1", "bifc"), *rows("squeeze", "X[:1], axis=0", "bifc"),
    *rows("permute_dims", "X, (1, 0)", "bifc"), *rows("moveaxis", "X, 0, 1", "bifc"),
    *rows("broadcast_to", "X[0], (2, 4)", "bifc"),
    *rows("isin", "E, X[0]", "bif"), *rows("isin", "E, X[1:]", "bifc"),
    *rows("broadcast_arrays meshgrid", "X[0], X[1]", "if"),
    *rows("take", "X, IDS, axis=1", "bifc"),
    *rows("take_along_axis", "X, IDS[None], axis=1", "bifc"),
    *rows("astype", "X, L.float32", "bif"), *rows("full_like", "X, HIGH", "if"),
    *rows("full", "2, LOW, dtype=D", "if"), *rows("zeros ones eye", "2, dtype=D", "bifc"),
    *rows("empty", "0, dtype=D", "f"), *rows("linspace", "LOW, HIGH, 5, dtype=D", "f"),
    *rows("arange", "LOW, HIGH, HIGH // 2 + 1, dtype=D", "if"),
]  # fmt: skip
ABOUT_DTYPES = {"can_cast", "finfo", "iinfo", "isdtype", "result_type", "__array_namespace_info__"}


# The references that NumPy lacks, or has only for float64.


def log_softmax(x, axis):
    gaps = x - x.max(axis, keepdims=True)
    return gaps - np.log1p(np.sort(np.exp(gaps))[:, :-1].sum(axis, keepdims=True))


def logsumexp(x, axis, b=1):
    return np.logaddexp.reduce(x + np.log(b), axis)


def cross(x, y, magnitudes):
    return abs(np.roll(x, 1, 1) * np.roll(y, 2, 1)) + abs(np.roll(x, 2, 1) * np.roll(y, 1, 1))


def by_segment(reduce):
    return lambda x, ids, count: np.stack([reduce(x[ids == k], axis=0) for k in range(count)])


def in_float64(name):
    def function(*given):
        narrowed = [np.asarray(each, float) for each in given]
        return getattr(scipy.special, name)(*narrowed)

    return function


def homogeneous(name, *degrees):
    """A factorisation in float64 of a scaled matrix. Its results scale by these powers."""

    def function(x, *others):
        size = x[:, :1, :1]
        found = getattr(np.linalg, name)(*((each / size).astype(float) for each in (x, *others)))
        return [
            each * (size**degree).reshape(-1, *[1] * (each.ndim - 1))
            for each, degree in zip(listed(found), degrees, strict=True)
        ]

    return function


def namespace(module, **replaced):
    return SimpleNamespace(**vars(module) | replaced)


DEGREES = {
    **{"cholesky": [0.5], "det": [2], "inv": [-1], "pinv": [-1], "solve": [0], "eigvalsh": [1]},
    **{
        "svdvals": [1],
        "eigvals": [1],
        "eig": [1, 0],
        "eigh": [1, 0],
        "qr": [0, 1],
        "svd": [0, 1, 0],
    },
}
FACTORISATIONS = {name: homogeneous(name, *degrees) for name, degrees in DEGREES.items()}
NUMPY = namespace(
    np,
    finfo=lambda dtype: ml_dtypes.finfo(dtype if dtype.kind not in "biu" else float),
    stop_gradient=np.asarray,
    from_dlpack=np.asarray,
    unique_values=np.unique,
    argsort=functools.partial(np.argsort, stable=True),
    var=lambda x, axis: np.var(x - x[:, :1], axis),
    std=lambda x, axis: np.std(x - x[:, :1], axis),
    cross=cross,
    linspace=lambda *ends, dtype: np.linspace(*np.longdouble(ends[:2]), ends[2]),
    arange=lambda start, stop, step, dtype: np.array(
        [start + k * step for k in range(5) if start + k * step < stop]
        if dtype.kind in "iu"
        else np.arange(*np.longdouble([start, stop, step])),
        dtype,
    ),
    segment_sum=by_segment(np.sum),
    segment_mean=by_segment(np.mean),
    segment_max=by_segment(np.max),
    segment_logsumexp=by_segment(logsumexp),
    scatter_add=lambda x, ids, y: x + by_segment(np.sum)(y, ids, len(x)).astype(x.dtype),
    special=SimpleNamespace(
        **{name: in_float64(name) for name in xp.special.__all__}
        | {
            "expit": scipy.special.expit,
            "logit": scipy.special.logit,
            "softplus": lambda x: np.logaddexp(x, 0),
            "xlogy": lambda x, y: np.where((x == 0) & (y == y), 0, x * np.log(y)),
            "gammaln": lambda x: np.where(x < 1e-300, -np.log(x), in_float64("gammaln")(x)),
            "multigammaln": lambda x, d: np.where(x > 0, NUMPY.special.gammaln(x), np.nan),
            "log_expit": scipy.special.log_expit,
            "xlog1py": lambda x, y: np.where((x == 0) & (y == y), 0, x * np.log1p(y)),
            "betaln": lambda x, y: -np.log(x),
            "logsumexp": logsumexp,
            "log_softmax": log_softmax,
            "softmax": lambda x, axis: np.exp(log_softmax(x, axis)),
        }
    ),
    linalg=namespace(
        np.linalg,
        **FACTORISATIONS,
        solve_triangular=lambda x, y: FACTORISATIONS["solve"](np.triu(x), y),
        matrix_rank=lambda x: np.full(len(x), 2),
        slogdet=lambda x: [np.ones(len(x)), np.log(FACTORISATIONS["det"](x)[0])],
    ),
)


def ends(dtype):
    """Finite values from both ends of the range, and from where squares leave it."""
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array([high, high - 1, low, low + 1, 0, 1, 2, low and -1], dtype)
    info = ml_dtypes.finfo(dtype)
    high, low = float(info.max), float(info.smallest_normal)
    sizes = [high, 0.75 * high, 4 * high**0.5, 1, 0.3, low**0.5 / 4, low, 3 * low * float(info.eps)]
    values = np.array([*sizes, *np.negative(sizes), 0])
    return (values + 1j * np.roll(values, 1) if dtype.kind == "c" else values).astype(dtype)


def inputs(dtype, seed):
    """E, X, P and M."""
    rng, values = np.random.default_rng(seed), ends(dtype)
    # Half of the lines have elements of one size, which is where they cancel.
    sizes = np.argsort(abs(values.astype(np.clongdouble)))
    near = sizes[
        np.clip(
            rng.integers(len(values), size=(32, 1)) + rng.integers(-1, 2, (32, 4)),
            0,
            len(values) - 1,
        )
    ]
    lines = values[np.concatenate([near, rng.integers(len(values), size=(32, 4))])]
    factors, matrices = lines, np.array([[[4, 1], [1, 3]]]) * np.array([1, 31])[:, None, None]
    if dtype.kind not in "biu":
        info = ml_dtypes.finfo(dtype)
        reach = 15 if dtype == "float16" else 60
        factors = (rng.uniform(-1, 1, (8, 4)) * 2.0 ** rng.integers(-reach, reach, (8, 4))).astype(
            dtype
        )
        matrices = (
            matrices[:1]
            * 2.0 ** np.array([0, info.maxexp - 3, info.minexp, info.maxexp // 2])[:, None, None]
        )
    return values[:, None], lines, factors, matrices.astype(dtype)


def wider(x):
    if not isinstance(x, np.ndarray):
        return np.longdouble(x)
    return x.astype(np.clongdouble if x.dtype.kind == "c" else np.longdouble)


def listed(found):
    return list(found) if isinstance(found, tuple | list) else [found]


def evaluate(expression, module, convert, data, dtype):
    limits = ends(dtype).real.astype(object)
    names = {"L": module, "D": dtype, "IDS": IDS, "LOW": min(limits), "HIGH": max(limits)}
    with np.errstate(all="ignore"):
        return listed(eval(expression, names | {k: convert(x) for k, x in data.items()}))


def ours(x):
    return xp.asarray(x) if isinstance(x, np.ndarray) else x


def as_given(x):
    return x.astype(np.float32) if getattr(x, "dtype", None) == xp.bfloat16 else x


def mistakes(row, got, k, data, dtype):
    """Where result k of a row is wrong. Integers wrap, so NumPy takes those as they are."""
    if got.dtype.kind in "biu" or "nextafter" in row.expression:
        convert = (lambda x: x) if "nextafter" in row.expression else as_given
        right = evaluate(row.expression, NUMPY, convert, data, dtype)[k]
        return right, (got != right) & ((got == got) | (right == right))
    right = evaluate(row.expression, NUMPY, wider, data, dtype)[k]
    (terms,) = evaluate(row.terms, NUMPY, wider, data, dtype)
    info, found = ml_dtypes.finfo(got.dtype), wider(got)
    with np.errstate(all="ignore"):
        allowed = abs(right) * float(info.eps) + terms * 2.0**-52 + float(info.smallest_subnormal)
        rounded = wider(np.asarray(right).astype(got.dtype))
        same = (found == rounded) | (np.isnan(found) & np.isnan(rounded))
        # A result that is within the error allowed of being out of range may overflow.
        overflows = np.isinf(found) & (abs(right) + row.places * allowed > float(info.max))
        near = np.isfinite(right) & (abs(found - right) <= row.places * allowed)
        return right, ~(same | near | (overflows & np.isfinite(right)))


def check(table, first, second):
    """Runs the rows as one program. `second` is a dtype, or a Python number."""
    dtype = np.dtype(getattr(xp, first))
    data = dict(zip("EXPM", inputs(dtype, 0), strict=True))
    if isinstance(second, str):
        column, lines, factors, _ = inputs(np.dtype(getattr(xp, second)), 1)
        data |= {"F": column.T, "Y": lines, "Q": factors}
    else:  # a number takes the dtype of the floats beside it
        data["F"] = float(dtype.type(second)) if first in FLOATS else second
    results = gradwire.compute([evaluate(row.expression, xp, ours, data, dtype) for row in table])
    faults = []
    for row, found in zip(table, results, strict=True):
        for k, got in enumerate(map(np.asarray, found)):
            right, wrong = mistakes(row, got, k, data, dtype)
            assert got.shape == np.shape(right), row.expression
            if wrong.any():
                at = tuple(np.argwhere(wrong)[0].tolist())
                faults.append(f"{row.expression} at {at} is {got[at]}, not {right[at]!s}")
    assert not faults, "\n".join(faults)


def taking(*dtypes):
    return [row for row in TABLE if all(any(d in KINDS[k] for k in row.kinds) for d in dtypes)]


def with_two_inputs(first, second):
    table = [row for row in taking(first, second) if re.search(r"\b[FYQ]\b", row.expression)]
    if {first, second} <= {*INTEGERS} and np.promote_types(first, second).kind == "f":
        # They meet in float64, as in NumPy, which has no bits and rounds a dividend.
        return [row for row in table if not re.search("bitwise|remainder", row.expression)]
    return table


def with_a_number(first, number):
    """The rows of two operands, but for those that NumPy refuses too."""
    data = {"E": as_given(inputs(np.dtype(getattr(xp, first)), 0)[0]), "F": number}
    table = []
    for row in taking(first):
        try:
            if row.expression.endswith("E, F)") and "special" not in row.expression:
                evaluate(
                    row.expression.replace("where(E > 0,", "maximum("),
                    NUMPY,
                    as_given,
                    data,
                    data["E"].dtype,
                )
                table.append(row)
        except (OverflowError, TypeError):
            pass
    return table


def sample(items, count, seed=0):
    return [items[k] for k in np.random.default_rng(seed).permutation(len(items))[:count]]


DTYPES = list(itertools.chain(*KINDS.values()))
REALS = ["bool", *INTEGERS, *FLOATS]
MIXED = [("int64", "uint64"), ("int32", "float16"), ("bool", "int8"), ("float16", "bfloat16")]
MIXED += sample(list(itertools.permutations(REALS, 2)), 4)
WITH_NUMBERS = sample(list(itertools.product([*INTEGERS, *FLOATS], NUMBERS)), 8)


def test_the_table_has_every_function():
    functions = {
        prefix + name
        for prefix, module in (("", xp), ("linalg.", xp.linalg), ("special.", xp.special))
        for name in module.__all__
        if type(getattr(module, name)) is type(check)
    }
    used = {re.search(r"L\.([\w.]+)\(", row.expression)[1] for row in TABLE}
    assert used == functions - ABOUT_DTYPES - {"broadcast_shapes", *xp._ops.__all__}


@pytest.mark.parametrize("dtype", ["float16", "float64", "int64"])
def test_a_sample(dtype):
    check(sample(taking(dtype), 6, DTYPES.index(dtype)), dtype, dtype)


def test_a_sample_of_mixed_operands():
    check(sample(with_two_inputs("int32", "float16"), 4), "int32", "float16")
    check(sample(with_a_number("uint8", -1), 4), "uint8", -1)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
def test_each_dtype(dtype):
    check(taking(dtype), dtype, dtype)


@pytest.mark.slow
@pytest.mark.parametrize(("first", "second"), MIXED)
def test_mixed_dtypes(first, second):
    check(with_two_inputs(first, second), first, second)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "number"), WITH_NUMBERS)
def test_python_numbers(dtype, number):
    check(with_a_number(dtype, number), dtype, number)
