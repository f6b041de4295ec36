"""How the lines of a reduction or a scan are split among threads, so that they fill the card."""

from typing import NamedTuple, Self

from .driver import THREADS
from .structs import divide_up, divisor_struct, log2_up

WARP = 32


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
