"""The CPU backend. Each kernel is one function, written as LLVM text and run on our own threads.

A single kernel reads every size and stride from its table, so a new shape compiles nothing. A Fused
one has short sizes and its order of loops in its code. Neither can stand in for the other: written
as a Fused kernel, a single reduction compiles for many new shapes, and is slower on long lines.

To write a new kind of kernel, start from map.py, which shows how these modules fit together:

- llvm/builder: a function's integer arithmetic, variables, loops and branches.
- expressions: a formula's values, on vectors with the builder's number of lanes.
- memory: loads and stores of such vectors, with or without a mask.
- table: the sizes and strides that a kernel reads at run time, and its loop over blocks of work.
- llvm/jit: compiles, caches and loads the function.
- threads: turns the function and its table into a launch, which shares the blocks among threads.
"""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradwire._core import DType

from ...buffers import BufferPool
from ...ir.kernels import Call, Fused, Kernel, Loop, Map, Reduce, Scan, Step
from ...ir.narrow_products import in_float32_rooms
from ...ir.views import FAULT
from .. import Buffer, Launch, Prepared
from ..arithmetic import in_float32
from ..cancellation import NEVER, Cancellation
from ..llvm import jit
from . import fused, indexing, library, map, reduce, runs, scan, short_lines
from .control import parts, unrolled
from .linalg import products
from .threads import Threads


def _runs(steps: Sequence[Step]) -> list[list[Step]]:
    """Steps between which no memory changes hands need no Python between them."""
    found: list[list[Step]] = []
    for step in steps:
        if not found or step.allocates or found[-1][-1].frees:
            found.append([])
        found[-1].append(step)
    return found


class CpuBackend:
    device, on_host, memory_limit = "cpu", True, 0

    def __init__(
        self, buffers: BufferPool, threads: int, cache: Path, avoids_float64: bool = False
    ) -> None:
        jit.folder = cache / "cpu"
        self._buffers, self._threads = buffers, Threads(threads)
        self._avoids_float64 = avoids_float64

    def session(self, cancellation: Cancellation = NEVER) -> AbstractContextManager[None]:
        self._threads.begin(cancellation)
        return nullcontext()

    def prepare_steps(
        self, steps: Sequence[Step], buffers: int, progress: Callable[[], None]
    ) -> Prepared:
        def prepared(step: Step) -> Launch:
            progress()
            return self.prepare(step.kernel)

        table = ctypes.c_int64 * buffers
        launches = [
            (self._threads.in_turn([prepared(x) for x in run]), run[0].allocates, run[-1].frees)
            for run in _runs(steps)
        ]

        def run(held: dict[int, Buffer]) -> None:
            addresses, session = table(), self._threads.session
            addresses[FAULT], check = session.faults.address, session.cancellation.check
            for number in held:
                addresses[number] = held[number].address
            try:
                for launch, allocates, frees in launches:
                    check()
                    for number, size in allocates:
                        held[number] = self.allocate(size)
                        addresses[number] = held[number].address
                    launch(addresses)
                    for number in frees:
                        del held[number]
            finally:  # a bad index comes before any other error, which it may have caused
                session.faults.raise_if_set()

        return Prepared(run)

    def prepare(self, kernel: Kernel) -> Launch:
        kernel = in_float32(kernel) if self._avoids_float64 else kernel
        match kernel := short_lines.as_map(kernel) or kernel:
            case Map() if runs.suits(kernel):
                return runs.prepare(self._threads, kernel)
            case Map():
                return map.prepare(self._threads, kernel)
            case Reduce():
                return reduce.prepare(self._threads, kernel)
            case Scan():
                return scan.prepare(self._threads, kernel)
            case Call("add_at" | "max_at"):
                return indexing.prepare(self._threads, kernel)
            case Call("narrow_matmul"):
                return self._threads.in_turn([self.prepare(x) for x in in_float32_rooms(kernel)])
            case Call("matmul"):
                return products.prepare(self._threads, kernel)
            case Call("masked_matmul"):
                return products.prepare_masked(self._threads, kernel)
            case Call():
                return library.prepare(self._threads, kernel)
            case Fused():
                return fused.prepare(self._threads, kernel)
            case Loop() if unrolled.suits(kernel):
                return unrolled.prepare(self._threads, kernel, self._avoids_float64)
            case Loop():
                return parts.prepare(self._threads, kernel, self.prepare)

    def allocate(self, size: int) -> Buffer:
        return self.upload(self._buffers.take(size))

    def upload(self, host: NDArray[Any]) -> Buffer:
        return Buffer(host, host.ctypes.data)

    def download(self, buffer: Buffer, dtype: DType, shape: tuple[int, ...]) -> NDArray[Any]:
        return np.ndarray(shape, dtype, buffer.memory.reshape(-1).view(np.uint8))
