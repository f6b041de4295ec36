"""diag and its gradient, in both directions, beside the peers and beside writing a fresh result.

python -m benchmarks.kernels.diag [WORD ...], such as: diag_grad matrix
"""

import math
from functools import partial

import numpy as np
import torch

from benchmarks.figures import at_least, at_most
from benchmarks.kernels.cases import (
    DIAG_OF_MATRIX,
    DIAG_OF_VECTOR,
    HEADING,
    in_dtypes,
    with_gradients,
)
from benchmarks.kernels.in_process import gradwire
from benchmarks.kernels.libraries import with_paddle, with_torch
from benchmarks.kernels.race import race
from benchmarks.page import table
from benchmarks.selection import note, report, selected
from gradwire_service.buffers import BufferPool

ROUNDS = 21
MOST_OVER_FILL, LEAST_SPEEDUP = 1.2, 1

CASES = in_dtypes(with_gradients([DIAG_OF_VECTOR, DIAG_OF_MATRIX]), "float32", "float64")


def with_numpy(problem):
    """Each direction is the other's gradient. NumPy gives a matrix's diagonal as a view."""
    source = problem.out_grad if problem.gradient else problem.x
    return partial(np.diag, source) if source.ndim == 1 else lambda: np.diag(source).copy()


LIBRARIES = {
    "gradwire": gradwire,
    "NumPy": with_numpy,
    "PyTorch": with_torch,
    "Paddle": with_paddle,
}


def fill_new_pages(size):
    BufferPool(idle_limit=0).take(size).fill(0)


def measure(case):
    """The row of the table, and the speed-up over NumPy if the result is a matrix."""
    shape = case.shape if case.gradient else case.out_shape
    size = math.prod(shape) * np.dtype(case.dtype).itemsize
    result = race(
        case,
        ROUNDS,
        LIBRARIES,
        new_pages=partial(fill_new_pages, size),
        one_thread=partial(np.full, shape, 0, case.dtype),
        all_threads=partial(torch.full, shape, 0, dtype=getattr(torch, case.dtype)),
    )
    fills = result.times["new_pages"], min(result.times["one_thread"], result.times["all_threads"])
    cells = *result.cells(LIBRARIES), *(at_most(MOST_OVER_FILL, result.ours / ms) for ms in fills)
    speedup = result.times["NumPy"] / result.ours
    kind = "matrix" if len(shape) == 2 else "vector"
    row = *case.heading, kind, *cells, at_least(LEAST_SPEEDUP, speedup)
    return row, speedup if kind == "matrix" else math.inf


if __name__ == "__main__":
    rows, speedups = zip(*map(measure, selected(CASES)), strict=True)
    header = *HEADING, "Result", *LIBRARIES, "÷ fresh fill", "÷ reused fill", "Speed-up over NumPy"
    report("diag", table(header, rows))
    note("diag", at_least(LEAST_SPEEDUP, min(speedups)), f"≥ {LEAST_SPEEDUP}")
