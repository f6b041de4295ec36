"""The devices that compute, behind one interface of kernel families."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gradwire._core import DType

from ..formulas.elements import Formula
from ..formulas.reductions import Reduction
from ..formulas.scans import OneWayScan, TwoWayScan
from .array import Array
from .cancellation import NEVER, Cancellation
from .library import Library


class DeviceLost(Exception):
    """The device is of no more use to this process."""


class Backend(Protocol):
    """Kernels are compiled on first use, for a named formula and the dtypes of their arrays.

    No array given to a kernel is empty.
    """

    device: str
    on_host: bool
    memory_limit: int  # of memory that is not the host's

    @property
    def library(self) -> Library: ...

    def session(self, cancellation: Cancellation = NEVER) -> AbstractContextManager[None]:
        """Every kernel runs inside one, in its thread. Its end waits for the device.

        Once `cancellation` is set, a long kernel must raise Cancelled within a second.
        """

    def empty(self, dtype: DType, shape: tuple[int, ...]) -> Array: ...

    def upload(self, host: NDArray[Any]) -> Array:
        """The contiguous `host` on this device. The two may share memory."""

    def download(self, array: Array) -> NDArray[Any]:
        """The contiguous `array` on the host, once it is computed. The two may share memory."""

    def map(self, formula: Formula | None, inputs: Sequence[Array], out: Array) -> None:
        """Apply `formula` to views of one shape, with any strides. None copies or casts."""

    def reduce(
        self,
        recipe: Callable[[DType, DType], Reduction],
        x: Array,
        axes: tuple[int, ...],
        out: Array,
        out_grad: Array | None = None,
    ) -> None:
        """Reduce a contiguous `x`. `out` has an element for each line, or each of x's if spread."""

    def scan(
        self,
        recipe: Callable[..., OneWayScan],
        inputs: Sequence[Array],
        out: Array,
        *,
        exclusive: bool,
    ) -> None:
        """Scan the middle axis of (outer, n, inner) views that have the same strides."""

    def scan_both_ways(
        self, recipe: Callable[..., TwoWayScan], inputs: Sequence[Array], out: Array
    ) -> None:
        """As `scan`, but `out` may not be one of the inputs."""


def fill(backend: Backend, out: Array, value: Any) -> None:
    backend.map(None, [backend.upload(np.array(value, out.dtype)).broadcast(out.shape)], out)
