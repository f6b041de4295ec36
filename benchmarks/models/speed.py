"""Whole models through the SDK, beside jax.jit, eager PyTorch and torch.compile in this process.

Words on the command line select cases, such as `mixture float32`. Exits with 1 on a missed target.
"""

import statistics
import sys
import time
from typing import NamedTuple

import numpy as np

from benchmarks.figures import at_least, digits
from benchmarks.models.libraries import with_gradwire, with_torch
from benchmarks.models.with_jax import with_jax
from benchmarks.models.zoo import HEADLINE, in_dtype, problems
from benchmarks.page import table
from benchmarks.selection import note, report, save, selected
from benchmarks.timing import medians
from benchmarks.uncached import uncached_server

MEAN_TARGET, MEAN_TARGET_WITH_COMPILE, WORST_TARGET, FIRST_CALL_TARGET = 2.5, 1.3, 0.7, 2
PLOTTED = "gradwire", "JAX", "PyTorch", "torch.compile"
UNROLLED = "hmm", "garch"  # torch.compile would unroll their thousands of steps


class Case(NamedTuple):
    model: str
    dtype: str

    @property
    def label(self):
        return f"{self.model} {self.dtype}"


class Result(NamedTuple):
    case: Case
    times: list[float]  # ours, JAX's, PyTorch's, and perhaps torch.compile's
    firsts: list[float]  # ours and JAX's

    def lead(self, peers):
        return min(self.times[1 : 1 + peers]) / self.times[0]


def first_call(call):
    started = time.perf_counter()
    return call(), (time.perf_counter() - started) * 1e3


def measure(case, *problem):
    problem = in_dtype(case.dtype, *problem)
    with uncached_server() as remote:
        calls = [with_gradwire(remote, *problem), with_jax(*problem), with_torch(*problem)]
        (found, ours), (expected, theirs) = map(first_call, calls[:2])
        tolerance = 2e-3 if case.dtype == "float32" else 1e-9
        for got, want in zip(found, expected, strict=True):
            np.testing.assert_allclose(
                got, want, 0, tolerance * abs(want).max(), err_msg=case.label
            )
        if case.model not in UNROLLED:
            calls.append(with_torch(*problem, compiled=True))
        return Result(case, medians(calls, 9, pause=0.05), [ours, theirs])


def summary(results):
    """Lines for each dtype, and whether all targets are met."""
    rows, met = [], True
    for dtype in dict.fromkeys(each.case.dtype for each in results):
        own = [each for each in results if each.case.dtype == dtype]
        four = [each for each in own if each.case.model in HEADLINE] or own
        means = [statistics.geometric_mean(each.lead(peers) for each in four) for peers in (2, 3)]
        worst, first = min(each.lead(2) for each in own), max(a / b for *_, (a, b) in own)
        rows.append([dtype, *(f"{each:.2f}" for each in (*means, worst, first))])
        note(f"models-{dtype}", at_least(MEAN_TARGET, means[0]), f"≥ {MEAN_TARGET}")
        met &= means[0] >= MEAN_TARGET and means[1] >= MEAN_TARGET_WITH_COMPILE
        met &= worst >= WORST_TARGET and first <= FIRST_CALL_TARGET
    header = (
        "",
        "mean lead of the first four",
        "with `torch.compile` too",
        "least lead",
        "slowest first call, over JAX's",
    )
    targets = (
        f"≥ {MEAN_TARGET}",
        f"≥ {MEAN_TARGET_WITH_COMPILE}",
        f"≥ {WORST_TARGET}",
        f"≤ {FIRST_CALL_TARGET}",
    )
    return table(header, [*rows, ["target", *targets]]), met


def main():
    known = problems(np.random.default_rng(0))
    cases = selected([Case(name, dtype) for dtype in ("float32", "float64") for name in known])
    results = [measure(case, *known[case.model]) for case in cases]
    header = (
        "model",
        "gradwire",
        "`jax.jit`",
        "PyTorch",
        "`torch.compile`",
        "lead",
        "first call",
        "JAX's first",
    )
    rows = [
        [
            case.label,
            *[*map(digits, times), "not run"][:4],
            f"{result.lead(2):.2f}",
            *map(digits, firsts),
        ]
        for result in results
        for case, times, firsts in [result]
    ]
    totals, met = summary(results)
    report("models", table(header, rows), totals)
    least = min(each.lead(2) for each in results)
    note("models-least", at_least(WORST_TARGET, least), f"≥ {WORST_TARGET}")
    save("models", {case.label: dict(zip(PLOTTED, ms, strict=False)) for case, ms, _ in results})
    return met


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
