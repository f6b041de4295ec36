"""What one key's load does to another's calls, and kept tensors far past the memory budget.

Reads the peak from /proc, so it needs Linux. Exits with 1 if a target is missed.
"""

import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import digamma

import gradwire
import gradwire.array_api as xp
from benchmarks.figures import at_least, at_most, digits
from benchmarks.limits.load import MIB, Server
from benchmarks.page import publish, table
from support.servers import serve, wait_for

BUDGET, LOOPS = 256 * MIB, 8
MOST_SLOWDOWN, LEAST_SHARE = 4, 0.4
TIMED_SECONDS = 4
KEYS = {"heavy": "heavy-key", "light": "light-key"}


@contextmanager
def shared_server(disk_budget):
    """Gives a new server, and a client for each key. They do not retry, so no refusal is hidden."""
    with tempfile.TemporaryDirectory() as folder:
        keys = Path(folder, "keys.txt")
        keys.write_text("".join(f"{name}:{key}\n" for name, key in KEYS.items()))
        flags = f"--api-keys-file={keys}", f"--data-dir={folder}/data"
        budgets = f"--memory-budget-bytes={BUDGET}", f"--disk-budget-bytes={disk_budget}"
        with (
            serve(*flags, *budgets) as server,
            gradwire.Client(server.url, api_key=KEYS["heavy"], retries=0) as heavy,
            gradwire.Client(server.url, api_key=KEYS["light"], retries=0) as light,
        ):
            yield server, heavy, light


def churn(x):
    return xp.special.digamma(x + 2)


@gradwire.jit
def endless(x):
    return xp.sum(gradwire.while_loop(lambda x: x[0] > -1, churn, x))


@gradwire.jit
def hundred_steps(x):
    return xp.sum(gradwire.scan(lambda x, _: (churn(x), None), x, length=100)[0])


def own_usage(http):
    return http.get("/v1/usage").json()["callers"][0]


@contextmanager
def endless_loops(remote, x):
    """All are running or queued from when this gives control until it is given back."""
    headers = {"authorization": f"Bearer {KEYS['heavy']}"}
    with (
        ThreadPoolExecutor(LOOPS) as pool,
        httpx.Client(base_url=remote.url, headers=headers, trust_env=False) as http,
    ):
        loops = [pool.submit(lambda: float(endless(x))) for _ in range(LOOPS)]

        def stop_all():
            for call in own_usage(http)["running"]:
                http.delete(f"/v1/calls/{call['request_id']}")
            return all(each.done() for each in loops)

        try:
            wait_for(lambda: len(own_usage(http)["running"]) == LOOPS)
            time.sleep(2)  # for them to compile
            yield
        finally:
            wait_for(stop_all)
        for each in loops:
            assert each.exception().code == "cancelled", each.exception()


def fill_store(remote):
    tensors = []
    for size in (8 * MIB, MIB // 4, 8192):
        with suppress(gradwire.StoreFullError):
            while True:
                tensors.append(remote.put(np.ones(size, np.uint8)))
    return tensors


def milliseconds(call):
    """The median and the slowest."""
    times, end = [], time.perf_counter() + TIMED_SECONDS
    call()
    while (started := time.perf_counter()) < end:
        call()
        times.append(1e3 * (time.perf_counter() - started))
    return statistics.median(times), max(times)


def beside_a_heavy_caller():
    x = np.linspace(1, 20, 1_000_000, dtype=np.float32)
    with shared_server(disk_budget=2 * BUDGET) as (_, heavy, light):
        alone, _ = milliseconds(lambda: light.digamma(x))
        carry, _filling = heavy.put(x[: x.size // 4]), fill_store(heavy)
        with endless_loops(heavy, carry):
            beside, slowest = milliseconds(lambda: light.digamma(x))
            assert_allclose(light.digamma(x), digamma(x.astype(float)), rtol=1e-6)
            started, kept = time.perf_counter(), light.put(x)
            assert_array_equal(kept.numpy(), x)
            assert_array_equal(kept[5:10].numpy(), x[5:10])
            keeping = 1e3 * (time.perf_counter() - started)
    slowdown = at_most(MOST_SLOWDOWN, beside / alone)
    yield "A 4 MB `digamma` alone, ms", digits(alone), ""
    yield "Beside another key's eight endless loops and full store, ms", digits(beside), ""
    yield "That, over its time alone", slowdown, f"under {MOST_SLOWDOWN}"
    yield "The slowest of those calls, ms", digits(slowest), ""
    yield "A `put` of 4 MB meanwhile, and reading it and a slice, ms", digits(keeping), "succeeds"


def shares_of_compute():
    """By the calls that each finishes, which are all alike, and not by the server's own account."""
    x, done = np.linspace(1, 20, 1_000_000, dtype=np.float32), threading.Event()
    with shared_server(disk_budget=2 * BUDGET) as (_, heavy, light):
        data = {remote: remote.put(x) for remote in (heavy, light)}
        finished = {heavy: [], light: []}
        expected = float(hundred_steps(data[light]))

        def call_on(remote):
            while not done.is_set():
                assert float(hundred_steps(data[remote])) == expected
                finished[remote].append(time.perf_counter())

        with ThreadPoolExecutor(LOOPS + 1) as pool:
            callers = [pool.submit(call_on, remote) for remote in [heavy] * LOOPS + [light]]
            time.sleep(2)
            start = time.perf_counter()
            time.sleep(5 * TIMED_SECONDS)
            end = time.perf_counter()
            done.set()
            for each in callers:
                each.result()
    many, one = (sum(start < at <= end for at in finished[each]) for each in (heavy, light))
    share = at_least(LEAST_SHARE, one / (one + many))
    label = "The share of compute of a key with one call in flight, beside one with eight"
    yield label, share, f"at least {LEAST_SHARE}"


def past_the_budget():
    size = 16 * MIB
    base, count = np.arange(size // 8, dtype=np.float64), 4 * BUDGET // size
    total = gradwire.jit(xp.sum)
    with shared_server(disk_budget=16 * BUDGET) as (running, remote, _):
        float(total(remote.put(base[:100_000])))  # loads the compiler, which the budget omits
        server = Server(running.process.pid, running.url)
        server.reset_peak()
        before, started = server.memory("VmRSS"), time.perf_counter()
        tensors = [remote.put(base + number) for number in range(count)]
        for number, kept in enumerate(tensors):
            assert float(total(kept)) == base.sum() + number * base.size  # exact in float64
        for number, kept in enumerate(tensors):
            assert np.array_equal(kept.numpy(), base + number)
        seconds, growth = time.perf_counter() - started, server.memory("VmHWM") - before
    yield "Keeping, summing and fetching four times the budget, s", digits(seconds), "right results"
    growth = at_most(1, growth / BUDGET)
    yield "The growth of the server's peak memory meanwhile, over the budget", growth, "at most 1"


def main():
    rows = [*beside_a_heavy_caller(), *shares_of_compute(), *past_the_budget()]
    markdown = table(["Figure", "Measured", "Target"], rows)
    publish("sharing", markdown)
    return int("(miss)" in markdown)


if __name__ == "__main__":
    sys.exit(main())
