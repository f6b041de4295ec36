"""How time and memory grow at ten times the size. Reads the peak from /proc, so it needs Linux.

python -m benchmarks.kernels.growth [WORD ...], such as: cumprod_grad rows
"""

import ctypes
import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.figures import at_most, digits
from benchmarks.kernels.cases import (
    DIAG_OF_MATRIX,
    DIAG_OF_VECTOR,
    HEADING,
    KERNELS,
    OUT_GRAD,
    Problem,
    with_gradients,
)
from benchmarks.kernels.in_process import gradwire
from benchmarks.kernels.references import checker
from benchmarks.page import table
from benchmarks.selection import note, report, selected
from benchmarks.timing import medians

ROUNDS = 5
FACTOR, MOST_GROWTH = 10, 12
SIDE = 4096  # a float32 matrix of 64 MiB, so that the smaller size is out of the caches too
HUGE_PAGE_MIB = 2  # the peak moves in steps of this, so any less counts as one
CHECKED_LINES = 16
PERIOD = 1_000_003  # a prime, so that no two lines are alike

CASES = with_gradients(
    [
        replace(case, shape=(SIDE,) * len(case.shape))
        for case in (*KERNELS, DIAG_OF_VECTOR, DIAG_OF_MATRIX)
    ]
)


def repeating(draw):
    """Drawing every element would take longer than the measurement."""
    return lambda rng, shape: np.resize(draw(rng, (PERIOD,)).astype(np.float32), shape)


def grown(case):
    """The lines get longer, since that is where a cost beyond linear would hide."""
    if case.op == "diag":
        return replace(case, shape=tuple(round(side * FACTOR**0.5) for side in case.shape))
    return replace(case, shape=(SIDE * FACTOR, SIDE) if case.axis == 0 else (SIDE, SIDE * FACTOR))


def is_right(problem, result):
    """Checks the last few lines, as a float64 reference for them all would take gigabytes."""

    def last(array):
        if problem.op == "diag":
            return array[(slice(-CHECKED_LINES, None),) * array.ndim]
        return array[..., -CHECKED_LINES:] if problem.axis == 0 else array[-CHECKED_LINES:]

    sample = Problem(problem.op, problem.axis, *map(last, problem.tensors.values()))
    return checker(sample)(last(result))


def mebibytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def peak_growth(call):
    """In MiB, with the result. `call` must keep no idle buffers, or they would hide it."""
    ctypes.CDLL(None).malloc_trim(0)  # or scratch space could reuse resident pages unseen
    Path("/proc/self/clear_refs").write_text("5")
    before = mebibytes("VmRSS")
    result = call()
    return mebibytes("VmHWM") - before, result


def measured(case):
    problem = replace(case, draw=repeating(case.draw)).problem(repeating(OUT_GRAD))
    call = gradwire(problem, idle_bytes=0)
    call()  # compiling takes memory too
    memory, result = peak_growth(call)
    assert memory > result.nbytes / 2**20 - HUGE_PAGE_MIB, "the peak leaves out the result"
    if not is_right(problem, result):
        sys.exit(f"gradwire's result is wrong: {case.label}, of shape {case.shape}")
    del call, result
    return gradwire(problem), max(memory, 0)


def row(case):
    calls, memory = zip(measured(case), measured(grown(case)), strict=True)
    times = medians(calls, ROUNDS)
    if case.label == "logsumexp rows float32":
        note("growth", at_most(MOST_GROWTH, times[1] / times[0]), f"≤ {MOST_GROWTH}")
    small, large = np.maximum(memory, HUGE_PAGE_MIB)
    return (
        *case.heading,
        " → ".join(map(digits, times)),
        at_most(MOST_GROWTH, times[1] / times[0]),
        " → ".join(f"{each:.0f}" for each in memory),
        at_most(MOST_GROWTH, large / small),
    )


if __name__ == "__main__":
    header = *HEADING, "Time", "Growth", "Memory, MiB", "Growth"
    report("growth", table(header, map(row, selected(CASES))))
