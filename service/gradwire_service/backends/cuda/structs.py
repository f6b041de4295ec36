"""The structs of kernels/prelude.cuh, as their members.

A kernel takes one struct of 64-bit members: the addresses of its views, those of its scratch
arrays, the layout, and the stage if it has one. Only the addresses change from call to call.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from ...ir.views import Axis, View
from .driver import LOAD_BYTES, THREADS

WARP = 32


def divide_up(a: int, b: int) -> int:
    return -(-a // b)


def log2_up(number: int) -> int:
    return (number - 1).bit_length()


def power_of_two(at_least: int, most: int) -> int:
    return min(1 << log2_up(at_least), most)


def distance(stride: int) -> float:
    """An axis that repeats an element counts as the farthest apart, so that it goes outermost."""
    return abs(stride) or math.inf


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


class Partition(NamedTuple):
    """Lines of `n` elements, in `groups` of `width` that lie side by side in memory.

    A team of threads shares a line. Lines too few to fill the card are cut into pieces of `span`
    elements, each with its own team. `width` and `team` are powers of two, so that neighbouring
    threads take neighbouring lines, or else neighbouring parts of one.
    """

    groups: int
    width: int
    n: int
    team: int
    span: int

    @classmethod
    def plan(cls, groups: int, width: int, n: int, team: int, tile: int, blocks: int) -> Self:
        """Cut lines into at most as many pieces as give `blocks` blocks, at whole tiles."""
        whole = cls(groups, width, n, team, n)
        pieces = max(blocks // whole.blocks, 1)
        return whole._replace(span=tile * max(divide_up(n, tile * pieces), 2))

    @property
    def pieces(self) -> int:
        return divide_up(self.n, self.span)

    @property
    def blocks_per_piece(self) -> int:
        return divide_up(self.groups * self.width * self.team, THREADS)

    @property
    def blocks(self) -> int:
        return self.blocks_per_piece * self.pieces

    def struct(self) -> tuple[int, ...]:
        sizes = self.n, log2_up(self.width), log2_up(self.team), self.pieces, self.span
        return *sizes, *divisor_struct(self.blocks_per_piece)
