"""Whole models through the SDK, beside jax.jit, eager PyTorch and torch.compile in this process.

Words on the command line select cases, such as `mixture float32`. Exits with 1 on a missed target.
"""

import statistics
import sys
import time
from typing import NamedTuple

import numpy as np

from benchmarks.figures import at_least, at_most, digits
from benchmarks.models import science, zoo
from benchmarks.models.libraries import with_gradwire, with_torch
from benchmarks.models.with_jax import with_jax
from benchmarks.page import table
from benchmarks.selection import note, report, save, selected
from benchmarks.timing import medians
from benchmarks.uncached import uncached_server

SCIENCE = science.problems(np.random.default_rng(0))  # in float64, and beside JAX alone
ZOO = zoo.problems(np.random.default_rng(0))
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
    times: list[float]  # ours, JAX's, and perhaps PyTorch's and torch.compile's
    firsts: list[float]  # ours and JAX's

    def lead(self, peers=2):
        return min(self.times[1 : 1 + peers]) / self.times[0]


def first_call(call):
    started = time.perf_counter()
    return call(), (time.perf_counter() - started) * 1e3


def measure(case):
    problem = zoo.in_dtype(case.dtype, *(ZOO | SCIENCE)[case.model])
    with uncached_server() as remote:
        calls = [with_gradwire(remote, *problem), with_jax(*problem)]
        (found, ours), (expected, theirs) = map(first_call, calls)
        tolerance = 2e-3 if case.dtype == "float32" else 1e-9
        for got, want in zip(found, expected, strict=True):
            np.testing.assert_allclose(
                got, want, 0, tolerance * abs(want).max(), err_msg=case.label
            )
        if case.model in ZOO:
            calls.append(with_torch(*problem))
        if case.model in ZOO and case.model not in UNROLLED:
            calls.append(with_torch(*problem, compiled=True))
        return Result(case, medians(calls, 9, pause=0.05), [ours, theirs])


def summary(results):
    """A table of the figures that have targets, each of which is noted for the summary too."""

    def leads(models, dtype, peers=2):
        return [x.lead(peers) for x in results if x.case.model in models and x.case.dtype == dtype]

    mean, every = statistics.geometric_mean, [each.lead() for each in results]
    figures = {
        "mean": ("All: mean lead", mean, every, 1),
        "least": ("All: least lead", min, every, 1),
        "science": ("The seven of science: mean lead", mean, leads(SCIENCE, "float64"), 2),
        "science-least": ("Their least", min, leads(SCIENCE, "float64"), 1),
        "float32": (
            "The first four: mean lead in float32",
            mean,
            leads(zoo.HEADLINE, "float32"),
            3,
        ),
        "float64": ("In float64", mean, leads(zoo.HEADLINE, "float64"), 3),
        "compile": (
            "In float32, with `torch.compile` too",
            mean,
            leads(zoo.HEADLINE, "float32", 3),
            1.3,
        ),
        "float32-least": ("The least lead in float32", min, leads(ZOO, "float32"), 1),
    }
    rows = {
        name: [label, at_least(target, combine(values)), f"≥ {target}"]
        for name, (label, combine, values, target) in figures.items()
        if values
    }
    first = max(ours / theirs for *_, (ours, theirs) in results)
    rows["first"] = ["The slowest first call, over JAX's", at_most(2, first), "≤ 2"]
    for name, (_, *row) in rows.items():
        note(f"models-{name}", *row)
    return table(["Figure", "Measured", "Target"], rows.values())


def main():
    cases = [Case(name, dtype) for dtype in ("float32", "float64") for name in ZOO]
    results = list(map(measure, selected(cases + [Case(name, "float64") for name in SCIENCE])))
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
            *[*map(digits, times), "not run", "not run"][:4],
            f"{result.lead():.2f}",
            *map(digits, firsts),
        ]
        for result in results
        for case, times, firsts in [result]
    ]
    totals = summary(results)
    report("models", table(header, rows))
    report("model-leads", totals)
    save("models", {case.label: dict(zip(PLOTTED, ms, strict=False)) for case, ms, _ in results})
    return "(miss)" not in totals


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
