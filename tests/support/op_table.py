"""One row for each op. Every test that runs over all ops takes what it needs from here.

Those tests are in ops/test_ops.py, ops/test_backward_rules.py and compiler/test_random_programs.py.
A new elementwise op needs one call of `unary` or `binary` in ROWS.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import mpmath as mp
import numpy as np
from scipy import special

from gradwire import InvalidArgumentError, InvalidDTypeError, InvalidShapeError
from support import derivatives, exact, references, samples
from support.derivatives import (
    Derivative,
    bell,
    by_exponent,
    inverse,
    less,
    logistic_slope,
    power,
    product,
    real,
    share,
)
from support.samples import COMPLEX, CUBE, DTYPES, FLOATS, MATRIX, REALS, WITH_ZEROS, magnitudes


@dataclass(frozen=True)
class Row:
    name: str
    dtypes: tuple
    # The op in NumPy or SciPy. It takes the tensors by position, and the attributes by name.
    reference: Callable
    # Arguments at which the op is smooth, for finite differences.
    smooth: Sequence[dict]
    # For an op that rounds, `cases(rng, dtype)` yields arguments, and `exact(**arguments)` gives
    # what exact.assert_accurate takes. `exact_grad` does the same for an out_grad of ones.
    cases: Callable | None = None
    exact: Callable | None = None
    exact_grad: Callable | None = None
    # For an elementwise op, one for each input.
    derivatives: Sequence[Derivative] = ()
    # Takes a samples.RandomAttributes, and gives the attributes of a step in a random program.
    attributes: Callable = lambda draw: {}
    # Wrong calls, each as (arguments, error, field).
    refused: Sequence[tuple] = ()
    integers_give: str | None = None
    # Whether `reference` is also right at infinities, NaN and outside the op's domain.
    special_values: bool = False

    @property
    def differentiable(self):
        """The names of the inputs that have gradients."""
        return ("x", "y") if self.smooth and "y" in self.smooth[0] else ("x",)


def unary(
    name,
    reference,
    value,
    ulps,
    derivative,
    domain=(-6e4, 6e4),
    scale=None,
    special_values=True,
    single=1,
):
    """A real function. `value` is its mpmath form, which float64 results match within `ulps`.

    `scale(value, x)` gives the number whose ULP is meant, where that is not the value itself.
    `single` is the bound in float32.
    """
    low, high = domain

    def cases(rng, dtype):
        everywhere = magnitudes(rng, dtype, 200) * rng.choice([-1, 1], 200)
        yield {"x": np.clip(everywhere, low, high)}
        yield {"x": rng.uniform(max(low, -6), min(high, 6), 200)}
        yield {"x": rng.uniform(max(low, -750), min(high, 750), 200)}

    smooth = [{"x": [x for x in (0.3, 1.7, 4.1, -0.4, -2.6) if low < x < high]}]
    judge = exact.pointwise(value, ulps, scale, single)
    return Row(
        name,
        REALS,
        reference,
        smooth,
        cases,
        judge,
        derivatives=[derivative],
        special_values=special_values,
    )


def binary(name, dtypes, reference, value, ulps, by_x, by_y):
    """A function of two inputs that broadcast. `value` and `ulps` are as in `unary`."""

    def cases(rng, dtype):
        yield {"x": rng.uniform(0.1, 9, (9, 1, 5)), "y": rng.uniform(-4, 4, (3, 5))}
        yield {"x": magnitudes(rng, dtype, 99), "y": rng.choice([2, 1, -1, 0.5, 3], 99)}

    positive = abs(CUBE) + 0.25
    pairs = [(positive, CUBE[::-1]), (positive[:, :1], CUBE[0]), (1.5, CUBE), (positive, 2.0)]
    return Row(
        name,
        dtypes,
        reference,
        [{"x": x, "y": y} for x, y in pairs],
        cases,
        exact.pointwise(value, ulps),
        derivatives=[by_x, replace(by_y, by="y")],
        refused=[({"x": MATRIX, "y": [1, 2]}, InvalidShapeError, "y")],
    )


def reduction(name, dtypes, reference, accumulate, ulps):
    return Row(
        name,
        dtypes,
        references.reduction(reference),
        [
            {"x": CUBE},
            {"x": CUBE, "axis": (0, -1)},
            {"x": CUBE, "axis": 1, "keepdim": True},
            {"x": 2.0},
        ],
        samples.sum_cases,
        exact.summing(accumulate, ulps),
        attributes=lambda draw: draw.reduction(),
        refused=[({"x": MATRIX, "axis": 2}, InvalidArgumentError, "axis")],
    )


EXPONENTIAL = Derivative(mp.exp, mp.exp, ulps=3, in_float32=True)
ROWS = [
    Row(
        "digamma",
        REALS,
        special.digamma,
        smooth=[{"x": [0.3, 1.46, 7, 250, -0.4, -3.7]}],
        cases=samples.digamma_cases,
        exact=exact.digamma,
        exact_grad=exact.digamma_grad,
        derivatives=[derivatives.of_gamma(1, ulps=8)],
        integers_give="float64",
    ),
    Row(
        "erfinv",
        REALS,
        special.erfinv,
        smooth=[{"x": [-0.97, -0.4, 0, 0.2, 0.9995]}],
        cases=samples.erfinv_cases,
        exact=exact.erfinv,
        exact_grad=exact.erfinv_grad,
        derivatives=[
            Derivative(
                lambda x: inverse(bell(derivatives.erfinv(x))),
                lambda x: 2 * derivatives.erfinv(x) * inverse(bell(derivatives.erfinv(x))) ** 2,
                ulps=8,
            )
        ],
        integers_give="float64",
    ),
    Row(
        "logsumexp",
        REALS,
        references.reduction(np.logaddexp.reduce),
        cases=samples.logsumexp_cases,
        exact=exact.logsumexp,
        exact_grad=exact.logsumexp_grad,
        attributes=lambda draw: draw.reduction(),
        smooth=[
            {"x": CUBE},
            {"x": CUBE, "axis": 1, "keepdim": True},
            {"x": CUBE, "axis": [2, 0]},
            {"x": 1.5, "axis": -1},
        ],
        refused=[
            ({"x": MATRIX, "axis": 2}, InvalidArgumentError, "axis"),
            ({"x": MATRIX, "axis": -3}, InvalidArgumentError, "axis"),
            ({"x": MATRIX, "axis": [1, -1]}, InvalidArgumentError, "axis"),
            ({"x": MATRIX, "axis": 0.5}, InvalidArgumentError, "axis"),
            ({"x": MATRIX, "axis": True}, InvalidArgumentError, "axis"),
            ({"x": MATRIX, "axis": 2**70}, InvalidArgumentError, "axis"),
            ({"x": MATRIX, "axis": 0, "dim": 1}, InvalidArgumentError, "axis"),
            ({"x": MATRIX, "keepdim": "yes"}, InvalidArgumentError, "keepdim"),
            ({"x": MATRIX, "axes": 1}, InvalidArgumentError, "axes"),
            ({"x": 1.0, "axis": 1}, InvalidArgumentError, "axis"),
        ],
        integers_give="float64",
    ),
    Row(
        "diag",
        (*FLOATS, *COMPLEX, "int32", "int64"),
        references.diag,
        cases=samples.diag_cases,
        exact=exact.diag,
        exact_grad=exact.diag_grad,
        attributes=lambda draw: {
            "offset": draw.mostly(draw.one_of(*range(-3, 4))),
            "padding_value": draw.one_of(0, 0.5),
        },
        smooth=[
            {"x": CUBE[0], "offset": 1},
            {"x": CUBE[0], "offset": 9},
            {"x": CUBE[0, 0], "offset": -2, "padding_value": 3},
            {"x": 2.0, "offset": 1},
        ],
        refused=[
            ({"x": CUBE}, InvalidShapeError, "x"),
            ({"x": MATRIX, "offset": 1.5}, InvalidArgumentError, "offset"),
            ({"x": [1.0], "padding_value": None}, InvalidArgumentError, "padding_value"),
            ({"x": [1.0], "padding_value": 1j}, InvalidArgumentError, "padding_value"),
            ({"x": np.int32([1]), "padding_value": 0.5}, InvalidArgumentError, "padding_value"),
            ({"x": np.int32([1]), "padding_value": 2**31}, InvalidArgumentError, "padding_value"),
            ({"x": np.int64([1]), "padding_value": 2.0**63}, InvalidArgumentError, "padding_value"),
            ({"x": np.int64([1]), "padding_value": np.nan}, InvalidArgumentError, "padding_value"),
        ],
    ),
    Row(
        "cumprod",
        (*FLOATS, *COMPLEX, "int32", "int64"),
        references.scan(np.multiply),
        cases=samples.cumprod_cases,
        exact=exact.cumprod,
        exact_grad=exact.cumprod_grad,
        attributes=lambda draw: draw.scan(),
        smooth=[
            {"x": x, "dim": dim, "exclusive": exclusive, "reverse": reverse}
            for x, dim in [(CUBE, 1), (WITH_ZEROS, -1), (WITH_ZEROS, None), (2.0, 0)]
            for exclusive, reverse in itertools.product([False, True], repeat=2)
        ],
        refused=[
            ({"x": MATRIX, "dim": 2}, InvalidArgumentError, "dim"),
            ({"x": MATRIX, "dim": [0, 1]}, InvalidArgumentError, "dim"),
            ({"x": MATRIX, "dtype": "uint8"}, InvalidDTypeError, "dtype"),
            ({"x": MATRIX, "dtype": "bool"}, InvalidDTypeError, "dtype"),
            ({"x": MATRIX + 0j, "dtype": "float32"}, InvalidDTypeError, "dtype"),
        ],
    ),
    binary(
        "add",
        DTYPES,
        np.add,
        mp.fadd,
        ulps=0.5,
        by_x=Derivative(lambda x, y: 1),
        by_y=Derivative(lambda x, y: 1),
    ),
    binary(
        "subtract",
        DTYPES,
        np.subtract,
        mp.fsub,
        ulps=0.5,
        by_x=Derivative(lambda x, y: 1),
        by_y=Derivative(lambda x, y: -1),
    ),
    binary(
        "multiply",
        DTYPES,
        np.multiply,
        mp.fmul,
        ulps=0.5,
        by_x=Derivative(lambda x, y: y, ulps=0.5),
        by_y=Derivative(lambda x, y: x, ulps=0.5),
    ),
    binary(
        "divide",
        REALS,
        np.divide,
        mp.fdiv,
        ulps=0.5,
        by_x=Derivative(lambda x, y: inverse(y), ulps=0.5),
        by_y=Derivative(
            lambda x, y: -x * inverse(y) ** 2,
            lambda x, y: 2 * x * inverse(y) ** 3,
            ulps=3,
            in_float32=True,
        ),
    ),
    binary(
        "pow",
        REALS,
        np.power,
        mp.power,
        ulps=2,
        by_x=Derivative(
            lambda x, y: product(y, power(x, less(y, 1))),
            lambda x, y: product(y, y - 1, power(x, less(y, 2))),
            ulps=8,
        ),
        by_y=Derivative(
            lambda x, y: by_exponent(x, y, 1), lambda x, y: by_exponent(x, y, 2), ulps=8
        ),
    ),
    binary(
        "maximum",
        REALS,
        np.maximum,
        max,
        ulps=0,
        by_x=Derivative(share, ulps=0.5),
        by_y=Derivative(lambda x, y: share(y, x), ulps=0.5),
    ),
    Row("negative", DTYPES, np.negative, [{"x": CUBE}], derivatives=[Derivative(lambda x: -1)]),
    Row("stop_gradient", DTYPES, lambda x: x, [], derivatives=[Derivative(lambda x: 0)]),
    unary("exp", np.exp, mp.exp, ulps=1, derivative=EXPONENTIAL),
    unary("expm1", np.expm1, mp.expm1, ulps=3, single=2, derivative=EXPONENTIAL),
    unary(
        "log",
        np.log,
        mp.log,
        ulps=2,
        derivative=Derivative(inverse, lambda x: -(inverse(x) ** 2), ulps=0.5),
        domain=(0, np.inf),
    ),
    unary(
        "log1p",
        np.log1p,
        mp.log1p,
        ulps=2,
        derivative=Derivative(
            lambda x: inverse(1 + x), lambda x: -(inverse(1 + x) ** 2), ulps=2, in_float32=True
        ),
        single=2,
        domain=(-1, np.inf),
    ),
    unary(
        "sqrt",
        np.sqrt,
        mp.sqrt,
        ulps=0.5,
        derivative=Derivative(
            lambda x: inverse(2 * real(mp.sqrt(x))),
            lambda x: -inverse(4 * real(mp.sqrt(x)) ** 3),
            ulps=2,
            in_float32=True,
        ),
        domain=(0, np.inf),
    ),
    unary(
        "sigmoid",
        special.expit,
        lambda x: 1 / (1 + mp.exp(-x)),
        ulps=4,
        derivative=Derivative(
            logistic_slope, lambda x: -logistic_slope(x) * mp.tanh(x / 2), ulps=4, in_float32=True
        ),
        single=3,
    ),
    unary(
        "softplus",
        lambda x: np.logaddexp(0, x),
        lambda x: mp.log1p(mp.exp(x)),
        ulps=4,
        derivative=Derivative(
            lambda x: 1 / (1 + mp.exp(-x)), logistic_slope, ulps=4, in_float32=True
        ),
        single=3,
    ),
    unary(
        "erf",
        special.erf,
        mp.erf,
        ulps=2,
        derivative=Derivative(bell, lambda x: product(-2 * x, bell(x)), ulps=4, in_float32=True),
        single=4,
    ),
    unary(
        "lgamma",
        special.gammaln,
        lambda x: mp.inf if x <= 0 and mp.isint(x) else mp.re(mp.loggamma(x)),
        ulps=8,
        derivative=derivatives.of_gamma(0, ulps=8),
        domain=(-6e4, np.inf),
        single=4,
        scale=lambda value, x: max(abs(value), 1) if x < 0 else value,
        special_values=False,
    ),  # SciPy gives -inf at -inf
    Row(
        "polygamma",
        REALS,
        references.polygamma,
        [{"x": [0.7, 3.2, -1.3], "n": n} for n in (0, 1, 2, 8)],
        samples.polygamma_cases,
        exact.polygamma,
        derivatives=[derivatives.of_gamma(2, ulps=9, n=1), derivatives.of_gamma(9, ulps=23, n=8)],
        attributes=lambda draw: {"n": draw.mostly(draw.one_of(0, 1, 2, -1))},
        refused=[({"x": 1, "n": n}, InvalidArgumentError, "n") for n in (-1, 9, None)],
    ),
    reduction("sum", DTYPES, np.sum, np.sum, 1),
    reduction("mean", REALS, np.mean, lambda x, axis: x.sum(axis) / x.shape[axis], 2),
    Row(
        "softmax",
        REALS,
        references.softmax,
        [{"x": CUBE}, {"x": CUBE, "axis": 0}],
        samples.softmax_cases,
        exact.logsumexp_grad,
        attributes=lambda draw: {"axis": draw.axis()},
    ),
    Row(
        "cumsum",
        (*FLOATS, *COMPLEX, "int32", "int64"),
        references.scan(np.add),
        [
            {"x": CUBE},
            {"x": CUBE, "axis": 1, "exclusive": True},
            {"x": CUBE, "axis": 0, "reverse": True},
        ],
        samples.sum_cases,
        exact.summing(np.cumsum, 1),
        attributes=lambda draw: draw.scan(),
    ),
    Row(
        "matmul",
        REALS,
        np.matmul,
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
        references.take,
        [
            {"x": CUBE, "indices": [[2, 0], [-1, 2]], "axis": 1},
            {"x": CUBE, "indices": np.uint8([23, 0, 23])},
            {"x": CUBE, "indices": -4, "axis": -1},
        ],
        attributes=lambda draw: {"axis": draw.one_of(None, draw.axis())},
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
        references.reshape,
        [{"x": CUBE, "shape": [4, -1]}, {"x": CUBE, "shape": [0, 12]}, {"x": [2.0], "shape": []}],
        attributes=lambda draw: draw.reshape(),
        refused=[
            ({"x": MATRIX, "shape": [4, -1]}, InvalidShapeError, "shape"),
            ({"x": MATRIX, "shape": [-1, -1]}, InvalidArgumentError, "shape"),
        ],
    ),
    Row(
        "unsqueeze",
        DTYPES,
        np.expand_dims,
        [{"x": CUBE, "axis": -1}, {"x": 2.0, "axis": 0}],
        attributes=lambda draw: {"axis": draw.axis()},
        refused=[({"x": np.ones((1,) * 32), "axis": 0}, InvalidShapeError, None)],
    ),
    Row(
        "transpose",
        DTYPES,
        lambda x, perm=None: np.transpose(x, perm),
        [{"x": CUBE}, {"x": CUBE, "perm": [1, -1, 0]}],
        attributes=lambda draw: {
            "perm": draw.one_of(None, draw.axes(), draw.shuffled(range(draw.x.ndim)))
        },
        refused=[({"x": MATRIX, "perm": [0, 0]}, InvalidArgumentError, "perm")],
    ),
    Row(
        "slice",
        DTYPES,
        references.sliced,
        [
            {"x": CUBE, "axes": [2, 0], "starts": [1, -1], "ends": [99, None]},
            {"x": CUBE, "axes": [-1], "starts": [None], "ends": [-(2**63)], "strides": [-3]},
            {"x": CUBE, "axes": [0], "starts": [1], "ends": [2], "strides": [2**63 - 1]},
            {"x": CUBE, "axes": [1], "starts": [2], "ends": [1]},
        ],
        attributes=lambda draw: draw.slice(),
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
        lambda x, dtype: x,
        [{"x": CUBE, "dtype": "float64"}],
        attributes=lambda draw: {"dtype": draw.one_of(*draw.dtypes)},
        refused=[({"x": [1j], "dtype": "float64"}, InvalidDTypeError, "dtype")],
    ),
]
BY_NAME = {row.name: row for row in ROWS}
