"""The reduction family: how lines are shared out among lanes and threads.

Lines go through the stages in blocks that stay in cache. When there are too few blocks for the
threads, the lines are cut into pieces, whose states are merged between the stages.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...formulas.reductions import Reduction, merge_totals
from ..array import Array, Axis, divide_up, row_major, split_axes
from . import short_lines
from .access import record_dtype
from .compiler import Table, compiled
from .indexing import Blocks, innermost, table
from .lowering import WIDTH
from .reduce_kernel import PEAKS, RESULTS, TILES, TOTALS, Plan, kernel
from .reduce_routines import STATE, routines, state_of
from .threads import Threads
from .tiles import CAPACITY, IN_PLACE_CAPACITY, rows_at_a_time

_LONG = 8 * WIDTH  # a run that is worth a vector of its own
_BLOCK_BYTES = 1 << 15
_FETCHED_BYTES = 1 << 18  # a block that stays in cache together with the next one
_NEIGHBOURS = 64  # vectors in a block of lines that lie side by side
_LONGEST_PIECE = 1 << 24  # whose elements float32 can count


class _Layout(NamedTuple):
    blocks: Blocks
    reduced: Table
    plan: Plan


@functools.lru_cache(1024)
def _layout(x: Array, axes: tuple[int, ...], busy: int) -> _Layout:
    kept, reduced = split_axes(x, axes)
    sizes = tuple(axis.size for axis in kept)
    n = x.size // math.prod(sizes)
    contiguous = reduced[-1].strides == (1,) and reduced[-1].size >= _LONG
    if not contiguous:
        reduced.sort(key=lambda axis: min(axis.size, _LONG))  # a long run goes innermost
    run, (stride,) = reduced[-1]
    along = contiguous or max(sizes) < min(WIDTH, run)
    cut = len(kept) - 1 if along else innermost(kept, WIDTH)
    lanes, apart = 1 if along else WIDTH, kept[cut].strides[0]

    vector_bytes = n * lanes * x.dtype.itemsize
    fitting = min(_BLOCK_BYTES // vector_bytes, CAPACITY)
    side_by_side = apart == 1 and not along
    outer = max(axis.strides[0] for axis in reduced)
    vectors = _NEIGHBOURS if side_by_side else CAPACITY if apart < outer else fitting
    numbered = [Axis(n, (*s, line)) for (n, s), line in zip(kept, row_major(sizes), strict=True)]
    blocks = Blocks.of(numbered, cut, vectors, lanes)
    strip = rows_at_a_time(stride, IN_PLACE_CAPACITY) if side_by_side else IN_PLACE_CAPACITY
    if apart < stride:  # the strip after next
        ahead = 2 * strip * stride * WIDTH // lanes
    elif apart < outer:  # the next run
        ahead = reduced[-2].strides[0]
    else:  # the next block, or further along a long line
        ahead = (
            blocks.vectors * lanes * apart
            if vector_bytes <= _FETCHED_BYTES
            else 2 * CAPACITY * WIDTH
        )

    pieces = 1 if busy == 1 or blocks.number >= 2 * busy else divide_up(2 * busy, blocks.number)
    span = min(divide_up(n, pieces), _LONGEST_PIECE)
    plan = Plan(blocks.vectors, strip, ahead, int(apart < outer), n, span, divide_up(n, span))
    return _Layout(blocks, table(reduced), plan)


def run(
    threads: Threads,
    recipe: Callable[..., Reduction],
    x: Array,
    axes: tuple[int, ...],
    out: Array,
    out_grad: Array | None,
) -> None:
    n = math.prod(x.shape[axis] for axis in axes)
    contiguous = n == math.prod(x.shape[min(axes, default=0) :])
    if contiguous and n <= short_lines.LONGEST_REDUCED:
        return short_lines.reduce(threads, recipe, x, n, out, out_grad)
    addresses, ports = routines(recipe, x.dtype, out.dtype)
    shaped = x._replace(memory=None, address=0)
    blocks, reduced, plan = _layout(shaped, axes, threads.worth(x.size))
    pieces = plan.pieces
    arrays = x.address, out.address, (out_grad or out).address

    def stage(stages: int, shared: int) -> None:
        args = *arrays, addresses, ports, blocks.table, reduced, plan, stages, shared
        work = functools.partial(compiled(kernel), *args)
        threads.share(work, blocks.number * pieces, x.size, TILES + blocks.vectors * STATE)

    if pieces == 1:
        return stage(PEAKS | TOTALS | RESULTS, 0)

    state = record_dtype(state_of(recipe(x.dtype, out.dtype)))
    states = np.zeros((blocks.number, pieces, blocks.vectors), state)
    peaks, *totals = (states[name].swapaxes(0, 1) for name in states.dtype.names or ())
    stage(PEAKS, states.ctypes.data)
    peaks[...] = peaks.max(axis=0)
    stage(TOTALS, states.ctypes.data)
    each = zip(*(word.astype(np.float64) for word in totals), strict=True)
    with np.errstate(all="ignore"):
        for word, merged in zip(totals, functools.reduce(merge_totals, each), strict=True):
            word[...] = merged
    return stage(RESULTS, states.ctypes.data)
