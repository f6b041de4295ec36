"""The kernels of the scan family. Each lane takes its own line.

A block of lines advances a stretch at a time, so that memory is read in order whichever axis is
contiguous. `carries` has a row for each word of a state and a column for each line, or is 0 if
every line begins at the scan's start.
"""

from typing import NamedTuple

from ...formulas.scans import SHORTCUT_STEPS
from .access import SLOT
from .compiler import Table, call, subroutine
from .indexing import block_offset, find_block
from .lowering import WIDTH
from .native import View, Window
from .stopping import cancelled
from .tiles import AHEAD, CAPACITY, TILE, moved, read, staged, write

_X, _Y, _OUT, _CARRIES = range(4)
TILES = 3 * TILE
_MOST_STRETCHES = 1 << 15  # in one window, since a routine cannot be stopped
# The columns of a row of `scans`.
_ROUTINE, _WORDS, _START = range(3)


class Plan(NamedTuple):
    vectors: int  # in a full block
    n: int
    stride: int
    stretch: int
    span: int  # stretches for which a two-way scan keeps one state
    pitch: int  # of the carries' rows


class _Block(NamedTuple):
    at: int
    column: int
    vectors: int
    lanes: int


@subroutine
def _find(blocks: Table, plan: Plan, index: int) -> _Block:
    top, vectors, lanes = find_block(blocks, index, plan.vectors)
    at, column = block_offset(blocks, index, top, 1), block_offset(blocks, index, top, 2)
    return _Block(at, column, vectors, lanes)


@subroutine
def _view(address: int, size: int, blocks: Table, plan: Plan, block: _Block, way: int) -> View:
    lane, step = blocks[0, 1] * size, plan.stride * size
    return View(address + block.at * size, lane, WIDTH * lane, step, way * 2 * plan.stretch * step)


@subroutine
def _group(blocks: Table, plan: Plan, block: _Block) -> int:
    """How many vectors go in a window. Only a tile limits that."""
    in_place = blocks[0, 1] == 1 and block.lanes == WIDTH
    return block.vectors if in_place else CAPACITY // min(plan.n, plan.stretch)


@subroutine
def _states(address: int, words: int) -> View:
    """One for each vector. A mover sees their words as its steps."""
    return View(address, 8, words * SLOT, SLOT, 0)


