"""What a float32 digamma call costs beside Triton, Tesseract, a socket echo and an empty route.

`make bench-calls` builds the peers' environments and runs this, in a network namespace that has
only loopback. It exits with 1 if a target is missed.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import httpx
import numpy as np
from scipy.special import digamma

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import contenders
import gateways
import wrk
from callers import DIGAMMA, MSGPACK, pack, unpack
from page import publish, table
from servers import ROOT, serve
from timing import medians

BYTES = {"64 B": 64, "1 MiB": 1 << 20, "16 MiB": 16 << 20, "160 MiB": 160 << 20}
# The size, the calls in a row, the rounds, and how many times faster than Triton to be. A lone call
# finds the cores asleep and the caches cold.
ROUND_TRIPS = [
    ("64 B", 40, 11, 4),
    ("64 B", 1, 31, 4),
    ("1 MiB", 8, 11, 5),
    ("1 MiB", 1, 21, 5),
    ("16 MiB", 1, 9, 10),
]
# In lone calls at 16 MiB, only the echo's later ways would find their buffers in the cache.
ECHOES = [("16 MiB", 5, 15), ("160 MiB", 1, 11)]
MEDIANS = ROOT / "build/bench/calls.json"


def sample(size):
    return np.random.default_rng(0).uniform(0.1, 20, BYTES[size] // 4).astype(np.float32)


def check(out, x):
    assert out.dtype == x.dtype
    assert out.shape == x.shape
    assert np.abs(out - digamma(x)).max() < 1e-5


def fastest(servers, x, rounds, run=1):
    """Each server's median milliseconds a call, in runs of `run`, by its fastest way of calling."""

    def repeat(way):
        for _ in range(run):
            way(x)

    times = iter(medians([partial(repeat, w) for ways in servers.values() for w in ways], rounds))
    return {name: min(next(times) for _ in ways) / run for name, ways in servers.items()}


def figure(value):
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f}"


def round_trips():
    starters = {
        "gradwire": contenders.sdk,
        "Triton": contenders.pytriton,
        "Tesseract": contenders.tesseract,
        "Triton, no proxy": contenders.triton_backend,
    }
    times, rows, met = {}, [], []
    with ExitStack() as stack:
        servers = {name: stack.enter_context(start()) for name, start in starters.items()}
        for size, run, rounds, target in ROUND_TRIPS:
            x = sample(size)
            for ways in servers.values():
                for way in ways:
                    check(way(x), x)
            ms = fastest(servers, x, rounds, run)
            times.setdefault(size, ms)
            ratio = ms["Triton"] / ms["gradwire"]
            rows.append(
                [size, run, *map(figure, ms.values()), f"{ratio:.1f}", f"at least {target}"]
            )
            met.append(ratio >= target)
    header = ["Size", "Calls in a row", *starters, "Triton ÷ gradwire", "Target"]
    publish("round-trips", table(header, rows))
    MEDIANS.parent.mkdir(parents=True, exist_ok=True)
    MEDIANS.write_text(json.dumps(times, indent=2))
    return all(met)


def echo():
    target, rows, met = 1.6, [], []
    with (
        contenders.sdk() as sync,
        contenders.async_sdk() as other,
        contenders.socket_echo() as bare,
    ):
        servers = {"gradwire": sync, "With `AsyncClient`": other, "Socket echo": bare}
        for size, run, rounds in ECHOES:
            x = sample(size)
            for way in (*sync, *other):
                check(way(x), x)
            for way in bare:
                assert np.array_equal(way(x), x)
            ms = fastest(servers, x, rounds, run)
            ratio = ms["gradwire"] / ms["Socket echo"]
            rows.append([size, run, *map(figure, ms.values()), f"{ratio:.2f}", f"at most {target}"])
            met.append(ratio <= target)
    publish("echo", table(["Size", "Calls in a row", *servers, "gradwire ÷ echo", "Target"], rows))
    return all(met)


def small_calls():
    x, target, rounds = sample("64 B"), 0.5, 5
    body = pack(x)
    with serve() as server, contenders.empty_route() as empty:
        urls = {"gradwire": server.url + DIGAMMA, "An empty FastAPI route": empty}
        reply = httpx.post(urls["gradwire"], content=body, headers=MSGPACK, trust_env=False)
        check(unpack(reply.content), x)
        loads = {name: [] for name in urls}
        for _ in range(rounds):
            for name, url in urls.items():
                loads[name].append(wrk.post(url, body, MSGPACK["content-type"], 32, seconds=2))
    ours, bare = (
        wrk.Load(*map(statistics.median, zip(*each, strict=True))) for each in loads.values()
    )
    share = ours.calls_per_second / bare.calls_per_second
    rows = [
        [name, f"{load.calls_per_second:,.0f}", figure(load.p99_ms), *verdict]
        for name, load, verdict in zip(
            urls, (ours, bare), ((f"{share:.2f}", f"at least {target}"), ("", "")), strict=True
        )
    ]
    publish("small-calls", table(["Server", "Calls a second", "p99", "Share", "Target"], rows))
    return share >= target


PARTS = {"round-trips": round_trips, "echo": echo, "small-calls": small_calls}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.isolated:
        if not (shutil.which("wrk") and gateways.can_isolate()):
            return "this needs wrk, unshare, ip and user namespaces"
        return subprocess.call(gateways.isolated(sys.executable, *sys.argv, "--isolated"))
    met = [part() for name, part in PARTS.items() if options.only in (name, None)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
