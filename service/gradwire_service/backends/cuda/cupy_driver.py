"""Every call into CuPy. This is the only part of the CUDA backend that needs a GPU to run."""

import ctypes
from pathlib import Path
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime
from numpy.typing import NDArray

from ..array import Array
from ..library import Library
from . import nvrtc
from .driver import THREADS, Module, NoDevice, Stream

_DEFAULT_SHARE = 0.8


def _device_view(array: Array) -> Any:
    memory = array.memory + (array.address - array.memory.ptr)
    return cupy.ndarray(array.shape, array.dtype, memory, array.byte_strides)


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
            architectures = nvrtc.supported_architectures()
        except RuntimeError as error:
            raise NoDevice(f"the GPU or NVRTC cannot be used ({error})") from None
        self._index, self._cache = index, cache
        self._architecture = 10 * properties["major"] + properties["minor"]
        self.name = f"cuda:{index} ({properties['name'].decode()})"
        if self._architecture < 70 or self._architecture not in architectures:
            raise NoDevice(f"the installed NVRTC cannot compile gradwire for {self.name}")
        self.multiprocessors = properties["multiProcessorCount"]
        self.memory_limit = memory_limit or int(total * _DEFAULT_SHARE)
        self._pool = cupy.cuda.MemoryPool()
        self._pool.set_limit(size=self.memory_limit)
        cupy.cuda.set_allocator(self._pool.malloc)  # CuPy's own temporaries share the limit
        self.library = Library(cupy, _device_view)

    def create_stream(self) -> Stream:
        runtime.setDevice(self._index)
        stream: Stream = cupy.cuda.Stream(non_blocking=True)
        return stream

    def use(self, stream: Any) -> None:
        runtime.setDevice(self._index)
        stream.use()

    def allocate(self, size: int) -> tuple[object, int]:
        memory = self._pool.malloc(size)  # CuPy's OutOfMemoryError is a MemoryError
        return memory, memory.ptr

    def allocate_pinned(self, size: int) -> NDArray[np.uint8]:
        # Kept for the life of the process, outside CuPy's pinned pool, which has no limit.
        address = runtime.hostAlloc(size, 0)
        return np.asarray((ctypes.c_uint8 * size).from_address(address))

    def copy(self, target: int, source: int, size: int) -> None:
        stream = cupy.cuda.get_current_stream()
        runtime.memcpyAsync(target, source, size, runtime.memcpyDefault, stream.ptr)

    def load(self, source: str) -> Module:
        module = cupy.RawModule(
            path=str(nvrtc.cached_cubin(source, self._architecture, self._cache))
        )
        kernels: dict[str, Any] = {}

        def launch(name: str, blocks: int, arguments: NDArray[np.int64]) -> None:
            if name not in kernels:
                kernels[name] = module.get_function(name)
            # CuPy passes a NumPy array of one element by value.
            struct = arguments.view([("words", np.int64, arguments.shape)])
            kernels[name]((blocks,), (THREADS,), (struct,))

        return launch

    def is_sound(self) -> bool:
        try:
            runtime.deviceSynchronize()
        except RuntimeError:
            return False
        return True
