"""What the CUDA backend needs from a device."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..array import Array

THREADS = 256

# launch(name, blocks, arguments): queue a kernel of THREADS threads that takes one struct.
Module: TypeAlias = Callable[[str, int, NDArray[np.int64]], None]


class NoDevice(Exception):
    """There is no usable GPU. The message gives the cause."""


class Event(Protocol):
    def synchronize(self) -> None: ...


class Stream(Protocol):
    def record(self) -> Event: ...

    def synchronize(self) -> None:
        """Raises RuntimeError from the moment that an error spoils the device for this process."""


class Driver(Protocol):
    """Copies and launches are queued on the stream that the calling thread last chose to use."""

    name: str
    multiprocessors: int
    memory_limit: int

    def create_stream(self) -> Stream: ...

    def use(self, stream: Any) -> None: ...

    def allocate(self, size: int) -> tuple[object, int]:
        """The memory's owner, and its address. Raises MemoryError if the card is full."""

    def allocate_pinned(self, size: int) -> NDArray[np.uint8]: ...

    def copy(self, target: int, source: int, size: int) -> None:
        """Between pinned memory and the device, in either direction."""

    def load(self, source: str) -> Module: ...

    def matmul(self, x: Array, y: Array, out: Array) -> None:
        """Batched as in NumPy, in float32 or float64."""
