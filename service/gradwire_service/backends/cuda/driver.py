"""What the CUDA backend needs from a device."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..library import Library

THREADS = 256

# launch(name, blocks, arguments): queue a kernel of THREADS threads that takes one struct.
Module: TypeAlias = Callable[[str, int, NDArray[np.int64]], None]


class NoDevice(Exception):
    """There is no usable GPU. The message gives the cause."""


class Event(Protocol):
    def synchronize(self) -> None: ...


class Stream(Protocol):
    def record(self) -> Event: ...

    def synchronize(self) -> None: ...


class Driver(Protocol):
    """Copies and launches are queued on the stream that the calling thread last chose to use."""

    name: str
    multiprocessors: int
    memory_limit: int
    library: Library

    def create_stream(self) -> Stream: ...

    def use(self, stream: Any) -> None: ...

    def allocate(self, size: int) -> tuple[object, int]:
        """The memory's owner, and its address. Raises MemoryError past the limit."""

    def allocate_pinned(self, size: int) -> NDArray[np.uint8]: ...

    def copy(self, target: int, source: int, size: int) -> None:
        """Between pinned memory and the device, in either direction."""

    def load(self, source: str) -> Module: ...

    def is_sound(self) -> bool:
        """False after an error that has spoilt the device for this process."""
