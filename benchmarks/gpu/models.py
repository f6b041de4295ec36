"""Whole models on a GPU, through the SDK, beside eager PyTorch on the same card in this process.

Words on the command line select models. DEVICE=cpu tries the benchmark itself, with no card.
"""

import os
import sys

import numpy as np

import gradwire
from benchmarks.figures import digits
from benchmarks.models.libraries import with_gradwire, with_torch
from benchmarks.models.zoo import in_dtype, problems
from benchmarks.page import table
from benchmarks.timing import medians

DEVICE = os.getenv("DEVICE", "cuda")


def row(remote, name, problem):
    calls = with_gradwire(remote, *problem), with_torch(*problem, device=DEVICE)
    for got, want in zip(*(call() for call in calls), strict=True):
        # PyTorch's step of training gives its losses as a list.
        np.testing.assert_allclose(
            got.ravel(), want.ravel(), 0, 2e-3 * abs(want).max(), err_msg=name
        )
    ours, theirs = medians(calls, 5)
    return name, digits(ours), digits(theirs), f"{theirs / ours:.2f}"


def main():
    known = problems(np.random.default_rng(0))
    with gradwire.local(device=DEVICE) as remote:
        rows = [
            row(remote, name, in_dtype("float32", *known[name])) for name in sys.argv[1:] or known
        ]
        print(f"float32, on {remote.info()['device']}\n")
    print(table(("Model", "gradwire ms", "PyTorch ms", "Lead"), rows))


if __name__ == "__main__":
    main()
