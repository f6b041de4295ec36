"""The scan family: how lines are shared out among lanes and threads.

When lines are too few for the lanes, each is cut into equal pieces and a remainder. A first pass
finds the state of each piece alone, and chaining those gives the state that enters it.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradwire._dtypes import DType

from ...formulas.scans import Scan, TwoWayScan, pick
from ..array import Array, coalesce
from . import scan_kernels as kernels
from . import tiles
from .compiler import Kernel
from .indexing import table
from .lowering import WIDTH
from .threads import Threads

_BLOCK_LINES = 1024
_WIDE_STRETCH = 16
_SHORTEST_CUT_LINE = 4096


def _round_up(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


@functools.cache
def _words(recipe: Callable[..., Any], part: str | None, dtypes: tuple[DType, ...]) -> int:
    return len(pick(recipe, part, dtypes).start)


@dataclass(frozen=True)
class _Lines:
    """The lines of three arrays that have the same shape and strides."""

    threads: Threads
    arrays: tuple[Array, Array, Array]
    pieces: int  # besides the remainder; 0 if the lines are not cut
    length: int  # of a piece

    @classmethod
    def of(cls, threads: Threads, inputs: Sequence[Array], out: Array) -> "_Lines":
        outer, n, inner = out.shape
        lanes = WIDTH * threads.worth(out.size)
        pieces = length = 0
        if 2 * outer * inner <= lanes and n >= _SHORTEST_CUT_LINE:
            pieces = _round_up(-(-2 * lanes // (outer * inner)))
            length = (n - 1) // pieces
            if length > 1024:  # keep the lanes out of each other's cache sets
                length -= (length - 17) % 128
        return cls(threads, (inputs[0], inputs[-1], out), pieces, length)

    @property
    def count(self) -> int:
        return math.prod(self.arrays[0].shape[::2])

    def launch(
        self,
        kernel: Kernel,
        flags: tuple[int, ...],
        carries: Sequence[NDArray[np.float64] | None],
        words: tuple[int, int],
        *,
        backward: bool = False,
    ) -> None:
        """Run over every piece. A line needs words[0] of scratch, and words[1] for each stretch."""
        (outer, n, inner), (to_next, stride, _) = self.arrays[0].shape, self.arrays[0].strides
        cut = self.pieces * self.length
        for start, pieces, length in ((0, self.pieces, self.length), (cut, 1, n - cut)):
            if not pieces:
                continue
            lines = pieces * self.count
            elements = lines * length
            block, stretch = WIDTH, tiles.LENGTH
            if inner >= WIDTH:
                share = lines // self.threads.worth(elements)
                block, stretch = _round_up(min(_BLOCK_LINES, inner, share or 1)), _WIDE_STRETCH
            axes = coalesce((pieces, outer, inner), (length * stride, to_next, 1))
            plan = (lines, block, self.pitch), (length, stretch, -stride if backward else stride)
            origin = (start + length - 1 if backward else start) * stride
            column = self.pieces * self.count if start else 0
            args = (
                *(each.address + origin * each.dtype.itemsize for each in self.arrays),
                table(axes),
                np.array(plan, np.int64),
                *flags,
                *(0 if each is None else each.ctypes.data + 8 * column for each in carries),
            )
            size = kernels.BLOCK_STATES + 8 * block * (words[0] + words[1] * -(-length // stretch))
            work = functools.partial(_with_scratch, kernel, args, size)
            self.threads.share(work, -(-lines // block), elements)

    @property
    def pitch(self) -> int:
        return self.pieces * self.count + _round_up(self.count)

    def carries(
        self, recipe: Callable[..., Any], part: str | None, dtypes: tuple[DType, ...]
    ) -> NDArray[np.float64] | None:
        """The state that enters each piece, or None if the lines are not cut."""
        if not self.pieces:
            return None
        start, backward = pick(recipe, part, dtypes).start, part == "after"
        states = np.repeat(start, self.pitch)
        kernel = kernels.one_way(recipe, part, dtypes)
        self.launch(kernel, (kernels.STATE_ONLY,), [states], (len(start), 0), backward=backward)
        first, step = states.ctypes.data, 8 * self.count
        if backward:
            first, step = first + self.pieces * step, -step
        kernels.chain(recipe, part, dtypes)(
            first, 8 * self.pitch, self.count, self.pieces + 1, step
        )
        return states


def _with_scratch(kernel: Kernel, args: tuple[Any, ...], size: int, first: int, last: int) -> None:
    scratch = np.empty(size + 64, np.uint8)
    kernel(*args, -(-scratch.ctypes.data // 64) * 64, first, last)


def run(
    threads: Threads,
    recipe: Callable[..., Scan],
    inputs: Sequence[Array],
    out: Array,
    exclusive: bool,
) -> None:
    dtypes, lines = (inputs[0].dtype, out.dtype), _Lines.of(threads, inputs, out)
    lines.launch(
        kernels.one_way(recipe, None, dtypes),
        (kernels.EXCLUSIVE if exclusive else kernels.INCLUSIVE,),
        [lines.carries(recipe, None, dtypes)],
        (_words(recipe, None, dtypes), 0),
    )


def run_both_ways(
    threads: Threads, recipe: Callable[..., TwoWayScan], inputs: Sequence[Array], out: Array
) -> None:
    dtypes, lines = (inputs[0].dtype, inputs[1].dtype), _Lines.of(threads, inputs, out)
    lines.launch(
        kernels.two_way(recipe, dtypes),
        (),
        [lines.carries(recipe, part, dtypes) for part in ("before", "after")],
        (_words(recipe, "after", dtypes), _words(recipe, "before", dtypes)),
    )
