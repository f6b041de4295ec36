"""What a served model's weights cost, and the server's memory over reloads under load.

python -m benchmarks.limits.own_ops [weights] [reloads]

Starts its own servers on loopback. Reads memory from /proc, so it needs Linux. Exits with 1 if a
target is missed.
"""

import json
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import gradwire
import gradwire.array_api as xp
from benchmarks.figures import at_most, digits
from benchmarks.limits.load import MIB, fetch, serve
from benchmarks.page import publish, table

BUDGET, INPUTS, BATCHES = 2048 * MIB, 1024, range(1, 9)
RELOADS, CALLERS = 20, 8
MOST_OVER_JIT, MOST_GROWTH = 1.25, 0.5  # the growth is in copies of the weights
MODEL = f"""
from pathlib import Path
import numpy as np
import gradwire
import gradwire.array_api as xp

W = np.load(Path(__file__).with_name("weights.npy"))

@gradwire.op(example={{"x": np.ones((1, {INPUTS}), np.float32)}})
def model(x):
    return xp.sum(xp.tanh(x @ W), axis=1)
"""


def save_weights(folder, megabytes, seed):
    shape = INPUTS, megabytes * 10**6 // (4 * INPUTS)
    weights = np.random.default_rng(seed).standard_normal(shape, np.float32) / 32
    np.save(folder / "weights.npy", weights)
    return weights


@contextmanager
def serve_model(megabytes):
    with tempfile.TemporaryDirectory() as name:
        weights = save_weights(folder := Path(name), megabytes, 0)
        (folder / "model.py").write_text(MODEL)
        with serve(BUDGET, f"--ops={folder}") as server, gradwire.Client(server.url) as remote:
            yield server, remote, folder, weights


def milliseconds(call, inputs):
    """The median, over rounds of all the inputs, of the mean for one call."""
    rounds = []
    for _ in range(12):
        started = time.perf_counter()
        for x in inputs:
            call(x)
        rounds.append(1e3 * (time.perf_counter() - started) / len(inputs))
    return statistics.median(rounds[2:])


def weights_row(megabytes):
    inputs = [np.ones((n, INPUTS), np.float32) for n in BATCHES]
    with serve_model(megabytes) as (server, remote, _, weights):
        served = milliseconds(lambda x: remote.call("model", x=x), inputs)
        for x in inputs:
            remote.call("model_grad", x=x, out_grad=x[:, 0].copy())
        held, kept = server.metric("weights_bytes") / weights.nbytes, remote.put(weights)
        jitted = gradwire.jit(lambda x, w: xp.sum(xp.tanh(x @ w), axis=1))
        under_jit = milliseconds(lambda x: jitted(x, kept).numpy(), inputs)
    ratios = at_most(MOST_OVER_JIT, served / under_jit), at_most(1, held)
    return f"{megabytes} MB", digits(served), digits(under_jit), *ratios


def weights():
    header = "Weights", "Served, ms", "Under `jit`, ms", "Ratio", "Copies held"
    return table(header, [weights_row(10), weights_row(82)])


def reloads_row(megabytes):
    done, body = threading.Event(), json.dumps({"x": {"dtype": "float32", "data": [[1] * INPUTS]}})

    def keep_calling():
        statuses = Counter()
        while not done.is_set():
            statuses[fetch(server.address, "POST", "/v1/ops/model/forward", body)[0]] += 1
        return statuses

    def version():
        return json.loads(fetch(server.address, "GET", "/v1/ops/model")[1])["version"]

    def resident_after_reload(seed):
        before, deadline = version(), time.monotonic() + 60
        save_weights(folder, megabytes, seed)
        while version() == before or server.metric("weights_bytes") > first.nbytes:
            if time.monotonic() > deadline:
                sys.exit("the new weights did not replace the old within a minute")
            time.sleep(0.1)
        time.sleep(0.5)  # the module's own copy goes after the server's
        return server.memory("VmRSS")

    with (
        serve_model(megabytes) as (server, _, folder, first),
        ThreadPoolExecutor(CALLERS) as threads,
    ):
        callers = [threads.submit(keep_calling) for _ in range(CALLERS)]
        try:
            resident = [resident_after_reload(seed + 1) for seed in range(RELOADS)]
        finally:
            done.set()
        statuses = sum((each.result() for each in callers), Counter())
    print("MiB after each reload:", *(each // MIB for each in resident))
    # A leak raises the floor. A reading above it may have come before the old weights were freed.
    early, late = min(resident[:5]), min(resident[-5:])
    failed = statuses.total() - statuses[200]
    calls = statuses.total(), f"**{failed}** (miss)" if failed else 0
    memory = (each // MIB for each in (early, late, max(resident)))
    return f"{megabytes} MB", *calls, *memory, at_most(MOST_GROWTH, (late - early) / first.nbytes)


def reloads():
    header = "Weights", f"Calls over {RELOADS} reloads", "Failed", "MiB: least of the first five"
    header += "Of the last five", "Most", "Growth, in copies"
    return table(header, [reloads_row(20), reloads_row(82)])


if __name__ == "__main__":
    parts = {"weights": weights, "reloads": reloads}
    found = {name: parts[name]() for name in sys.argv[1:] or parts}
    for name, markdown in found.items():
        publish(f"own-ops-{name}", markdown)
    sys.exit(any("(miss)" in each for each in found.values()))
