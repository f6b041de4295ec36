"""A prepared launch, and the structs of kernels/prelude.cuh that make up its arguments.

A kernel takes one struct of 64-bit members: the addresses of its views, those of its scratch
arrays, the layout, and the stage if it has one. Only the addresses change from call to call.
"""

import itertools
from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...lowering.views import Axis, View
from .. import Addresses
from .channel import current
from .driver import Function

LOAD_BYTES = 16  # the most that a thread moves with one instruction


def divide_up(a: int, b: int) -> int:
    return -(-a // b)


def log2_up(number: int) -> int:
    return (number - 1).bit_length()


def struct(*words: int) -> bytes:
    return array("q", words).tobytes()


def divisor_struct(value: int) -> tuple[int, int, int]:
    """The reciprocal is rounded up to 64 bits, so quotients are exact for dividends below 2^63."""
    shift = log2_up(value)
    return value, divide_up(1 << (63 + shift), value) - (1 << 64), shift


def rank_class(rank: int) -> int:
    """The MAX_RANK of the code that serves this rank."""
    return max(1 << log2_up(rank), 4)


def axes_struct(axes: Sequence[Axis], max_rank: int) -> list[int]:
    rows = [word for size, strides in axes for word in (*divisor_struct(size), *strides)]
    return [len(axes), *rows] + [0] * (len(rows) // len(axes) * (max_rank - len(axes)))


def is_aligned(view: View, pack: int) -> bool:
    """Whether a pack of that many elements can start at the view's first."""
    return view.offset % min(pack * view.dtype.itemsize, LOAD_BYTES) == 0


class Grid(NamedTuple):
    function: Function
    blocks: int
    stage: bytes = b""


class Launcher:
    """Queues some grids in turn, on the same views, layout and scratch arrays."""

    __slots__ = "_grids", "_layout", "_moved_bytes", "_places", "_scratch_starts", "scratch_bytes"

    def __init__(
        self, grids: Iterable[Grid], views: Sequence[View], scratch: Iterable[int], layout: bytes
    ) -> None:
        """`scratch` has the bytes of each scratch array."""
        self._grids, self._layout = tuple(grids), layout
        self._places = tuple((view.buffer, view.offset) for view in views)
        self._moved_bytes = max(view.nbytes for view in views)
        sizes = (divide_up(size, LOAD_BYTES) * LOAD_BYTES for size in scratch)
        *self._scratch_starts, self.scratch_bytes = itertools.accumulate(sizes, initial=0)

    def __call__(self, addresses: Addresses, scratch: int = 0) -> None:
        """The scratch memory is allocated here, unless its address is given."""
        channel = current.channel
        if self.scratch_bytes and not scratch:
            _memory, scratch = channel.driver.allocate(self.scratch_bytes)
        words = [addresses[buffer] + offset for buffer, offset in self._places]
        for start in self._scratch_starts:
            words.append(scratch + start)
        arguments = array("q", words).tobytes() + self._layout
        for function, blocks, stage in self._grids:
            channel.running.add(function)
            function(blocks, arguments + stage)
        channel.throttle(self._moved_bytes)
