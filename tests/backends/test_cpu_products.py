"""The CPU's matrix products, on every path through their kernel and with each processor's tiles."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp
from gradwire_service.backends.cpu.linalg import products
from gradwire_service.backends.cpu.threads import Threads
from gradwire_service.backends.llvm import jit
from support.servers import KERNELS

SIZES = [1, 2, 5, 6, 8, 13, 16, 17, 33, 64, 100, 331]


@pytest.fixture(scope="module")
def threads():
    jit.folder = KERNELS / "cpu"
    return Threads(3)


def strided(rng, dtype, *shape):
    """Small integers with a random layout, in a larger array of NaN. It gives both."""
    order = rng.permutation(len(shape))
    steps = rng.choice([1, 1, 1, 1, 2, -1], len(shape))
    whole = np.full([abs(steps[k]) * shape[k] + 2 for k in order], np.nan, dtype)
    inner = whole.transpose(np.argsort(order))[(slice(1, -1),) * len(shape)]
    x = inner[tuple(slice(None, None, step) for step in steps)]
    x[...] = rng.integers(-9, 9, shape)
    return x, whole


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("lanes", [8, pytest.param(16, marks=pytest.mark.slow)])
def test_any_sizes_and_strides_give_the_product(threads, monkeypatch, rng, dtype, lanes):
    monkeypatch.setattr(jit, "widest_lanes", lambda: lanes)
    for _ in range(400):
        batch, (rows, terms, columns) = (
            [(), (), (3,), (2, 2)][rng.integers(4)],
            rng.choice(SIZES, 3),
        )
        x, y = strided(rng, dtype, *batch, rows, terms)[0], strided(rng, dtype, terms, columns)[0]
        (out, whole), subtracts = strided(rng, dtype, *batch, rows, columns), rng.random() < 0.5
        expected = out - x @ y if subtracts else x @ y
        products.multiply(threads, x, y, out, subtracts)
        assert_array_equal(out, expected)
        assert np.isnan(whole).sum() == whole.size - out.size


@pytest.mark.parametrize(
    ("rows", "terms", "columns"),
    [
        (300, 700, 500),
        (20, 30_001, 24),
        (1, 300_007, 1),
        (900, 5000, 1),
        (1, 2100, 700),
        (7, 900, 901),
    ],
)
def test_no_bit_depends_on_the_number_of_threads(threads, rng, rows, terms, columns):
    x, y = rng.random((rows, terms), np.float32), rng.random((terms, columns), np.float32)
    found = [np.empty((rows, columns), np.float32) for _ in range(3)]
    for each, out in zip((Threads(1), threads, Threads(16)), found, strict=True):
        products.multiply(each, x, y, out)
        assert_array_equal(out, found[0])
    assert_allclose(found[0], x.astype(float) @ y, rtol=2e-6)


@pytest.mark.parametrize("lanes", [8, pytest.param(16, marks=pytest.mark.slow)])
def test_any_sizes_and_strides_give_the_solution(threads, monkeypatch, rng, lanes):
    monkeypatch.setattr(jit, "widest_lanes", lambda: lanes)
    for _ in range(200):
        batch, (rows, columns) = [(), (), (3,)][rng.integers(3)], rng.choice(SIZES, 2)
        (x, _), (y, whole) = (strided(rng, float, *batch, rows, n) for n in (rows, columns))
        (lower, unit), expected, eye = (
            (rng.random(2) < 0.5).tolist(),
            y.copy(),
            np.eye(rows, dtype=bool),
        )
        x[..., eye] = np.nan if unit else 4
        read = np.tri(rows, dtype=bool) if lower else np.tri(rows, dtype=bool).T
        y[...] = np.where(read, np.where(eye & unit, 1, x), 0) @ expected
        x[..., ~read] = np.nan
        products.substitute(threads, x, y, lower, unit)
        assert_array_equal(y, expected)
        assert np.isnan(whole).sum() == whole.size - y.size


def test_an_infinity_spoils_only_its_own_row_and_column(threads):
    x, y, out = np.ones((7, 5)), np.ones((5, 11)), np.empty((7, 11))
    x[-1, -1] = y[-1, -1] = np.inf
    products.multiply(threads, x, y, out)
    assert (out[:-1, :-1] == 5).all()
    assert np.isposinf(out[-1]).all()
    assert np.isposinf(out[:, -1]).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("bad", [None, (3, 0), (3, 36)])
def test_a_row_that_is_not_used_may_have_nan_anywhere(remote, rng, dtype, bad):
    x, w = (rng.integers(-9, 9, shape).astype(dtype) for shape in [(40, 37), (37, 27)])
    used = np.arange(40)[:, None] != 3
    expected = (x * used).T @ np.ones((40, 27))
    if bad:
        x[bad] = np.nan
    with gradwire.default_device(remote):
        found = gradwire.grad(lambda w: xp.sum(xp.where(used, xp.asarray(x) @ w, 0)))(w)
        assert_array_equal(found, expected)
