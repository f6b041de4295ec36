"""What HAProxy and Ray Serve add to a call, with the shipped configurations, on loopback.

Needs Linux, HAProxy, and the dev and ray extras. Like the tests, it keeps Ray in a namespace.
"""

import argparse
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import numpy as np
from scipy.special import digamma

import gradwire
from support import gateways
from support.servers import serve

SIZES = {"64 B": 16, "16 MiB": 1 << 22}
WARM_UP_CALLS = 8  # at once, so that each replica loads its kernel


@contextmanager
def direct():
    with serve(GRADWIRE_API_KEYS=gateways.KEY) as server:
        yield server


def median_ms(remote, elements, calls):
    x = np.linspace(2, 20, elements, dtype=np.float32)
    outs = remote.map("digamma", [x] * WARM_UP_CALLS)
    np.testing.assert_allclose(outs[0], digamma(x), rtol=1e-5)
    del outs
    times = []
    for _ in range(calls):
        started = time.perf_counter()
        remote.digamma(x)
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1e3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small-calls", type=int, default=301)
    parser.add_argument("--large-calls", type=int, default=15)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.isolated:
        if not (gateways.HAPROXY and gateways.HAS_RAY and gateways.can_isolate()):
            return "this needs HAProxy, the ray extra, unshare, ip and user namespaces"
        return subprocess.call(gateways.isolated(sys.executable, *sys.orig_argv[1:], "--isolated"))

    print(f"Median ms of a float32 digamma\n{'':10}" + "".join(f"{size:>10}" for size in SIZES))
    counts = options.small_calls, options.large_calls
    # One at a time, since an idle Ray cluster would slow the others.
    for name, start in {"direct": direct, "HAProxy": gateways.haproxy, "Ray": gateways.ray}.items():
        with ExitStack() as stack:
            url = stack.enter_context(start()).url
            remote = stack.enter_context(gradwire.Client(url, api_key=gateways.KEY, retries=0))
            times = [median_ms(remote, *each) for each in zip(SIZES.values(), counts, strict=True)]
        print(f"{name:10}" + "".join(f"{each:10.2f}" for each in times), flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
