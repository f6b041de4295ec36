"""The kernels that belong to no family: matrix products from cuBLAS, and indexing."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gradwire._core import INT32, INT64, DType

from .. import fill
from ..array import Array, divide_up
from ..cache import compiled_once
from ..library import outside_axis
from .channel import BATCH_BYTES
from .driver import THREADS, Driver, Module
from .launch import divisor_struct, log2_up, struct
from .source import CType, assemble

if TYPE_CHECKING:
    from . import CudaBackend

# A launch cannot be stopped, so a product goes in pieces of this many multiply-adds. One takes
# about a quarter of a second on the cards that are slowest in float64.
_PIECE_COST = 1 << 36


@compiled_once
def _module(driver: Driver, element_bytes: int, index: DType) -> Module:
    element = CType(np.dtype(f"u{element_bytes}"))
    return driver.load(assemble("index", {"Element": element, "Index": CType(index)}, []))


def _part(array: Array, axis: int, part: slice) -> Array:
    """Along an axis counted from the end. One that is broadcast stays whole."""
    if len(array.shape) < -axis or array.shape[axis] == 1:
        return array
    return array.slice(axis, part)


class Library:
    def __init__(self, backend: "CudaBackend", driver: Driver) -> None:
        self._backend, self._driver = backend, driver

    def matmul(self, x: Array, y: Array, out: Array) -> None:
        cost, rank = out.size * x.shape[-1], len(out.shape)
        # The first of the batch's axes and the rows that can be halved. One row is always quick.
        axis = next((k - rank for k in range(rank - 1) if out.shape[k] > 1), None)
        if cost <= _PIECE_COST or axis is None:
            self._driver.matmul(x, y, out)
            self._backend.throttle(x.nbytes + y.nbytes + cost * BATCH_BYTES // _PIECE_COST)
            return
        middle = out.shape[axis] // 2
        for half in (slice(middle), slice(middle, None)):
            right = y if axis == -2 else _part(y, axis, half)
            self.matmul(_part(x, axis, half), right, _part(out, axis, half))

    def take(self, x: Array, indices: Array, out: Array) -> None:
        launch = _module(self._driver, x.dtype.itemsize, indices.dtype)
        self._checked(launch, "take", x, indices, out, (0, 0))

    def add_at(self, x: Array, indices: Array, out: Array) -> None:
        """See kernels/index.cu for how the sums come out alike in every run."""
        launch = _module(self._driver, x.dtype.itemsize, indices.dtype)
        scratch = [self._backend.empty(dtype, out.shape) for dtype in (INT64, INT32)]
        for each in scratch:
            fill(self._backend, each, 0)
        addresses = [each.address for each in scratch]
        arguments = self._checked(launch, "find_exponents", out, indices, x, addresses)
        launch("add_terms", divide_up(x.size, THREADS), arguments)
        launch("round_sums", divide_up(out.size, THREADS), arguments)

    def _checked(
        self,
        launch: Module,
        name: str,
        whole: Array,
        indices: Array,
        part: Array,
        scratch: Iterable[int],
    ) -> NDArray[np.int64]:
        """Run a kernel on each element of `part`, and give its arguments if all indices fit."""
        outside, size = self._backend.upload(np.zeros(3, np.uint64)), whole.shape[1]
        arguments = struct(
            (each.address for each in (whole, part, indices, outside)),
            scratch,
            (whole.size, part.size, size, 62 - log2_up(indices.size)),
            *map(divisor_struct, part.shape[1:]),
        )
        launch(name, divide_up(part.size, THREADS), arguments)
        found, below, above = self._backend.download(outside).tolist()
        if found:
            raise outside_axis(-below or above, size)
        return arguments
