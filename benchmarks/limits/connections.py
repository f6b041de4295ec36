"""What others wait, and how the server grows, beside callers and a log reader that do not read.

Starts its own servers on loopback. Reads the peak from /proc, so it needs Linux. Exits with 1 if a
target is missed.
"""

import argparse
import http.client
import resource
import select
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from functools import partial

from benchmarks.figures import at_most
from benchmarks.limits.load import DIGAMMA, MIB, SLOWEST_PROBE_SECONDS, fetch, probing, serve
from benchmarks.page import publish, table

BUDGET, FILES = 128 * MIB, 1024
PROBE = b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"
SMALL_CALL = "POST", DIGAMMA, '{"x": [1, 2]}'


def pipelines(server, options, stack):
    """Sends until the server has read nothing for a second, or the time or the bytes run out."""
    stream, deadline = (
        memoryview(PROBE * (16 * MIB // len(PROBE))),
        time.monotonic() + options.seconds,
    )
    sent = {}
    for _ in range(options.pipelines):
        connection = stack.enter_context(socket.create_connection(server.address, 60))
        connection.setblocking(False)
        sent[connection] = 0
    while time.monotonic() < deadline:
        unfinished = [each for each in sent if sent[each] < len(stream)]
        if not (writable := select.select([], unfinished, [], 1)[1]):
            break
        for connection in writable:
            sent[connection] += connection.send(stream[sent[connection] :])
    return f"{len(sent)} pipelines of {sum(sent.values()) // len(PROBE):,} requests, unread"


def crowd(what, sent, server, options, stack):
    for _ in range(options.connections):
        connection = stack.enter_context(socket.create_connection(server.address, 60))
        with suppress(ConnectionError):
            connection.sendall(sent)
    return f"{options.connections:,} connections {what}, on {FILES} files"


def unread_log(server, options, stack):
    with closing(http.client.HTTPConnection(*server.address, timeout=10)) as connection:
        for _ in range(options.requests):
            connection.request("GET", "/" + "a" * 200)
            connection.getresponse().read()
    dropped = server.metric("dropped_log_lines_total")
    return f"{options.requests:,} requests with the log unread, {dropped:,.0f} lines dropped"


def measure(disturb, options):
    with serve(BUDGET, "--log-level=info", stderr=subprocess.PIPE) as server, ExitStack() as stack:
        assert fetch(server.address, *SMALL_CALL)[0] == 200  # compiles the kernel
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (FILES, FILES))
        server.reset_peak()
        before = server.memory("VmRSS")
        with (
            probing(server, [("GET", "/healthz")]) as probes,
            probing(server, [SMALL_CALL]) as calls,
        ):
            title = disturb(server, options, stack)
            time.sleep(1)
        growth = server.memory("VmHWM") - before
    (_, probe, failed_probes), (_, call, failed_calls) = probes, calls
    failed = failed_probes + failed_calls
    met = not failed and max(probe, call) < SLOWEST_PROBE_SECONDS and growth < BUDGET
    waits = (at_most(SLOWEST_PROBE_SECONDS, each) for each in (probe, call))
    return [title, *waits, failed, f"{growth / MIB:.1f}"], met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pipelines", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=10, help="the longest that they send")
    parser.add_argument("--connections", type=int, default=3000)
    parser.add_argument("--requests", type=int, default=20_000, help="with the log unread")
    options = parser.parse_args()
    _, files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
    half_a_body = f"POST {DIGAMMA} HTTP/1.1\r\nHost: x\r\nContent-Length: 100\r\n\r\n[".encode()
    cases = [
        pipelines,
        partial(crowd, "that are silent", b""),
        partial(crowd, "with half a head", PROBE[:20]),
        partial(crowd, "with half a body", half_a_body),
        unread_log,
    ]
    rows, met = zip(*(measure(each, options) for each in cases), strict=True)
    header = ["Beside", "Slowest `/healthz`, s", "Slowest small call, s", "Failed", "Growth, MiB"]
    publish("connections", table(header, rows))
    print("Every target was met." if all(met) else "A target was missed.")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
