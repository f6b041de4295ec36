"""Reduce kernels, which take blocks of lines through the stages while they are in the cache.

Across lines, each lane has its own line. Along them, each vector has, and its lanes are merged
after a stage. A few long lines are cut into pieces, and then each stage is a launch, which merges
the states that all pieces left in the stage before. The cuts depend on the shape alone, so results
do not depend on the number of threads.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from gradwire._core import BOOL, FLOAT64, DType

from ...formulas.elements import Words
from ...formulas.reductions import LONGEST_RUN, Reduction, Spreading
from ...formulas.symbolic import Value, at_least, constant, where
from ...ir.kernels import Recipe, Reduce
from ...ir.views import Axis, View, coalesce, row_major
from .. import Launch
from ..llvm import jit
from ..llvm.builder import WIDTH, Int, Variable
from .expressions import bind, first_lanes, merge_lanes, symbols
from .loops import Step, fold
from .memory import CAPACITY, SLOT, Record, Region, Window, load, store
from .table import Array, Blocks, KernelBuilder, divide_up, innermost, pack, pack_arrays, pack_axes
from .threads import GRAIN, Threads, in_sequence, renumbered
from .tiles import FORESEEN_BYTES, consecutive, rows_at_a_time

_PEAKS, _TOTALS, _RESULTS, _ALL = 1, 2, 4, 7  # the stages, as bits
_STATE = 4 * SLOT  # of a vector of lines: their peaks, then their totals, which factors replace

_NONE = Region((), 0)
_LONG = 8 * WIDTH  # a run that is worth a vector of its own
_IN_PLACE_CAPACITY = 4 * CAPACITY
_BLOCK_BYTES = 1 << 15
_FETCHED_BYTES = 1 << 18  # a block that stays in cache together with the next one
_NEIGHBOURS = 128  # vectors in a block of lines that lie side by side, and the most in any
_FEWEST_NEIGHBOURS = 16
_FEW_BLOCKS, _MOST_BLOCKS = 8, 64  # lines are cut if there are fewer blocks, into about this many
_LONGEST_PIECE = 1 << 24  # whose elements float32 can count


class _Plan(NamedTuple):
    """Distances are in elements."""

    along: Int
    lane: Int
    vector: Int
    step: Int
    ahead: Int  # to the elements that the next windows will read
    idle_ahead: Int  # the same, for the stages that have no arithmetic to hide the wait behind
    group: Int  # the vectors in a window
    strip: Int  # the steps in a window
    run: Int  # the size of the innermost reduced axis
    n: Int
    span: Int  # the length of a piece
    pieces: Int
    vectors: Int  # in a full block


def _widened(words: Words) -> Words:
    return tuple(word.astype(FLOAT64) for word in words)


def _merge_peaks(a: Words, b: Words) -> Words:
    return (at_least(*a, *b),)


def _write(recipe: Recipe, dtypes: tuple[DType, ...]) -> KernelBuilder:
    b = KernelBuilder()
    formulas: Reduction = recipe()
    finish, record = formulas.finish, (formulas.working, formulas.working, FLOAT64, FLOAT64)
    (stages,) = b.read_numbers(1)
    x, *grads, out, shared = (b.read_array(dtype) for dtype in (*dtypes, FLOAT64))
    plan, locate = b.read(_Plan), b.read_axes(1)
    along = b.register(plan.along) > 0
    # Terms that are as precise as the result wait there until they are spread.
    keeps_terms = isinstance(finish, Spreading) and out.dtype == formulas.working
    # More float64 exponentials at once would not fit the registers.
    length = 2 if formulas.running_max and formulas.working == FLOAT64 else LONGEST_RUN

    def take_steps(
        step: Step, window: Window, arrays: list[Region], states: Region, fixed: Region
    ) -> None:
        """Of one vector: in runs, and then the rest one by one. The first array is the input."""

        def take(count: Int, first: Int, run: int) -> tuple[Words, Words]:
            source, *targets = (
                [each.at(step=first + k)._replace(step=each.step * run) for k in range(run)]
                for each in arrays
            )
            state, with_fixed = load(b, states), functools.partial(step, load(b, fixed))
            outputs = targets[0] if targets else []
            final = fold(
                b, count, with_fixed, state, source, outputs, prefetches=True, abreast=True
            )
            store(b, states, final)
            return state, final

        runs = b.register(window.steps) // length
        with b.when(runs > 0):
            take(runs, 0, length)
        with b.when(runs * length < window.steps):
            state, final = take(b.register(window.steps) % length, runs * length, 1)
            with b.when(b.register(window.lanes) < WIDTH, rare=True):  # a line's last step
                (in_use,) = bind(b, symbols([BOOL]), [first_lanes(b, window.lanes)])
                store(
                    b,
                    states,
                    tuple(where(in_use, *each) for each in zip(final, state, strict=True)),
                )

    def walk(
        step: Step, arrays: list[Array], ahead: Int, states: Region = _NONE, fixed: Region = _NONE
    ) -> None:
        """Take `step` on each element of the block's piece, a run of its axes at a time.

        It is given the vector's `fixed` words, its `states`, and a run of elements.
        """
        position, end = Variable(b, start), b.min(start + plan.span, plan.n)
        with b.repeat(lambda: position.get() < end):
            done = position.get()
            left, at = b.min((done % plan.run) * -1 + plan.run, end - done), locate(done)[0] + first
            lanes = b.select(along, b.min(left, WIDTH), block.lanes)
            steps = b.select(along, b.select(left < WIDTH, 1, left // WIDTH), left)
            position.set(done + b.select(along, steps * lanes, steps))
            with b.loop(steps, plan.strip) as row, b.loop(block.vectors, plan.group) as vector:
                b.stop_if_cancelled()
                counts = b.min(plan.group, block.vectors - vector), b.min(plan.strip, steps - row)
                window = Window(*counts, lanes, _IN_PLACE_CAPACITY)
                offset = at + row * plan.step + vector * plan.vector
                regions = [
                    array.region(offset, plan.lane, plan.vector, plan.step, ahead)
                    for array in arrays
                ]
                with (
                    consecutive(b, window, regions[:1], regions[1:]) as (read, written),
                    b.loop(window.vectors) as own,
                ):
                    staged = [each.at(own) for each in (*read, *written)]
                    take_steps(
                        step, window, staged, states.at(vector + own), fixed.at(vector + own)
                    )

    def merge(stage: int, function: Callable[..., Words], own: Region) -> None:
        """Merge the lanes and pass the states on, or else merge what all the pieces passed on."""

        def step(state: Words, other: Words) -> list[Words]:
            return [function(state, _widened(other))]

        pieces = own._replace(address=own.address + to_shared, step=piece_bytes)
        with b.loop(block.vectors) as vector:
            mine, theirs = own.at(vector), pieces.at(vector)
            with b.when((stages & stage) > 0):
                with b.when(along):
                    store(b, mine, merge_lanes(function, load(b, mine), WIDTH))
                with b.when(stages.differs(_ALL)):
                    store(b, theirs.at(step=piece), load(b, mine))
            with b.when((stages & (2 * stage - 1)).equals(0)):
                merged = fold(b, plan.pieces, step, _widened(load(b, mine)), [theirs])
                store(b, mine, tuple(map(Value.astype, merged, cast(Record, own.kind))))

    def raise_peak(_: Words, peak: Words, *run: Words) -> list[Words]:
        assert formulas.running_max
        return [(functools.reduce(formulas.running_max, run, peak[0]),)]

    def add(peak: Words, total: Words, *run: Words) -> list[Words]:
        terms = [formulas.term(element, peak[0]) for element in run]
        return [formulas.add(total, *terms), *terms * keeps_terms]

    def share(own: Words, _: Words, *run: Words) -> list[Words]:
        assert isinstance(finish, Spreading)
        terms = run if keeps_terms else (formulas.term(element, own[0]) for element in run)
        return [(), *(finish.share(term, own[1:]) for term in terms)]

    def peak_and_total(vector: Int) -> tuple[Any, Any]:
        peak, *total = _widened(load(b, states.at(vector)))
        return peak, total

    with b.each_block(3) as block:
        (first, line, piece), address = block.offsets, b.stack(_NEIGHBOURS * _STATE)
        start, piece_bytes = piece * plan.span, plan.vectors * _STATE
        to_shared = shared.address + (block.number - piece) * piece_bytes - address
        states, peaks = Region(record, address, _STATE), Region(record[:1], address, _STATE)
        totals = Region(record[1:], address + SLOT, _STATE)
        with b.loop(block.vectors) as vector:
            store(b, states.at(vector), tuple(map(constant, (-math.inf, 0, 0, 0), record)))
        if formulas.running_max:
            with b.when((stages & _PEAKS) > 0):
                walk(raise_peak, [x], plan.idle_ahead, states=peaks)
            merge(_PEAKS, _merge_peaks, peaks)
        with b.when((stages & _TOTALS) > 0):
            walk(add, [x, out] if keeps_terms else [x], plan.ahead, states=totals, fixed=peaks)
        merge(_TOTALS, formulas.merge, totals)
        with b.when((stages & _RESULTS) > 0):
            window, apart = Window(block.vectors, 1, block.lanes, _NEIGHBOURS), block.strides[1]
            of_lines = [*grads, out][0].region(line, apart, b.select(along, 1, WIDTH) * apart, 0)
            if isinstance(finish, Spreading):
                with (
                    consecutive(b, window, [of_lines]) as ([grad], _),
                    b.loop(block.vectors) as vector,
                ):
                    factors = finish.weigh(*peak_and_total(vector), load(b, grad.at(vector)))
                    store(b, totals.at(vector), factors)
                weights = states._replace(kind=(record[0], FLOAT64, FLOAT64))
                walk(share, [out if keeps_terms else x, out], plan.idle_ahead, fixed=weights)
            else:
                with (
                    b.when(piece.equals(0)),
                    consecutive(b, window, [], [of_lines]) as (_, [results]),
                    b.loop(block.vectors) as vector,
                ):
                    store(b, results.at(vector), finish(*peak_and_total(vector)))
    return b


def _split_axes(x: View, axes: tuple[int, ...]) -> tuple[list[Axis], list[Axis], int, int]:
    """The kept and the reduced axes, in the order of memory, and both offsets to start from.

    Each has x's stride, made positive. A kept axis also has the stride of its lines' numbers.
    """
    lines = tuple(1 if k in axes else size for k, size in enumerate(x.shape))
    numbers = [0 if k in axes else stride for k, stride in enumerate(row_major(lines))]
    flipped = [k for k, stride in enumerate(x.strides) if stride < 0]
    first, line = (sum((x.shape[k] - 1) * s[k] for k in flipped) for s in (x.strides, numbers))
    order = sorted(range(len(lines)), key=lambda k: -(abs(x.strides[k]) or math.inf))
    strides = [abs(x.strides[k]) for k in order]
    numbers = [-numbers[k] if k in flipped else numbers[k] for k in order]
    kept = coalesce([lines[k] for k in order], strides, numbers)
    return kept, coalesce([x.shape[k] // lines[k] for k in order], strides), first, line


@functools.lru_cache(1024)
def _layout(x: View, axes: tuple[int, ...], busy: int) -> tuple[bytes, Blocks, int, int, int]:
    """The end of the table, the blocks, the pieces of each line, and `_split_axes`'s offsets."""
    kept, reduced, first, line = _split_axes(x, axes)
    n = math.prod(axis.size for axis in reduced)
    contiguous = reduced[-1].strides == (1,) and reduced[-1].size >= _LONG
    if not contiguous:
        reduced.sort(key=lambda axis: min(axis.size, _LONG))  # a long run goes innermost
    run, (stride,) = reduced[-1]
    along = contiguous or max(axis.size for axis in kept) < min(WIDTH, run)
    cut = len(kept) - 1 if along else innermost(kept, WIDTH)
    lanes, apart = 1 if along else WIDTH, kept[cut].strides[0]
    lane, vector, step = (
        (stride, apart, WIDTH * stride) if along else (apart, WIDTH * apart, stride)
    )

    vector_bytes = n * lanes * x.dtype.itemsize
    side_by_side = apart == 1 and not along
    interleaved = apart < max(axis.strides[0] for axis in reduced)
    fitting = CAPACITY if interleaved else min(_BLOCK_BYTES // vector_bytes, CAPACITY)
    grid = [Axis(size, (*strides, 0)) for size, strides in kept]
    blocks = Blocks.of(grid, cut, _FEWEST_NEIGHBOURS if side_by_side else fitting, lanes)
    wanted = min(x.size // GRAIN, _MOST_BLOCKS) if blocks.number < _FEW_BLOCKS else 1
    span = min(divide_up(n, max(wanted // blocks.number, 1)), _LONGEST_PIECE)
    pieces = divide_up(n, span)
    if side_by_side:  # wider blocks are quicker, as long as each thread gets one
        fitting = min(blocks.vectors * max(blocks.number * pieces // busy, 1), _NEIGHBOURS)
    blocks = Blocks.of([*grid, Axis(pieces, (0, 0, 1))], cut, fitting, lanes)
    capacity = _IN_PLACE_CAPACITY if lane == 1 else CAPACITY
    strip = rows_at_a_time(stride, capacity) if side_by_side else capacity
    if side_by_side and blocks.vectors * WIDTH * x.dtype.itemsize >= FORESEEN_BYTES:
        ahead = 0
    elif apart < stride:  # the strip after next
        ahead = 2 * strip * step
    elif interleaved:  # the next run
        ahead = reduced[-2].strides[0]
    elif vector_bytes <= _FETCHED_BYTES:  # the next block
        ahead = blocks.vectors * vector
    else:  # further along a long line
        ahead = 2 * CAPACITY * WIDTH
    strip = min(strip, max(run * lanes // WIDTH, 1))

    distances = lane, vector, step, ahead, ahead * interleaved
    plan = _Plan(along, *distances, capacity // strip, strip, run, n, span, pieces, blocks.vectors)
    return pack(*plan) + pack_axes(reduced) + blocks.packed, blocks, pieces, first, line


def prepare(threads: Threads, kernel: Reduce) -> Launch:
    x, *others = views = [*kernel.inputs, *kernel.outputs]
    code = jit.load(_write, kernel.recipe, tuple([view.dtype for view in views]))
    shaped = x._replace(buffer=0, offset=0)
    packed, blocks, pieces, first, line = _layout(shaped, kernel.axes, threads.worth(x.size))
    starts = [x.strided((), (), first), *(view.strided((), (), line) for view in others)]

    def launch(stages: int, *arrays: View) -> Launch:
        table = pack(stages) + pack_arrays(*arrays) + packed
        return threads.launch(code, table, blocks.number, x.size)

    if pieces == 1:
        return launch(_ALL, *starts, x)  # nothing is shared
    arrays = renumbered([*starts, x._replace(offset=0)])
    stages = [_PEAKS] * bool(kernel.recipe().running_max) + [_TOTALS, _RESULTS]
    shared = blocks.number * blocks.vectors * _STATE
    return in_sequence(views, [shared], [launch(stage, *arrays) for stage in stages])
