"""Products and factorisations while other processes keep every core busy.

A thread's fair share of a core is then a half, so a call may take twice as long as on an idle
machine. Words on the command line select cases. Exits with 1 if one takes over twice that again.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np

import gradwire
import gradwire.array_api as xp
from benchmarks.figures import at_most, digits
from benchmarks.page import table
from benchmarks.selection import note, report, selected
from benchmarks.uncached import uncached_server
from gradwire_service.machine import cores

TARGET, SECONDS, FAIR_SHARE = 2, 1, 0.5
# It spins until the benchmark is gone, however that ends.
SPINNER = "import os\nparent = os.getppid()\nprint(flush=True)\nwhile os.getppid() == parent: pass"


class Case(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    function: Callable

    @property
    def label(self):
        return f"{self.name}, {self.dtype} {self.shape}"


def square(x):
    return x @ x


def cholesky(x):
    return xp.linalg.cholesky(x + len(x) * xp.eye(x.shape[-1]))


CASES = [
    Case("product", (256, 128, 128), "float32", square),
    Case("product", (32, 256, 256), "float32", square),
    Case("product", (512, 64, 64), "float64", square),
    Case("product", (1000, 1000), "float64", square),
    Case("`cholesky`", (1000, 1000), "float64", cholesky),
    Case("its gradient", (600, 600), "float64", gradwire.grad(lambda x: cholesky(x).sum())),
    Case("`inv`", (600, 600), "float64", xp.linalg.inv),
    Case("`inv`", (64, 128, 128), "float64", xp.linalg.inv),
    Case("`qr`", (500, 500), "float64", lambda x: xp.linalg.qr(x).R),
    Case("`eigh`", (500, 500), "float64", xp.linalg.eigvalsh),
    Case("`svd`", (400, 400), "float64", lambda x: xp.linalg.svd(x).S),
]


@contextmanager
def busy_cores():
    with ExitStack() as stack:
        for _ in range(cores()):
            command = sys.executable, "-c", SPINNER
            spinner = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(spinner.kill)
            spinner.stdout.readline()
        yield


def milliseconds(call):
    """The mean, since the scheduler makes a few calls wait far longer than the rest."""
    call()
    started, count = time.perf_counter(), 0
    while (took := time.perf_counter() - started) < SECONDS:
        call()
        count += 1
    return took / count * 1e3


def prepared(remote, case):
    x = np.random.default_rng(0).random(case.shape, case.dtype)
    x, compiled = xp.asarray(x, device=remote), gradwire.jit(lambda x: case.function(x).sum())
    return lambda: float(compiled(x))


def main():
    cases = selected(CASES)
    with uncached_server() as remote:
        calls = [prepared(remote, case) for case in cases]
        idle = list(map(milliseconds, calls))
        with busy_cores():
            busy = list(map(milliseconds, calls))
    ratios = [FAIR_SHARE * slow / quick for quick, slow in zip(idle, busy, strict=True)]
    rows = [
        [case.label, digits(quick), digits(slow), at_most(TARGET, ratio)]
        for case, quick, slow, ratio in zip(cases, idle, busy, ratios, strict=True)
    ]
    report("busy", table(["Call", "Idle, ms", "Busy, ms", "Over its fair share's time"], rows))
    note("busy", at_most(TARGET, max(ratios)), f"≤ {TARGET}")
    return max(ratios) <= TARGET


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
