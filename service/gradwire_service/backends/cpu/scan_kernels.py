"""The kernels of the scan family. Each lane takes its own line.

A block of lines advances a stretch at a time, so that memory is read in order whichever axis is
contiguous. `plan` is ((lines, lines in a block, pitch of carries), (n, stretch length, stride)).
`carries` has a row for each word of a state and a column for each line, or is 0 if every line
begins at the scan's start.
"""

from collections.abc import Callable
from typing import Any

from gradwire._dtypes import DType

from ...formulas.scans import Scan, TwoWayScan, pick
from ..cache import compiled_once
from . import tiles
from .access import reader, state_reader, state_writer, writer
from .compiler import Kernel, Table, compile_kernel, subroutine
from .indexing import locate_lanes
from .lanes import constants, lift, spaced
from .lowering import WIDTH

INCLUSIVE, EXCLUSIVE, STATE_ONLY = range(3)
_VECTOR = 8 * WIDTH
# Scratch holds three tiles, the states passed within a stretch, and then the block's own states.
_Y_TILE, _OUT_TILE, _PASSED, BLOCK_STATES = (k * tiles.BYTES for k in range(1, 5))


def _opener(dtype: DType) -> Any:
    """open(...) -> (address, bytes to the next element), for a stretch in place or in a tile."""
    size, move = dtype.itemsize, tiles.mover(dtype, inward=True)

    @subroutine
    def open_stretch(array: int, stretch: Any, tile: int, fill: bool) -> tuple[int, int]:
        at, offsets, length, stride, tiled = stretch
        if not tiled:
            return array + at * size, stride * size
        behind = length - 1 if stride < 0 else 0
        if fill:
            move(array + (at - behind) * size, offsets, tile, length)
        return tile + behind * WIDTH * size, stride * WIDTH * size

    return open_stretch


def _closer(dtype: DType) -> Any:
    size, move = dtype.itemsize, tiles.mover(dtype, inward=False)

    @subroutine
    def close_stretch(array: int, stretch: Any, tile: int) -> None:
        at, offsets, length, stride, tiled = stretch
        if tiled:
            move(array + (at - (length - 1 if stride < 0 else 0)) * size, offsets, tile, length)

    return close_stretch


@subroutine
def _find_stretch(axes: Table, plan: Table, line: int, position: int) -> tuple[Any, Any]:
    """The stretch of a vector of lines, and the offsets at which to read it once opened."""
    at, offsets = locate_lanes(axes, line, min(WIDTH, plan[0, 0] - line))
    length, stride = min(plan[1, 1], plan[1, 0] - position), plan[1, 2]
    tiled = abs(stride) == 1 and length >= 4
    stretch = at + position * stride, offsets, length, stride, tiled
    return stretch, spaced(1, WIDTH) if tiled else offsets


def _starter(scan: Scan) -> Any:
    start, read_state = constants(scan.start), state_reader(len(scan.start))

    @subroutine
    def initial(carries: int, plan: Table, line: int) -> Any:
        return read_state(carries + 8 * line, 8 * plan[0, 2]) if carries else start()

    return initial


@compiled_once
def one_way(recipe: Callable[..., Any], part: str | None, dtypes: tuple[DType, ...]) -> Kernel:
    """Scan, and leave each line's final state in `carries`. See `pick` for `part`."""
    scan = pick(recipe, part, dtypes)
    two_inputs, can_write = len(scan.inputs) == 2, part is None
    step = lift(lambda state, *elements: scan.step(state, *elements[: len(scan.inputs)]))
    finish, initial = lift(scan.finish), _starter(scan)
    read_x, read_y, write = reader(scan.inputs[0]), reader(scan.inputs[-1]), writer(scan.out)
    open_x, open_y, open_out = map(_opener, (scan.inputs[0], scan.inputs[-1], scan.out))
    close_out = _closer(scan.out)
    read_state, write_state = state_reader(len(scan.start)), state_writer()

    def kernel(
        x: int,
        y: int,
        out: int,
        axes: Table,
        plan: Table,
        mode: int,
        carries: int,
        scratch: int,
        first: int,
        last: int,
    ) -> None:
        block, writes = plan[0, 1], can_write and mode != STATE_ONLY
        for top in range(first * block, last * block, block):
            for position in range(0, plan[1, 0], plan[1, 1]):
                for line in range(top, min(top + block, plan[0, 0]), WIDTH):
                    stretch, lanes = _find_stretch(axes, plan, line, position)
                    to_x, x_step = open_x(x, stretch, scratch, True)
                    to_y, y_step = open_y(y, stretch, scratch + _Y_TILE, two_inputs)
                    to_out, out_step = open_out(out, stretch, scratch + _OUT_TILE, False)
                    own = scratch + BLOCK_STATES + 8 * (line - top)
                    state = read_state(own, 8 * block) if position else initial(carries, plan, line)
                    for k in range(stretch[2]):
                        x_k, y_k = (
                            read_x(to_x + k * x_step, lanes),
                            read_y(to_y + k * y_step, lanes),
                        )
                        state, before = step(state, x_k, y_k), state
                        if writes:
                            shown = before if mode == EXCLUSIVE else state
                            write(to_out + k * out_step, lanes, finish(shown))
                    write_state(own, 8 * block, state)
                    if carries:
                        write_state(carries + 8 * line, 8 * plan[0, 2], state)
                    if writes:
                        close_out(out, stretch, scratch + _OUT_TILE)

    return compile_kernel(kernel, recipe, part, dtypes)


