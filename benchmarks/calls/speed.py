"""What a float32 digamma call costs beside Triton, Tesseract, a socket echo and an empty route.

`make bench-calls` builds the peers' environments and runs this, in a network namespace that has
only loopback. It exits with 1 if a target is missed.
"""

import argparse
import sys
from contextlib import ExitStack
from functools import partial
from itertools import chain, product

import numpy as np
from scipy.special import digamma

import gradwire
from benchmarks.calls import contenders, wrk
from benchmarks.calls.processes import in_isolation
from benchmarks.figures import at_least, at_most, digits
from benchmarks.page import publish, table
from benchmarks.summary import note
from benchmarks.timing import medians
from support.callers import DIGAMMA, MSGPACK, pack, request, unpack
from support.servers import serve

BYTES = {"64 B": 64, "1 MiB": 1 << 20, "16 MiB": 16 << 20, "160 MiB": 160 << 20}
PEERS = {
    "Triton": contenders.pytriton,
    "Triton, no proxy": contenders.triton_backend,
    "Tesseract": contenders.tesseract,
}
ROUND_TRIP_ROUNDS = {"64 B": 101, "1 MiB": 31, "16 MiB": 9}
LEAST_SPEED_UPS = {"64 B": 4, "1 MiB": 5, "16 MiB": 10}
LEAST_OVER_BACKEND = 1.3  # at 64 B
ECHO_ROUNDS, MOST_ECHOES = {"16 MiB": 31, "160 MiB": 11}, 1.4
LOAD_ROUNDS, LEAST_SHARE = 5, 0.5
LEAST_OWN_OP_LEAD = 3


