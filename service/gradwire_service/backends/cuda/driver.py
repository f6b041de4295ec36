"""What the CUDA backend needs from a device."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...lowering.views import View
from .. import Addresses, Buffer

THREADS = 256

# function(blocks, arguments) queues a kernel of THREADS threads that takes one struct.
Function: TypeAlias = Callable[[int, bytes], None]


class NoDevice(Exception):
    """There is no usable GPU. The message gives the cause."""


class Card(NamedTuple):
    """The properties that decide how kernels are written and launched."""

    multiprocessors: int
    resident_threads: int  # on each of them at once
    cache_bytes: int  # of the second level
    float64_cost: int  # how many float32 instructions take as long as one in float64

    @property
    def resident_blocks(self) -> int:
        return self.multiprocessors * (self.resident_threads // THREADS)


class Event(Protocol):
    def synchronize(self) -> None: ...


class Stream(Protocol):
    def record(self) -> Event: ...

    def synchronize(self) -> None:
        """Raises RuntimeError once an error has made the device unusable for this process."""


class Driver(Protocol):
    """Copies and launches are queued on the stream that the calling thread last chose to use."""

    name: str
    card: Card
    memory_limit: int

    def create_stream(self) -> Stream: ...

    def use(self, stream: Any) -> None: ...

    def allocate(self, size: int) -> Buffer:
        """Raises MemoryError if the card is full."""

    def allocate_pinned(self, size: int) -> NDArray[np.uint8]: ...

    def copy(self, target: int, source: int, size: int) -> None:
        """Between pinned memory and the device, in either direction."""

    def zero(self, address: int, size: int) -> None: ...

    def load(self, source: str, name: str) -> Function:
        """Compile a kernel, from any thread. It may be unloaded once the result is dropped."""

    def matmul(self, addresses: Addresses, x: View, y: View, out: View) -> None:
        """Batched as in NumPy, in float32 or float64."""

    def arrays(
        self, addresses: Addresses, views: Sequence[View]
    ) -> AbstractContextManager[tuple[Any, list[Any]]]:
        """The device's array library, and the views in it. A failed factorisation then raises."""
