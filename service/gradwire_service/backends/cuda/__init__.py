"""The CUDA backend. Importing it makes no CUDA call, and needs no CUDA package."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradwire._core import DType

from ...buffers import BufferPool
from ...ir.kernels import Step
from .. import Buffer, DeviceLost, Prepared
from ..cancellation import NEVER, Cancellation
from . import interpreter
from .channel import Channel, current
from .driver import Driver, NoDevice, raising_memory_errors
from .recorder import Recorder
from .steps import record_steps

_CHANNELS = 4  # to begin with


def open_driver(index: int, memory_limit: int | None, cache: Path) -> Driver:
    try:
        from . import wheels

        wheels.load("cublasLt")  # before CuPy, whose import looks for it
        from .cupy_driver import CupyDriver
    except (ImportError, OSError) as error:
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
        interpreter.load()
        self._staging_bytes = staging_bytes
        self._channels = [Channel(driver, staging_bytes) for _ in range(_CHANNELS)]  # that are free

    def _free_channel(self) -> Channel:
        """A paused call keeps its own, so there may have to be more."""
        try:
            return self._channels.pop()
        except IndexError:
            with raising_memory_errors():
                return Channel(self._driver, self._staging_bytes)

    @contextmanager
    def session(self, cancellation: Cancellation = NEVER) -> Iterator[None]:
        current.channel = channel = self._free_channel()
        channel.cancellation = cancellation
        try:
            with raising_memory_errors():
                self._driver.use(channel.stream)
                yield
        finally:
            try:
                channel.stream.synchronize()
            except RuntimeError as error:
                raise DeviceLost(f"{self.device} has failed: {error}") from error
            finally:
                self._channels.append(channel)

    def allocate(self, size: int) -> Buffer:
        return self._driver.allocate(size)

    def upload(self, host: NDArray[Any]) -> Buffer:
        return current.channel.upload(host.reshape(-1).view(np.uint8))

    def download(self, buffer: Buffer, dtype: DType, shape: tuple[int, ...]) -> NDArray[Any]:
        host = self._buffers.take(math.prod(shape) * dtype.itemsize)
        current.channel.download(buffer.address, host)
        return host.view(dtype).reshape(shape)

    def prepare_steps(
        self, steps: Sequence[Step], buffers: int, progress: Callable[[], None]
    ) -> Prepared:
        recorder = Recorder(self._driver, self._avoids_float64)
        with raising_memory_errors():  # a loaded kernel takes some of the card's memory
            script = record_steps(recorder, steps, buffers, progress)
        names = [function.name for function in script.functions]
        return Prepared(script.replay, names, script.unplanned_bytes)
