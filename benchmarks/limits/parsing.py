"""What a caller can repeat: its cost at ten times the size, and what other callers feel of it.

python -m benchmarks.limits.parsing [WORD ...], such as: gradient steps, abandoned, listing

SCALE=0.1 makes every size a tenth, for a quick look. This speaks only HTTP, so PYTHONPATH may
point at another version. Reads the peak from /proc, so it needs Linux.
Exits with 1 if a target is missed.
"""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx
import msgpack

from benchmarks.figures import at_most, digits
from benchmarks.page import table
from benchmarks.selection import WORDS, report

SCALE = float(os.environ.get("SCALE", 1))
FACTOR, MOST_GROWTH = 10, 12
MOST_WAIT = 1  # seconds, for a probe or a small call
TIMEOUT = 30
ROUNDS = 3
SMALL_BUDGET, LARGE_BUDGET = 128, 4096  # MiB
LEAST_MIB = 2  # the allocators take memory in steps, so any less counts as this
KEPT, KEPT_BUDGET = 110_000, 512
MSGPACK = {"content-type": "application/msgpack"}
# Its reply is long enough to be written on a thread.
SMALL_CALL = {"x": [0.5] * 1000}


def step(op, out, **inputs):
    return {"op": op, "inputs": inputs, "out": out}


def chain(op, count, x=0.5, **more):
    """`count` steps, each on the result of the one before."""
    steps = [step(op, f"v{k + 1}", x=f"v{k}", **more) for k in range(count)]
    return {"inputs": {"v0": x}, "steps": steps, "fetch": [f"v{count}"]}


def derivatives(count):
    """The gradient and the tangent of gradient steps."""
    program, last = chain("sigmoid_grad", count, out_grad="v0"), f"v{count}"
    fetch = ["v0@GRAD", f"{last}@TANGENT"]
    return program | {"loss": last, "tangents": {"v0": 1}, "fetch": fetch}


def names(field, count, x=0.5):
    program = chain("stop_gradient", count, x) | {"fetch": []}
    return program | {field: [each["out"] for each in program["steps"]]}


def inputs(count):
    return {"inputs": {f"v{k}": [k] for k in range(count)}, "fetch": ["v0"]}


def indexing(count, length):
    program = chain("take", count, [0.5], indices="list")
    program["inputs"]["list"] = [0] * length
    return program


def narrow_indexing(count):
    program = chain("take", 1, {"dtype": "int8", "data": [1]}, indices="bytes")
    program["inputs"]["bytes"] = {"dtype": "int8", "shape": [count], "data": bytes(count)}
    return program


def with_lod(offsets):
    return {"data": [0.5], "lod": [[0] * (offsets - 1) + [1]]}


class Case(NamedTuple):
    label: str
    count: int  # at the larger size
    program: Callable[[int], dict]


CASES = [
    Case("steps", 10_000, partial(chain, "sigmoid")),
    Case("gradient steps", 10_000, partial(chain, "sigmoid_grad", out_grad="v0")),
    Case("gradient steps, differentiated", 10_000, derivatives),
    Case("names of inputs", 90_000, inputs),
    Case("names fetched", 10_000, partial(names, "fetch")),
    Case("names kept", 10_000, partial(names, "keep")),
    Case("values in a list", 1_000_000, lambda count: indexing(1, count)),
    Case("uses of a list of 500,000", 250, lambda count: indexing(count, 500_000)),
    Case("indices of int8", 20_000_000, narrow_indexing),
    Case("LoD offsets", 1_000_000, lambda count: chain("sigmoid", 1, with_lod(count))),
    Case("names of a LoD of 140,000", 1400, lambda n: names("fetch", n, with_lod(140_000))),
    Case("steps on a LoD of 140,000", 10_000, lambda n: chain("sigmoid", n, with_lod(140_000))),
]


class Server:
    def __init__(self, process):
        self._proc = Path(f"/proc/{process.pid}")
        self._url = process.stdout.readline().strip()

    def connect(self):
        return httpx.Client(base_url=self._url, timeout=TIMEOUT, trust_env=False)

    def _mebibytes(self, field):
        return int(re.search(rf"{field}:\s+(\d+)", (self._proc / "status").read_text())[1]) / 1024

    def peak_growth(self, work):
        """In MiB, with the result."""
        (self._proc / "clear_refs").write_text("5")
        before = self._mebibytes("VmRSS")
        result = work()
        return max(self._mebibytes("VmHWM") - before, 0), result


@contextmanager
def serving(budget, *flags):
    command = [sys.executable, "-m", "gradwire", "serve", "--attached", "--port=0", "--device=cpu"]
    flags = "--no-warm-up", "--log-level=error", f"--memory-budget-bytes={budget}MiB", *flags
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, *flags], **pipes) as process:
        try:
            server = Server(process)
            with server.connect() as http:
                small_call(http, timeout=None)  # compiling takes time and memory too
                yield server, http
        finally:
            process.kill()


def small_call(http, **options):
    http.post("/v1/ops/digamma/forward", json=SMALL_CALL, **options).raise_for_status()


def probe(http):
    http.get("/healthz").raise_for_status()


def send(http, method, path, body=None, timeout=TIMEOUT):
    """The status or "timed out", and the seconds taken other than in kernels."""
    started = time.perf_counter()
    try:
        with http.stream(method, path, content=body, headers=MSGPACK, timeout=timeout) as reply:
            for _ in reply.iter_raw():
                pass
    except httpx.TimeoutException:
        return "timed out", time.perf_counter() - started
    computing = re.search(r"compute;dur=([\d.]+)", reply.headers.get("server-timing", ""))
    return reply.status_code, time.perf_counter() - started - float(
        computing[1] if computing else 0
    ) / 1e3


