"""The five ops' kernels on 1 GiB tensors on a GPU, beside CuPy, PyTorch and a device copy.

Needs a CUDA build of PyTorch. Arguments choose the ops, such as: cumprod logsumexp_grad.
Bandwidth counts each tensor that a kernel must read or write once. Every result is checked against
PyTorch's in float64. A cell misses if it is under its target share of a copy, or behind PyTorch.
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import cupy
import numpy as np
import torch
from cupyx.scipy import special

from benchmarks.gpu.cases import BYTES, LAYOUTS, program, shape_and_attributes
from benchmarks.page import table
from gradwire_service.backends import Buffer
from gradwire_service.buffers import BufferPool
from gradwire_service.compiler.lowering.builder import CONSTANTS
from gradwire_service.runtime.devices import open_backend
from gradwire_service.runtime.execution import execute
from gradwire_service.settings import Settings

TOLERANCE = {torch.float32: 1e-5, torch.float64: 1e-9}
TARGET, SCAN_TARGET = 0.8, 0.6  # of a copy's bandwidth


class Work(NamedTuple):
    op: str
    values: tuple[float, float]
    in_cupy: Callable  # CuPy has no gradients
    in_torch: Callable
    layouts: tuple[str, ...] = ("",)


WORK = [
    Work("digamma", (0.1, 20), special.digamma, torch.digamma),
    Work("erfinv", (-0.999, 0.999), special.erfinv, torch.erfinv),
    Work("diag", (0, 1), cupy.diag, torch.diag),
    Work("logsumexp", (-5, 5), special.logsumexp, torch.logsumexp, tuple(LAYOUTS)),
    Work("cumprod", (0.9999, 1.0001), cupy.cumprod, torch.cumprod, tuple(LAYOUTS)),
]


def milliseconds(call):
    """The median of three rounds of calls, each round with one wait for the device at its end."""

    def timed(calls):
        torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(calls):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - started) * 1e3 / calls

    call()
    calls = int(np.clip(20 / timed(1), 1, 20))
    return statistics.median(timed(calls) for _ in range(3))


def dtype_name(tensor):
    return str(tensor.dtype).removeprefix("torch.")


def ours(backend, name, attributes, right, **tensors):
    """Times the plan alone, on PyTorch's memory. Like the peers, it allocates its result."""
    given = {key: (dtype_name(t), t.shape, Buffer(t, t.data_ptr())) for key, t in tensors.items()}
    call = program(name, attributes, **given)
    arguments = {number: kept.buffer for number, kept in call.values.items()}
    with backend.session():
        arguments[CONSTANTS] = backend.upload(call.plan.constants)
        run = call.plan.prepare(backend, lambda: None).run
        took = milliseconds(lambda: run(dict(arguments)))
    (found,) = execute(backend, call).fetched.values()
    result = torch.from_numpy(found.data).cuda()
    error = float((result - right).abs().max() / right.abs().max())
    assert error < TOLERANCE[result.dtype], f"{name} is wrong by {error}"
    return took


def draw(shape, values, dtype):
    return torch.empty(shape, dtype=dtype, device="cuda").uniform_(*values)


def measure(backend, work, layout, dtype):
    """For the op and its gradient: the name, the bytes moved, and each library's time."""
    shape, attributes = shape_and_attributes(work.op, layout, dtype.itemsize)
    axes = list(attributes.values())
    x = draw(shape, work.values, dtype)
    leaf, wide = x.clone().requires_grad_(), x.double().requires_grad_()
    out, right = work.in_torch(leaf, *axes), work.in_torch(wide, *axes)
    x = x.detach()
    yield (
        work.op,
        x.nbytes + out.nbytes,
        ours(backend, work.op, attributes, right.detach(), x=x),
        milliseconds(partial(work.in_torch, x, *axes)),
        milliseconds(partial(work.in_cupy, cupy.from_dlpack(x), *axes)),
    )
    if work.op == "diag":  # its gradient moves too few bytes to measure a bandwidth
        return
    name, out_grad = f"{work.op}_grad", draw(out.shape, (0.5, 1.5), dtype)
    (right,) = torch.autograd.grad(right, wide, out_grad.double())
    yield (
        name,
        2 * x.nbytes + out.nbytes,
        ours(backend, name, attributes, right, x=x, out_grad=out_grad),
        milliseconds(partial(torch.autograd.grad, out, leaf, out_grad, retain_graph=True)),
        None,
    )


def rows(backend, copy, chosen):
    for dtype in TOLERANCE:
        for work in (each for each in WORK if not chosen or each.op in chosen):
            for layout in work.layouts:
                for name, moved, *times in measure(backend, work, layout, dtype):
                    share = moved / times[0] / (2 * BYTES / copy)
                    shown = ("" if took is None else f"{took:.2f}" for took in times)
                    target = SCAN_TARGET if work.op == "cumprod" else TARGET
                    verdict = "" if share >= target and times[0] <= times[1] else " (miss)"
                    yield f"`{name}`", layout, str(dtype)[6:], *shown, f"{share:.0%}{verdict}"
                cupy.get_default_memory_pool().free_all_blocks()


def main():
    backend = open_backend(Settings(device="cuda"), BufferPool(0))
    # The backend has pointed CuPy at its own allocator. As a peer, CuPy gets its usual one back.
    cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)
    source = draw(BYTES // 4, (0, 1), torch.float32)
    copy = milliseconds(partial(torch.empty_like(source).copy_, source))
    header = "Op", "Case", "dtype", "gradwire ms", "PyTorch ms", "CuPy ms", "Of a copy's bandwidth"
    setup = (
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, CuPy {cupy.__version__}. "
        f"A device copy of 1 GiB takes {copy:.2f} ms."
    )
    print(f"{setup}\n\n{table(header, rows(backend, copy, sys.argv[1:]))}")


if __name__ == "__main__":
    main()
