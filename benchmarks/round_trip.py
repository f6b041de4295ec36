"""A 16 MiB digamma call beside torch.digamma, and the server's peak memory in large calls.

Reads the peak from /proc, so it needs Linux. Exits with 1 if a target is missed.
"""

import re
import sys
from pathlib import Path

import numpy as np
import psutil
import torch

import gradwire
from timing import medians

ELEMENTS = 1 << 22


def speed(remote):
    x = np.random.default_rng(0).uniform(0.1, 20, ELEMENTS).astype(np.float32)
    tensor = torch.from_numpy(x)
    np.testing.assert_allclose(remote.digamma(x), tensor.digamma(), rtol=1e-5, atol=1e-5)
    ours, theirs = medians([lambda: remote.digamma(x), tensor.digamma], 31)
    print(f"float32 digamma of 16 MiB: {ours:.1f} ms round trip, torch.digamma {theirs:.1f} ms")
    return ours < theirs


def kibibytes(process, field):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])


def memory(name, shape, dtype="float32", /, **attributes):
    """Growth of the peak resident size over one call, in a server that has made no large call."""

    def call(remote, shape):
        x = np.full(shape, 0.5, dtype)
        if not name.endswith("_grad"):
            return x.nbytes + getattr(remote, name)(x, **attributes).nbytes
        spec = remote.infer_shape(name.removesuffix("_grad"), shape, dtype, **attributes)
        out_grad = np.ones(spec.shape, spec.dtype)
        getattr(remote, name)(x=x, out_grad=out_grad, **attributes)
        return 2 * x.nbytes + out_grad.nbytes

    with gradwire.local(device="cpu") as remote:
        (server,) = psutil.Process().children()
        call(remote, [min(size, 5000 if size == max(shape) > 5000 else 70) for size in shape])
        Path(f"/proc/{server.pid}/clear_refs").write_text("5")
        before = kibibytes(server, "VmRSS")
        moved = call(remote, shape)
        ratio = (kibibytes(server, "VmHWM") - before) * 1024 / moved
    print(f"{ratio:5.2f} x {moved >> 20:3} MiB  {name} {dtype} {shape} {attributes or ''}")
    return ratio <= 1.5


def main():
    with gradwire.local(device="cpu") as remote:
        met = [speed(remote)]
    print("\nThe server's growth, as a multiple of the tensors in and out:")
    met += [memory("diag", (2048,)), memory("diag", (2048, 2048))]
    for suffix in ("", "_grad"):
        met += [memory(f"{name}{suffix}", (ELEMENTS,)) for name in ("digamma", "erfinv")]
        for name in (f"logsumexp{suffix}", f"cumprod{suffix}"):
            met += [
                memory(name, (ELEMENTS,)),
                memory(name, (2048, 2048), axis=0),
                memory(name, (ELEMENTS // 2, 2), axis=1),
                memory(name, (ELEMENTS // 8, 17), "float16", axis=0),
            ]
        met.append(memory(f"logsumexp{suffix}", (128, 256, 128), axis=(0, 2)))
        met.append(memory(f"cumprod{suffix}", (ELEMENTS,), dtype="float64"))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
