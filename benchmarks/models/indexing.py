"""Loops that index one element at a step, and stencils. Exits with 1 on a missed target."""

import sys

import numpy as np

import gradwire
import gradwire.array_api as xp
from benchmarks.figures import at_most, digits
from benchmarks.page import publish, table
from benchmarks.timing import medians

STEPS, SMALL, LARGE, ROUNDS = 1000, 1000, 10**6, 15
MOST = 1.5  # times the small loop and one copy together


def count_on(x):
    def step(x, i):
        x[i] = x[i - 1] + 1
        return x, None

    return gradwire.scan(step, x, xp.arange(STEPS))[0]


def reads(x):
    return gradwire.scan(lambda total, i: (total + x[i] ** 2, None), 0.0, xp.arange(STEPS))[0]


def by_rolls(u):
    return sum(xp.roll(u, shift, axis=axis) for shift in (1, -1) for axis in (0, 1)) - 4 * u


def by_slices(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def call(f, x):
    jitted = gradwire.jit(f)
    return lambda: gradwire.compute(jitted(x))


def main():
    rng, rows, missed = np.random.default_rng(0), [], False
    with gradwire.local() as remote, gradwire.default_device(remote):
        small, large = (remote.put(rng.random(size)) for size in (SMALL, LARGE))
        loops = {
            "`x[i] = x[i - 1] + 1`": count_on,
            "the gradient of `x[i] ** 2`": gradwire.grad(reads),
        }
        for name, f in loops.items():
            calls = (
                call(f, small),
                call(f, large),
                call(xp.negative, small),
                call(xp.negative, large),
            )
            short, long, no_copy, one_copy = medians(calls, ROUNDS)
            copy = one_copy - no_copy
            missed |= (ratio := long / (short + copy)) > MOST
            times = (digits(each) for each in (short, long, copy))
            rows.append([name, *times, at_most(MOST, ratio), MOST])
        header = "1,000 steps of", "1,000 elements, ms", "A million, ms", "One copy, ms"
        publish("indexing", table([*header, "A million ÷ the other two", "Target"], rows))
        grid = remote.put(rng.random((2000, 2000)))
        stencils = {
            "by `roll`": by_rolls,
            "by slices": by_slices,
            "one copy, to compare": xp.negative,
        }
        taken = medians([call(f, grid) for f in stencils.values()], ROUNDS)
        rows = [[name, digits(each)] for name, each in zip(stencils, taken, strict=True)]
        publish("stencils", table(["A five-point stencil on 2000 by 2000", "ms"], rows))
    return missed


if __name__ == "__main__":
    sys.exit(main())
