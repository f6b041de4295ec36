"""Scan kernels: how lines are shared out among lanes and threads.

When lines are too few for those, each is cut into equal pieces and a remainder. A first pass finds
the state of each piece alone, and a scan of those gives the state that enters each. The method and
the cuts depend on the shape alone, so results do not depend on the number of threads.
"""

import functools
from collections.abc import Sequence
from typing import cast

from ...formulas.elements import Words
from ...formulas.scans import SHORTCUT_STEPS, OneWayScan, TwoWayScan
from ...formulas.symbolic import constant, where
from ...ir.kernels import Recipe, Scan
from ...ir.views import Axis, View, coalesce
from .. import Launch
from ..llvm import jit
from ..llvm.builder import WIDTH
from .memory import CAPACITY, SLOT
from .scan_kernels import MOST_VECTORS, Plan, carry_dtype, write_across, write_along, write_two_way
from .table import Blocks, divide_up, innermost, pack, pack_arrays, pack_streaming
from .threads import GRAIN, Threads, in_sequence, renumbered
from .tiles import rows_at_a_time

_FEWEST_NEIGHBOURS = 128  # fewer for each thread, and threads would write to the same cache lines
_BESIDE = 128  # bytes to prefetch along each of many rows
_SHORTEST_LINE_ALONG, _SHORTEST_CUT_LINE = 64, 4096
_MOST_SHARES = 32  # that lines are cut into, for the threads
_BACKWARD = slice(None, None, -1)


@functools.lru_cache(256)
def _scans(recipe: Recipe) -> list[OneWayScan]:
    """The recipe's one scan, or its scans before and after."""
    found = recipe()
    return [found.before, found.after] if isinstance(found, TwoWayScan) else [found]


def _part(recipe: Recipe, way: int) -> OneWayScan:
    return _scans(recipe)[way]


def _chain(recipe: Recipe, way: int) -> OneWayScan:
    """A scan of the states of pieces. One more word tells whether there has been any yet.

    Joining the first piece to the start would multiply the start's zeros by any infinity.
    """
    scan = _part(recipe, way)

    def step(state: Words, piece: Words) -> Words:
        pairs = zip(scan.join(state[:-1], piece), piece, strict=True)
        return *(where(state[-1] > 0, *pair) for pair in pairs), constant(1)

    def join(a: Words, b: Words) -> Words:
        return step(a, b[:-1])

    dtype = carry_dtype(scan)
    return OneWayScan((dtype,), dtype, (*scan.start, 0), step, join, lambda state: state[:-1])


@functools.lru_cache(1024)
def _layout(
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    carried: tuple[int, ...],
    busy: int,
    size: int,
    is_two_way: bool,
) -> tuple[Plan, Blocks]:
    """For (piece, outer, inner, n) lines, whose carries have the strides `carried`, if any."""
    (*lines, n), stride = shape, strides[-1]
    axes = coalesce(lines, strides[:-1], carried or (0, 0, 0))
    cut, stretch = innermost(axes, WIDTH), SHORTCUT_STEPS
    (count, (apart, _)), beside = axes[cut], 0
    if apart == 1:
        share = count if lines[0] * lines[1] >= busy else divide_up(count, busy)
        vectors = group = min(divide_up(share, WIDTH), MOST_VECTORS)
        beside = _BESIDE if share * size >= 4 * _BESIDE else 0
        # A two-way scan has more to do between stretches, so it keeps long ones if its rows allow.
        if not is_two_way or (beside and size >= 8):
            stretch = rows_at_a_time(stride, stretch)
    else:
        vectors, group = 4 * CAPACITY // n if n <= stretch else 1, CAPACITY // min(n, stretch)
    plan = Plan(n, stride, stretch, group, beside, bool(carried))
    return plan, Blocks.of(axes, cut, vectors)


def _across(
    threads: Threads,
    code: jit.Code,
    scans: Sequence[OneWayScan],
    lines: Sequence[View],
    carries: Sequence[View] = (),
) -> Launch:
    first, carried = lines[-1], carries[0].strides if carries else ()
    busy, size, is_two_way = threads.worth(first.size), first.dtype.itemsize, len(scans) > 1
    plan, blocks = _layout(first.shape, first.strides, carried, busy, size, is_two_way)
    arrays = pack_arrays(*lines, *(carries or [first] * len(scans)))  # the last may go unused
    checkpoints = divide_up(first.shape[-1], cast(int, plan.stretch)) if is_two_way else 0
    scratch = checkpoints * blocks.vectors * SLOT * len(scans[0].start)
    table = arrays + pack(*plan) + pack_streaming(lines[:-1], [first]) + blocks.packed
    return threads.launch(code, table, blocks.number, first.size, scratch)


