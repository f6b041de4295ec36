"""A segment logsumexp through the SDK, on kept data, beside PyTorch's and JAX's in this process.

Exits with 1 if PyTorch is faster in any row.
"""

import sys

import jax
import numpy as np
import torch

import gradwire
import gradwire.array_api as xp
from benchmarks.figures import digits
from benchmarks.models.libraries import TORCH
from benchmarks.models.with_jax import JAX
from benchmarks.page import publish, table
from benchmarks.timing import medians

VALUES, LONGEST = 4_000_000, 10_000


def measure(remote, x, ids):
    count = int(ids.max()) + 1
    ours = gradwire.jit(lambda x, ids: xp.segment_logsumexp(x, ids, count))
    jitted = jax.jit(lambda x, ids: JAX.segment_logsumexp(x, ids, count))
    kept, tensors, arrays = (
        (place(x), place(ids))
        for place in (lambda a: xp.asarray(a, device=remote), torch.from_numpy, jax.numpy.asarray)
    )
    calls = [
        lambda: np.asarray(ours(*kept)),
        lambda: TORCH.segment_logsumexp(*tensors, count).numpy(),
        lambda: np.asarray(jitted(*arrays)),
    ]
    np.testing.assert_allclose(calls[0](), calls[1](), 1e-4)
    return medians(calls, 15, pause=0.05)


def main():
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, LONGEST + 1, 4 * VALUES // LONGEST)
    ids, x = np.repeat(np.arange(len(lengths)), lengths)[:VALUES], rng.standard_normal(VALUES)
    with gradwire.local(device="cpu") as remote:
        times = {
            f"{dtype}, ids {order}": measure(remote, x.astype(dtype), each)
            for order, each in (("sorted", ids), ("shuffled", rng.permutation(ids)))
            for dtype in ("float32", "float64")
        }
    rows = [[name, *map(digits, ms), f"{ms[1] / ms[0]:.2f}"] for name, ms in times.items()]
    publish("segments", table(["ms", "gradwire", "PyTorch", "`jax.jit`", "over PyTorch"], rows))
    return all(ours < theirs for ours, theirs, _ in times.values())


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
