"""Each kernel on 1 GiB tensors, on the CUDA backend directly, beside CuPy, PyTorch and a copy.

Prints a Markdown table. Bandwidth counts each tensor of a call once.
"""

import statistics
import time

import cupy
import numpy as np
import torch
from cupyx.scipy import special

from gradwire._buffers import BufferPool
from gradwire_service.ops import OPS
from gradwire_service.runtime.calls import outputs
from gradwire_service.runtime.devices import open_backend
from gradwire_service.settings import Settings

BYTES = 1 << 30
COLUMNS = 1 << 14
# op, axis, range of x, CuPy's function, PyTorch's. CuPy has no gradients.
WORK = [
    ("digamma", None, (0.1, 20), special.digamma, torch.digamma),
    ("erfinv", None, (-0.999, 0.999), special.erfinv, torch.erfinv),
    ("diag", None, (0, 1), cupy.diag, torch.diag),
    *(("logsumexp", axis, (-5, 5), special.logsumexp, torch.logsumexp) for axis in (0, 1, "line")),
    *(("cumprod", axis, (0.9999, 1.0001), cupy.cumprod, torch.cumprod) for axis in (0, 1, "line")),
]


def milliseconds(function, *args, **kwargs):
    times = []
    for _ in range(8):
        started = time.perf_counter()
        function(*args, **kwargs)
        cupy.cuda.runtime.deviceSynchronize()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:]) * 1e3


def ours(backend, name, attributes, **hosts):
    """The time of one kernel, and the bytes of its tensors."""
    specs = {key: {"dtype": host.dtype.name, "shape": host.shape} for key, host in hosts.items()}
    (node,) = outputs(OPS[name], specs | attributes).values()
    with backend.session():
        arrays = {key: backend.upload(host) for key, host in hosts.items()}
        result = backend.empty(node.dtype, node.shape)
        took = milliseconds(node.op.kernel, backend, result, **arrays, **node.attributes)
    return took, result.nbytes + sum(host.nbytes for host in hosts.values())


def rows(backend, dtype, name, axis, span, cupy_function, torch_function):
    size = BYTES // np.dtype(dtype).itemsize
    shape = (size,) if axis == "line" else (size // COLUMNS, COLUMNS)
    x = np.random.default_rng(0).uniform(*span, int(size**0.5) if name == "diag" else shape)
    x = x.astype(dtype)
    axes = () if axis is None else (0 if axis == "line" else axis,)
    attributes = {"axis": axes[0]} if axes else {}
    leaf = torch.from_numpy(x).cuda().requires_grad_()
    out = torch_function(leaf, *axes)
    ones = torch.ones_like(out)
    peers = (
        milliseconds(cupy_function, cupy.asarray(x), *axes),
        milliseconds(torch_function, leaf.detach(), *axes),
    )
    yield name, ours(backend, name, attributes, x=x), [f"{each:.2f}" for each in peers]
    backward = milliseconds(torch.autograd.grad, out, leaf, ones, retain_graph=True)
    timing = ours(backend, f"{name}_grad", attributes, x=x, out_grad=ones.cpu().numpy())
    yield f"{name}_grad", timing, ["", f"{backward:.2f}"]


def main():
    backend = open_backend(Settings(device="cuda"), BufferPool(0))
    source, target = (cupy.zeros(BYTES, np.uint8) for _ in range(2))
    copy = milliseconds(cupy.copyto, target, source)
    print(f"{backend.device}: a device copy of 1 GiB takes {copy:.2f} ms.\n")
    print("| op | axis | dtype | gradwire ms | CuPy ms | PyTorch ms | of copy bandwidth |")
    print("|---|---|---|---|---|---|---|")
    for dtype in ("float32", "float64"):
        for work in WORK:
            for name, (took, moved), peers in rows(backend, dtype, *work):
                share = moved / took / (2 * BYTES / copy)
                axis = "" if work[1] is None else work[1]
                print("", name, axis, dtype, f"{took:.2f}", *peers, f"{share:.0%}", "", sep=" | ")
            cupy.get_default_memory_pool().free_all_blocks()
            torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