@compiled_once
def two_way(recipe: Callable[..., TwoWayScan], dtypes: tuple[DType, ...]) -> Kernel:
    """Go forward, keeping only the state before each stretch; then redo each on the way back."""
    scans = recipe(*dtypes)
    x_type, y_type, out_type = *scans.after.inputs, scans.after.out
    forward, backward, meet = map(lift, (scans.before.step, scans.after.step, scans.meet))
    initial_before, initial_after = _starter(scans.before), _starter(scans.after)
    read_x, read_y, write = reader(x_type), reader(y_type), writer(out_type)
    open_x, open_y, open_out = map(_opener, (x_type, y_type, out_type))
    close_out, write_state = _closer(out_type), state_writer()
    before_words, after_words = len(scans.before.start), len(scans.after.start)
    read_before, read_after = state_reader(before_words), state_reader(after_words)

    def kernel(
        x: int,
        y: int,
        out: int,
        axes: Table,
        plan: Table,
        carries_before: int,
        carries_after: int,
        scratch: int,
        first: int,
        last: int,
    ) -> None:
        block, stretches = plan[0, 1], (plan[1, 0] - 1) // plan[1, 1] + 1
        pitch = 8 * block
        for top in range(first * block, last * block, block):
            for turn in range(2 * stretches - 1):
                index, returning = min(turn, 2 * stretches - 2 - turn), turn >= stretches - 1
                for line in range(top, min(top + block, plan[0, 0]), WIDTH):
                    stretch, lanes = _find_stretch(axes, plan, line, index * plan[1, 1])
                    to_x, x_step = open_x(x, stretch, scratch, True)
                    own = scratch + BLOCK_STATES + 8 * (line - top)
                    checkpoint = own + (after_words + index * before_words) * pitch
                    if index:
                        before = read_before(checkpoint, pitch)
                    else:
                        before = initial_before(carries_before, plan, line)
                    for k in range(stretch[2]):
                        if returning:
                            write_state(
                                scratch + _PASSED + k * before_words * _VECTOR, _VECTOR, before
                            )
                        before = forward(before, read_x(to_x + k * x_step, lanes))
                    if not returning:
                        write_state(checkpoint + before_words * pitch, pitch, before)
                        continue
                    to_y, y_step = open_y(y, stretch, scratch + _Y_TILE, True)
                    to_out, out_step = open_out(out, stretch, scratch + _OUT_TILE, False)
                    if index < stretches - 1:
                        after = read_after(own, pitch)
                    else:
                        after = initial_after(carries_after, plan, line)
                    for k in range(stretch[2] - 1, -1, -1):
                        x_k, y_k = (
                            read_x(to_x + k * x_step, lanes),
                            read_y(to_y + k * y_step, lanes),
                        )
                        before = read_before(
                            scratch + _PASSED + k * before_words * _VECTOR, _VECTOR
                        )
                        write(to_out + k * out_step, lanes, meet(before, after, x_k, y_k))
                        after = backward(after, x_k, y_k)
                    write_state(own, pitch, after)
                    close_out(out, stretch, scratch + _OUT_TILE)

    return compile_kernel(kernel, recipe, dtypes)


@compiled_once
def chain(recipe: Callable[..., Any], part: str | None, dtypes: tuple[DType, ...]) -> Kernel:
    """Replace the state of each piece of a line with the state that enters that piece."""
    scan = pick(recipe, part, dtypes)
    start, join = constants(scan.start), lift(scan.join)
    read_state, write_state = state_reader(len(scan.start), shared=True), state_writer(shared=True)

    def kernel(carries: int, pitch: int, lines: int, pieces: int, step: int) -> None:
        for line in range(lines):
            entering = start()
            for piece in range(pieces):
                at = carries + 8 * line + piece * step
                own = read_state(at, pitch)
                write_state(at, pitch, entering)
                # Joining to the start would multiply its zeros by any infinity in the piece.
                entering = join(entering, own) if piece else own

    return compile_kernel(kernel, recipe, part, dtypes)
