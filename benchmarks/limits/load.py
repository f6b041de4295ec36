"""A burst of large calls against a small budget, and memory over many mixed calls.

Starts its own server on loopback. Reads the peak from /proc, so it needs Linux. Exits with 1 if a
target is missed.
"""

import argparse
import http.client
import itertools
import multiprocessing
import os
import re
import socket
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from threading import Barrier

import numpy as np

import gradwire

MIB = 1 << 20
MOST_GROWTH = 1.5  # of the budget
SLOWEST_PROBE_SECONDS = 1
MOST_DRIFT_BYTES = 4 * MIB
CACHED_SIZES = 10_000  # more than the caches hold
DIGAMMA = "/v1/ops/digamma/forward"


class Server:
    def __init__(self, pid, url):
        self.pid, self.url, self._proc = pid, url, Path(f"/proc/{pid}")
        self.address = "127.0.0.1", int(url.rpartition(":")[2])

    def memory(self, field):
        return 1024 * int(re.search(rf"{field}:\s+(\d+)", (self._proc / "status").read_text())[1])

    def reset_peak(self):
        (self._proc / "clear_refs").write_text("5")

    def metric(self, name):
        text = fetch(self.address, "GET", "/metrics")[1].decode()
        return float(re.search(rf"^gradwire_{name} (.*)", text, re.M)[1])


def fetch(address, method, path, body=None):
    with closing(http.client.HTTPConnection(*address, timeout=60)) as connection:
        connection.request(method, path, body)
        reply = connection.getresponse()
        return reply.status, reply.read()


