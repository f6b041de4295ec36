"""CuPy and NVIDIA's libraries: the only part of the CUDA backend that needs a GPU to run."""

import ctypes
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cupy
import cupyx
import numpy as np
from cuda.pathfinder import load_nvidia_dynamic_lib
from cupy.cuda import runtime
from numpy.typing import NDArray

from ...lowering.views import View
from .. import Addresses, Buffer
from . import nvrtc
from .driver import OUT_OF_MEMORY, Card, EntryPoints, Function, NoDevice, Stream

_DEFAULT_SHARE = 0.8
_DRIVER_FUNCTIONS = (
    "cuLaunchKernel",
    "cuMemAllocAsync",
    "cuMemFreeAsync",
    "cuMemcpyAsync",
    "cuMemsetD8Async",
    "cuStreamSynchronize",
)
_GEMM_TYPES = (4, "S"), (8, "D")
_CARD_ATTRIBUTES = (
    "MultiProcessorCount",
    "MaxThreadsPerMultiProcessor",
    "L2CacheSize",
    "SingleToDoublePrecisionPerfRatio",
)


def _allocate(size: int) -> Any:
    """From CUDA's stream-ordered pool. CuPy's own cannot lend one stream's blocks to another."""
    try:
        return cupy.cuda.malloc_async(size)
    except runtime.CUDARuntimeError as error:
        if error.status == OUT_OF_MEMORY:
            raise MemoryError from None
        raise


def _entry_points(cublas: ctypes.CDLL) -> EntryPoints:
    def address(library: ctypes.CDLL, name: str) -> int:
        return ctypes.cast(library[name], ctypes.c_void_p).value or 0

    driver = ctypes.CDLL("libcuda.so.1")
    gemm = {size: address(cublas, f"cublas{t}gemmStridedBatched_64") for size, t in _GEMM_TYPES}
    return EntryPoints._make((*(address(driver, name) for name in _DRIVER_FUNCTIONS), gemm))


class CupyDriver:
    def __init__(self, index: int, memory_limit: int | None, cache: Path) -> None:
        try:
            count = runtime.getDeviceCount()
        except RuntimeError as error:
            raise NoDevice(f"no NVIDIA driver or GPU answered ({error})") from None
        if index >= count:
            raise NoDevice(f"there is no such device: CUDA sees {count}, numbered from 0")
        try:
            runtime.setDevice(index)
            properties, (_, total) = runtime.getDeviceProperties(index), runtime.memGetInfo()
            pool = runtime.deviceGetMemPool(index)
            architectures = nvrtc.supported_architectures()
            self._cublas = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
            self.entry_points = _entry_points(self._cublas)
        except (RuntimeError, OSError) as error:
            raise NoDevice(f"the GPU, NVRTC or cuBLAS cannot be used ({error})") from None
        self._index, self._cache = index, cache
        self._dropped: list[object] = []
        self._architecture = 10 * properties["major"] + properties["minor"]
        self.name = f"cuda:{index} ({properties['name'].decode()})"
        if self._architecture < 70 or self._architecture not in architectures:
            raise NoDevice(f"the installed NVRTC cannot compile gradwire for {self.name}")
        self.card = Card(*map(cupy.cuda.Device(index).attributes.__getitem__, _CARD_ATTRIBUTES))
        self.memory_limit = memory_limit or int(total * _DEFAULT_SHARE)
        # Admission alone keeps calls within the limit. The pool holds on to that much for reuse.
        runtime.memPoolSetAttribute(
            pool, runtime.cudaMemPoolAttrReleaseThreshold, int(self.memory_limit)
        )
        cupy.cuda.set_allocator(_allocate)

    def create_stream(self) -> Stream:
        runtime.setDevice(self._index)
        stream: Stream = cupy.cuda.Stream(non_blocking=True)
        return stream

    def create_blas(self, stream: Stream) -> int:
        runtime.setDevice(self._index)
        handle = ctypes.c_void_p()
        status = self._cublas.cublasCreate_v2(ctypes.byref(handle))
        if status := status or self._cublas.cublasSetStream_v2(handle, ctypes.c_void_p(stream.ptr)):
            raise NoDevice(f"cuBLAS could not start (status {status})")
        return handle.value or 0

    def use(self, stream: Any) -> None:
        runtime.setDevice(self._index)
        stream.use()

    def allocate(self, size: int) -> Buffer:
        memory = _allocate(size)
        return Buffer(memory, memory.ptr)

    def free(self, address: int) -> None:
        runtime.freeAsync(address, cupy.cuda.get_current_stream().ptr)

    def allocate_pinned(self, size: int) -> NDArray[np.uint8]:
        # Kept for the life of the process, outside CuPy's pinned pool, which has no limit.
        address = runtime.hostAlloc(size, 0)
        return np.asarray((ctypes.c_uint8 * size).from_address(address))

    def copy(self, target: int, source: int, size: int) -> None:
        stream = cupy.cuda.get_current_stream()
        runtime.memcpyAsync(target, source, size, runtime.memcpyDefault, stream.ptr)

    def load(self, source: str, name: str) -> Function:
        runtime.setDevice(self._index)
        self._dropped.clear()
        module = cupy.cuda.Module()
        module.load(nvrtc.cached_cubin(source, name, self._architecture, self._cache))
        function = Function(module.get_function(name).ptr, name)
        # CuPy unloads a module in the thread that drops it, which could be the event loop or have
        # no CUDA context. So a dropped module is kept until the next load.
        weakref.finalize(function, self._dropped.append, module)
        return function

    def _array(self, addresses: Addresses, view: View) -> Any:
        strides = tuple(stride * view.dtype.itemsize for stride in view.strides)
        last = sum((size - 1) * stride for size, stride in zip(view.shape, strides, strict=True))
        start = addresses[view.buffer] + view.offset
        memory = cupy.cuda.UnownedMemory(start, last + view.dtype.itemsize, None, self._index)
        return cupy.ndarray(view.shape, view.dtype, cupy.cuda.MemoryPointer(memory, 0), strides)

    @contextmanager
    def arrays(
        self, addresses: Addresses, views: Sequence[View]
    ) -> Iterator[tuple[Any, list[Any]]]:
        with cupyx.errstate(linalg="raise"):
            yield cupy, [self._array(addresses, view) for view in views]
