"""Where a row-major index falls in strided memory, and how an axis is cut into blocks of lanes.

A table has a row for each axis: its size, then its stride in each array.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ..array import Axis, divide_up
from .compiler import Table, subroutine
from .lowering import WIDTH


def table(axes: Sequence[Axis]) -> Table:
    return np.array([(size, *strides) for size, strides in axes], np.int64)


@subroutine
def locate(axes: Table, index: int, column: int) -> int:
    offset = 0
    for axis in range(len(axes) - 1, 0, -1):
        outer = index // axes[axis, 0]
        offset += (index - outer * axes[axis, 0]) * axes[axis, column]
        index = outer
    return offset + index * axes[0, column]  # type: ignore[no-any-return]


def innermost(axes: Sequence[Axis], size: int) -> int:
    """The last axis that has this size, or else the longest."""
    return max(range(len(axes)), key=lambda k: (min(axes[k].size, size), k))


class Blocks(NamedTuple):
    """Axes of which one is cut into blocks of whole vectors, and a last of one partial vector.

    `table` has the cut axis first, as (size, strides, lanes in a vector), then the axes that the
    blocks lie along. Their last column counts vectors along the cut axis.
    """

    table: Table
    number: int
    vectors: int  # in a full block

    @classmethod
    def of(cls, axes: Sequence[Axis], cut: int, vectors: int, lanes: int = WIDTH) -> Self:
        size, strides = axes[cut]
        vectors = max(1, min(vectors, size // lanes))
        rows = [Axis(each.size, (*each.strides, 0)) for each in axes]
        count = divide_up(size // lanes, vectors) + bool(size % lanes)
        rows[cut] = Axis(count, (*[0] * len(strides), vectors))
        whole = table([Axis(size, (*strides, lanes)), *rows])
        return cls(whole, math.prod(row.size for row in rows), vectors)


@subroutine
def find_block(blocks: Table, index: int, most: int) -> tuple[int, int, int]:
    """Its start on the cut axis, its vectors and their lanes. A full one has `most` vectors."""
    last = blocks.shape[1] - 1
    size, lanes = blocks[0, 0], blocks[0, last]
    first, whole = locate(blocks[1:], index, last), size // lanes
    if first < whole:
        return first * lanes, min(most, whole - first), lanes
    return whole * lanes, 1, size - whole * lanes


@subroutine
def block_offset(blocks: Table, index: int, start: int, column: int) -> int:
    return locate(blocks[1:], index, column) + start * blocks[0, column]  # type: ignore[no-any-return]
