"""Where a row-major index falls in strided memory.

A table has a row for each axis: its size, then its stride in each array.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..array import Axis
from .compiler import Table, subroutine
from .lanes import spaced, with_lane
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


@subroutine
def locate_lanes(axes: Table, first: int, count: int) -> tuple[int, Any]:
    """The offset of index `first`, and relative to it those of `count` indices from there on."""
    base = locate(axes, first, 1)
    size, stride = axes[len(axes) - 1, 0], axes[len(axes) - 1, 1]
    offsets = spaced(stride, count)
    if len(axes) > 1 and first % size + count > size:
        offset, left = 0, size - first % size
        for lane in range(1, WIDTH):
            if lane < count:
                offset, left = offset + stride, left - 1
                if left == 0:
                    offset, left = locate(axes, first + lane, 1) - base, size
            offsets = with_lane(offsets, offset, lane)
    return base, offsets