def sample(size):
    return np.random.default_rng(0).uniform(0.1, 20, BYTES[size] // 4).astype(np.float32)


def check(out, x):
    assert out.dtype == x.dtype
    assert out.shape == x.shape
    assert np.abs(out - digamma(x)).max() < 1e-5


def fastest(servers, x, rounds):
    """Each server's median milliseconds, by the fastest of the ways to call it."""
    times = iter(medians([partial(way, x) for ways in servers.values() for way in ways], rounds))
    return {name: min(next(times) for _ in ways) for name, ways in servers.items()}


def race(sizes, **variables):
    """The medians at each size, with these variables in the peers' environments."""
    times = {}
    with ExitStack() as stack:
        servers = {"gradwire": stack.enter_context(contenders.sdk())}
        servers |= {name: stack.enter_context(start(**variables)) for name, start in PEERS.items()}
        for size in sizes:
            x = sample(size)
            for way in chain(*servers.values()):
                check(way(x), x)
            times[size] = fastest(servers, x, ROUND_TRIP_ROUNDS[size])
    return times


def round_trips():
    times, rows, met = race(LEAST_SPEED_UPS), [], []
    for size, target in LEAST_SPEED_UPS.items():
        ms = times[size]
        ratio = ms["Triton"] / ms["gradwire"]
        rows.append([size, *map(digits, ms.values()), at_least(target, ratio), target])
        met.append(ratio >= target)
    # The peers do not document this set-up, but page faults are much of their time in a large call.
    (ms,) = race(["16 MiB"], **contenders.reuse_freed_memory()).values()
    ratio = f"{ms['Triton'] / ms['gradwire']:.2f}"
    rows.append(["16 MiB, with glibc tuned for the peers", *map(digits, ms.values()), ratio, ""])
    header = ["Size", "gradwire", *PEERS, "Triton ÷ gradwire", "Target"]
    publish("round-trips", table(header, rows))
    lead = times["64 B"]["Triton, no proxy"] / times["64 B"]["gradwire"]
    note("small-call", at_least(LEAST_OVER_BACKEND, lead), f"≥ {LEAST_OVER_BACKEND}")
    return all(met) and lead >= LEAST_OVER_BACKEND


def echo():
    starters = {
        "gradwire": contenders.sdk,
        "With `AsyncClient`": contenders.async_sdk,
        "Socket echo": contenders.socket_echo,
    }
    rows, met = [], []
    with ExitStack() as stack:
        servers = {name: stack.enter_context(start()) for name, start in starters.items()}
        *ours, bare = servers.values()
        for size, rounds in ECHO_ROUNDS.items():
            x = sample(size)
            for way in chain(*ours):
                check(way(x), x)
            assert all(np.array_equal(way(x), x) for way in bare)
            ms = fastest(servers, x, rounds)
            ratio = ms["gradwire"] / ms["Socket echo"]
            rows.append([size, *map(digits, ms.values()), at_most(MOST_ECHOES, ratio), MOST_ECHOES])
            met.append(ratio <= MOST_ECHOES)
            if size == "16 MiB":
                note("echo", at_most(MOST_ECHOES, ratio), f"≤ {MOST_ECHOES}")
    publish("echo", table(["Size", *starters, "gradwire ÷ echo", "Target"], rows))
    return all(met)


def small_calls():
    x = sample("64 B")
    load = partial(wrk.post, body=pack(x), headers=MSGPACK, connections=32)
    with (
        serve() as server,
        contenders.empty_route("fastapi") as on_fastapi,
        contenders.empty_route("gradwire") as on_gradwire,
    ):
        check(unpack(request(server, "POST", DIGAMMA, content=pack(x), headers=MSGPACK).content), x)
        urls = server.url + DIGAMMA, on_fastapi, on_gradwire
        rounds = [[load(url, seconds=2) for url in urls] for _ in range(LOAD_ROUNDS)]
    ours, plain, bare = (wrk.Load(*each) for each in np.median(rounds, axis=0))
    share = ours.calls_per_second / plain.calls_per_second
    own_share = ours.calls_per_second / bare.calls_per_second

    def row(name, load, *verdict):
        return [name, digits(load.calls_per_second), digits(load.p99_ms), *verdict]

    rows = [
        row("gradwire", ours, "", ""),
        row("An empty route, plain FastAPI", plain, at_least(LEAST_SHARE, share), LEAST_SHARE),
        row("An empty route, gradwire's protocol and router", bare, f"{own_share:.2f}", ""),
    ]
    header = ["Server", "Calls a second", "p99", "gradwire ÷ this", "Target"]
    publish("small-calls", table(header, rows))
    return share >= LEAST_SHARE


def own_op():
    rng = np.random.default_rng(0)
    given = {"means": (8, 4), "x": (10**6, 4)}
    given = {name: rng.standard_normal(shape, np.float32) for name, shape in given.items()}
    with (
        serve(f"--ops={contenders.PEERS / 'mixture_op.py'}") as server,
        gradwire.Client(server.url, retries=0) as remote,
        contenders.tesseract_serving("tesseract_mixture.py") as tesseract,
    ):
        ways = {
            "Tesseract, in one call": lambda: tesseract.apply(given),
            "gradwire, in one call": lambda: remote.call("mixture_step", **given),
            "gradwire, `forward` and then `grad`": lambda: {
                "value": remote.call("mixture", **given),
                "gradient": remote.call("mixture_grad", **given, out_grad=1)[0],
            },
        }
        right, *ours = (way() for way in ways.values())
        for found, name in product(ours, right):
            np.testing.assert_allclose(found[name], right[name], 1e-3, 1e-4)
        ms = medians(list(ways.values()), 9)
    leads = ["", *(at_least(LEAST_OWN_OP_LEAD, ms[0] / each) for each in ms[1:])]
    rows = zip(ways, map(digits, ms), leads, strict=True)
    publish("own-op", table(["Server", "ms", "Tesseract ÷ this"], rows))
    return ms[0] / max(ms[1:]) >= LEAST_OWN_OP_LEAD


# The round trips go last, since they leave this process's allocator tuned.
PARTS = {"echo": echo, "small-calls": small_calls, "own-op": own_op, "round-trips": round_trips}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    options = parser.parse_args()
    met = [part() for name, part in PARTS.items() if options.only in (name, None)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(in_isolation(main))