@subroutine
def _carry(mover: int, carries: int, blocks: Table, plan: Plan, block: _Block, own: View) -> None:
    lane = 8 * blocks[0, 2]
    columns = View(carries + 8 * block.column, lane, WIDTH * lane, 8 * plan.pitch, 0)
    call(mover, Window(block.vectors, own.vector // SLOT, block.lanes), (columns, own))


@subroutine
def _run(address: int, size: int, at: int, steps: int) -> View:
    return View(address + at * size, size, steps * WIDTH * size, WIDTH * size, AHEAD)


@subroutine
def _checkpoint(kept: View, span: int, k: int) -> View:
    """The states before stretch k. Those within a span share their room with every other span's."""
    return moved(kept, 0, k % span or span - 1 + k // span)


def one_way(
    x: int,
    y: int,
    out: int,
    ports: Table,
    scans: Table,
    blocks: Table,
    plan: Plan,
    carries: int,
    stop: int,
    scratch: int,
    first: int,
    last: int,
) -> None:
    """Scan, and leave each line's final state in `carries`. `y` and `out` are 0 if not used."""
    n, stretch = plan.n, plan.stretch
    own = _states(scratch + TILES, scans[0, _WORDS])
    for index in range(first, last):
        block = _find(blocks, plan, index)
        to_x = _view(x, ports[_X, 0], blocks, plan, block, 1)
        to_y = _view(y, ports[_Y, 0], blocks, plan, block, 1)
        to_out = _view(out, ports[_OUT, 0], blocks, plan, block, 1)
        group = _group(blocks, plan, block)
        entering = own if carries else View(scans[0, _START], 0, 0, 0, 0)
        if carries:
            _carry(ports[_CARRIES, 1], carries, blocks, plan, block, own)
        for step in range(0, n, stretch):
            if cancelled(stop):
                return
            for vector in range(0, block.vectors, group):
                vectors, steps = min(group, block.vectors - vector), min(stretch, n - step)
                window = Window(vectors, steps, block.lanes)
                xs = ys = results = read(ports, _X, window, moved(to_x, vector, step), scratch)
                if y:
                    ys = read(ports, _Y, window, moved(to_y, vector, step), scratch)
                if out:
                    results = staged(ports, _OUT, window, moved(to_out, vector, step), scratch)
                states = moved(entering, vector, 0), moved(own, vector, 0)
                call(scans[0, _ROUTINE], window, (*states, results, xs, ys))
                if out:
                    write(ports, _OUT, window, moved(to_out, vector, step), results)
            entering = own
        if carries:
            _carry(ports[_CARRIES, 2], carries, blocks, plan, block, own)


def along(
    x: int,
    out: int,
    ports: Table,
    scans: Table,
    n: int,
    stop: int,
    scratch: int,
    first: int,
    last: int,
) -> None:
    """Scan contiguous lines one at a time, with the lanes along them."""
    own = View(scratch + TILES, 0, 0, 0, 0)
    stretch = SHORTCUT_STEPS // WIDTH
    for line in range(first, last):
        state, done = View(scans[0, _START], 0, 0, 0, 0), line * n
        while done < (line + 1) * n:
            if cancelled(stop):
                return
            left = (line + 1) * n - done
            lanes = min(left, WIDTH)
            steps = min(left // lanes, stretch)
            # After the first, whole stretches hand their state on within one window.
            most = _MOST_STRETCHES if done > line * n else 1
            window = Window(min(left // (steps * lanes), most), steps, lanes)
            to_x, to_out = (
                _run(x, ports[_X, 0], done, steps),
                _run(out, ports[_OUT, 0], done, steps),
            )
            xs = read(ports, _X, window, to_x, scratch)
            results = staged(ports, _OUT, window, to_out, scratch)
            call(scans[0, _ROUTINE], window, (state, own, results, xs, xs))
            write(ports, _OUT, window, to_out, results)
            state, done = own, done + window.vectors * steps * lanes


def two_way(
    x: int,
    y: int,
    out: int,
    ports: Table,
    scans: Table,
    blocks: Table,
    plan: Plan,
    carries_before: int,
    carries_after: int,
    stop: int,
    scratch: int,
    first: int,
    last: int,
) -> None:
    """Go forward, keeping only the state before each span of stretches; redo each on the way back.

    The first row of `scans` is for the way forward, and the second for the way back.
    """
    most, span, n, stretch = plan.vectors, plan.span, plan.n, plan.stretch
    words, final = scans[0, _WORDS], (n - 1) // stretch
    own = _states(scratch + TILES, scans[1, _WORDS])
    kept = View(own.address + most * own.vector, 8, words * SLOT, most * words * SLOT, 0)
    for index in range(first, last):
        block = _find(blocks, plan, index)
        to_x = _view(x, ports[_X, 0], blocks, plan, block, 1)
        to_y = _view(y, ports[_Y, 0], blocks, plan, block, -1)
        to_out = _view(out, ports[_OUT, 0], blocks, plan, block, -1)
        group = _group(blocks, plan, block)
        initial, entering = View(scans[0, _START], 0, 0, 0, 0), View(scans[1, _START], 0, 0, 0, 0)
        if carries_before:
            initial, entering = _states(kept.address, words), own
            _carry(ports[_CARRIES, 1], carries_before, blocks, plan, block, initial)
            _carry(ports[_CARRIES, 1], carries_after, blocks, plan, block, own)
        k, goal = (
            0,
            final,
        )  # go forward from stretch k to the goal, which is the next to return over
        while goal >= 0:
            if cancelled(stop):
                return
            step, steps = k * stretch, min(stretch, n - k * stretch)
            before = _checkpoint(kept, span, k) if k else initial
            for vector in range(0, block.vectors, group):
                window = Window(min(group, block.vectors - vector), steps, block.lanes)
                xs = read(ports, _X, window, moved(to_x, vector, step), scratch)
                state = moved(before, vector, 0)
                if k < goal:
                    following = moved(_checkpoint(kept, span, k + 1), vector, 0)
                    call(scans[0, _ROUTINE], window, (state, following, xs, xs, xs))
                else:
                    ys = read(ports, _Y, window, moved(to_y, vector, step), scratch)
                    results = staged(ports, _OUT, window, moved(to_out, vector, step), scratch)
                    states = moved(entering, vector, 0), moved(own, vector, 0)
                    call(scans[1, _ROUTINE], window, (*states, results, xs, ys, state))
                    write(ports, _OUT, window, moved(to_out, vector, step), results)
            if k < goal:
                k += 1
            else:
                entering, goal = own, goal - 1
                k = goal if k % span else k - span
