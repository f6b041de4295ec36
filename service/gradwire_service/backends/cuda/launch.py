"""The structs of kernels/prelude.cuh, and how lines are split among threads to fill the card."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..array import Axis, divide_up
from .driver import THREADS

WARP = 32
LOAD_BYTES = 16  # the most that a thread moves with one instruction
_MAX_RANK = 32


def struct(*fields: int | Iterable[int]) -> NDArray[np.int64]:
    """A kernel's argument, in which every member has 64 bits."""
    words = ([each] if isinstance(each, int) else each for each in fields)
    return np.array([word for field in words for word in field], np.int64)


def log2_up(number: int) -> int:
    return (number - 1).bit_length()


def divisor_struct(value: int) -> tuple[int, int, int]:
    """The reciprocal is rounded up to 64 bits, so quotients are exact for dividends below 2^63."""
    shift = log2_up(value)
    return value, divide_up(1 << (63 + shift), value) - (1 << 64), shift


def axes_struct(axes: Sequence[Axis]) -> list[int]:
    rows = [word for size, strides in axes for word in (*divisor_struct(size), *strides)]
    return [len(axes), *rows] + [0] * (len(rows) // len(axes) * (_MAX_RANK - len(axes)))


def power_of_two(at_least: int, most: int) -> int:
    return min(1 << log2_up(at_least), most)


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
