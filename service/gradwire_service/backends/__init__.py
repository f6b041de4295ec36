"""The devices that compute, behind one interface."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypeAlias

from numpy.typing import NDArray

from gradwire._core import DType

from ..ir.kernels import Step
from .cancellation import NEVER, Cancellation

# Each buffer's address, by its number.
Addresses: TypeAlias = "ctypes.Array[ctypes.c_int64]"
Launch: TypeAlias = Callable[[Addresses], None]


class Buffer(NamedTuple):
    memory: Any  # keeps `address` valid
    address: int


class Prepared(NamedTuple):
    """A plan's steps, compiled. Many threads may share them."""

    run: Callable[[dict[int, Buffer]], None]  # takes the arguments by number, and adds the results
    kernel_names: Sequence[str] = ()  # if the device has names for them
    unplanned_bytes: int = 0  # that they may take on this device, beyond the plan's peak


class DeviceLost(Exception):
    """The device is of no more use to this process."""


class Backend(Protocol):
    device: str
    on_host: bool
    memory_limit: int  # of memory that is not the host's

    def session(self, cancellation: Cancellation = NEVER) -> AbstractContextManager[None]:
        """Allocations, copies and prepared steps run inside one, in its thread.

        Its end waits for the device. Once `cancellation` is set, a long launch must raise Cancelled
        within a second.
        """

    def prepare_steps(
        self, steps: Sequence[Step], buffers: int, progress: Callable[[], None]
    ) -> Prepared:
        """Compile the kernels and lay out their work. `progress` is called before each."""

    def allocate(self, size: int) -> Buffer: ...

    def upload(self, host: NDArray[Any]) -> Buffer:
        """The contiguous `host` on this device. The two may share memory."""

    def download(self, buffer: Buffer, dtype: DType, shape: tuple[int, ...]) -> NDArray[Any]:
        """The whole buffer on the host, once it is computed. The two may share memory."""
