"""float32 functions inside a sum of 16 million kept elements, beside `jax.jit`.

A gradient is as large as its input, so it stays where it was computed. Exits with 1 if a cell is
slower than JAX's.
"""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import gradwire
import gradwire.array_api as xp
from benchmarks.figures import at_least, digits
from benchmarks.page import publish, table
from benchmarks.summary import note
from benchmarks.timing import medians

SIZE, ROUNDS = 16_000_000, 7
# Each takes an array namespace, its special functions and x. Then comes the range of x.
FUNCTIONS = {
    "exp": (lambda xp, special, x: xp.exp(x), -8, 8),
    "log": (lambda xp, special, x: xp.log(x), 0.01, 100),
    "tanh": (lambda xp, special, x: xp.tanh(x), -4, 4),
    "expit": (lambda xp, special, x: special.expit(x), -8, 8),
    "erf": (lambda xp, special, x: special.erf(x), -3, 3),
    "x ** 1.7": (lambda xp, special, x: x**1.7, 0.01, 10),
}


def total(function, arrays, special, x):
    return arrays.sum(function(arrays, special, x))


def times(remote, function, x):
    """Milliseconds, ours and then JAX's: for the sum, and for the sum with its gradient."""
    ours, theirs = (
        partial(total, function, xp, xp.special),
        partial(total, function, jnp, jax.scipy.special),
    )
    kept, placed = remote.put(x), jnp.asarray(x)
    value, both = gradwire.jit(ours), gradwire.jit(gradwire.value_and_grad(ours))
    jax_value, jax_both = jax.jit(theirs), jax.jit(jax.value_and_grad(theirs))
    np.testing.assert_allclose(both(kept)[1][:999], jax_both(placed)[1][:999], 1e-4, 1e-6)
    np.testing.assert_allclose(value(kept), jax_value(placed), 1e-4, 1e-6 * SIZE)
    calls = [
        lambda: float(value(kept)),
        lambda: float(jax_value(placed)),
        lambda: gradwire.compute(both(kept)),
        lambda: jax.block_until_ready(jax_both(placed)),
    ]
    found = medians(calls, ROUNDS)
    return found[:2], found[2:]


def main(names):
    rng, rows, ratios = np.random.default_rng(0), [], []
    with gradwire.local(device="cpu") as remote:
        for name in names:
            function, low, high = FUNCTIONS[name]
            rows.append([f"`{name}`"])
            x = low + (high - low) * rng.random(SIZE, np.float32)
            for ours, theirs in times(remote, function, x):
                ratios.append(theirs / ours)
                rows[-1] += digits(ours), digits(theirs), at_least(1, ratios[-1])
    header = "Function", "Sum, ms", "JAX, ms", "Speed", "With gradient, ms", "JAX, ms", "Speed"
    publish("functions", table(header, rows))
    note("functions", at_least(1, min(ratios)), "≥ 1")
    return min(ratios) >= 1


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1:] or FUNCTIONS) else 1)
