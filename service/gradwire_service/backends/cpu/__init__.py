"""The CPU backend: Numba kernels that call generated SIMD routines, run by our own threads."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradwire._core import DType

from ...buffers import BufferPool
from ...formulas.elements import Formula
from ...formulas.reductions import Reduction
from ...formulas.scans import OneWayScan, TwoWayScan
from ..array import Array, row_major
from ..cancellation import NEVER, Cancellation
from . import map as map_family
from . import reduce as reduce_family
from . import scan as scan_family
from .compiler import use_cache
from .library import Library
from .threads import Threads


class CpuBackend:
    device, on_host, memory_limit = "cpu", True, 0

    def __init__(self, buffers: BufferPool, threads: int, cache: Path) -> None:
        use_cache(cache / "cpu")
        self._buffers = buffers
        self._threads = Threads(threads)
        self.library = Library(self._threads)

    def session(self, cancellation: Cancellation = NEVER) -> AbstractContextManager[None]:
        self._threads.own.cancellation = cancellation
        return nullcontext()

    def empty(self, dtype: DType, shape: tuple[int, ...]) -> Array:
        memory = self._buffers.take(math.prod(shape) * dtype.itemsize)
        return Array(memory, memory.ctypes.data, dtype, shape, row_major(shape))

    def upload(self, host: NDArray[Any]) -> Array:
        return Array(host, host.ctypes.data, host.dtype, host.shape, row_major(host.shape))

    def download(self, array: Array) -> NDArray[Any]:
        return np.ndarray(array.shape, array.dtype, array.memory.reshape(-1).view(np.uint8))

    def map(self, formula: Formula | None, inputs: Sequence[Array], out: Array) -> None:
        map_family.run(self._threads, formula, inputs, out)

    def reduce(
        self,
        recipe: Callable[[DType, DType], Reduction],
        x: Array,
        axes: tuple[int, ...],
        out: Array,
        out_grad: Array | None = None,
    ) -> None:
        reduce_family.run(self._threads, recipe, x, axes, out, out_grad)

    def scan(
        self,
        recipe: Callable[..., OneWayScan],
        inputs: Sequence[Array],
        out: Array,
        *,
        exclusive: bool,
    ) -> None:
        scan_family.run(self._threads, recipe, inputs, out, exclusive)

    def scan_both_ways(
        self, recipe: Callable[..., TwoWayScan], inputs: Sequence[Array], out: Array
    ) -> None:
        scan_family.run_both_ways(self._threads, recipe, inputs, out)
