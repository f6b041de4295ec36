"""Cheaper forms that the compiler gives to common expressions have the same values."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp
from gradwire import grad, jit

pytestmark = pytest.mark.every_backend


@pytest.fixture(autouse=True)
def default_device(remote):
    with gradwire.default_device(remote):
        yield


@pytest.mark.parametrize("n", [3, *(pytest.param(n, marks=pytest.mark.slow) for n in (2, 4))])
def test_a_fused_sum_of_a_few_numbers_is_compensated_and_recovers_from_overflow(rng, n):
    x = rng.normal(size=(40_000, n)) * 10.0 ** rng.integers(-9, 9, (40_000, n))
    x[:5] = np.array(
        [
            [1e16, 1, -1e16, 1],
            [1.5e308, 1.5e308, -1.5e308, -1e308],
            [np.inf, 1, 2, 3],
            [np.inf, -np.inf, 2, 3],
            [-0.0] * 4,
        ]
    )[:, :n]
    found = np.asarray(jit(lambda x: xp.sum(-x, axis=1))(-x))
    assert_array_equal(found[:5], xp.sum(xp.asarray(x[:5]), axis=1))
    assert not np.signbit(found[4])
    assert_allclose(found[5:], list(map(math.fsum, x[5:])), 2.3e-16)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "axis"), [((5, 4), 0), ((3, 3, 3), 1), ((1, 6, 40), 2), ((9000, 1, 9), 2)], ids=str
)
def test_one_update_in_each_line(rng, shape, axis):
    """As in the gradient of a loss that picks a label's score."""
    lines = (*shape[:axis], 1, *shape[axis + 1 :])
    labels, x = rng.integers(-shape[axis], shape[axis], lines), rng.normal(size=shape)
    picked = np.zeros(shape)
    np.put_along_axis(picked, labels, 1, axis)

    def loss(x, labels, weight):
        return xp.sum(xp.take_along_axis(x, labels, axis=axis)) + sum(xp.sum(x * x) for _ in weight)

    assert_array_equal(jit(grad(loss))(x, labels, ()), picked)
    assert_array_equal(jit(grad(loss))(x, labels, (1,)), picked + 2 * x)
    labels.flat[-1] = 99
    with pytest.raises(gradwire.InvalidArgumentError, match="99"):
        np.asarray(jit(grad(loss))(x, labels, ()))


@pytest.mark.slow
def test_assigning_to_one_place_in_each_line(rng):
    def assigned(xp, x, at, values):
        x = x.copy()
        x[xp.arange(2)[None], xp.arange(3)[:, None], at] = values
        x[xp.arange(2)[:, None], at.T - 1, xp.arange(3)] = -values.T
        return x

    given = rng.normal(size=(2, 3, 3)), rng.integers(0, 3, (3, 2)), rng.normal(size=(3, 2))
    assert_array_equal(jit(lambda *given: assigned(xp, *given))(*given), assigned(np, *given))


@pytest.mark.parametrize(
    "parts",
    [
        [(6, 7), (0, 2), (3, 5)],
        pytest.param([(0, 3), (6, 9), (3, 6)], marks=pytest.mark.slow),
        pytest.param([(0, 3), (5, 8), (2, 6), (8, 9)], marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_the_gradients_of_columns_lie_side_by_side(parts):
    """Those that no slice has are not used, so their infinite derivatives do not count."""
    counts = np.zeros((20, 9))
    for k, part in enumerate(parts, 1):
        counts[:, slice(*part)] += k

    def f(x):
        return sum(k * xp.sum(xp.sqrt(x)[:, slice(*part)]) for k, part in enumerate(parts, 1))

    assert_array_equal(jit(grad(f))(np.where(counts, 4.0, 0)), counts / 4)


@pytest.mark.slow
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_search_of_any_length_puts_nan_last(rng, side):
    numbers = [-np.inf, -1, -0.0, 0, 1, 2, np.inf, np.nan]
    for length in (1, 2, 3, 4, 5, 16, 17, 63):
        table, values = np.sort(rng.choice(numbers, length)), rng.choice([*numbers, 0.5], (7, 9))
        found = xp.searchsorted(xp.asarray(table), xp.asarray(values), side=side)
        assert_array_equal(found, np.searchsorted(table, values, side), strict=True)


@pytest.mark.parametrize("size", [70_000, pytest.param(99, marks=pytest.mark.slow)])
def test_a_fused_power_of_integers_refuses_a_negative_exponent(size):
    """Nothing reads what its check gives."""
    x, y = np.full(70_000, 2), np.ones(70_000, int)
    f = jit(lambda x, y: xp.sum(x * x) + xp.sum((x[:size] + 1) ** y[:size]))
    assert f(x, y) == 4 * len(x) + 3 * size
    y[77] = -1
    with pytest.raises(gradwire.InvalidArgumentError, match="raised to the power -1"):
        np.asarray(f(x, y))


@pytest.mark.parametrize(
    ("size", "steps", "fuses"), [(20_000, 20, 1), (20_000, 3, 0), (999, 300, 0)]
)
def test_many_kernels_of_a_middling_size_are_fused(size, steps, fuses):
    def f(x):
        return sum(x * k for k in range(2, steps + 2))

    assert ("fused" in gradwire.explain(f)(np.zeros(size))) == fuses
