"""Fused kernels that read rolls, paddings and concatenations, wherever their edges fall."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp
from gradwire import explain, grad, jit, scan

pytestmark = pytest.mark.every_backend


@pytest.fixture(autouse=True)
def default_device(remote):
    with gradwire.default_device(remote):
        yield


def peak_bytes(f, *args):
    peak, unit = explain(f)(*args).split("memory is ")[1].split()[:2]
    assert unit == "MiB,"
    return float(peak) * 2**20


def shifted(xp, x):
    rolls = xp.maximum(xp.roll(x, (3, -1), axis=(0, 1)), xp.roll(x, 41, axis=1))
    column = xp.broadcast_to(x[:, :1], (len(x), 5))
    pieces = xp.concat([x[:, 7:], column, x[::-1, 3:1:-1]], axis=1)
    return xp.minimum(rolls, pieces), xp.maximum(xp.concat([x[2:], x[:2]]), x)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
def test_each_place_is_read_from_the_piece_that_covers_it(rng, dtype):
    x = rng.integers(0, 200, (700, 203)).astype(dtype)
    for got, want in zip(jit(lambda x: shifted(xp, x))(x), shifted(np, x), strict=True):
        assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("shape", [(41, 43, 45), (9000, 5, 4)], ids=str)
def test_the_gradient_of_a_stencil_by_slices_is_its_transpose(rng, shape):
    inner, before, after = slice(1, -1), slice(-2), slice(2, None)
    parts = [(inner, inner, after), (inner, before, inner), (after, inner, before)]
    weights = rng.integers(-9, 9, [n - 2 for n in shape]).astype(float)
    right = np.zeros(shape)
    for part in parts:
        right[part] += weights
    found = jit(grad(lambda u, w: xp.sum(sum(u[part] for part in parts) * w)))(right, weights)
    assert_array_equal(found, right)


@pytest.mark.parametrize("odd", [2.0, np.inf])
def test_a_wide_stencils_gradient_stores_no_tap_and_keeps_each_to_its_place(rng, odd):
    taps, weights = rng.integers(1, 9, (3, 4)) * 1.0, rng.integers(1, 9, (298, 297)) * 1.0
    taps[2, 0] = odd
    parts = {(i, j): np.s_[i : i + 298, j : j + 297] for i, j in np.ndindex(taps.shape)}
    right = np.zeros((300, 300))
    for place, part in parts.items():
        right[part][5:] += taps[place] * weights[5:]

    @grad
    def by_field(u, taps, weights):
        return xp.sum((sum(u[part] * taps[place] for place, part in parts.items()) * weights)[5:])

    assert_array_equal(jit(by_field)(right, taps, weights), right)
    assert peak_bytes(by_field, right, taps, weights) < 6 * right.nbytes


def wave(xp, scan, speed, start):
    def step(fields, _):
        old, u = fields
        new = 2 * u - old + speed * (xp.roll(u, 1, axis=0) + xp.roll(u, -1, axis=1) - 2 * u)
        return (u, new), xp.sum(new[2] ** 2)

    return xp.sum(scan(step, (start, start), None, length=40)[1])


def python_scan(step, carry, _, length):
    ys = []
    for _ in range(length):
        carry, y = step(carry, None)
        ys.append(y)
    return carry, np.array(ys)


def test_a_loops_gradient_saves_a_row_and_not_the_field_that_it_came_from(rng):
    speed, start, direction = 0.1 * rng.random((3, 64, 70))
    by_speed = grad(lambda *args: wave(xp, scan, *args))
    right = wave(np, python_scan, speed + 1e-30j * direction, start).imag * 1e30
    assert_allclose(np.sum(np.asarray(jit(by_speed)(speed, start)) * direction), right, 1e-9)
    assert peak_bytes(by_speed, speed, start) < 1.6 * 40 * start.nbytes
