"""The op table's rows for the companion ops, whose tests are in test_companions.py."""

from collections.abc import Callable
from dataclasses import dataclass, field

import mpmath as mp
import numpy as np
from scipy import special

from gradwire import InvalidArgumentError, InvalidDTypeError, InvalidShapeError
from support import exact
from support.op_table import COMPLEX, CUBE, DTYPES, FLOATS, INTEGERS, MATRIX, magnitudes

REALS = FLOATS + INTEGERS
TENSORS = ("x", "y")


@dataclass(frozen=True)
class Row:
    name: str
    dtypes: tuple
    reference: Callable  # NumPy's or SciPy's, with the op's own argument names
    smooth: list  # arguments, at which the op is differentiable
    # For an op that rounds: (rng, dtype) -> arguments, and (ULPs in float64, arguments) -> what
    # exact.assert_accurate takes. Narrower dtypes are allowed 1.
    cases: Callable | None = None
    exact: Callable | None = None
    refused: list = field(default_factory=list)  # (arguments, error, field)


def pointwise(function, ulps, scale=lambda value, *_: value):
    def reference(double, **arguments):
        def one(*numbers):
            value = function(*numbers)
            return value, ulps if double else 1, scale(value, *numbers)

        arrays = np.broadcast_arrays(*(exact.numbers(np.asarray(a)) for a in arguments.values()))
        return np.fromiter(map(one, *(a.flat for a in arrays)), object).reshape(arrays[0].shape)

    return reference


def function(name, reference, in_mpmath, ulps, low, high, **more):
    def cases(rng, dtype):
        everywhere = magnitudes(rng, dtype, 200) * rng.choice([-1, 1], 200)
        yield {"x": np.clip(everywhere, low, high)}
        yield {"x": rng.uniform(max(low, -6), min(high, 6), 200)}
        yield {"x": rng.uniform(max(low, -750), min(high, 750), 200)}

    smooth = [{"x": [[0.3, 1.7], [4.1, 0.3 if low > -2 else -2.6]]}]
    return Row(name, REALS, reference, smooth, cases, pointwise(in_mpmath, ulps, **more))


def operator(name, dtypes, reference, in_mpmath, ulps):
    def cases(rng, dtype):
        yield {"x": rng.uniform(0.1, 9, (9, 1, 5)), "y": rng.uniform(-4, 4, (3, 5))}
        yield {"x": magnitudes(rng, dtype, 99), "y": rng.choice([2, 1, -1, 0.5, 3], 99)}

    positive = abs(CUBE) + 0.25
    pairs = [(positive, CUBE[::-1]), (positive[:, :1], CUBE[0]), (1.5, CUBE), (positive, 2.0)]
    return Row(
        name,
        dtypes,
        lambda x, y: reference(x, y),
        [{"x": x, "y": y} for x, y in pairs],
        cases,
        pointwise(in_mpmath, ulps),
        [({"x": MATRIX, "y": [1, 2]}, InvalidShapeError, "y")],
    )


def polygamma_cases(rng, dtype):
    for n in (2, 3, 8):
        x = [rng.uniform(0.01, 30, 60), rng.uniform(-9, 0, 40), magnitudes(rng, dtype, 20)]
        x = np.concatenate(x).astype(dtype).astype(float)
        yield {"x": x[(x > 0) | (x % 1 != 0)], "n": n}


def exact_polygamma(double, x, n):
    def scale(value, x):
        return value if x > 0 else mp.factorial(n) / abs(x - mp.nint(x)) ** (n + 1)

    return pointwise(lambda x: mp.polygamma(n, x), 4 + 2 * n, scale)(double, x=x)


def sum_cases(rng, dtype):
    for shape, axis in [((3, 5000), 1), ((700, 19), 0), ((40, 3), 1)]:
        yield {"x": rng.normal(size=shape) + rng.choice([0, 1]), "axis": axis}
    yield {"x": np.full((1, 30_000), 0.1), "axis": 1}


def summing(accumulate, ulps):
    def reference(double, x, axis):
        values, scales = (accumulate(exact.numbers(each), axis) for each in (x, abs(x)))
        triples = zip(values.flat, [ulps if double else 1] * values.size, scales.flat, strict=True)
        return np.fromiter(triples, object).reshape(values.shape)

    return reference


