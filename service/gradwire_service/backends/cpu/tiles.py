"""Transposed copies of short stretches of lines, so that a scan of rows reads whole vectors."""

from typing import Any

from gradwire._dtypes import DType

from .access import transposer
from .compiler import subroutine
from .lanes import lane
from .lowering import WIDTH

LENGTH = 256
BYTES = LENGTH * WIDTH * 16


def mover(dtype: DType, *, inward: bool) -> Any:
    """move(lines, offsets, tile, length) copies 4 or more consecutive elements of each line."""
    size = dtype.itemsize
    transpose, pitch = transposer(size), WIDTH * size

    @subroutine
    def move(lines: int, offsets: Any, tile: int, length: int) -> None:
        for first in range(WIDTH - 4, -1, -4):  # spare lanes repeat a line, and go first
            a, b = lines + lane(offsets, first) * size, lines + lane(offsets, first + 1) * size
            c, d = lines + lane(offsets, first + 2) * size, lines + lane(offsets, first + 3) * size
            for position in range(0, length, 4):
                at = min(position, length - 4) * size
                to = tile + at * WIDTH + first * size
                in_lines = a + at, b + at, c + at, d + at
                in_tile = to, to + pitch, to + 2 * pitch, to + 3 * pitch
                if inward:
                    transpose(in_lines, in_tile)
                else:
                    transpose(in_tile, in_lines)

    return move
