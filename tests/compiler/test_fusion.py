"""Seeded random programs, with loops, give the same fused as unfused."""

import os
import re

import numpy as np
import pytest
import scipy.special

import gradwire
import gradwire.array_api as xp
from support import random_models
from support.random_models import GRADWIRE

pytestmark = [pytest.mark.every_backend, pytest.mark.slow]
SEEDS = int(os.getenv("SEEDS", "0"))


def seeds(backend, count):
    """The emulated GPU takes a second to compile each kernel."""
    return range(SEEDS or (count // 12 if backend.startswith("emulated") else count))


def run(client, f, inputs, *, fuses):
    """The results, from a plan that has fused kernels or has none, as expected."""
    with gradwire.default_device(client):
        assert bool(re.search(r"\d\. fused", gradwire.explain(f)(inputs))) == fuses
        return [np.asarray(each) for each in gradwire.jit(f)(inputs)]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_without_sums_every_bit_is_the_same(backend, fused, unfused, dtype):
    for seed in seeds(backend, 36):
        inputs = random_models.arguments(seed, dtype)

        def f(inputs, seed=seed):
            return random_models.values(GRADWIRE, seed, inputs, exact=True)

        for got, expected in zip(
            run(fused, f, inputs, fuses=True), run(unfused, f, inputs, fuses=False), strict=True
        ):
            if backend == "cuda":  # whose pow may differ from the host's in the last bit
                np.testing.assert_allclose(
                    got, expected, 0, 64 * np.finfo(dtype).eps * abs(expected).max()
                )
            else:
                np.testing.assert_array_equal(got, expected, f"seed {seed}", strict=True)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-12)])
@pytest.mark.both_arithmetics
def test_values_and_two_derivatives_agree(backend, fused, unfused, dtype, tolerance):
    for seed in seeds(backend, 24):
        seed += 1000 * (dtype == "float32")
        inputs = random_models.arguments(seed, dtype)

        def f(inputs, seed=seed):
            return random_models.derivatives(GRADWIRE, seed, inputs)

        first, expected = run(fused, f, inputs, fuses=True), run(unfused, f, inputs, fuses=False)
        for got, again, want in zip(
            first, run(fused, f, inputs, fuses=True), expected, strict=True
        ):
            np.testing.assert_array_equal(got, again, f"seed {seed}")
            scale = max(abs(want).max(), abs(expected[0]) / want.size)
            np.testing.assert_allclose(got, want, 0, tolerance * scale, err_msg=f"seed {seed}")


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_lines_with_huge_peaks_alone_and_beside_others(fused, dtype, axis):
    """Such lines take another formula, and a vector that has only such lines another loop."""
    offsets = np.concatenate([np.full(32, -4e3), np.zeros(32), np.resize([5e3, 0, 2], 35)])
    lines = (np.random.default_rng(0).normal(size=(99, 21)) + offsets[:, None]).astype(dtype)

    def f(x):
        def line_sums(x):
            return xp.special.logsumexp(-x, axis=axis)

        return line_sums(x), gradwire.grad(lambda x: xp.sum(line_sums(x)))(x)

    value, gradient = run(fused, f, -np.ascontiguousarray(np.moveaxis(lines, 1, axis)), fuses=True)
    tolerance, exact = 8 * np.finfo(dtype).eps, lines.astype(float)
    np.testing.assert_allclose(value, scipy.special.logsumexp(exact, 1), tolerance)
    shares = -np.moveaxis(gradient, axis, 1)
    np.testing.assert_allclose(shares, scipy.special.softmax(exact, 1), tolerance)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_columns_that_are_whole_kibibytes_apart_and_read_again(fused, rng, dtype):
    """The CPU packs them. These 3,997 fill no whole number of blocks, and some run backward."""
    x, y = rng.uniform(0.9, 1.1, (2, 45, 4096)).astype(dtype)

    def model(L, x, y):
        x, y = x[1:, 3:4000], y[:0:-1, 5:4002]
        peaks = L.min(x + y, axis=0)
        return [L.max(x * peaks - y, axis=0), (x - y) * peaks]

    found = run(fused, lambda given: model(xp, *given), [x, y], fuses=True)
    for got, expected in zip(found, model(np, x, y), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)