@contextmanager
def serve(budget, *flags, stderr=None):
    command = [sys.executable, "-m", "gradwire", "serve", "--attached", "--port=0", "--device=cpu"]
    command += ["--no-warm-up", "--log-level=warning", f"--memory-budget-bytes={budget}", *flags]
    variables = {k: v for k, v in os.environ.items() if not re.match("GRADWIRE_(?!CACHE|DATA)", k)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
    # An attached server stops when its standard input closes.
    with subprocess.Popen(command, env=variables, text=True, **pipes) as process:
        yield Server(process.pid, process.stdout.readline().strip())


def probe(address, requests, done, results):
    """In a process of its own, so that the callers' threads do not add to the times."""
    seconds, failed = [], 0
    for request in itertools.cycle(requests):
        started = time.perf_counter()
        try:
            failed += fetch(address, *request)[0] != 200
        except OSError:
            failed += 1
        seconds.append(time.perf_counter() - started)
        if done.wait(0.02):
            return results.put((len(seconds), max(seconds), failed))
    return None


@contextmanager
def probing(server, requests=(("GET", "/healthz"), ("GET", "/readyz"))):
    """Gives a list that in the end holds the number of probes, the slowest, and the failures."""
    done, results, summary = multiprocessing.Event(), multiprocessing.Queue(), []
    prober = multiprocessing.Process(target=probe, args=(server.address, requests, done, results))
    prober.start()
    try:
        yield summary
    finally:
        done.set()
        summary += results.get(timeout=90)
        prober.join()


def is_digamma(result, x):
    """Against the asymptotic series, which is ample from 10 up. In blocks, to spare memory."""

    def close(at):
        v = x[at : at + MIB // 8].astype(np.float64)
        expected = np.log(v) - 0.5 / v - 1 / (12 * v * v)
        return np.abs(result[at : at + MIB // 8] - expected).max() < 2e-6

    return result.shape == x.shape and all(map(close, range(0, x.size, MIB // 8)))


def own_data(seed, size):
    return np.random.default_rng(seed).random(size // 4, np.float32) * 90 + 10


def burst(options, title, client_options, *flags):
    budget, start = options.budget_mib * MIB, Barrier(options.callers)
    inputs = [own_data(seed, options.call_mib * MIB) for seed in range(options.callers)]

    def call(x):
        start.wait()
        try:
            return remote.digamma(x)
        except gradwire.GradwireError as error:
            return "503" if error.status == 503 else repr(error)

    with serve(budget, *flags) as server, gradwire.Client(server.url, **client_options) as remote:
        remote.digamma(own_data(0, 20_000))  # compiles the kernel
        server.reset_peak()
        before, started = server.memory("VmRSS"), time.perf_counter()
        with probing(server) as probes, ThreadPoolExecutor(options.callers) as threads:
            results = list(threads.map(call, inputs))
        seconds, growth = time.perf_counter() - started, (server.memory("VmHWM") - before) / budget

    outcomes = Counter(
        result if isinstance(result, str) else "right" if is_digamma(result, x) else "WRONG"
        for result, x in zip(results, inputs, strict=True)
    )
    count, slowest, failed = probes
    print(
        f"{title}: {dict(outcomes)} in {seconds:.1f} s; grew by {growth:.2f} of the budget; "
        f"slowest of {count} probes {slowest * 1e3:.0f} ms, {failed} failed"
    )
    allowed = {"right", "503"} if client_options.get("retries") == 0 else {"right"}
    answered = "right" in outcomes and outcomes.keys() <= allowed
    return answered and growth < MOST_GROWTH and slowest < SLOWEST_PROBE_SECONDS and not failed


def refused(error, call, *arguments):
    with suppress(error):
        call(*arguments)
        return False
    return True


def cut_upload(server):
    with socket.create_connection(server.address, 60) as connection:
        head = f"POST {DIGAMMA} HTTP/1.1\r\nHost: x\r\nContent-Length: {MIB}\r\n\r\n"
        connection.sendall(head.encode() + bytes(MIB // 2))
    return True


def mixture(server, remote):
    """Endless calls, each of which says whether it went as it should."""
    rng, data = np.random.default_rng(0), own_data(0, 2 * MIB)

    def digamma(most):
        x = data[: rng.integers(1, most)]
        return is_digamma(remote.digamma(x), x)

    def diag():
        x = data[: rng.integers(1, 100)]
        return np.array_equal(remote.diag(x), np.diag(x))

    def answers(status, path, body):
        return fetch(server.address, "POST", path.format(rng.integers(2**60)), body)[0] == status

    weighted = [
        (40, partial(digamma, 2000)),
        (2, partial(digamma, data.size)),
        (15, diag),
        (10, lambda: remote.digamma_grad(x=data[:50], out_grad=data[:50]).shape == (50,)),
        (5, lambda: remote.infer_shape("diag", (-1,)).shape == (-1, -1)),
        (8, partial(answers, 200, DIGAMMA, '{"x": {"dtype": "float32", "data": [1, 2]}}')),
        (5, partial(answers, 400, DIGAMMA, '{"x": [')),
        (5, partial(answers, 404, "/v1/ops/op{}/forward", "{}")),
        (5, partial(refused, gradwire.TooLargeError, remote.diag, [1], 2**40)),
        (2, partial(refused, gradwire.InvalidShapeError, remote.diag, data.reshape(2, 2, -1))),
        (2, partial(cut_upload, server)),
        (1, lambda: server.metric("queue_length") == 0),
    ]
    calls = [call for weight, call in weighted for _ in range(weight)]
    while True:
        yield calls[rng.integers(len(calls))]()


def endurance(options):
    with serve(options.budget_mib * MIB) as server, gradwire.Client(server.url) as remote:
        # The caches of plans grow to their limits first, so that what grows later is a leak.
        for size in range(1, CACHED_SIZES):
            remote.digamma(np.ones(size, np.float32))
        calls, sizes, wrong, tenth = mixture(server, remote), [], 0, options.calls // 10
        for _ in range(11):  # the first round warms up
            wrong += tenth - sum(itertools.islice(calls, tenth))
            time.sleep(0.2)
            # Idle buffers come and go with the calls' sizes, within the budget.
            sizes.append((server.memory("VmRSS"), server.metric("memory_idle_bytes")))
        reserved = server.metric("memory_reserved_bytes")
    resident, idle = np.array(sizes).T
    drift = max(resident - idle) - (resident - idle)[0]
    print(f"{10 * tenth} mixed calls: {wrong} went wrong; {reserved:.0f} bytes still reserved")
    for name, series in (("resident", resident), ("of which idle buffers", idle)):
        print(f"  MiB {name}:", *(f"{size / MIB:.1f}" for size in series))
    print(f"  the rest grew by at most {drift / MIB:.1f} MiB")
    return not wrong and not reserved and drift < MOST_DRIFT_BYTES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--callers", type=int, default=64)
    parser.add_argument("--call-mib", type=int, default=16)
    parser.add_argument("--budget-mib", type=int, default=256)
    parser.add_argument("--calls", type=int, default=100_000, help="mixed calls")
    options = parser.parse_args()
    print(f"{options.callers} callers of {options.call_mib} MiB, budget {options.budget_mib} MiB")
    # The default queue holds them all, so only a shorter one shows refusals and retries.
    short_queue = f"--max-queue={options.callers // 4}"
    met = [
        burst(options, "default queue, no retries", {"retries": 0}),
        burst(options, "short queue, no retries", {"retries": 0}, short_queue),
        burst(options, "short queue, the SDK's retries", {}, short_queue),
        endurance(options),
    ]
    print("Every target was met." if all(met) else "A target was missed.")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
