"""Strided views of numbered buffers. A view has no address, so a plan that holds it has no data."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from gradwire._core import DType, Part

from ..formulas.elements import ADDRESS

# The buffers that every plan has.
CONSTANTS = 0  # the graph's own numbers
ARENA = 1  # which many small values share
NULL = 2  # at address 0, with no memory. Its addresses serve as integers, such as positions.
FAULT = 3  # the call's fault record: see faults.py
RESERVED = range(4)


@functools.lru_cache(1024)
def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(stride)
        stride *= size
    return tuple(reversed(strides))


def around(shape: tuple[int, ...], axis: int) -> tuple[int, int, int]:
    """`shape` as (outer, that axis, inner)."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def resized(shape: tuple[int, ...], axis: int, *sizes: int) -> tuple[int, ...]:
    return *shape[:axis], *sizes, *shape[axis + 1 :]


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]  # one for each view that walks it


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


class View(NamedTuple):
    buffer: int  # its place in the table of addresses that a launch is given
    offset: int  # in bytes, to the element whose indices are all 0
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements; they may be 0 or negative

    @classmethod
    def of(cls, buffer: int, dtype: DType, shape: tuple[int, ...]) -> Self:
        """A whole buffer, in row-major order."""
        return cls(buffer, 0, dtype, shape, row_major(shape))

    @classmethod
    def immediate(cls, number: int) -> Self:
        """An integer that a kernel is given with its sizes and strides."""
        return cls(NULL, number, ADDRESS, (), ())

    @property
    def addresses(self) -> Self:
        """The address of each element, in place of the element."""
        strides = tuple(stride * self.dtype.itemsize for stride in self.strides)
        return self._replace(dtype=ADDRESS, strides=strides)

    @property
    def is_positions(self) -> bool:
        """Whether it is a view of 0, 1, 2, …, which are in no memory."""
        return self.buffer == NULL and self.dtype is not ADDRESS

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        if self.strides == row_major(self.shape) or self.size <= 1:
            return True
        return coalesce(self.shape, self.strides) == [(self.size, (1,))]

    @property
    def distinct(self) -> Self:
        """Each element once: an axis that repeats one has size 1."""
        sizes = zip(self.shape, self.strides, strict=True)
        return self.strided(
            tuple([n if stride else min(n, 1) for n, stride in sizes]), self.strides
        )

    def strided(self, shape: tuple[int, ...], strides: tuple[int, ...], skip: int = 0) -> Self:
        """Other elements of the same buffer, from `skip` elements on."""
        offset = self.offset + skip * self.dtype.itemsize
        return type(self)(self.buffer, offset, self.dtype, shape, strides)

    def packed(self, shape: tuple[int, ...]) -> Self:
        """A contiguous view in another shape."""
        assert math.prod(shape) == self.size
        return self.strided(shape, row_major(shape))

    def reshape(self, shape: tuple[int, ...]) -> Self | None:
        """None if no strides give these elements, in row-major order, in that shape."""
        if self.is_contiguous:
            return self.packed(shape)
        axes, strides = coalesce(self.shape, self.strides), []
        left, stride = 1, 0  # of the axis that is being split
        for size in reversed(shape):
            if left == 1 and axes:
                left, (stride,) = axes.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return self.strided(shape, tuple(reversed(strides)))

    def transpose(self, order: Sequence[int]) -> Self:
        shape, strides = (tuple(each[k] for k in order) for each in (self.shape, self.strides))
        return self.strided(shape, strides)

    @property
    def swapped(self) -> Self:
        """With its last two axes exchanged."""
        return self.transpose([*range(len(self.shape) - 2), -1, -2])

    def slice(self, axis: int, part: slice) -> Self:
        indices = range(self.shape[axis])[part]
        shape, strides = list(self.shape), list(self.strides)
        shape[axis] = len(indices)
        strides[axis] *= indices.step if len(indices) > 1 else 1  # a lone step may be huge
        return self.strided(tuple(shape), tuple(strides), indices.start * self.strides[axis])

    def apart(self, axes: Sequence[int]) -> list[Self]:
        """For each place on these axes, in row-major order, a view in which they have size 1."""
        shape, skips = tuple(1 if k in axes else n for k, n in enumerate(self.shape)), [0]
        for axis in sorted(axes):
            skips = [at + k * self.strides[axis] for at in skips for k in range(self.shape[axis])]
        return [self.strided(shape, self.strides, skip) for skip in skips]

    def part(self, part: Part) -> Self:
        for axis, places in enumerate(part):
            if places is not None:
                stop = places.stop if places.stop >= 0 else None
                self = self.slice(axis, slice(places.start, stop, places.step))
        return self

    def broadcast(self, shape: tuple[int, ...]) -> Self:
        if shape == self.shape:
            return self
        own = (0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True))
        return self.strided(shape, (0,) * (len(shape) - len(self.shape)) + tuple(own))
