"""The server's peak memory in large calls.

Reads the peak from /proc, so it needs Linux. Exits with 1 if the target is missed.
"""

import re
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.page import publish, table
from benchmarks.uncached import uncached_server

ELEMENTS = 1 << 22
MOST_GROWTH = 1.5


class Growth(NamedTuple):
    op: str
    layout: str
    mebibytes: int  # of the tensors in and out
    ratio: float


def kibibytes(process, field):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])


def memory(name, shape, dtype="float32", /, **attributes):
    """Growth of the peak resident size over one call, in a server that has made no large call.

    The kernel cache starts empty, so that it is always the small call that loads the compiler.
    """

    def call(remote, shape):
        x = np.full(shape, 0.5, dtype)
        if not name.endswith("_grad"):
            return x.nbytes + getattr(remote, name)(x, **attributes).nbytes
        spec = remote.infer_shape(name.removesuffix("_grad"), shape, dtype, **attributes)
        out_grad = np.ones(spec.shape, spec.dtype)
        getattr(remote, name)(x=x, out_grad=out_grad, **attributes)
        return 2 * x.nbytes + out_grad.nbytes

    with uncached_server() as remote:
        (server,) = psutil.Process().children()
        call(remote, [min(size, 5000 if size == max(shape) > 5000 else 70) for size in shape])
        Path(f"/proc/{server.pid}/clear_refs").write_text("5")
        before = kibibytes(server, "VmRSS")
        moved = call(remote, shape)
        ratio = (kibibytes(server, "VmHWM") - before) * 1024 / moved
    given = [f"{key}={value}" for key, value in attributes.items()]
    return Growth(name, ", ".join([f"{dtype} {shape}", *given]), moved >> 20, ratio)


def main():
    calls = [memory("diag", (2048,)), memory("diag", (2048, 2048))]
    for suffix in ("", "_grad"):
        calls += [memory(f"{name}{suffix}", (ELEMENTS,)) for name in ("digamma", "erfinv")]
        for name in (f"logsumexp{suffix}", f"cumprod{suffix}"):
            calls += [
                memory(name, (ELEMENTS,)),
                memory(name, (2048, 2048), axis=0),
                memory(name, (ELEMENTS // 2, 2), axis=1),
                memory(name, (ELEMENTS // 8, 17), "float16", axis=0),
            ]
        calls.append(memory(f"logsumexp{suffix}", (128, 256, 128), axis=(0, 2)))
        calls.append(memory(f"cumprod{suffix}", (ELEMENTS,), dtype="float64"))
    rows = []
    for op in dict.fromkeys(call.op for call in calls):
        own = sorted((call for call in calls if call.op == op), key=lambda call: call.ratio)
        least, most = own[0], own[-1]
        worst = f"{most.layout}: {most.mebibytes} MiB"
        rows.append([f"`{op}`", len(own), f"{least.ratio:.2f}", f"{most.ratio:.2f}", worst])
    header = ["Op", "Layouts", "Least growth ÷ tensors in and out", "Most", "The most is for"]
    publish("memory", table(header, rows))
    return 0 if all(call.ratio <= MOST_GROWTH for call in calls) else 1


if __name__ == "__main__":
    sys.exit(main())
