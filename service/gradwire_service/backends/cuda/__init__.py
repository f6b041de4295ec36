"""The CUDA backend. Importing it makes no CUDA call, and needs no CUDA package."""

import math
import queue
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradwire._core import DType

from ...buffers import BufferPool
from ...lowering.kernels import Call, Fused, Kernel, Loop, Map, Reduce, Scan
from .. import Buffer, DeviceLost, Launch
from ..arithmetic import in_float32
from ..cancellation import NEVER, Cancellation
from ..loops import launch_from_python, schedule, unaligned_slots
from .channel import Channel, current
from .driver import Driver, NoDevice
from .fused import prepare_fused
from .launch import LOAD_BYTES
from .library import prepare_call
from .map import prepare_map
from .reduce import prepare_reduce
from .scan import prepare_scan

_CHANNELS = 4


def open_driver(index: int, memory_limit: int | None, cache: Path) -> Driver:
    try:
        from .cupy_driver import CupyDriver
    except ImportError as error:
        advice = "install gradwire's cuda13 extra, or cuda12 for an older driver"
        raise NoDevice(f"CuPy or NVRTC is missing ({error}); {advice}") from None
    return CupyDriver(index, memory_limit, cache / "cuda")


class CudaBackend:
    on_host = False

    def __init__(
        self,
        driver: Driver,
        buffers: BufferPool,
        avoids_float64: bool = False,
        staging_bytes: int = 8 << 20,
    ) -> None:
        self.device, self.memory_limit = driver.name, driver.memory_limit
        self._driver, self._buffers, self._avoids_float64 = driver, buffers, avoids_float64
        self._channels: queue.LifoQueue[Channel] = queue.LifoQueue()
        for _ in range(_CHANNELS):
            self._channels.put(Channel(driver, staging_bytes))

    @contextmanager
    def session(self, cancellation: Cancellation = NEVER) -> Iterator[None]:
        current.channel = channel = self._channels.get()
        channel.cancellation = cancellation
        try:
            self._driver.use(channel.stream)
            yield
        finally:
            try:
                channel.synchronize()
            except RuntimeError as error:
                raise DeviceLost(f"{self.device} has failed: {error}") from error
            finally:
                self._channels.put(channel)

    def allocate(self, size: int) -> Buffer:
        return self._driver.allocate(size)

    def upload(self, host: NDArray[Any]) -> Buffer:
        return current.channel.upload(host.reshape(-1).view(np.uint8))

    def download(self, buffer: Buffer, dtype: DType, shape: tuple[int, ...]) -> NDArray[Any]:
        host = self._buffers.take(math.prod(shape) * dtype.itemsize)
        current.channel.download(buffer.address, host)
        return host.view(dtype).reshape(shape)

    def prepare(self, kernel: Kernel) -> Launch:
        return self._prepare(kernel, set())

    def _prepare(self, kernel: Kernel, unaligned: set[int]) -> Launch:
        """The buffers in `unaligned` are slices, which may start at any element."""
        aligned = not any(view.buffer in unaligned for view in (*kernel.inputs, *kernel.outputs))
        match kernel := in_float32(kernel) if self._avoids_float64 else kernel:
            case Map():
                return prepare_map(self._driver, kernel, aligned)
            case Reduce():
                return prepare_reduce(self._driver, kernel, aligned)
            case Scan():
                return prepare_scan(self._driver, kernel)
            case Call():
                return prepare_call(self._driver, kernel)
            case Fused():
                return prepare_fused(kernel, self._prepare, unaligned)
            case Loop():
                odd = unaligned_slots(kernel, unaligned, LOAD_BYTES)
                loop = schedule(kernel, lambda each: self._prepare(each, odd))
                return launch_from_python(
                    loop, _is_true, lambda: current.channel.cancellation.check()
                )


def _is_true(address: int) -> bool:
    flag = np.empty(1, np.uint8)
    current.channel.download(address, flag)
    return bool(flag[0])
