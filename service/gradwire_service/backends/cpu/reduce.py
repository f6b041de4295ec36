"""The reduction family.

Long contiguous lines are read with the lanes along them. Otherwise each lane takes its own line.
Lines go through the stages in blocks that stay in cache. When there are too few blocks for the
threads, the lines are cut into pieces, whose states are merged between the stages.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gradwire._dtypes import DType

from ...formulas.elements import Words
from ...formulas.reductions import Reduction, Spreading, merge_totals
from ...formulas.symbolic import at_least
from ..array import Array, split_axes
from ..cache import compiled_once
from .access import reader, state_reader, state_writer, writer
from .compiler import Kernel, Table, compile_kernel, subroutine
from .indexing import locate, locate_lanes, table
from .lanes import constants, even_lanes, first_lanes, lift, odd_lanes, spaced
from .lowering import WIDTH
from .threads import Threads

_PEAKS, _TOTALS, _RESULTS = 1, 2, 4
_STATE = 4  # float64 words for each line: its peak, then its total or its factors
_STRIP = 8  # rows that a vector of lines crosses before the next vector's turn
_HALVINGS = WIDTH.bit_length() - 1
_BLOCK_LINES = 2048
_BLOCK_BYTES = 1 << 17


def _along(words: int, enter: Any, visit: Any, leave: Any, merge: Any) -> Any:
    read_state, write_state = state_reader(words, shared=True), state_writer(shared=True)

    @subroutine
    def walk(
        arrays: Any, kept: Table, reduced: Table, block: Any, piece: Any, states: int, pitch: int
    ) -> None:
        run, stride = reduced[len(reduced) - 1, 0], reduced[len(reduced) - 1, 1]
        for line in range(block[1]):
            base = locate(kept, block[0] + line, 1)
            state = enter(read_state(states + 8 * line, pitch))
            done = piece[0]
            while done < piece[1]:
                left = min(run - done % run, piece[1] - done)
                count = min(WIDTH, left)
                at = base + locate(reduced, done, 1)
                offsets, counts = spaced(stride, count), first_lanes(count)
                for _ in range(left // count):
                    state = visit(state, arrays, at, offsets, counts)
                    at, done = at + count * stride, done + count
            for _ in range(_HALVINGS):
                state = merge(even_lanes(state), odd_lanes(state))
            write_state(states + 8 * line, pitch, leave(state))

    return walk


def _across(words: int, enter: Any, visit: Any, leave: Any, merge: Any) -> Any:
    read_state, write_state = state_reader(words), state_writer()

    @subroutine
    def walk(
        arrays: Any, kept: Table, reduced: Table, block: Any, piece: Any, states: int, pitch: int
    ) -> None:
        run, stride = reduced[len(reduced) - 1, 0], reduced[len(reduced) - 1, 1]
        done = piece[0]
        while done < piece[1]:
            rows = min(_STRIP, run - done % run, piece[1] - done)
            top = locate(reduced, done, 1)
            for line in range(0, block[1], WIDTH):
                at, offsets = locate_lanes(kept, block[0] + line, min(WIDTH, block[1] - line))
                state = enter(read_state(states + 8 * line, pitch))
                for row in range(rows):
                    state = visit(
                        state, arrays, top + at + row * stride, offsets, first_lanes(WIDTH)
                    )
                write_state(states + 8 * line, pitch, leave(state))
            done += rows

    return walk


@compiled_once
def _kernel(recipe: Callable[..., Reduction], source: DType, result: DType, along: bool) -> Kernel:
    formulas = recipe(source, result)
    has_peak, climb = formulas.climb is not None, formulas.climb or (lambda peak, _: peak)
    walker = _along if along else _across
    read, read_grad, write = reader(source), reader(result), writer(result)
    x_size, out_size = source.itemsize, result.itemsize
    read_state, write_state = state_reader(_STATE), state_writer()
    blank = constants((-math.inf, 0, 0, 0))

    def same() -> Any:
        return lift(lambda state: state)

    def reading(formula: Callable[..., Words]) -> Any:
        step = lift(formula)

        @subroutine
        def visit(state: Any, arrays: Any, at: int, offsets: Any, counts: Any) -> Any:
            return step(state, read(arrays[0] + at * x_size, offsets), counts)

        return visit

    find_peaks = walker(
        1,
        lift(lambda state: (state[0].astype(formulas.working),)),
        reading(lambda state, x, _: (climb(state[0], x),)),
        lift(lambda state: (state[0].astype(np.float64),)),
        lift(lambda a, b: (at_least(a[0], b[0]),)),
    )
    add_terms = walker(
        _STATE,
        same(),
        reading(lambda state, x, counts: (state[0], *formulas.add(state[1:], x, state[0], counts))),
        same(),
        lift(lambda a, b: (a[0], *merge_totals(a[1:], b[1:]))),
    )

    if not isinstance(formulas.finish, Spreading):
        of_line = formulas.finish
        finish = lift(lambda state: of_line(state[0], state[1:]))

        @subroutine
        def conclude(arrays: Any, line: int, offsets: Any, state: int, pitch: int) -> None:
            write(arrays[1] + line * out_size, offsets, finish(read_state(state, pitch)))

        spread: Any = subroutine(lambda *_: None)
    else:
        weigh, share = formulas.finish
        factors = lift(lambda state, grad: (state[0], *weigh(state[0], state[1:], grad)))
        element = lift(lambda state, x: share(x, state[0], state[1:]))

        @subroutine
        def conclude(arrays: Any, line: int, offsets: Any, state: int, pitch: int) -> None:
            out_grad = read_grad(arrays[2] + line * out_size, offsets)
            write_state(state, pitch, factors(read_state(state, pitch), out_grad))

        @subroutine
        def visit(state: Any, arrays: Any, at: int, offsets: Any, counts: Any) -> Any:
            x = read(arrays[0] + at * x_size, offsets)
            write(arrays[1] + at * out_size, offsets, element(state, x))
            return state

        spread = walker(3, same(), visit, lift(lambda state: ()), lift(lambda a, b: a))

    def kernel(
        x: int,
        out: int,
        out_grad: int,
        kept: Table,
        reduced: Table,
        cuts: Table,
        scratch: int,
        stages: int,
        first: int,
        last: int,
    ) -> None:
        """`cuts` is ((lines, lines in a block, state pitch), (n, length of a piece, pieces))."""
        arrays, pitch, pieces = (x, out, out_grad), 8 * cuts[0, 2], cuts[1, 2]
        for item in range(first, last):
            top, start = item // pieces * cuts[0, 1], item % pieces * cuts[1, 1]
            block = top, min(cuts[0, 1], cuts[0, 0] - top)
            piece = start, min(start + cuts[1, 1], cuts[1, 0])
            states = scratch + (item * _STATE * pitch if pieces > 1 else 0)
            if stages & _PEAKS:
                for line in range(0, block[1], WIDTH):
                    write_state(states + 8 * line, pitch, blank())
                if has_peak:
                    find_peaks(arrays, kept, reduced, block, piece, states, pitch)
            if stages & _TOTALS:
                add_terms(arrays, kept, reduced, block, piece, states, pitch)
            if stages & _RESULTS:
                for line in range(0, block[1], WIDTH):
                    offsets = spaced(1, min(WIDTH, block[1] - line))
                    conclude(arrays, top + line, offsets, states + 8 * line, pitch)
                spread(arrays, kept, reduced, block, piece, states, pitch)

    return compile_kernel(kernel, recipe, source, result, along)


def run(
    threads: Threads,
    recipe: Callable[..., Reduction],
    x: Array,
    axes: tuple[int, ...],
    out: Array,
    out_grad: Array | None,
) -> None:
    kept, reduced = split_axes(x, axes)
    lines = math.prod(axis.size for axis in kept)
    n = x.size // lines
    contiguous = reduced[-1].strides == (1,) and reduced[-1].size >= 4 * WIDTH
    if not contiguous:
        reduced.sort(key=lambda axis: min(axis.size, 4 * WIDTH))  # a long run goes innermost
    along = contiguous or lines < min(WIDTH, reduced[-1].size)
    kernel = _kernel(recipe, x.dtype, out.dtype, along)

    fitting = _BLOCK_BYTES // (n * x.dtype.itemsize)
    wide = not along and kept[-1].strides == (1,)
    block = min(lines, _BLOCK_LINES if wide else max(1 if along else WIDTH, fitting), _BLOCK_LINES)
    blocks, busy = -(-lines // block), threads.worth(x.size)
    span = -(-n // (1 if busy == 1 or blocks >= 2 * busy else min(n, -(-2 * busy // blocks))))
    pieces = -(-n // span)
    pitch = -(-block // WIDTH) * WIDTH + 8  # the 8 keeps the words out of each other's cache sets
    cuts = np.array([(lines, block, pitch), (n, span, pieces)], np.int64)
    args = x.address, out.address, (out_grad or out).address, table(kept), table(reduced), cuts

    def whole(first: int, last: int) -> None:
        states = np.empty((_STATE, pitch))
        kernel(*args, states.ctypes.data, _PEAKS | _TOTALS | _RESULTS, first, last)

    if pieces == 1:
        return threads.share(whole, blocks, x.size)

    states = np.zeros((blocks, pieces, _STATE, pitch))

    def stage(which: int) -> None:
        work = functools.partial(kernel, *args, states.ctypes.data, which)
        threads.share(work, blocks * pieces, x.size)

    stage(_PEAKS)
    states[:, :, 0] = states[:, :, 0].max(axis=1, keepdims=True)
    stage(_TOTALS)
    totals = functools.reduce(merge_totals, states[:, :, 1:].transpose(1, 2, 0, 3))
    states[:, :, 1:] = np.stack(totals, axis=1)[:, None]
    return stage(_RESULTS)
