"""The five ops' kernels on 1 GiB tensors on a GPU, beside a device copy and other libraries.

Needs a CUDA build of PyTorch. Arguments choose the ops, such as: cumprod logsumexp.
Bandwidth counts each tensor that a kernel must read or write once. Every result is checked against
PyTorch's in float64. The exit status is 1 if a cell is under its target share of a copy's.
"""

import importlib
import statistics
import sys
import time
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.gpu.cases import BYTES, LAYOUTS, program, shape_and_attributes
from benchmarks.gpu.peers import DEVICE, HAS_JAX, NOTE, attempt, print_table
from gradwire_service.backends import Buffer
from gradwire_service.buffers import BufferPool
from gradwire_service.compiler.lowering.builder import CONSTANTS
from gradwire_service.runtime.devices import open_backend
from gradwire_service.runtime.execution import execute
from gradwire_service.settings import Settings

TOLERANCE = {torch.float32: 1e-5, torch.float64: 1e-9}
TARGET, SCAN_TARGET = 0.8, 0.6  # of a copy's bandwidth


PEERS = "`jax.jit`", "`torch.compile`", "PyTorch", "CuPy"
ON_CARD = DEVICE != "cpu"


class Work(NamedTuple):
    op: str
    values: tuple[float, float]
    is_special: bool  # whether SciPy has it, rather than NumPy
    layouts: tuple[str, ...] = ("",)

    def function(self, numpy, special, axes):
        """From one of a library's two modules that have those names."""
        found = getattr(importlib.import_module(special if self.is_special else numpy), self.op)
        return lambda x: found(x, *axes)


WORK = [
    Work("digamma", (0.1, 20), True),
    Work("erfinv", (-0.999, 0.999), True),
    Work("diag", (0, 1), False),
    Work("logsumexp", (-5, 5), True, tuple(LAYOUTS)),
    Work("cumprod", (0.9999, 1.0001), False, tuple(LAYOUTS)),
]


def synchronize(_):
    if ON_CARD:
        torch.cuda.synchronize()


def milliseconds(call, wait=synchronize):
    """The median of three rounds of calls, each round with one wait for the device at its end."""

    def timed(calls):
        started = time.perf_counter()
        for _ in range(calls):
            result = call()
        wait(result)
        return (time.perf_counter() - started) * 1e3 / calls

    synchronize(None)
    timed(1)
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
    result = torch.from_numpy(found.data).to(DEVICE)
    error = float((result - right).abs().max() / right.abs().max())
    assert error < TOLERANCE[result.dtype], f"{name} is wrong by {error}"
    return took


def draw(shape, values, dtype):
    return torch.empty(shape, dtype=dtype, device=DEVICE).uniform_(*values)


def backward(vjp, f):
    """From x and out_grad, as our gradients are."""
    return lambda x, out_grad: vjp(f, x)[1](out_grad)[0]


def in_jax(work, axes, *tensors):
    import jax

    f = work.function("jax.numpy", "jax.scipy.special", axes)
    compiled = jax.jit(backward(jax.vjp, f) if len(tensors) == 2 else f)
    return milliseconds(
        partial(compiled, *map(jax.dlpack.from_dlpack, tensors)), jax.block_until_ready
    )


def in_torch_compile(work, axes, *tensors):
    torch.compiler.reset()
    f = work.function("torch", "torch", axes)
    f = backward(torch.func.vjp, f) if len(tensors) == 2 else f
    return milliseconds(partial(torch.compile(f, dynamic=False), *tensors))


def in_torch(work, axes, x, out_grad=None):
    """A gradient's time is that of the backward pass alone."""
    f = work.function("torch", "torch", axes)
    if out_grad is None:
        return milliseconds(partial(f, x))
    leaf = x.detach().requires_grad_()
    return milliseconds(partial(torch.autograd.grad, f(leaf), leaf, out_grad, retain_graph=True))


def in_cupy(work, axes, x):
    import cupy

    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):  # as it usually has, in place of the backend's
        f = work.function("cupy", "cupyx.scipy.special", axes)
        return milliseconds(partial(f, cupy.from_dlpack(x)))


def peers(work, axes, *tensors):
    timers = (
        HAS_JAX and in_jax,
        in_torch_compile,
        in_torch,
        ON_CARD and len(tensors) == 1 and in_cupy,
    )
    return [
        attempt(peer, partial(timer, work, axes, *tensors)) if timer else None
        for peer, timer in zip(PEERS, timers, strict=True)
    ]


def measure(backend, work, layout, dtype):
    """For the op and its gradient: the name, the bytes moved, and each library's time."""
    shape, attributes = shape_and_attributes(work.op, layout, dtype.itemsize)
    x, axes = draw(shape, work.values, dtype), list(attributes.values())
    wide = x.detach().double().requires_grad_()
    right = work.function("torch", "torch", axes)(wide)
    moved = x.nbytes + right.numel() * dtype.itemsize
    own = ours(backend, work.op, attributes, right.detach(), x=x)
    yield work.op, moved, own, *peers(work, axes, x)
    if work.op == "diag":  # its gradient moves too few bytes to measure a bandwidth
        return
    name, out_grad = f"{work.op}_grad", draw(right.shape, (0.5, 1.5), dtype)
    (right,) = torch.autograd.grad(right, wide, out_grad.double())
    own = ours(backend, name, attributes, right, x=x, out_grad=out_grad)
    yield name, moved + x.nbytes, own, *peers(work, axes, x, out_grad)


def rows(backend, copy, missed):
    chosen = [each for each in WORK if each.op in (sys.argv[1:] or [each.op])]
    for dtype in TOLERANCE:
        for work, layout in ((each, layout) for each in chosen for layout in each.layouts):
            for name, moved, *times in measure(backend, work, layout, dtype):
                share = moved / times[0] / (2 * BYTES / copy)
                missed.append(share < (SCAN_TARGET if work.op == "cumprod" else TARGET))
                shown = ("" if took is None else f"{took:.2f}" for took in times)
                verdict = " (miss)" * missed[-1]
                yield f"`{name}`", layout, str(dtype)[6:], *shown, f"{share:.0%}{verdict}"
            torch.cuda.empty_cache()


def main():
    backend, missed = open_backend(Settings(device=DEVICE), BufferPool(0)), []
    source = draw(BYTES // 4, (0, 1), torch.float32)
    copy = milliseconds(partial(torch.empty_like(source).copy_, source))
    print(f"Milliseconds on {backend.device}, with PyTorch {torch.__version__}.{NOTE}")
    print(f"A device copy of {BYTES >> 20} MiB takes {copy:.2f}.\n")
    header = "Op", "Case", "dtype", "gradwire", *PEERS, "Of a copy's bandwidth"
    print_table(header, rows(backend, copy, missed))
    return any(missed)


if __name__ == "__main__":
    sys.exit(main())
