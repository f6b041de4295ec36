"""The kernel of the reduction family, which takes blocks of lines through the stages.

Across lines, each lane has its own line. Along them, each vector has, and its lanes are folded
together after a stage.
"""

from typing import NamedTuple

from .access import SLOT
from .compiler import Table, call, subroutine
from .indexing import block_offset, find_block, locate
from .lowering import WIDTH
from .native import View, Window
from .reduce_routines import STATE, Routines
from .stopping import cancelled
from .tiles import CAPACITY, IN_PLACE_CAPACITY, NOWHERE, TILE, moved, read, staged, write

PEAKS, TOTALS, RESULTS = 1, 2, 4
TILES = 3 * TILE
_X, _OUT, _OUT_GRAD = range(3)


class Plan(NamedTuple):
    vectors: int  # in a full block
    strip: int  # the most steps that a vector takes before the next one's turn
    ahead: int  # elements to those that the next windows will read
    always_ahead: int  # or only while adding, which has the time to wait for them
    n: int
    span: int  # the length of a piece
    pieces: int


class _Block(NamedTuple):
    """Some lines, the piece of them to visit, and their states."""

    x: int
    out: int
    vectors: int
    lanes: int  # 0 if they run along the lines
    apart: int  # the elements from one line to the next
    start: int
    end: int
    peaks: View
    totals: View
    tiles: int
    stop: int


@subroutine
def _view(address: int, size: int, block: _Block, at: int, stride: int, ahead: int) -> View:
    along, across = stride * size, block.apart * size
    if block.lanes:
        return View(address + at * size, across, WIDTH * across, along, ahead * size)
    return View(address + at * size, along, across, WIDTH * along, ahead * size)


@subroutine
def _walk(
    routine: int, routines: Routines, ports: Table, reduced: Table, plan: Plan, block: _Block
) -> None:
    run, stride, tiles = reduced[-1, 0], reduced[-1, 1], block.tiles
    adding, spreading = routine == routines.add, routine == routines.spread
    writes = spreading or (adding and routines.keeps_terms > 0)
    source = _OUT if spreading and routines.keeps_terms else _X
    carried = block.totals if adding else block.peaks
    ahead = plan.ahead if adding or plan.always_ahead else 0
    done = block.start
    while done < block.end:
        left, at = min(run - done % run, block.end - done), locate(reduced, done, 1)
        out = _view(block.out, ports[_OUT, 0], block, at, stride, ahead)
        x = out if source == _OUT else _view(block.x, ports[_X, 0], block, at, stride, ahead)
        lanes = block.lanes or min(WIDTH, left)
        count = left if block.lanes else left // lanes
        flagged = adding and lanes < WIDTH and not block.lanes
        flags = View(routines.flags_end - 8 * lanes, 0, 0, 0, 0)
        in_place = lanes == WIDTH and x.lane == ports[source, 0]
        capacity = IN_PLACE_CAPACITY if in_place else CAPACITY
        strip = min(plan.strip, capacity)
        group = capacity // min(count, strip)
        for step in range(0, count, strip):
            if cancelled(block.stop):
                return
            for vector in range(0, block.vectors, group):
                window = Window(min(group, block.vectors - vector), min(strip, count - step), lanes)
                elements = results = read(ports, source, window, moved(x, vector, step), tiles)
                if writes:
                    results = staged(ports, _OUT, window, moved(out, vector, step), tiles)
                state, peaks = moved(carried, vector, 0), moved(block.peaks, vector, 0)
                if flagged:
                    call(
                        routines.add_flagged,
                        window,
                        (state, state, results, elements, flags, peaks),
                    )
                else:
                    call(routine, window, (state, state, results, elements, peaks))
                if writes:
                    write(ports, _OUT, window, moved(out, vector, step), results)
        done += count if block.lanes else count * lanes


def kernel(
    x: int,
    out: int,
    out_grad: int,
    routines: Routines,
    ports: Table,
    blocks: Table,
    reduced: Table,
    plan: Plan,
    stages: int,
    shared: int,
    stop: int,
    scratch: int,
    first: int,
    last: int,
) -> None:
    """Pieces keep their states in `shared` from one stage to the next."""
    along, x_size, out_size = blocks[0, -1] == 1, ports[_X, 0], ports[_OUT, 0]
    for item in range(first, last):
        if cancelled(stop):
            return
        index, start = item // plan.pieces, item % plan.pieces * plan.span
        top, vectors, lanes = find_block(blocks, index, plan.vectors)
        at, line = block_offset(blocks, index, top, 1), block_offset(blocks, index, top, 2)
        states = shared + item * plan.vectors * STATE if shared else scratch + TILES
        peaks, totals = View(states, 0, STATE, 0, 0), View(states + SLOT, 0, STATE, 0, 0)
        block = _Block(
            x + at * x_size,
            out + at * out_size,
            vectors,
            0 if along else lanes,
            blocks[0, 1],
            start,
            min(start + plan.span, plan.n),
            peaks,
            totals,
            scratch,
            stop,
        )
        each = Window(vectors, 1, lanes)
        if stages & PEAKS:
            call(routines.blank, each, (NOWHERE, NOWHERE, peaks))
            if routines.running_max:
                _walk(routines.running_max, routines, ports, reduced, plan, block)
                if along:
                    call(routines.fold_peaks, each, (NOWHERE, NOWHERE, peaks, peaks))
        if stages & TOTALS:
            _walk(routines.add, routines, ports, reduced, plan, block)
            if along:
                call(routines.fold_totals, each, (NOWHERE, NOWHERE, totals, totals))
        if stages & RESULTS:
            address = (out_grad if routines.spread else out) + line * out_size
            apart = blocks[0, 2] * out_size
            of_lines = View(address, apart, apart * blocks[0, -1], out_size, 0)
            if routines.spread:
                grads = read(ports, _OUT_GRAD, each, of_lines, scratch)
                call(routines.conclude, each, (NOWHERE, NOWHERE, totals, peaks, grads))
                _walk(routines.spread, routines, ports, reduced, plan, block)
            elif not start:
                results = staged(ports, _OUT, each, of_lines, scratch)
                call(routines.conclude, each, (NOWHERE, NOWHERE, results, peaks))
                write(ports, _OUT, each, of_lines, results)
