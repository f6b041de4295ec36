"""The CUDA backend. Importing it makes no CUDA call, and needs no CUDA package."""

import math
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradwire._core import DType

from ...buffers import BufferPool
from ...formulas.elements import Formula
from ...formulas.reductions import Reduction
from ...formulas.scans import OneWayScan, TwoWayScan
from .. import DeviceLost
from ..array import Array, row_major
from ..cancellation import NEVER, Cancellation
from . import map as map_family
from . import reduce as reduce_family
from . import scan as scan_family
from .channel import Channel
from .driver import Driver, NoDevice
from .library import Library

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

    def __init__(self, driver: Driver, buffers: BufferPool, staging_bytes: int = 8 << 20) -> None:
        self.device, self.memory_limit = driver.name, driver.memory_limit
        self._driver, self._buffers = driver, buffers
        self.library = Library(self, driver)
        self._current = threading.local()
        self._channels: queue.LifoQueue[Channel] = queue.LifoQueue()
        for _ in range(_CHANNELS):
            self._channels.put(Channel(driver, staging_bytes))

    @contextmanager
    def session(self, cancellation: Cancellation = NEVER) -> Iterator[None]:
        self._current.channel = channel = self._channels.get()
        channel.cancellation = cancellation
        try:
            self._driver.use(channel.stream)
            yield
        finally:
            try:
                channel.stream.synchronize()
            except RuntimeError as error:
                raise DeviceLost(f"{self.device} has failed: {error}") from error
            finally:
                self._channels.put(channel)

    def throttle(self, moved_bytes: int) -> None:
        self._current.channel.throttle(moved_bytes)

    def empty(self, dtype: DType, shape: tuple[int, ...]) -> Array:
        memory, address = self._driver.allocate(math.prod(shape) * dtype.itemsize)
        return Array(memory, address, dtype, shape, row_major(shape))

    def upload(self, host: NDArray[Any]) -> Array:
        array = self.empty(host.dtype, host.shape)
        self._current.channel.send(host.reshape(-1).view(np.uint8), array.address)
        return array

    def download(self, array: Array) -> NDArray[Any]:
        host = self._buffers.take(array.nbytes)
        self._current.channel.receive(array.address, host)
        return host.view(array.dtype).reshape(array.shape)

    def map(self, formula: Formula | None, inputs: Sequence[Array], out: Array) -> None:
        map_family.run(self._driver, formula, inputs, out)
        self.throttle(out.nbytes)

    def reduce(
        self,
        recipe: Callable[[DType, DType], Reduction],
        x: Array,
        axes: tuple[int, ...],
        out: Array,
        out_grad: Array | None = None,
    ) -> None:
        reduce_family.run(self._driver, recipe, x, axes, out, out_grad)
        self.throttle(x.nbytes)

    def scan(
        self,
        recipe: Callable[..., OneWayScan],
        inputs: Sequence[Array],
        out: Array,
        *,
        exclusive: bool,
    ) -> None:
        scan_family.run(self._driver, recipe, (inputs[0].dtype, out.dtype), inputs, out, exclusive)
        self.throttle(out.nbytes)

    def scan_both_ways(
        self, recipe: Callable[..., TwoWayScan], inputs: Sequence[Array], out: Array
    ) -> None:
        scan_family.run(self._driver, recipe, (inputs[0].dtype, inputs[1].dtype), inputs, out)
        self.throttle(out.nbytes)
