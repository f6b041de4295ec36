"""diag and its gradient, in both directions, beside the peers and beside writing a fresh result.

python benchmarks/diag.py [WORD ...], such as: diag_grad matrix
"""

from functools import partial

import numpy as np
import torch

from cases import DIAG_OF_MATRIX, DIAG_OF_VECTOR, HEADING, in_dtypes, with_gradients
from figures import at_most, digits
from in_process import gradwire
from libraries import with_paddle, with_torch
from page import table
from race import race
from selection import report, selected

ROUNDS = 9
MOST_OVER_FRESH = 1.2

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


def row(case):
    shape = case.shape if case.gradient else case.out_shape
    fills = {
        "one_thread": partial(np.full, shape, 0, case.dtype),
        "all_threads": partial(torch.full, shape, 0, dtype=getattr(torch, case.dtype)),
    }
    result = race(case, ROUNDS, LIBRARIES, **fills)
    fresh = min(result.times[name] for name in fills)
    ratio = at_most(MOST_OVER_FRESH, result.ours / fresh)
    kind = "matrix" if len(shape) == 2 else "vector"
    return *case.heading, kind, *result.cells(LIBRARIES), digits(fresh), ratio


if __name__ == "__main__":
    header = *HEADING, "Result", *LIBRARIES, "Fresh result", "÷ fresh result"
    report("diag", table(header, map(row, selected(CASES))))
