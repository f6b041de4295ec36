"""A whole sampler beside the same code in jax.jit, and vmap beside batching by hand.

Exits with 1 if vmap takes over 1.2 times as long.
"""

import importlib.util
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np

import gradwire
import gradwire.array_api as xp
from benchmarks.figures import at_most, digits
from benchmarks.page import publish, table
from benchmarks.summary import note
from benchmarks.timing import medians
from benchmarks.uncached import uncached_server

jax.config.update("jax_enable_x64", True)

EXAMPLE = Path(__file__).parents[2] / "examples" / "eight_schools.py"
VMAP_TARGET = 1.2
CHAINS, DAYS = 512, 1000


def sampler(**replaced):
    """The example's own function, with other libraries under the names that it imports."""
    spec = importlib.util.spec_from_file_location(EXAMPLE.stem, EXAMPLE)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    vars(module).update(replaced)
    return module.advance.__wrapped__


def first_call(call):
    started = time.perf_counter()
    return call(), (time.perf_counter() - started) * 1e3


def time_sampler(remote, count):
    transforms = SimpleNamespace(grad=jax.grad, vmap=jax.vmap, scan=jax.lax.scan)
    ours = gradwire.jit(sampler())
    theirs = jax.jit(sampler(gradwire=transforms, xp=jax.numpy, random=jax.random))
    start = np.zeros((count, 10))
    kept, key, jax_key = remote.put(start), gradwire.random.key(0), jax.random.key(0)
    calls = [lambda: ours(kept, key)[1], lambda: theirs(start, jax_key)[1].block_until_ready()]
    states, firsts = zip(*map(first_call, calls), strict=True)
    # Both draw the same numbers, so the chains agree until rounding errors have grown.
    np.testing.assert_allclose(*(np.asarray(each[:5]) for each in states), atol=1e-6)
    times = medians(calls, 15, pause=0.05)
    return [count, *map(digits, times), f"{times[1] / times[0]:.2f}", *map(digits, firsts)]


def garch(theta, returns):
    """The log-likelihood of GARCH(1, 1), for one chain's four parameters."""
    mean, floor, shock, memory = theta[0], *(xp.special.expit(theta[k]) for k in (1, 2, 3))

    def advance(variance, r):
        square = (r - mean) ** 2
        return floor + shock * square + memory * variance, xp.log(variance) + square / variance

    return -xp.sum(gradwire.scan(advance, 1.0, returns)[1]) / 2


def garch_by_hand(theta, returns):
    """The same for a row of parameters for each chain."""
    mean, floor, shock, memory = theta[:, 0], *(xp.special.expit(theta[:, k]) for k in (1, 2, 3))

    def advance(variance, r):
        square = (r - mean) ** 2
        return floor + shock * square + memory * variance, xp.log(variance) + square / variance

    return -xp.sum(gradwire.scan(advance, xp.ones(len(theta)), returns)[1], axis=0) / 2


def with_gradient_by_hand(theta, returns):
    def total(theta):
        return xp.sum(values := garch_by_hand(theta, returns)), values

    gradient, values = gradwire.grad(total, has_aux=True)(theta)
    return values, gradient


def time_vmap(remote, one, by_hand):
    rng = np.random.default_rng(0)
    theta, returns = remote.put(rng.normal(size=(CHAINS, 4))), remote.put(rng.normal(size=DAYS))
    functions = map(gradwire.jit, (gradwire.vmap(one, in_axes=(0, None)), by_hand))
    calls = [lambda f=f: f(theta, returns) for f in functions]
    for found, expected in zip(calls[0](), calls[1](), strict=True):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), 1e-10, 1e-10)
    return medians(calls, 31)


def main():
    cases = {
        "value": (lambda *args: [garch(*args)], lambda *args: [garch_by_hand(*args)]),
        "value and gradient": (gradwire.value_and_grad(garch), with_gradient_by_hand),
    }
    samplers = []
    for count in (64, 1024):
        with uncached_server() as remote:
            samplers.append(time_sampler(remote, count))
    with uncached_server() as remote:
        times = {name: time_vmap(remote, *pair) for name, pair in cases.items()}
    header = "Chains", "gradwire", "`jax.jit`", "lead", "first call", "JAX's first"
    publish("sampler", table(header, samplers))
    target = f"≤ {VMAP_TARGET}"
    rows = [
        [name, *map(digits, ms), at_most(VMAP_TARGET, ms[0] / ms[1]), target]
        for name, ms in times.items()
    ]
    publish("vmap", table(["GARCH", "`vmap`", "by hand", "ratio", "Target"], rows))
    worst = max(mapped / by_hand for mapped, by_hand in times.values())
    note("vmap", at_most(VMAP_TARGET, worst), target)
    return worst <= VMAP_TARGET


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
