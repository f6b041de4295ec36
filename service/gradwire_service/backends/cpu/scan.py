"""The scan family: how lines are shared out among lanes and threads.

When lines are too few for those, each is cut into equal pieces and a remainder. A first pass finds
the state of each piece alone, and chaining those gives the state that enters it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradwire._core import DType

from ...formulas.scans import SHORTCUT_STEPS, OneWayScan, TwoWayScan, pick
from ..array import Array, coalesce, divide_up
from . import native, scan_kernels, scan_routines, short_lines
from .access import SLOT
from .compiler import Kernel, Table, compiled
from .indexing import Blocks, innermost
from .lowering import WIDTH
from .native import View, Window
from .scan_kernels import Plan
from .threads import Threads
from .tiles import CAPACITY, rows_at_a_time

_BLOCK_LINES = 1024
_FEWEST_NEIGHBOURS = 128  # fewer for each thread, and threads would write to the same cache lines
_SPAN = 32  # steps for which a two-way scan keeps one state
_SHORTEST_LINE_ALONG, _SHORTEST_CUT_LINE = 64, 4096


class _Lines(NamedTuple):
    """The lines of three arrays that have the same shape and strides."""

    threads: Threads
    arrays: tuple[Array | None, ...]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    pieces: int  # besides the remainder; 0 if the lines are not cut
    length: int  # of a piece

    @classmethod
    def of(cls, threads: Threads, inputs: Sequence[Array], out: Array) -> "_Lines":
        outer, n, inner = out.shape
        busy, pieces, length = threads.worth(out.size), 0, 0
        if inner >= WIDTH:
            shares = outer * max(inner // _FEWEST_NEIGHBOURS, 1)
            wanted = divide_up(2 * busy, shares)
        else:
            shares = round(max(outer, inner) / WIDTH)
            wanted = WIDTH * divide_up(2 * busy, outer * inner)
        if shares < busy and n >= max(_SHORTEST_CUT_LINE, 2 * wanted):
            pieces, length = wanted, (n - 1) // wanted
            if length > 1024:  # keep the lanes out of each other's cache sets
                length -= (length - 16) % 128
        arrays = inputs[0], inputs[1] if len(inputs) > 1 else None, out
        return cls(threads, arrays, out.shape, out.strides, pieces, length)

    @property
    def columns(self) -> int:
        """Of the carries, for each piece."""
        return WIDTH * divide_up(self.shape[0] * self.shape[2], WIDTH)

    def launch(
        self,
        kernel: Kernel,
        routines: tuple[Table, Table],
        carries: Sequence[NDArray[np.float64] | None],
        *,
        backward: bool = False,
    ) -> None:
        """Run over every piece, and the remainder."""
        (outer, n, inner), (to_next, stride, _) = self.shape, self.strides
        cut, pitch = self.pieces * self.length, (self.pieces + 1) * self.columns
        for start, pieces, length in ((0, self.pieces, self.length), (cut, 1, n - cut)):
            if not pieces:
                continue
            elements = pieces * outer * length * inner
            blocks, plan = _plan(
                (pieces, outer, inner),
                (length * stride, to_next, 1),
                (self.columns, inner, 1),
                length,
                -stride if backward else stride,
                pitch,
                self.threads.worth(elements),
            )
            origin = (start + length - 1 if backward else start) * stride
            column = self.pieces * self.columns if start else 0
            args = (
                *(a.address + origin * a.dtype.itemsize if a else 0 for a in self.arrays),
                *routines,
                blocks.table,
                plan,
                *(0 if each is None else each.ctypes.data + 8 * column for each in carries),
            )
            words = routines[1][:, 1].tolist()
            slots = blocks.vectors * words[-1]
            if len(words) > 1:
                checkpoints = plan.span + length // (plan.span * plan.stretch)
                slots += blocks.vectors * words[0] * checkpoints
            work = functools.partial(compiled(kernel), *args)
            self.threads.share(work, blocks.number, elements, scan_kernels.TILES + SLOT * slots)

    def carries(
        self, recipe: Callable[..., Any], part: str | None, dtypes: tuple[DType, ...]
    ) -> NDArray[np.float64] | None:
        """The state that enters each piece, or None if the lines are not cut."""
        if not self.pieces:
            return None
        start, backward = pick(recipe, part, dtypes).start, part == "after"
        states = np.repeat(start, (self.pieces + 1) * self.columns)
        x, y, _ = self.arrays
        self._replace(arrays=(x, None if part == "before" else y, None)).launch(
            scan_kernels.one_way,
            scan_routines.one_way(recipe, part, dtypes, "nothing", False),
            [states],
            backward=backward,
        )
        # As (vector, piece, word, lane), in the order of the scan.
        shape = len(start), self.pieces + 1, -1, WIDTH
        in_order = states.reshape(shape).transpose(2, 1, 0, 3)[:, :: -1 if backward else 1]
        records = in_order.copy()
        # Joining the first piece to the start would multiply the start's zeros by any infinity.
        first = View(records.ctypes.data, 0, records.strides[0], records.strides[1], 0)
        rest = first._replace(address=first.address + first.step)
        window = Window(len(records), self.pieces, WIDTH)
        native.call(scan_routines.chain(recipe, part, dtypes), window, first, first, rest, rest)
        records[:, 0] = np.reshape(start, (-1, 1))
        in_order[...] = records
        return states


@functools.lru_cache(1024)
def _plan(
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    columns: tuple[int, ...],
    n: int,
    stride: int,
    pitch: int,
    busy: int,
) -> tuple[Blocks, Plan]:
    """For lines that are laid out by `shape`, with `strides` in the arrays and in the carries."""
    axes = coalesce(shape, strides, columns)
    cut, stretch = innermost(axes, WIDTH), min(CAPACITY, SHORTCUT_STEPS)
    size, (apart, _) = axes[cut]
    if apart == 1:
        share = size if shape[0] * shape[1] >= busy else divide_up(size, busy)
        vectors = divide_up(min(share, _BLOCK_LINES), WIDTH)
        stretch = rows_at_a_time(stride, stretch)
    else:
        vectors = 4 * CAPACITY // n if n <= stretch else 1
    blocks = Blocks.of(axes, cut, vectors)
    return blocks, Plan(blocks.vectors, n, stride, stretch, divide_up(_SPAN, stretch), pitch)


@functools.cache
def _has_shortcut(recipe: Callable[..., OneWayScan], dtypes: tuple[DType, ...]) -> bool:
    """Without one, the joins that lanes along a line need cost more than transposing does."""
    return recipe(*dtypes).shortcut is not None


def _suit_lanes_along(lines: Array, busy: int) -> bool:
    """Transposing costs less, but it needs enough lines, and waits for memory if they are wide."""
    (outer, n, inner), (apart, stride, _) = lines.shape, lines.strides
    in_rows = inner == stride == 1 and apart == n >= _SHORTEST_LINE_ALONG
    return in_rows and busy <= outer and (outer < WIDTH * busy or lines.dtype.itemsize == 8)


def _run_along(threads: Threads, routines: tuple[Table, Table], x: Array, out: Array) -> None:
    (lines, n, _), (_, words, _) = out.shape, routines[1][0].tolist()
    work = functools.partial(compiled(scan_kernels.along), x.address, out.address, *routines, n)
    threads.share(work, lines, out.size, scan_kernels.TILES + SLOT * words)


def run(
    threads: Threads,
    recipe: Callable[..., OneWayScan],
    inputs: Sequence[Array],
    out: Array,
    exclusive: bool,
) -> None:
    dtypes = inputs[0].dtype, out.dtype
    if short_lines.suit_scan(out):
        return short_lines.scan(threads, recipe, dtypes, [out, *inputs], exclusive)
    along = _suit_lanes_along(out, threads.worth(out.size)) and _has_shortcut(recipe, dtypes)
    shown: scan_routines.Shown = "exclusive" if exclusive else "inclusive"
    routines = scan_routines.one_way(recipe, None, dtypes, shown, along)
    if along:
        return _run_along(threads, routines, inputs[0], out)
    lines = _Lines.of(threads, inputs, out)
    return lines.launch(scan_kernels.one_way, routines, [lines.carries(recipe, None, dtypes)])


def run_both_ways(
    threads: Threads, recipe: Callable[..., TwoWayScan], inputs: Sequence[Array], out: Array
) -> None:
    dtypes = inputs[0].dtype, inputs[1].dtype
    if short_lines.suit_scan(out):
        return short_lines.scan(threads, recipe, dtypes, [out, *inputs], False)
    lines = _Lines.of(threads, inputs, out)
    carries = [lines.carries(recipe, part, dtypes) for part in ("before", "after")]
    return lines.launch(scan_kernels.two_way, scan_routines.two_way(recipe, dtypes), carries)
