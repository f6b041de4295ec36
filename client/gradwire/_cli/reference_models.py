"""Small models for `gradwire check`, which a server compiles into fused kernels and loops."""

import math
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import array_api as xp
from .._array.derivatives import grad, value_and_grad
from .._array.loops import scan, while_loop
from .references import cumprod_case


class Model(NamedTuple):
    name: str
    compute: Callable[..., tuple[Any, ...]]
    arguments: tuple[NDArray[Any], ...]
    results: tuple[Any, ...]  # in float64
    ulps: float  # that are allowed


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


def _scan(rng: np.random.Generator) -> Model:
    """cumprod, a step at a time."""
    case = cumprod_case((101, 257), 0, rng)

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


def models() -> Iterator[Model]:
    rng = np.random.default_rng(0)
    yield from (_fused(rng), _scan(rng), _while_loop(rng))
