"""The structs of kernels/prelude.cuh, and how lines are dealt out so that they fill the card."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..array import Axis, divide_up
from .driver import THREADS

_MAX_RANK = 32
_WARP = 32
_BLOCKS_PER_MULTIPROCESSOR = 8
RUN = 8  # the elements that make it worth having a thread; also scan.cu's RUN


def struct(*fields: int | Iterable[int]) -> NDArray[np.int64]:
    """A kernel's argument, in which every member has 64 bits."""
    words = ([each] if isinstance(each, int) else each for each in fields)
    return np.array([word for field in words for word in field], np.int64)


def axes_struct(axes: Sequence[Axis]) -> list[int]:
    rows = [word for size, strides in axes for word in (size, *strides)]
    return [len(axes), *rows] + [0] * (len(rows) // len(axes) * (_MAX_RANK - len(axes)))


def _power_of_two(at_least: int, most: int) -> int:
    return min(1 << (at_least - 1).bit_length(), most)


class Teams(NamedTuple):
    lines: int
    n: int
    team: int
    along: int
    pieces: int
    span: int

    @classmethod
    def plan(cls, lines: int, n: int, neighbours: int, multiprocessors: int) -> "Teams":
        """`neighbours` is how many lines lie side by side in memory, at each position."""
        # A warp should read adjacent memory: across lines as far as they are adjacent, else along.
        team = _power_of_two(divide_up(n, RUN), THREADS // _power_of_two(neighbours, _WARP))
        wanted = multiprocessors * _BLOCKS_PER_MULTIPROCESSOR // divide_up(lines * team, THREADS)
        tile = RUN * team
        span = tile * max(divide_up(n, tile * max(wanted, 1)), 2)
        return cls(lines, n, team, int(neighbours == 1), divide_up(n, span), span)

    @property
    def blocks(self) -> int:
        return divide_up(self.lines * self.team, THREADS) * self.pieces