def runner(http, program, **options):
    return partial(send, http, "POST", "/v1/run", msgpack.packb(program), **options)


def measured(case, count):
    """The least milliseconds, and the MiB of the first call. None if a call fails."""
    with serving(LARGE_BUDGET) as (server, http):
        runner(http, case.program(2), timeout=None)()
        # The programs differ, since a repeated one would find its plan in the cache.
        first, *others = (runner(http, case.program(count - k)) for k in range(ROUNDS))
        memory, (status, seconds) = server.peak_growth(first)
        if status != 200:
            return None
        return 1e3 * min(seconds, *(run()[1] for run in others)), max(memory, LEAST_MIB)


def growth_row(case):
    counts = case.count // FACTOR, case.count
    heading = case.label, " → ".join(f"{count:,}" for count in counts)
    small, large = (measured(case, count) for count in counts)
    if not (small and large):
        return *heading, "**failed or timed out** (miss)", "", "", ""
    cells = [
        (f"{digits(before)} → {digits(after)}", at_most(MOST_GROWTH, after / before))
        for before, after in zip(small, large, strict=True)
    ]
    return *heading, *cells[0], *cells[1]


def slowest(server, call, work):
    """The most seconds that `call` takes while `work` is under way."""
    longest = 0
    with server.connect() as http:
        while True:
            started = time.perf_counter()
            with suppress(httpx.TimeoutException):
                call(http)
            longest = max(longest, time.perf_counter() - started)
            if work.done():
                return longest
            time.sleep(0.01)


def waiting_row(label, budget, server, serve):
    """`serve` gives a status, and the seconds that it took."""

    def watched():
        with ThreadPoolExecutor(3) as threads:
            work = threads.submit(serve)
            waits = [threads.submit(slowest, server, call, work) for call in (probe, small_call)]
            return work.result(), [wait.result() for wait in waits]

    memory, ((status, seconds), waits) = server.peak_growth(watched)
    shown = "**timed out** (miss)" if status == "timed out" else status
    waits = [at_most(MOST_WAIT, wait) for wait in waits]
    return (
        label,
        budget,
        shown,
        digits(seconds),
        *waits,
        f"{memory:.0f}",
        at_most(1, memory / budget),
    )


def program_rows(case):
    for budget in (SMALL_BUDGET, LARGE_BUDGET):
        with serving(budget) as (server, http):
            runner(http, case.program(2), timeout=None)()
            run = runner(http, case.program(case.count))
            yield waiting_row(f"{case.count:,} {case.label}", budget, server, run)


def until_zero(http, gauge):
    started = time.perf_counter()
    while time.perf_counter() < started + TIMEOUT:
        with suppress(httpx.TimeoutException):
            if (
                float(re.search(rf"^gradwire_{gauge} (.*)", http.get("/metrics").text, re.M)[1])
                == 0
            ):
                return "done", time.perf_counter() - started
        time.sleep(0.02)
    return "timed out", TIMEOUT


def abandoned_rows():
    """Its seconds run from when the caller leaves until the program's memory is given back."""

    def program(op, side, count):
        row = {"dtype": "float64", "shape": [side], "data": bytes(8 * side)}
        long = chain(op, count, **({"y": "v0"} if op == "matmul" else {}))
        long["steps"].insert(0, step("diag", "v0", x="row"))
        return long | {"inputs": {"row": row}}

    def abandon(http, long):
        status, seconds = runner(http, long, timeout=1)()
        return (
            until_zero(http, "memory_reserved_bytes")
            if status == "timed out"
            else (status, seconds)
        )

    side = round(8000 * SCALE**0.5)
    for op in ("lgamma", "matmul"):
        with serving(LARGE_BUDGET) as (server, http):
            runner(http, program(op, 300, 2), timeout=None)()
            serve = partial(abandon, http, program(op, side, 5000))
            label = f"a long program of `{op}`, abandoned"
            yield waiting_row(label, LARGE_BUDGET, server, serve)


def kept_rows():
    def fill(http):
        # Each has an input of its own, since older versions take quadratic time over a chain.
        program = inputs(round(KEPT * SCALE / 110))
        keep = runner(http, program | {"fetch": [], "keep": list(program["inputs"])}, timeout=None)
        for _ in range(110):
            assert keep()[0] == 200

    kept = f"{round(KEPT * SCALE):,} kept tensors"
    with serving(KEPT_BUDGET) as (server, http):
        fill(http)
        listing = partial(send, http, "GET", "/v1/tensors")
        yield waiting_row(f"listing {kept}", KEPT_BUDGET, server, listing)
    with serving(KEPT_BUDGET, f"--tensor-idle-seconds={max(15 * SCALE, 3)}") as (server, http):
        fill(http)
        expiry = partial(until_zero, http, "kept_tensors")
        yield waiting_row(f"waiting for {kept} to expire", KEPT_BUDGET, server, expiry)


def wanted(label):
    return all(word in label for word in WORDS)


def main():
    scaled = (case._replace(count=round(case.count * SCALE)) for case in CASES)
    cases = [case for case in scaled if wanted(case.label)]
    header = "Repeated", "Count", "Time outside kernels, ms", "Growth", "Memory, MiB", "Growth"
    growth = table(header, map(growth_row, cases))
    report("parsing", growth)

    rows = [row for case in cases for row in program_rows(case)]
    rows += abandoned_rows() if wanted("abandoned") else ()
    rows += kept_rows() if wanted("listing") else ()
    waits = "Slowest `/healthz`, s", "Slowest small call, s"
    header = "While serving", "Budget, MiB", "Reply", "Seconds", *waits, "Growth, MiB", "÷ budget"
    waiting = table(header, rows)
    report("other-callers", waiting)
    return int("(miss)" in growth + waiting)


if __name__ == "__main__":
    sys.exit(main())
