"""A strided view of memory on some device."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from gradwire._core import DType


def divide_up(a: int, b: int) -> int:
    return -(-a // b)


@functools.lru_cache(1024)
def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(stride)
        stride *= size
    return tuple(reversed(strides))


class Array(NamedTuple):
    memory: Any  # keeps `address` valid
    address: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def byte_strides(self) -> tuple[int, ...]:
        return tuple(stride * self.dtype.itemsize for stride in self.strides)

    def view(self, shape: tuple[int, ...], strides: tuple[int, ...], offset: int = 0) -> Self:
        address = self.address + offset * self.dtype.itemsize
        return type(self)(self.memory, address, self.dtype, shape, strides)

    def reshape(self, shape: tuple[int, ...]) -> Self:
        """For a contiguous array."""
        return self.view(shape, row_major(shape))

    def slice(self, axis: int, part: slice) -> Self:
        indices = range(self.shape[axis])[part]
        shape, strides = list(self.shape), list(self.strides)
        shape[axis] = len(indices)
        strides[axis] *= indices.step if len(indices) > 1 else 1  # a lone step may be huge
        return self.view(tuple(shape), tuple(strides), indices.start * self.strides[axis])

    def broadcast(self, shape: tuple[int, ...]) -> Self:
        if shape == self.shape:
            return self
        if not self.shape:
            return self.view(shape, (0,) * len(shape))
        own = (0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True))
        return self.view(shape, (0,) * (len(shape) - len(self.shape)) + tuple(own))


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]  # one for each array that walks it


def coalesce(shape: Sequence[int], *strides: Sequence[int]) -> list[Axis]:
    """The fewest axes, but at least one, that visit the same elements in the same order."""
    axes: list[Axis] = []
    for size, steps in zip(shape, zip(*strides, strict=True), strict=True):
        if size == 1:
            continue
        if axes and axes[-1].strides == tuple(size * step for step in steps):
            size *= axes.pop().size
        axes.append(Axis(size, steps))
    return axes or [Axis(1, (0,) * len(strides))]


def split_axes(x: Array, axes: Sequence[int]) -> tuple[list[Axis], list[Axis]]:
    """The coalesced axes that a reduction keeps, and those that it reduces."""
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    reduced = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    return coalesce(kept, x.strides), coalesce(reduced, x.strides)
