"""One row for each op. The tests in test_ops.py run over every row."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

from gradwire import InvalidArgumentError, InvalidDTypeError, InvalidShapeError
from support import exact

FLOATS = ("float16", "bfloat16", "float32", "float64")
COMPLEX = ("complex64", "complex128")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
DTYPES = FLOATS + COMPLEX + INTEGERS


@dataclass(frozen=True)
class Row:
    name: str
    dtypes: tuple
    # (rng, dtype) -> (float64 or complex values, attributes), covering the op's domain.
    cases: Callable
    # (x, attributes) where the op is smooth, for finite differences.
    smooth: list
    # (x, attributes, error, field).
    refused: list = field(default_factory=list)
    integers_give: str | None = None

    @property
    def exact(self):
        return getattr(exact, self.name)

    @property
    def exact_grad(self):
        return getattr(exact, f"{self.name}_grad")


def magnitudes(rng, dtype, count):
    """Positive numbers from the smallest subnormal to the largest finite one."""
    info = ml_dtypes.finfo(dtype)
    return 2.0 ** rng.uniform(int(info.minexp) - int(info.nmant), int(info.maxexp) - 0.01, count)


def beside(points, dtype, reach=3):
    steps = np.arange(-reach, reach + 1) * float(ml_dtypes.finfo(dtype).eps) / 2
    return np.outer(points, 1 + steps).ravel()


def digamma_cases(rng, dtype):
    roots = [1.4616321449683622, -0.5040830082644554, -1.5734984731623905, -2.6107208684441447]
    yield rng.uniform(0.001, 12, 500), {}
    yield rng.uniform(-40, -0.001, 300), {}
    yield magnitudes(rng, dtype, 400) * rng.choice([-1, 1], 400), {}
    yield beside([*roots, -1, -2, -100, -0.5, 1, 2], dtype), {}
    yield roots[0] + rng.normal(size=100) * 10 ** rng.uniform(-15, -1, 100), {}


def erfinv_cases(rng, dtype):
    digits = int(ml_dtypes.finfo(dtype).nmant)
    yield rng.uniform(-0.99, 0.99, 300), {}
    yield (1 - 2 ** -rng.uniform(1, digits + 1, 200)) * rng.choice([-1, 1], 200), {}
    yield np.minimum(magnitudes(rng, dtype, 100), 0.5), {}
    yield np.minimum(beside([np.sqrt(1 - np.exp(-6.25))], dtype), 1 - 2.0**-digits), {}


def logsumexp_cases(rng, dtype):
    for shape, axis in [((5, 131), 1), ((131, 19), 0), ((37, 3), -1), ((3, 5, 7), (0, 2))]:
        for scale in (0.01, 3, 100):
            yield rng.normal(size=shape) * scale, {"axis": axis}
    yield rng.normal(size=(4, 50)) + 6e4, {}
    masked = np.where(rng.random((20, 70)) < 0.8, -np.inf, rng.normal(size=(20, 70)))
    masked[:, 3] = masked[3] = -1
    # A peak of 0 beside small terms, down to terms that underflow alone but not together.
    lowest = np.log(float(ml_dtypes.finfo(dtype).smallest_subnormal))
    small = np.linspace(lowest - 3, -1, 40)[:, None] - rng.random((40, 200))
    small[np.arange(40), rng.integers(0, 200, 40)] = 0
    for x in (masked, small):
        yield x, {"axis": 1}
        yield x.T, {"axis": 0}


def cumprod_cases(rng, dtype):
    layouts = [((3, 300), 1), ((35, 18), 0), ((21, 3), -1), ((2, 9, 3), 1), ((4, 5), None)]
    flags = itertools.product([False, True], repeat=2)
    for (exclusive, reverse), (shape, dim) in itertools.product(flags, layouts):
        attributes = {"dim": dim, "exclusive": exclusive, "reverse": reverse}
        x = np.exp(rng.normal(size=shape) * 0.1) * rng.choice([-1, 1], shape)
        if dtype in COMPLEX:
            x = x * np.exp(1j * rng.uniform(0, 7, shape))
        yield x, attributes
        yield np.where(rng.random(shape) < 0.03, 0, x), attributes
        if dtype in FLOATS:  # in and out of range, again and again
            yield magnitudes(rng, dtype, shape) * np.sign(x), attributes
    if dtype in FLOATS:  # far out of range and back, on a line long enough to be cut into pieces
        down = np.repeat([2.0**-13, 2.0**13], 2100) * rng.uniform(0.9, 1.1, 4200)
        yield down, {}
        yield np.stack([down, down[::-1]], 1), {"dim": 0, "reverse": True, "exclusive": True}


def diag_cases(rng, dtype):
    for shape, offset in itertools.product([(1,), (19,), (4, 21), (21, 4)], [0, 2, -3, 30]):
        x = rng.normal(size=shape) + (1j * rng.normal(size=shape) if dtype in COMPLEX else 0)
        yield x, {"offset": offset, "padding_value": 0.1}


CUBE = np.linspace(-1.3, 2.1, 24).reshape(2, 3, 4)
WITH_ZEROS = np.array([[2, 0, 3, -1.5], [0.5, 0, 0, 4], [0, 1, 2, 3]])
MATRIX = np.ones((2, 3))

ROWS = [
    Row(
        "digamma",
        FLOATS + INTEGERS,
        digamma_cases,
        smooth=[([0.3, 1.46, 7, 250, -0.4, -3.7], {})],
        integers_give="float64",
    ),
    Row(
        "erfinv",
        FLOATS + INTEGERS,
        erfinv_cases,
        smooth=[([-0.97, -0.4, 0, 0.2, 0.9995], {})],
        integers_give="float64",
    ),
    Row(
        "logsumexp",
        FLOATS + INTEGERS,
        logsumexp_cases,
        smooth=[
            (CUBE, {}),
            (CUBE, {"axis": 1, "keepdim": True}),
            (CUBE, {"axis": [2, 0]}),
            (1.5, {"axis": -1}),
        ],
        refused=[
            (MATRIX, {"axis": 2}, InvalidArgumentError, "axis"),
            (MATRIX, {"axis": -3}, InvalidArgumentError, "axis"),
            (MATRIX, {"axis": [1, -1]}, InvalidArgumentError, "axis"),
            (MATRIX, {"axis": 0.5}, InvalidArgumentError, "axis"),
            (MATRIX, {"axis": True}, InvalidArgumentError, "axis"),
            (MATRIX, {"axis": 2**70}, InvalidArgumentError, "axis"),
            (MATRIX, {"axis": 0, "dim": 1}, InvalidArgumentError, "axis"),
            (MATRIX, {"keepdim": "yes"}, InvalidArgumentError, "keepdim"),
            (MATRIX, {"axes": 1}, InvalidArgumentError, "axes"),
            (1.0, {"axis": 1}, InvalidArgumentError, "axis"),
        ],
        integers_give="float64",
    ),
    Row(
        "diag",
        (*FLOATS, *COMPLEX, "int32", "int64"),
        diag_cases,
        smooth=[
            (CUBE[0], {"offset": 1}),
            (CUBE[0], {"offset": 9}),
            (CUBE[0, 0], {"offset": -2, "padding_value": 3}),
            (2.0, {"offset": 1}),
        ],
        refused=[
            (CUBE, {}, InvalidShapeError, "x"),
            (MATRIX, {"offset": 1.5}, InvalidArgumentError, "offset"),
            ([1.0], {"padding_value": None}, InvalidArgumentError, "padding_value"),
            ([1.0], {"padding_value": 1j}, InvalidArgumentError, "padding_value"),
            (np.int32([1]), {"padding_value": 0.5}, InvalidArgumentError, "padding_value"),
            (np.int32([1]), {"padding_value": 2**31}, InvalidArgumentError, "padding_value"),
            (np.int64([1]), {"padding_value": 2.0**63}, InvalidArgumentError, "padding_value"),
            (np.int64([1]), {"padding_value": np.nan}, InvalidArgumentError, "padding_value"),
        ],
    ),
    Row(
        "cumprod",
        (*FLOATS, *COMPLEX, "int32", "int64"),
        cumprod_cases,
        smooth=[
            (x, {"dim": dim, "exclusive": exclusive, "reverse": reverse})
            for x, dim in [(CUBE, 1), (WITH_ZEROS, -1), (WITH_ZEROS, None), (2.0, 0)]
            for exclusive, reverse in itertools.product([False, True], repeat=2)
        ],
        refused=[
            (MATRIX, {"dim": 2}, InvalidArgumentError, "dim"),
            (MATRIX, {"dim": [0]}, InvalidArgumentError, "dim"),
            (MATRIX, {"dtype": "uint8"}, InvalidDTypeError, "dtype"),
            (MATRIX, {"dtype": "bool"}, InvalidDTypeError, "dtype"),
            (MATRIX + 0j, {"dtype": "float32"}, InvalidDTypeError, "dtype"),
        ],
    ),
]
