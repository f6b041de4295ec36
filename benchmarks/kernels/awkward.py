"""Awkward shapes, values and dtypes, beside each op's plain case and beside the peers.

python -m benchmarks.kernels.awkward [WORD ...], such as: cumprod_grad underflow
"""

import math
from dataclasses import replace

import numpy as np

from benchmarks.figures import at_most
from benchmarks.kernels.cases import (
    CUMPROD,
    DIGAMMA,
    ERFINV,
    HEADING,
    LOGSUMEXP,
    PLAIN,
    in_dtypes,
    uniform,
    with_gradients,
)
from benchmarks.kernels.in_process import gradwire
from benchmarks.kernels.libraries import LIBRARIES
from benchmarks.kernels.race import race
from benchmarks.page import table
from benchmarks.selection import report, selected

ROUNDS = 5
MOST_OVER_PLAIN, MOST_OVER_PEER = 4, 1.5

ONE_LINE = {"note": "one line of 4 million", "shape": (1 << 22,), "axis": 0}
PAIRS = {"note": "2 million lines of 2", "shape": (1 << 21, 2), "axis": 1}
MIDDLE_AXIS = {"note": "middle axis", "shape": (128, 256, 128), "axis": 1}
SEVERAL_AXES = {"note": "several axes", "shape": (128, 256, 128), "axis": (0, 2)}


def between_poles(rng, shape):
    return rng.uniform(0.001, 0.999, shape) - rng.integers(1, 21, shape)


def tails(rng, shape):
    return rng.choice([-1, 1], shape) * (1 - 10 ** rng.uniform(-7, -2, shape))


def padded(rng, shape):
    rows, columns = shape
    lengths = rng.integers(1, columns, (rows, 1))
    return np.where(np.arange(columns) < lengths, LOGSUMEXP.draw(rng, shape), -np.inf)


def half_the_rows_masked(rng, shape):
    return np.where(rng.random((shape[0], 1)) < 0.5, LOGSUMEXP.draw(rng, shape), -np.inf)


def with_zeros(rng, shape):
    return np.where(rng.random(shape) < 0.001, 0, CUMPROD.draw(rng, shape))


CASES = with_gradients(
    [
        replace(DIGAMMA, note="negative", draw=between_poles),
        replace(ERFINV, note="tails", draw=tails),
        replace(LOGSUMEXP, **ONE_LINE),
        replace(LOGSUMEXP, **PAIRS),
        replace(LOGSUMEXP, **MIDDLE_AXIS),
        replace(LOGSUMEXP, **SEVERAL_AXES),
        replace(LOGSUMEXP, note="partly masked rows", draw=padded),
        replace(LOGSUMEXP, note="wholly masked rows", draw=half_the_rows_masked),
        replace(CUMPROD, **ONE_LINE, draw=uniform(0.999, 1.001)),
        replace(CUMPROD, **PAIRS),
        replace(CUMPROD, **MIDDLE_AXIS),
        replace(CUMPROD, note="zeros", draw=with_zeros),
        replace(CUMPROD, note="underflow", draw=uniform(0.1, 0.9)),
        *in_dtypes(PLAIN.values(), "float16", "bfloat16"),
    ]
)


def main():
    cases, rows, misses = selected(CASES), [], 0
    for case in cases:
        plain = replace(PLAIN[case.op], gradient=case.gradient)
        result = race(case, ROUNDS, plain=gradwire(plain.problem()))
        elements = math.prod(case.shape) / math.prod(plain.shape)
        over_plain, over_peer = result.ours / result.times["plain"] / elements, 1 / result.speedup
        ratios = at_most(MOST_OVER_PLAIN, over_plain), at_most(MOST_OVER_PEER, over_peer)
        rows.append((*case.heading, *result.cells(), *ratios))
        misses += over_plain > MOST_OVER_PLAIN or over_peer > MOST_OVER_PEER
    report(
        "awkward",
        table((*HEADING, *LIBRARIES, "÷ plain case", "÷ fastest peer"), rows),
        f"{len(cases) - misses} of {len(cases)} cases meet both targets.",
    )


if __name__ == "__main__":
    main()
