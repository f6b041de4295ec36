"""Whole models on a GPU, through the SDK, beside jax.jit and torch.compile on the same card.

Words on the command line select models. The exit status is 1 if a target is missed.
"""

import statistics
import sys
from functools import partial

import numpy as np

import gradwire
from benchmarks.figures import at_least, digits
from benchmarks.gpu.peers import DEVICE, HAS_JAX, NOTE, attempt, print_table
from benchmarks.models import science, zoo
from benchmarks.models.libraries import with_gradwire, with_torch
from benchmarks.timing import medians

ZOO, SCIENCE = (each.problems(np.random.default_rng(0)) for each in (zoo, science))
PEERS = "`jax.jit`", "`torch.compile`", "PyTorch"
UNROLLED = "hmm", "garch"  # torch.compile would unroll their thousands of steps
MEAN_TARGET, LEAST_TARGET = 2, 1  # for the lead over the fastest peer


def peers(name):
    """Each makes a call of a problem. The models of science are written for JAX alone."""
    if HAS_JAX:
        from benchmarks.models.with_jax import with_jax

        yield PEERS[0], with_jax
    if name in ZOO and name not in UNROLLED:
        yield PEERS[1], partial(with_torch, compiled=True, device=DEVICE)
    if name in ZOO:
        yield PEERS[2], partial(with_torch, device=DEVICE)


def first_call(contender, problem):
    call = contender(*problem)
    return call, call()


def measure(remote, name):
    """Our milliseconds, and those of each peer that ran. All the results must agree."""
    dtype, tolerance = ("float32", 2e-3) if name in ZOO else ("float64", 1e-9)
    problem = zoo.in_dtype(dtype, *(ZOO | SCIENCE)[name])
    (ours, found), calls = first_call(partial(with_gradwire, remote), problem), {}
    for peer, contender in peers(name):
        if made := attempt(peer, partial(first_call, contender, problem)):
            calls[peer], expected = made
            # PyTorch's step of training gives its losses as a list.
            for got, want in zip(map(np.ravel, found), map(np.ravel, expected), strict=True):
                np.testing.assert_allclose(got, want, 0, tolerance * abs(want).max(), err_msg=name)
    own, *times = medians([ours, *calls.values()], 5)
    return own, dict(zip(calls, times, strict=True))


def rows(remote, leads):
    for name in sys.argv[1:] or ZOO | SCIENCE:
        own, times = measure(remote, name)
        leads += [min(times.values()) / own] if times else []
        cells = (digits(times[peer]) if peer in times else "" for peer in PEERS)
        yield name, digits(own), *cells, at_least(LEAST_TARGET, leads[-1]) if times else ""


def main():
    leads = []
    with gradwire.local(device=DEVICE) as remote:
        print(
            f"Milliseconds on {remote.info()['device']}: float32, but float64 for science.{NOTE}\n"
        )
        print_table(("Model", "gradwire", *PEERS, "Lead"), rows(remote, leads))
    if not leads:
        return "No peer ran."
    mean = statistics.geometric_mean(leads)
    print(f"\nThe mean lead is {at_least(MEAN_TARGET, mean)}, and its target is {MEAN_TARGET}.")
    return mean < MEAN_TARGET or min(leads) < LEAST_TARGET


if __name__ == "__main__":
    sys.exit(main())
