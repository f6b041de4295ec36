"""Test cases for `gradwire check`, with answers computed by the `decimal` module.

Every input is exact in all four float dtypes.
"""

from collections.abc import Iterator
from decimal import Decimal
from itertools import accumulate
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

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


def cumprod_case(shape: tuple[int, ...], axis: int, rng: np.random.Generator) -> Case:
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
        yield cumprod_case(shape, axis, rng)
    exact = 0, 0
    x = rng.integers(-99, 99, (301, 257)).astype(float)
    yield Case("diag", x, {"offset": -2}, np.diag(x, -2), np.eye(301, 257, -2), exact, exact)
    yield Case("diag", x[0], {"offset": 3}, np.diag(x[0], 3), np.ones(257), exact, exact)
