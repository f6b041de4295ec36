"""Test cases for `gradwire check`, with answers computed by the `decimal` module.

A Case is one op, whose input is exact in all four float dtypes. A Model is a small function that a
server compiles into fused kernels and loops.
"""

import math
from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import accumulate
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import array_api as xp
from .._array.control import scan, while_loop
from .._array.derivatives import grad, value_and_grad, vjp
from .._core.dtypes import FLOAT32, FLOAT64, FLOATS, DType

_PI = Decimal("3.14159265358979323846264338327950288419716939937510")
_EULER = Decimal("0.57721566490153286060651209008240243104215933593992")
PRECISION = 50


class Case(NamedTuple):
    """`out` and `x_grad` are float64, and the gradient is for an `out_grad` of ones."""

    op: str
    x: NDArray[Any]
    attributes: dict[str, Any]
    out: Any
    x_grad: Any
    # The ULPs allowed for (out, x_grad) in a narrow dtype, and in float64.
    narrow: tuple[Any, Any]
    double: tuple[Any, Any]


def _digamma_points() -> Iterator[tuple[float, ...]]:
    half_way = -_EULER - 2 * Decimal(2).ln(), _PI**2 / 2
    for x, (psi, slope) in ((Decimal(1), (-_EULER, _PI**2 / 6)), (Decimal("0.5"), half_way)):
        for _ in range(100):
            yield float(x), float(psi), float(slope)
            if x % 1 and x > 4:  # reflection, where the cotangent is 0
                yield float(1 - x), float(psi), float(_PI**2 - slope)
            psi, slope, x = psi + 1 / x, slope - 1 / x**2, x + 1
    yield from ((0.0, -np.inf, np.inf), (-0.0, np.inf, np.inf), (-3, np.nan, np.inf))
    yield np.inf, np.inf, 0


def _erf(y: Decimal) -> Decimal:
    terms = accumulate(range(1, 150), lambda term, k: term * 2 * y * y / (2 * k + 1), initial=y)
    return 2 / _PI.sqrt() * (-y * y).exp() * sum(terms)


def _erfinv_points() -> Iterator[tuple[float, ...]]:
    for x in [k / 256 for k in range(-255, 256, 6)] + [2**-14]:
        y = Decimal(NormalDist().inv_cdf((1 + x) / 2) / 2**0.5)
        for _ in range(3):
            slope = _PI.sqrt() / 2 * (y * y).exp()
            y -= (_erf(y) - Decimal(x)) * slope
        yield x, float(y), float(slope)
    yield from ((1, np.inf, np.inf), (-1, -np.inf, np.inf), (2, np.nan, np.nan))


def _logsumexp(shape: tuple[int, ...], axis: int, rng: np.random.Generator) -> Case:
    """Every line holds the same values, shuffled, so all lines have one answer."""
    levels = np.array([-np.inf, -3, -0.5, 0.25, 2])
    line = np.arange(shape[axis])[::-1] % 5
    line[0] = 4
    picks = rng.permuted(np.broadcast_to(line if axis else line[:, None], shape), axis=axis)
    terms = [Decimal(level).exp() for level in levels.tolist()]
    total = sum(
        (term * int(count) for term, count in zip(terms, np.bincount(line), strict=True)),
        Decimal(0),
    )
    out = np.full(shape[1 - axis], float(total.ln()))
    shares = np.array([float(term / total) for term in terms])[picks]
    bounds = 4, 8 + np.minimum(2 - levels[picks], 5)
    return Case("logsumexp", levels[picks], {"axis": axis}, out, shares, bounds, bounds)


def _cumprod(shape: tuple[int, ...], axis: int, rng: np.random.Generator) -> Case:
    """Every product is ±1/2, ±1 or ±2, so that the products and their sums are exact."""
    out = rng.choice([-2, -1, -0.5, 0.5, 1, 2], shape)
    before = np.delete(np.insert(out, 0, 1, axis), -1, axis)
    x_grad = np.flip(np.cumsum(np.flip(out, axis), axis), axis) * before / out
    return Case("cumprod", out / before, {"dim": axis}, out, x_grad, (0, 1), (0, 0))


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    x, out, slope = rng.choice(np.array(list(_digamma_points())), 200_001).T
    yield Case("digamma", x, {}, out, slope, (1, 1), (np.where(x < 0, 8, 4), 8))
    x, out, slope = rng.choice(np.array(list(_erfinv_points())), 200_001).T
    spread = 4 + 16 * np.where(np.isfinite(out), out, 0) ** 2
    yield Case("erfinv", x, {}, out, slope, (1, 1), (4, spread))
    for shape, axis in (((301, 257), 0), ((301, 257), 1), ((2, 70_001), 1), ((30_001, 5), 1)):
        yield _logsumexp(shape, axis, rng)
        yield _cumprod(shape, axis, rng)
    exact = 0, 0
    x = rng.integers(-99, 99, (301, 257)).astype(float)
    yield Case("diag", x, {"offset": -2}, np.diag(x, -2), np.eye(301, 257, -2), exact, exact)
    yield Case("diag", x[0], {"offset": 3}, np.diag(x[0], 3), np.ones(257), exact, exact)


