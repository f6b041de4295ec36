"""Seeded random programs that index, assign, join and roll agree with NumPy, fused or not."""

import functools
import os

import numpy as np
import pytest

import gradwire
from support import random_indexing
from support.random_indexing import GRADWIRE, NUMPY
from support.servers import serve_fusing

pytestmark = pytest.mark.every_backend
SEEDS = range(*map(int, os.environ["SEEDS"].split(":"))) if "SEEDS" in os.environ else None


@pytest.fixture(scope="module", params=["never", pytest.param("always", marks=pytest.mark.slow)])
def seeds(request, backend):
    """Fewer where each takes longer to compile."""
    count = {"never": 24, "always": 24}[request.param] if backend == "cpu" else 5
    with (
        serve_fusing(backend, request.param) as server,
        gradwire.Client(server.url) as client,
        gradwire.default_device(client),
    ):
        yield SEEDS or range(count)
        assert "Traceback" not in server.log


def test_values_are_numpys(seeds):
    for seed in seeds:
        dtype = ["float64", "float32", "int64", "complex128"][seed % 4]
        inputs = random_indexing.arguments(seed, dtype)
        found = gradwire.jit(functools.partial(random_indexing.values, GRADWIRE, seed))(*inputs)
        for got, want in zip(found, random_indexing.values(NUMPY, seed, *inputs), strict=True):
            np.testing.assert_array_equal(got, want, f"seed {seed}", strict=True)


def test_both_modes_give_the_derivative_of_a_complex_step(seeds):
    for seed in seeds:
        x, y, indices = random_indexing.arguments(seed)
        dx, dy = np.random.default_rng(seed).integers(-2, 3, (2, *x.shape)).astype(float)
        want = random_indexing.loss(NUMPY, seed, x + 1j * dx, y + 1j * dy, indices).imag

        def f(x, y, indices=indices, seed=seed):
            return random_indexing.loss(GRADWIRE, seed, x, y, gradwire.array_api.asarray(indices))

        by_x, by_y = map(np.asarray, gradwire.grad(f, (0, 1))(x, y))
        assert np.sum(by_x * dx + by_y * dy) == want, f"seed {seed}"
        assert float(gradwire.jvp(f, (x, y), (dx, dy))[1]) == want, f"seed {seed}"