def reduction(name, dtypes, reference, accumulate, ulps):
    return Row(
        name,
        dtypes,
        lambda x, axis=None, keepdim=False: reference(x, axis, keepdims=keepdim),
        [
            {"x": CUBE},
            {"x": CUBE, "axis": (0, -1)},
            {"x": CUBE, "axis": 1, "keepdim": True},
            {"x": 2.0},
        ],
        sum_cases,
        summing(accumulate, ulps),
        [({"x": MATRIX, "axis": 2}, InvalidArgumentError, "axis")],
    )


def cumsum(x, axis=None, exclusive=False, reverse=False):
    flip = (lambda a: np.flip(a, axis)) if reverse else (lambda a: a)
    x = flip(np.ravel(x) if axis is None else x)
    return flip(np.cumsum(x, axis) - x * exclusive)


def sliced(x, axes, starts, ends, strides=None):
    for axis, *part in zip(axes, starts, ends, strides or [1] * len(axes), strict=True):
        x = x[(slice(None),) * (axis % x.ndim) + (slice(*part),)]
    return x


def softmax_cases(rng, dtype):
    yield {"x": rng.normal(size=(9, 70)) * 10, "axis": -1}


COMPANIONS = [
    operator("add", DTYPES, np.add, mp.fadd, 0.5),
    operator("subtract", DTYPES, np.subtract, mp.fsub, 0.5),
    operator("multiply", DTYPES, np.multiply, mp.fmul, 0.5),
    operator("divide", REALS, np.divide, mp.fdiv, 0.5),
    operator("pow", REALS, np.power, mp.power, 2),
    operator("maximum", REALS, np.maximum, max, 0),
    Row("negative", DTYPES, lambda x: -x, [{"x": CUBE}]),
    function("exp", lambda x: np.exp(x), mp.exp, 2, -6e4, 6e4),
    function("expm1", lambda x: np.expm1(x), mp.expm1, 3, -6e4, 6e4),
    function("log", lambda x: np.log(x), mp.log, 2, 0, np.inf),
    function("log1p", lambda x: np.log1p(x), mp.log1p, 2, -1, np.inf),
    function("sqrt", lambda x: np.sqrt(x), mp.sqrt, 0.5, 0, np.inf),
    function("sigmoid", lambda x: special.expit(x), lambda x: 1 / (1 + mp.exp(-x)), 4, -6e4, 6e4),
    function("softplus", lambda x: np.logaddexp(0, x), lambda x: mp.log1p(mp.exp(x)), 4, -6e4, 6e4),
    function("erf", lambda x: special.erf(x), mp.erf, 2, -6e4, 6e4),
    function(
        "lgamma",
        lambda x: special.gammaln(x),
        lambda x: mp.inf if x <= 0 and mp.isint(x) else mp.re(mp.loggamma(x)),
        8,
        -6e4,
        np.inf,
        scale=lambda value, x: max(abs(value), 1) if x < 0 else value,
    ),
    Row(
        "polygamma",
        REALS,
        lambda x, n: special.polygamma(n, x),
        [{"x": [0.7, 3.2, -1.3], "n": n} for n in (0, 1, 2, 8)],
        polygamma_cases,
        exact_polygamma,
        [({"x": 1, "n": n}, InvalidArgumentError, "n") for n in (-1, 9, None)],
    ),
    reduction("sum", DTYPES, np.sum, np.sum, 1),
    reduction("mean", REALS, np.mean, lambda x, axis: x.sum(axis) / x.shape[axis], 2),
    Row(
        "softmax",
        REALS,
        lambda x, axis=-1: special.softmax(x, axis),
        [{"x": CUBE}, {"x": CUBE, "axis": 0}],
        softmax_cases,
        lambda double, x, axis: exact.logsumexp_grad(x, axis),
    ),
    Row(
        "cumsum",
        (*FLOATS, *COMPLEX, "int32", "int64"),
        cumsum,
        [
            {"x": CUBE},
            {"x": CUBE, "axis": 1, "exclusive": True},
            {"x": CUBE, "axis": 0, "reverse": True},
        ],
        sum_cases,
        summing(np.cumsum, 1),
    ),
    Row(
        "matmul",
        REALS,
        lambda x, y: x @ y,
        [
            {"x": x, "y": y}
            for x, y in [
                (CUBE[0], CUBE[1].T),
                (CUBE, CUBE[0, 0]),
                (CUBE[0, :, 0], CUBE),
                (CUBE[0, 0], CUBE[0, 1]),
                (CUBE[:, None], CUBE.reshape(3, 4, 2)),
            ]
        ],
        refused=[
            ({"x": MATRIX, "y": MATRIX}, InvalidShapeError, "y"),
            ({"x": 2, "y": MATRIX}, InvalidShapeError, "x"),
        ],
    ),
    Row(
        "take",
        REALS,
        lambda x, indices, axis=None: np.take(x, indices, axis),
        [
            {"x": CUBE, "indices": [[2, 0], [-1, 2]], "axis": 1},
            {"x": CUBE, "indices": np.uint8([23, 0, 23])},
            {"x": CUBE, "indices": -4, "axis": -1},
        ],
        refused=[
            ({"x": MATRIX, "indices": [0, 2], "axis": 0}, InvalidArgumentError, "indices"),
            ({"x": MATRIX, "indices": [-7]}, InvalidArgumentError, "indices"),
            ({"x": MATRIX, "indices": np.uint64([2**64 - 1])}, InvalidArgumentError, "indices"),
            ({"x": [], "indices": [0]}, InvalidArgumentError, "indices"),
            ({"x": MATRIX, "indices": [0.5]}, InvalidArgumentError, "indices"),
            ({"x": MATRIX, "indices": np.zeros(1)}, InvalidDTypeError, "indices"),
        ],
    ),
    Row(
        "reshape",
        DTYPES,
        lambda x, shape: x.reshape([size or len(x) for size in shape]),
        [{"x": CUBE, "shape": [4, -1]}, {"x": CUBE, "shape": [0, 12]}, {"x": [2.0], "shape": []}],
        refused=[
            ({"x": MATRIX, "shape": [4, -1]}, InvalidShapeError, "shape"),
            ({"x": MATRIX, "shape": [-1, -1]}, InvalidArgumentError, "shape"),
        ],
    ),
    Row(
        "unsqueeze",
        DTYPES,
        lambda x, axis: np.expand_dims(x, axis),
        [{"x": CUBE, "axis": -1}, {"x": 2.0, "axis": 0}],
        refused=[({"x": np.ones((1,) * 32), "axis": 0}, InvalidShapeError, None)],
    ),
    Row(
        "transpose",
        DTYPES,
        lambda x, perm=None: np.transpose(x, perm),
        [{"x": CUBE}, {"x": CUBE, "perm": [1, -1, 0]}],
        refused=[({"x": MATRIX, "perm": [0, 0]}, InvalidArgumentError, "perm")],
    ),
    Row(
        "slice",
        DTYPES,
        sliced,
        [
            {"x": CUBE, "axes": [2, 0], "starts": [1, -1], "ends": [99, None]},
            {"x": CUBE, "axes": [-1], "starts": [None], "ends": [-(2**63)], "strides": [-3]},
            {"x": CUBE, "axes": [0], "starts": [1], "ends": [2], "strides": [2**63 - 1]},
            {"x": CUBE, "axes": [1], "starts": [2], "ends": [1]},
        ],
        refused=[
            (
                {"x": MATRIX, "axes": [0], "starts": [0, 0], "ends": [1]},
                InvalidArgumentError,
                "starts",
            ),
            (
                {"x": MATRIX, "axes": [0], "starts": [0], "ends": [1], "strides": [0]},
                InvalidArgumentError,
                "strides",
            ),
        ],
    ),
    Row(
        "cast",
        DTYPES,
        lambda x, dtype: x.astype(dtype),
        [{"x": CUBE, "dtype": "float64"}],
        refused=[({"x": [1j], "dtype": "float64"}, InvalidDTypeError, "dtype")],
    ),
    Row("stop_gradient", DTYPES, lambda x: x, []),
]
