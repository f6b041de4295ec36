"""What the CUDA backend needs from a device."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gradwire._core import DType

from ...ir.views import View
from .. import Addresses, Buffer

THREADS = 256  # in every block
LOAD_BYTES = 16  # the most that a thread moves with one instruction
ARGUMENT_BYTES = 4096  # the most that a kernel can take
OUT_OF_MEMORY = 2  # the error number, from CUDA's driver and from its runtime
BLAS_OUT_OF_MEMORY = 3  # and from cuBLAS
# That error's names in the runtime, in the driver and NVRTC, and in cuBLAS, cuSOLVER and cuFFT.
# Thrust's errors carry no number, and the others' classes cannot be imported without the libraries.
_NO_MEMORY = re.compile("cudaErrorMemoryAllocation|_ERROR_OUT_OF_MEMORY|_ALLOC_FAILED")


@contextmanager
def raising_memory_errors() -> Iterator[None]:
    """Turns the report of a full card into MemoryError, whichever of NVIDIA's libraries made it."""
    try:
        yield
    except RuntimeError as error:
        if _NO_MEMORY.search(str(error)):
            raise MemoryError(str(error)) from None
        raise


@dataclass(frozen=True, eq=False)
class Function:
    """A loaded kernel, which takes one struct."""

    handle: int  # a CUfunction
    name: str


class EntryPoints(NamedTuple):
    """The addresses of C functions, for native code to call."""

    launch: int  # cuLaunchKernel
    allocate: int  # cuMemAllocAsync, or cuMemAlloc on a card without memory pools
    free: int  # cuMemFreeAsync, or likewise cuMemFree
    copy: int  # cuMemcpyAsync
    fill: int  # cuMemsetD8Async
    synchronize: int  # cuStreamSynchronize
    # By the factors' dtype: cublas<t>gemmStridedBatched_64, and cublasGemmStridedBatchedEx_64 for
    # the 16-bit floats that the card's tensor cores take.
    gemm: Mapping[DType, int]


class NoDevice(RuntimeError):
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
    ptr: int  # a CUstream

    def record(self) -> Event: ...

    def synchronize(self) -> None:
        """Raises RuntimeError once an error has made the device unusable for this process."""


class Driver(Protocol):
    """Copies and launches are queued on the stream that the calling thread last chose to use."""

    name: str
    card: Card
    memory_limit: int
    entry_points: EntryPoints

    @property
    def scipy_linalg(self) -> Any:
        """The array library's counterpart of scipy.linalg."""

    def create_stream(self) -> Stream: ...

    def create_blas(self, stream: Stream) -> int:
        """A cuBLAS handle that queues its work on the stream."""

    def use(self, stream: Any) -> None: ...

    def allocate(self, size: int) -> Buffer:
        """Raises MemoryError if the card is full."""

    def free(self, address: int) -> None:
        """Memory that came from the entry point. Work that is already queued may still use it."""

    def allocate_pinned(self, size: int) -> NDArray[np.uint8]: ...

    def copy(self, target: int, source: int, size: int) -> None:
        """Between pinned memory and the device, in either direction."""

    def load(self, source: str, name: str) -> Function:
        """Compile a kernel, from any thread. It may be unloaded once the result is dropped."""

    def arrays(
        self, addresses: Addresses, views: Sequence[View]
    ) -> AbstractContextManager[tuple[Any, list[Any]]]:
        """The device's array library, and the views in it. A failed factorisation then raises."""
