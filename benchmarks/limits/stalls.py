"""Whether a long call into LAPACK or NumPy silences the probes, or outlasts a stop.

It also times `sort` and `argsort` beside NumPy's stable sort in one call, which cannot be stopped.
An argument such as 0.01 scales the numbers of elements. Exits with 1 if a target is missed.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection

import numpy as np

import gradwire
import gradwire.array_api as xp
from benchmarks.figures import at_most, digits
from benchmarks.page import publish, table
from benchmarks.timing import medians
from support.callers import logged, records
from support.servers import serve, wait_for

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1
MOST_SILENCE, MOST_OVERRUN, LIMIT = 0.5, 1, 1  # seconds
LINE, SQUARE, SMALLER, TALL = (50_000_000,), (4096, 4096), (2048, 2048), (100_000, 490)

# The function, and the shape of its input.
SORTS = {
    "sort": (xp.sort, LINE),
    "argsort": (xp.argsort, LINE),
    "searchsorted": (lambda x: xp.searchsorted(xp.cumulative_sum(x), x * (x.size / 2)), LINE),
    "unique_values": (xp.unique_values, LINE),
}
FACTORISATIONS = {
    "slogdet": (lambda x: xp.linalg.slogdet(x).sign, SQUARE),
    "det": (xp.linalg.det, SQUARE),
    "grad(det)": (gradwire.grad(xp.linalg.det), SMALLER),
    "solve": (lambda x: xp.linalg.solve(x, x[0]), SQUARE),
    "cholesky": (lambda x: xp.linalg.cholesky(x + len(x) * xp.eye(len(x))), SQUARE),
    "eigh": (xp.linalg.eigvalsh, SMALLER),
    "qr": (lambda x: xp.linalg.qr(x).R, TALL),
    "svd": (lambda x: xp.linalg.svd(x, full_matrices=False).S, TALL),
    "svdvals": (xp.linalg.svdvals, TALL),
}


def values(shape):
    return np.random.default_rng(0).random([int(n * SCALE ** (1 / len(shape))) for n in shape])


@contextmanager
def prepared(function, x, *flags):
    """A new server that holds x, and a callable that computes the function of it there."""
    with serve(*flags) as server:
        remote = gradwire.Client(server.url, retries=0)
        kept = xp.asarray(x, device=remote)
        gradwire.compute(kept)
        with suppress(gradwire.ConnectionFailedError), remote:  # the server may have been stopped
            yield server, lambda: gradwire.compute(function(kept))


def longest_silence(function, x):
    with prepared(function, x) as (server, call), ThreadPoolExecutor(1) as pool:
        running, longest = pool.submit(call), 0
        with closing(HTTPConnection(server.url.partition("//")[2])) as http:
            while not running.done():
                asked = time.perf_counter()
                http.request("GET", "/healthz")
                http.getresponse().read()
                longest = max(longest, time.perf_counter() - asked)
                time.sleep(0.01)
        running.result()
    return longest


def past_run_seconds(function, x):
    """Of the longest request. The client may send several, as it tries shorter calls."""
    with prepared(function, x, f"--run-seconds={LIMIT}") as (server, call):
        try:
            call()
        except gradwire.TimeLimitError as error:
            logged(server, error.request_id)
        runs = [each["ms"] for each in records(server) if each.get("path") == "/v1/run"]
        return max(max(runs, default=0) / 1e3 - LIMIT, 0)


def is_ready(server):
    with suppress(OSError), closing(HTTPConnection(server.url.partition("//")[2])) as http:
        http.request("GET", "/readyz")
        return http.getresponse().status == 200
    return False


def past_shutdown_seconds(function, x):
    flag = f"--shutdown-seconds={LIMIT}"
    with prepared(function, x, flag) as (server, call), ThreadPoolExecutor(1) as pool:
        pool.submit(call)
        time.sleep(1)
        server.process.terminate()
        wait_for(lambda: not is_ready(server))  # the limit counts from when x has been written out
        started = time.perf_counter()
        server.process.wait()
        took = time.perf_counter() - started
    return max(took - LIMIT, 0)


def sort_speeds():
    rows, x = [], values(LINE)
    in_numpy = {"argsort": partial(np.argsort, x, kind="stable")}
    in_numpy["sort"] = lambda: x[in_numpy["argsort"]()]
    for name, theirs in in_numpy.items():
        with prepared(SORTS[name][0], x) as (_, ours):
            rows.append([f"`{name}`", *(digits(ms / 1e3) for ms in medians([ours, theirs], 1))])
    return table(["Call", "Seconds", "With one call of NumPy's stable `argsort`"], rows)


def main():
    rows, met = [], True
    for name, (function, shape) in (SORTS | FACTORISATIONS).items():
        x = values(shape)
        figures = [(MOST_SILENCE, longest_silence(function, x))]
        if name in SORTS:  # one factorisation runs to its end
            stops = past_run_seconds, past_shutdown_seconds
            figures += [(MOST_OVERRUN, stop(function, x)) for stop in stops]
        met &= all(seconds <= most for most, seconds in figures)
        cells = [at_most(*figure) for figure in figures] + [""] * (3 - len(figures))
        rows.append([f"`{name}`", " by ".join(f"{n:,}" for n in x.shape), *cells])
    seconds = ["Longest silence of `/healthz`, s", "Past `run_seconds`", "Past `shutdown_seconds`"]
    publish("stalls", table(["Call", "Input", *seconds], rows))
    publish("sorting", sort_speeds())
    return met


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
