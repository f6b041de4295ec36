"""The table of integers that tells a kernel its sizes and strides, and both ways to it.

A kernel is a function of (table, addresses). The table starts with a `Job`. Each other part has a
function that packs it in Python, and a method of `KernelBuilder` that reads it, in the same order.
"""

import math
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from gradwire._core import DType

from ...ir.views import Axis, View
from ..llvm.builder import WIDTH, Builder, Int, Register, Variable
from .memory import Region
from .tiles import copier

T = TypeVar("T", bound=tuple[Int, ...])

STACK_SCRATCH = 1 << 16
_STREAMED_BYTES = 24 << 20  # a result this large would not stay in the last level of cache


class Job(NamedTuple):
    """One thread's share of a launch."""

    first: Int  # of the blocks
    end: Int
    cancelled: Int  # the address of a Cancellation's flags
    scratch: Int  # an address, or 0 if STACK_SCRATCH bytes are enough


def divide_up(a: int, b: int) -> int:
    return -(-a // b)


def lanes_for(size: int, most: int) -> int:
    """The most lanes that `size` elements can fill, which are a power of two."""
    return min(1 << (size.bit_length() - 1), most)


def pack(*numbers: Int) -> bytes:
    return struct.pack(f"{len(numbers)}q", *numbers)


def read_fields(b: Builder, address: Int, count: int) -> list[Register]:
    """So many numbers from `pack`, in a function that is not a kernel."""
    return [b.load("i64", b.register(address) + 8 * k) for k in range(count)]


def pack_arrays(*views: View) -> bytes:
    return b"".join([pack(v.buffer, v.offset, copier(v.dtype.itemsize).address) for v in views])


def pack_streaming(inputs: Sequence[View], outputs: Sequence[View]) -> bytes:
    """Whether to write past the caches, which spares reading the memory that is written over."""
    large = all(view.nbytes >= _STREAMED_BYTES for view in outputs)
    return pack(large and not {view.buffer for view in inputs} & {view.buffer for view in outputs})


def pack_axes(axes: Sequence[Axis]) -> bytes:
    return pack(len(axes), *(n for size, strides in reversed(axes) for n in (size, *strides)))


def innermost(axes: Sequence[Axis], size: int) -> int:
    """The last axis that has this size, or else the longest."""
    return max(range(len(axes)), key=lambda k: (min(axes[k].size, size), k))


class Blocks(NamedTuple):
    """Axes of which one is cut into blocks of whole vectors, and a last of one partial vector."""

    packed: bytes
    number: int
    vectors: int  # in a full block

    @classmethod
    def of(cls, axes: Sequence[Axis], cut: int, vectors: int, lanes: int = WIDTH) -> "Blocks":
        size, strides = axes[cut]
        whole, rest = divmod(size, lanes)
        vectors = max(1, min(vectors, whole))
        # One more stride counts the vectors along the cut axis.
        grid = [Axis(each.size, (*each.strides, 0)) for each in axes]
        grid[cut] = Axis(divide_up(whole, vectors) + bool(rest), (*[0] * len(strides), vectors))
        packed = pack(whole, rest, vectors, lanes, *strides) + pack_axes(grid)
        return cls(packed, math.prod(each.size for each in grid), vectors)


class Block(NamedTuple):
    number: Register
    vectors: Register
    lanes: Register  # that are in use
    offsets: list[Register]  # of its first element, for each of the axes' strides
    strides: list[Register]  # from one lane to the next, likewise


class Array(NamedTuple):
    dtype: DType
    address: Register
    copier: Register

    def region(self, offset: Int, lane: Int, vector: Int, step: Int, ahead: Int = 0) -> Region:
        """From distances in elements."""
        start, vector, step, lane, ahead = (
            n * self.dtype.itemsize for n in (offset, vector, step, lane, ahead)
        )
        return Region(self.dtype, self.address + start, vector, step, lane, ahead, self.copier)


class KernelBuilder(Builder):
    def __init__(self, lanes: int = WIDTH) -> None:
        super().__init__(2, lanes)
        self._table, self._position = self.arguments[0], 0
        self.job = self.read(Job)

    def _entry(self, address: Int) -> Register:
        """Of the table or the addresses, neither of which changes while the kernel runs."""
        return self.compute("i64", "load i64, {}, !invariant.load !{{}}", self.pointer(address))

    def read_numbers(self, count: int) -> list[Register]:
        first, self._position = self._position, self._position + count
        return [self._entry(self._table + 8 * k) for k in range(first, self._position)]

    def read(self, record: type[T]) -> T:
        """A named tuple of integers, from `pack`."""
        return record(*self.read_numbers(len(record._fields)))  # type: ignore[attr-defined, arg-type]

    def address_of(self, buffer: Register) -> Register:
        return self._entry(self.arguments[1] + 8 * buffer)

    def read_array(self, dtype: DType) -> Array:
        buffer, offset, copier = self.read_numbers(3)
        return Array(dtype, self.address_of(buffer) + offset, copier)

    @contextmanager
    def streaming(self) -> Iterator[Register]:
        """Reads `pack_streaming`. At the end, other threads can see what was streamed."""
        streams = self.read_numbers(1)[0] > 0
        yield streams
        with self.when(streams):
            self.do("void", "fence seq_cst")

    def read_axes(self, strides: int) -> Callable[[Int], list[Register]]:
        """A function from a row-major index to its offset, by each of the axes' strides."""
        (count,), pitch = self.read_numbers(1), 8 * (1 + strides)
        start = self._table + 8 * self._position
        self._table, self._position = start + count * pitch, 0
        end = self._table

        def locate(index: Int) -> list[Register]:
            left, offsets = Variable(self, index), [Variable(self, 0) for _ in range(strides)]
            with self.loop(end, pitch, start) as axis:
                size, number = self._entry(axis), left.get()
                left.set(number // size)
                for k, offset in enumerate(offsets, 1):
                    offset.set(offset.get() + number % size * self._entry(axis + 8 * k))
            return [offset.get() for offset in offsets]

        return locate

    @contextmanager
    def each_block(self, strides: int) -> Iterator[Block]:
        """Reads `Blocks`, and loops over those of this job."""
        whole, rest, most, lanes, *apart = self.read_numbers(4 + strides)
        locate = self.read_axes(strides + 1)
        with self.loop(self.job.end, start=self.job.first) as number:
            self.stop_if_cancelled()
            *offsets, first = locate(number)
            is_whole, skipped = first < whole, self.min(first, whole) * lanes
            yield Block(
                number,
                self.select(is_whole, self.min(most, whole - first), 1),
                self.select(is_whole, lanes, rest),
                [offset + skipped * stride for offset, stride in zip(offsets, apart, strict=True)],
                apart,
            )

    def stop_if_cancelled(self) -> None:
        self.check_cancellation(self.job.cancelled)

    def scratch(self) -> Register:
        """The address of as many bytes as the launch asked for, which are this thread's own."""
        given = self.register(self.job.scratch)
        return self.select(given.equals(0), self.stack(STACK_SCRATCH), given)
