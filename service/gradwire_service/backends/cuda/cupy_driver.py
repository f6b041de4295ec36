"""CuPy and NVIDIA's libraries: the only part of the CUDA backend that needs a GPU to run."""

import ctypes
import importlib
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

from gradwire._core import BFLOAT16, FLOAT16, FLOAT32, FLOAT64

from ...ir.views import View
from .. import Addresses, Buffer
from . import nvrtc, wheels
from .driver import (
    BLAS_OUT_OF_MEMORY,
    Card,
    EntryPoints,
    Function,
    NoDevice,
    Stream,
    raising_memory_errors,
)

_DEFAULT_SHARE = 0.8
# For each dtype: cuBLAS's product, and the first architecture on which it is used.
_GEMMS = {
    FLOAT64: ("cublasDgemmStridedBatched_64", 70),
    FLOAT32: ("cublasSgemmStridedBatched_64", 70),
    FLOAT16: ("cublasGemmStridedBatchedEx_64", 70),
    BFLOAT16: ("cublasGemmStridedBatchedEx_64", 80),
}
_CARD_ATTRIBUTES = (
    "MultiProcessorCount",
    "MaxThreadsPerMultiProcessor",
    "L2CacheSize",
    "SingleToDoublePrecisionPerfRatio",
)


class _Lease:
    """Stands for some memory, so that dropping it need not free that memory at once."""


def _load_libraries() -> ctypes.CDLL:
    """cuBLAS. CuPy finds the others loaded, when a routine first needs them."""
    names = "cublasLt", "cublas", "nvJitLink", "cusparse", "cusolver", "cufft"
    loaded = {name: wheels.load(name) for name in names}
    return loaded["cublas"] or ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)


def _entry_points(cublas: ctypes.CDLL, has_pools: bool, architecture: int) -> EntryPoints:
    def address(library: ctypes.CDLL, name: str) -> int:
        return ctypes.cast(library[name], ctypes.c_void_p).value or 0

    driver = ctypes.CDLL("libcuda.so.1")
    return EntryPoints(
        launch=address(driver, "cuLaunchKernel"),
        # The plain pair ignores the stream that it is passed, and waits for the card to free.
        allocate=address(driver, "cuMemAllocAsync" if has_pools else "cuMemAlloc_v2"),
        free=address(driver, "cuMemFreeAsync" if has_pools else "cuMemFree_v2"),
        copy=address(driver, "cuMemcpyAsync"),
        fill=address(driver, "cuMemsetD8Async"),
        synchronize=address(driver, "cuStreamSynchronize"),
        gemm={
            k: address(cublas, name) for k, (name, first) in _GEMMS.items() if architecture >= first
        },
    )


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
            attributes = cupy.cuda.Device(index).attributes
            self._has_pools = bool(attributes["MemoryPoolsSupported"])
            architectures = nvrtc.supported_architectures()
            self._architecture = 10 * properties["major"] + properties["minor"]
            self._cublas = _load_libraries()
            self.entry_points = _entry_points(self._cublas, self._has_pools, self._architecture)
        except (RuntimeError, OSError, AttributeError) as error:  # the last for a missing function
            raise NoDevice(f"the GPU or one of CUDA's libraries cannot be used ({error})") from None
        self._index, self._cache = index, cache
        self._dropped_modules: list[object] = []
        self._dropped_memory: list[object] = []
        self.name = f"cuda:{index} ({properties['name'].decode()})"
        if self._architecture < 70 or self._architecture not in architectures:
            raise NoDevice(f"the installed NVRTC cannot compile gradwire for {self.name}")
        self.card = Card(*(attributes[name] for name in _CARD_ATTRIBUTES))
        self.memory_limit = memory_limit or int(total * _DEFAULT_SHARE)
        # Admission alone keeps calls within the limit. The pool holds on to that much for reuse.
        if self._has_pools:
            pool, limit = runtime.deviceGetMemPool(index), int(self.memory_limit)
            runtime.memPoolSetAttribute(pool, runtime.cudaMemPoolAttrReleaseThreshold, limit)
        cupy.cuda.set_allocator(self._allocate)

    @property
    def scipy_linalg(self) -> Any:
        """Importing it loads a cuBLAS, so that waits until the right one is loaded."""
        return importlib.import_module("cupyx.scipy.linalg")

    def create_stream(self) -> Stream:
        runtime.setDevice(self._index)
        stream: Stream = cupy.cuda.Stream(non_blocking=True)
        return stream

    def create_blas(self, stream: Stream) -> int:
        runtime.setDevice(self._index)
        handle = ctypes.c_void_p()
        status = self._cublas.cublasCreate_v2(ctypes.byref(handle))
        status = status or self._cublas.cublasSetStream_v2(handle, ctypes.c_void_p(stream.ptr))
        if status:
            cause = "CUBLAS_STATUS_ALLOC_FAILED" if status == BLAS_OUT_OF_MEMORY else status
            raise NoDevice(f"cuBLAS could not start (status {cause})")
        return handle.value or 0

    def use(self, stream: Any) -> None:
        runtime.setDevice(self._index)
        stream.use()
        self._dropped_memory.clear()

    def _allocate(self, size: int) -> Any:
        """CuPy's own pool is not used, since it cannot lend one stream's blocks to another."""
        with raising_memory_errors():  # CuPy's sort recovers from a MemoryError alone
            if self._has_pools:
                return cupy.cuda.malloc_async(size)
            return cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)

    def allocate(self, size: int) -> Buffer:
        """The next call frees the memory, since any thread may drop the buffer.

        A thread that has not chosen this card would open card 0 to free it, and without pools the
        event loop would wait for the card.
        """
        memory, lease = self._allocate(size), _Lease()
        weakref.finalize(lease, self._dropped_memory.append, memory)
        return Buffer(lease, memory.ptr)

    def free(self, address: int) -> None:
        if self._has_pools:
            runtime.freeAsync(address, cupy.cuda.get_current_stream().ptr)
        else:
            runtime.free(address)

    def allocate_pinned(self, size: int) -> NDArray[np.uint8]:
        # Kept for the life of the process, outside CuPy's pinned pool, which has no limit.
        address = runtime.hostAlloc(size, 0)
        return np.asarray((ctypes.c_uint8 * size).from_address(address))

    def copy(self, target: int, source: int, size: int) -> None:
        stream = cupy.cuda.get_current_stream()
        runtime.memcpyAsync(target, source, size, runtime.memcpyDefault, stream.ptr)

    def load(self, source: str, name: str) -> Function:
        runtime.setDevice(self._index)
        self._dropped_modules.clear()
        module = cupy.cuda.Module()
        module.load(nvrtc.cached_cubin(source, name, self._architecture, self._cache))
        function = Function(module.get_function(name).ptr, name)
        # CuPy unloads a module in the thread that drops it, which could be the event loop or have
        # no CUDA context. So a dropped module is kept until the next load.
        weakref.finalize(function, self._dropped_modules.append, module)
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
        # A cached plan of cuFFT's would hold memory that no call has reserved.
        cupy.fft.config.get_plan_cache().set_size(0)
        with cupyx.errstate(linalg="raise"):
            yield cupy, [self._array(addresses, view) for view in views]