class Model(NamedTuple):
    name: str
    compute: Callable[..., tuple[Any, ...]]
    arguments: tuple[NDArray[Any], ...]
    results: tuple[Any, ...]  # in float64
    ulps: float  # that are allowed
    dtypes: tuple[DType, ...] = FLOAT32, FLOAT64


def _fused(rng: np.random.Generator) -> Model:
    """A mean across rows, of a logsumexp along them. Every row has the same values, shuffled."""
    levels = np.array([0.25, 0.5, 1, 1.25, 1.5])
    picks = rng.permuted(np.tile(np.arange(5), (1 << 17, 1)), axis=1)
    terms = [Decimal(2 * level).exp() for level in levels.tolist()]
    slopes = levels * [float(term / sum(terms)) for term in terms]
    w_grad = [math.fsum(column) / len(picks) for column in slopes[picks].T]

    def compute(w: Any, x: Any) -> Any:
        return value_and_grad(lambda w: xp.mean(xp.special.logsumexp(x * w, axis=1)))(w)

    results = float(sum(terms, Decimal(0)).ln()), w_grad
    return Model("fused rows", compute, (np.full(5, 2), levels[picks]), results, 16)


def _fused_lines(rng: np.random.Generator) -> Model:
    """Sums of lines that are long enough for many threads to share each."""
    x = rng.integers(-9, 10, (22, 3001))

    def compute(x: Any) -> Any:
        return (xp.sum(x * xp.max(x + x, axis=1, keepdims=True), axis=1),)

    return Model("fused lines", compute, (x,), (2 * x.max(1) * x.sum(1),), 0)


def _fused_cumprod(rng: np.random.Generator) -> Model:
    case = _cumprod((501, 301), 1, rng)

    def compute(x: Any) -> Any:
        out, pull_back = vjp(lambda x: xp.cumulative_prod(-x, axis=1), x)
        return out, *pull_back(xp.ones_like(x))

    return Model("fused cumprod", compute, (-case.x,), (case.out, -case.x_grad), 0)


def _matmul(rng: np.random.Generator) -> Model:
    """The sums are exact in float32 but not in 16 bits, so each result is rounded only once."""
    x, y = rng.integers(1, 100, (2, 136, 136)) / 16
    return Model("matmul", lambda x, y: (x @ y,), (x, y), (x @ y,), 0.5, FLOATS)


def _scan(rng: np.random.Generator) -> Model:
    """cumprod, a step at a time."""
    case = _cumprod((141, 257), 0, rng)

    def products(x: Any) -> Any:
        return scan(lambda product, row: (product * row,) * 2, xp.ones_like(x[0]), x)[1]

    def compute(x: Any) -> Any:
        return products(x), grad(lambda x: xp.sum(products(x)))(x)

    return Model("scan", compute, (case.x,), (case.out, case.x_grad), 0)


def _while_loop(rng: np.random.Generator) -> Model:
    """Each step rotates the rows by one place and doubles them, until they are large."""
    x, step = rng.integers(1, 16, (33, 47)), 2 * np.roll(np.eye(47), 1, axis=1)

    def compute(x: Any, step: Any) -> Any:
        return (while_loop(lambda x: xp.min(x) < 2**30, lambda x: x @ step, x),)

    return Model("while_loop", compute, (x, step), (np.roll(x, 30, axis=1) * 2.0**30,), 0)


def _fused_while(rng: np.random.Generator) -> Model:
    """The same for one row, with no product, so that a GPU runs it all in one kernel."""
    x = rng.integers(1, 16, 47)

    def compute(x: Any) -> Any:
        return (while_loop(lambda x: xp.min(x) < 2**30, lambda x: 2 * xp.roll(x, 1), x),)

    steps = math.ceil(30 - math.log2(x.min()))
    return Model("fused while", compute, (x,), (np.roll(x, steps) * 2.0**steps,), 0)


def models() -> Iterator[Model]:
    rng = np.random.default_rng(0)
    for make in (_fused, _fused_lines, _fused_cumprod, _matmul, _scan, _while_loop, _fused_while):
        yield make(rng)