def _cut(view: View, start: int, pieces: int, length: int) -> View:
    """Pieces of the lines, as (piece, outer, inner, n)."""
    (outer, _, inner), (apart, stride, beside) = view.shape, view.strides
    strides = length * stride, apart, beside, stride
    return view.strided((pieces, outer, inner, length), strides, start * stride)


def _pieces(shape: tuple[int, ...], busy: int) -> tuple[int, int]:
    """How many pieces each line should have besides the remainder, and their length."""
    outer, n, inner = shape
    wanted = min(max(outer * n * inner // (4 * GRAIN), 2 * busy), _MOST_SHARES)
    if inner >= WIDTH:
        shares = outer * max(inner // _FEWEST_NEIGHBOURS, 1)
        pieces = divide_up(wanted, shares)
    else:
        shares = round(max(outer, inner) / WIDTH)
        pieces = WIDTH * divide_up(wanted, outer * inner)
    if shares >= busy or n < max(_SHORTEST_CUT_LINE, 2 * pieces):
        return 0, 0
    length = (n - 1) // pieces
    # Keep the lanes out of each other's cache sets.
    return pieces, length - (length - 16) % 128 if length > 1024 else length


def _in_pieces(threads: Threads, kernel: Scan, code: jit.Code, pieces: int, length: int) -> Launch:
    views, scans = (*kernel.inputs, *kernel.outputs), _scans(kernel.recipe)
    outer, n, inner = views[0].shape
    shape = pieces + 1, outer, inner
    carries = [View.of(len(views) + k, carry_dtype(scan), shape) for k, scan in enumerate(scans)]
    parts = [
        (
            [_cut(view, *cut) for view in renumbered(views)],
            [each.slice(0, which) for each in carries],
        )
        for cut, which in (
            ((0, pieces, length), slice(pieces)),
            ((pieces * length, 1, n - pieces * length), slice(pieces, None)),
        )
    ]
    launches = []
    for way, scan in enumerate(scans):
        order = _BACKWARD if way else slice(None)
        find_states = jit.load(write_across, Recipe(_part, (kernel.recipe, way)), "state")
        for lines, own in parts:
            inputs = [each.slice(3, order) for each in lines[: len(scan.inputs)]]
            launches.append(_across(threads, find_states, [scan], inputs, [own[way]]))
        chain = jit.load(write_across, Recipe(_chain, (kernel.recipe, way)), "exclusive")
        states = carries[way].slice(0, order)
        states = states.strided((1, 1, outer * inner, pieces + 1), (0, 0, 1, states.strides[0]))
        launches.append(_across(threads, chain, [scan], [states, states]))
    launches += [_across(threads, code, scans, *part) for part in parts]
    return in_sequence(views, [each.nbytes for each in carries], launches)


def _suits_lanes_along(scans: Sequence[OneWayScan], lines: View, busy: int) -> bool:
    """It spares transposing. But without a shortcut, the joins that it needs cost more."""
    (outer, n, inner), (_, stride, _) = lines.shape, lines.strides
    in_rows = inner == stride == 1 and n >= _SHORTEST_LINE_ALONG
    return in_rows and busy <= outer and len(scans) == 1 and scans[0].shortcut is not None


def prepare(threads: Threads, kernel: Scan) -> Launch:
    (out,), scans = kernel.outputs, _scans(kernel.recipe)
    views, (outer, n, _) = (*kernel.inputs, out), out.shape
    busy = 1 if out.size < 2 * GRAIN else 2  # the threads that the method must find work for
    result = "exclusive" if kernel.exclusive else "inclusive"
    if _suits_lanes_along(scans, out, busy):
        blocks = Blocks.of([Axis(outer, out.strides[:1])], 0, 1, 1)
        table = pack_arrays(*views) + pack(n) + pack_streaming(kernel.inputs, [out]) + blocks.packed
        return threads.launch(jit.load(write_along, kernel.recipe, result), table, outer, out.size)
    if len(scans) == 1:
        code = jit.load(write_across, kernel.recipe, result)
    else:
        code = jit.load(write_two_way, kernel.recipe)
    pieces, length = _pieces(out.shape, busy)
    if pieces:
        return _in_pieces(threads, kernel, code, pieces, length)
    return _across(threads, code, scans, [_cut(view, 0, 1, n) for view in views])
