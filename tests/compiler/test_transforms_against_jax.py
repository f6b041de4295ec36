"""Seeded random programs agree with JAX under transforms that are nested in a random order."""

import os
import random
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import pytest

import gradwire
from support import random_models
from support.servers import serve_fusing

NAMES = "vmap", "jacobian", "hessian", "grad", "jvp", "checkpoint"
GRADWIRE = SimpleNamespace(
    **vars(random_models.GRADWIRE) | {name: getattr(gradwire, name) for name in (*NAMES, "cond")}
)
JAX = SimpleNamespace(
    xp=jnp,
    special=jax.scipy.special,
    **{name: getattr(jax.lax, name) for name in ("scan", "while_loop", "stop_gradient", "cond")},
    **{name: getattr(jax, name) for name in NAMES},
)
SIZE = 3


def definite(L, x, y):
    a = x[:, None] * y + y[:, None] ** 2
    return (a + a.T) / 8 + L.xp.sum(a * a) * np.eye(SIZE) + np.diag([1.0, 2.0, 4.0])


def assigned(L, x, index, value):
    if L is JAX:
        return x.at[index].set(value)
    x = x.copy()
    x[index] = value
    return x


def settled(L, x, y):
    """Its number of steps differs between lanes."""
    start = L.stop_gradient(x), L.stop_gradient(y[0])
    end = L.while_loop(lambda c: L.xp.sum(c[0] ** 2) > 0.01, lambda c: (c[0] / 2, c[1] + 1), start)
    return x * end[1]


# Each is a function of two vectors, which gives another.
LAYERS = [
    lambda L, x, y: L.xp.linalg.cholesky(definite(L, x, y)) @ x,
    lambda L, x, y: L.xp.linalg.solve(definite(L, y, y), x),
    lambda L, x, y: L.xp.linalg.eigh(definite(L, x, y))[1] ** 2 @ y,
    lambda L, x, y: L.xp.linalg.slogdet(definite(L, y, x))[1] * x,
    lambda L, x, y: x[L.xp.argsort(y)] * y[L.xp.argmax(x)],
    lambda L, x, y: assigned(L, x, L.xp.argmin(y), L.xp.sum(x * y)),
    lambda L, x, y: L.xp.concat([L.xp.roll(x, 1)[:2], y[:1] * x[2:]]),
    settled,
]


def model(L, pick):
    seed, layers = pick.random(), pick.choices(LAYERS, k=2)

    def f(x, y):
        x = L.xp.tanh(layers[0](L, x, y))
        writer = random_models.Writer(L, seed, [y, x[:, None] * y, x], exact=False)
        return layers[1](L, x * L.xp.tanh(L.xp.mean(writer.run(4))) + x, y)

    return f


def transformed(L, pick, f, name):
    """A function of two vectors again. Weights that all differ fold away any new axes."""

    def folded(x):
        weights = np.cos(np.arange(x.size) + 1.0).reshape(-1, SIZE)
        return L.xp.sum(x.reshape(-1, SIZE) * weights, axis=0)

    k, axes = pick.randrange(2), pick.choice([(0, 0), (1, None), (None, 0), (-1, 0)])
    other = model(L, pick) if pick.random() < 0.3 else lambda x, y: L.xp.sin(x) * y
    out_axis = pick.randrange(2)

    def mapped(*args):
        scales = np.array([1.0, -0.7, 0.4, 1.3])[:, None]
        lanes = [
            x if k is None else L.xp.moveaxis(x * scales, 0, k)
            for x, k in zip(args, axes, strict=True)
        ]
        return folded(L.vmap(f, axes, out_axis)(*lanes))

    return {
        "vmap": mapped,
        "cond": lambda x, y: L.cond(x[k] > 0.1 * y[0], f, other, x, y),
        "jacobian": lambda x, y: folded(L.jacobian(f, k)(x, y)),
        "jacobian by rows": lambda x, y: folded(L.jacobian(lambda *a: f(*a)[1:], k)(x, y)),
        "hessian": lambda x, y: folded(L.hessian(lambda *a: L.xp.sum(f(*a) ** 2), k)(x, y)),
        "grad": L.grad(lambda x, y: L.xp.sum(f(x, y) * y), k),
        "jvp": lambda x, y: L.jvp(f, (x, y), (y, x))[1],
        "scan": lambda x, y: L.scan(lambda c, s: (L.xp.tanh(f(c, y * s)), None), x, y[:2])[0],
    }[name]


ORDERS = {"hessian": 2, "jacobian": 1, "jacobian by rows": 1, "grad": 1, "jvp": 1}


def program(L, seed):
    pick, names = random.Random(seed), ["hessian"] * 2
    while sum(ORDERS.get(name, 0) for name in names) > 2:
        names = pick.choices([*ORDERS, "scan", *["vmap", "cond"] * 3], k=pick.randint(3, 4))
    f = model(L, pick)
    for name in names:
        f = transformed(L, pick, f, name)
    return f, names


@pytest.mark.every_backend
def test_random_programs_under_nested_transforms(backend):
    count, first = (
        int(os.getenv("SEEDS", 2 if backend == "emulated" else 12)),
        int(os.getenv("SEED", 0)),
    )
    with serve_fusing(backend, "always") as server, gradwire.Client(server.url) as remote:
        for seed in range(first, first + count):
            inputs = np.random.default_rng(seed).normal(size=(2, SIZE))
            with jax.enable_x64():
                expected = np.asarray(jax.jit(program(JAX, seed)[0])(*inputs))
            f, names = program(GRADWIRE, seed)
            with gradwire.default_device(remote):
                found = gradwire.jit(f)(*inputs).numpy()
            tolerance = 1e-9 * max(abs(expected).max(), 1e-3)
            assert np.isfinite(expected).all(), f"seed {seed}"
            np.testing.assert_allclose(found, expected, 0, tolerance, err_msg=f"{seed}: {names}")
