"""Seeded random programs, with loops, agree with JAX in value, gradient and second derivative."""

import os
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import pytest

import gradwire
from support import random_models
from support.random_models import GRADWIRE
from support.servers import serve_fusing

JAX = SimpleNamespace(
    xp=jnp,
    special=jax.scipy.special,
    **{name: getattr(jax.lax, name) for name in ("scan", "while_loop", "stop_gradient")},
    **{name: getattr(jax, name) for name in ("checkpoint", "jvp", "value_and_grad")},
)


@pytest.mark.every_backend
def test_random_programs(backend):
    count = int(os.getenv("SEEDS", 3 if backend == "emulated" else 40))
    with serve_fusing(backend, "always") as server, gradwire.Client(server.url) as remote:
        for seed in range(count):
            inputs = random_models.arguments(seed, "float64")
            with jax.enable_x64():
                expected = jax.jit(lambda x, seed=seed: random_models.derivatives(JAX, seed, x))(
                    inputs
                )
                expected = [np.asarray(each) for each in expected]
            with gradwire.default_device(remote):
                found = gradwire.compute(
                    random_models.derivatives(
                        GRADWIRE, seed, list(map(GRADWIRE.xp.asarray, inputs))
                    )
                )
            for got, want in zip(found, expected, strict=True):
                scale = max(abs(want).max(), abs(expected[0]) / want.size)
                np.testing.assert_allclose(
                    np.asarray(got), want, 0, 1e-10 * scale, err_msg=f"seed {seed}"
                )
