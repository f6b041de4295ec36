"""What whole models cost besides their speed: memory, long loops, and the round trip itself.

Reads the peak from /proc, so it needs Linux. Exits with 1 on a missed target.
"""

import functools
import sys
import time
from pathlib import Path

import numpy as np
import psutil

import gradwire
import gradwire.array_api as xp
from benchmarks.figures import at_most, digits
from benchmarks.limits.memory import kibibytes
from benchmarks.models import zoo
from benchmarks.models.libraries import GRADWIRE
from benchmarks.page import publish, table
from benchmarks.timing import medians
from benchmarks.uncached import uncached_server

MOST_SINGLE_CALLS, MOST_GROWTH = 1.5, 12  # the second is in time, for ten times the steps
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def measure(model, parameters, data, **options):
    """Seconds for a compiled call, and the megabytes by which the first raised the server's peak.

    The first call compiles too, so the compiler's own memory counts.
    """
    both = gradwire.jit(gradwire.value_and_grad(functools.partial(model, GRADWIRE, **options)))
    with uncached_server(memory_budget_bytes="512MiB") as remote:
        (server,) = psutil.Process().children()
        kept = xp.asarray(data, device=remote)
        float(xp.exp(kept.ravel()[0]))  # sends the data, and loads the compiler
        Path(f"/proc/{server.pid}/clear_refs").write_text("5")
        before = kibibytes(server, "VmRSS")
        assert np.isfinite(np.asarray(both(parameters, kept)[1])).all()
        growth = (kibibytes(server, "VmHWM") - before) * 1024 / 1e6
        started = time.perf_counter()
        both(parameters, kept)
        return time.perf_counter() - started, growth


def memory():
    cases = [
        ("the mixture, on a million points", 32, zoo.mixture, (8, 4), (10**6, 4)),
        ("a kernel density, on 30,000 points of 3", 100, zoo.density, *[(30_000, 3)] * 2),
    ]
    found = [measure(model, normal(*first), normal(*second)) for *_, model, first, second in cases]
    pairs = list(zip(cases, found, strict=True))
    rows = [
        [name, digits(seconds * 1e3), at_most(most, growth), most]
        for (name, most, *_), (seconds, growth) in pairs
    ]
    publish("model-memory", table(["Model", "ms", "MB beyond its data", "Target"], rows))
    return all(growth <= most for (_, most, *_), (_, growth) in pairs)


def loops():
    cost = rng.uniform(0, 20, (2000, 2000)).astype(np.float32)
    cases = {
        "a hidden Markov model": (
            100_000,
            lambda steps: measure(zoo.hmm, normal(16, 16), normal(steps, 8, 16)),
        ),
        "Sinkhorn on 2000 by 2000": (
            1000,
            lambda steps: measure(zoo.sinkhorn, cost[0] * 0, cost, iterations=steps),
        ),
    }
    rows, met = [], True
    for name, (steps, run) in cases.items():
        (short, _), (long, growth) = run(steps // 10), run(steps)
        ratio = at_most(MOST_GROWTH, long / short)
        rows.append([name, f"{steps:,}", digits(long), ratio, digits(growth)])
        met &= long / short <= MOST_GROWTH
    header = "Model", "Steps", "Seconds", "Times a tenth of the steps", "MB beyond its data"
    publish("long-loops", table(header, rows))
    return met


def tiny():
    x, f = normal(16), gradwire.jit(lambda x: xp.special.expit(x * 2) + x)
    with gradwire.local(device="cpu") as remote, gradwire.default_device(remote):
        single, jitted = medians([lambda: remote.sigmoid(x), lambda: np.asarray(f(x))], 500, 0)
    ratio = at_most(MOST_SINGLE_CALLS, jitted / single)
    publish("tiny-jit", f"It takes {digits(jitted)} ms, or {ratio} calls of one op.")
    return jitted / single <= MOST_SINGLE_CALLS


if __name__ == "__main__":
    met = [memory(), loops(), tiny()]
    sys.exit(0 if all(met) else 1)
