"""The elementwise family, which also copies, casts, fills and broadcasts."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from gradwire._core import DType

from ...formulas.elements import Formula, Words, elementwise
from ..array import Array, coalesce
from ..cache import compiled_once
from .access import symbols
from .compiler import Table, call, compiled, subroutine
from .indexing import Blocks, block_offset, find_block, innermost
from .lowering import WIDTH
from .movers import ports
from .native import View, Window
from .schedule import schedule
from .stopping import cancelled
from .sweeps import sweep
from .threads import Threads
from .tiles import AHEAD, CAPACITY, NOWHERE, TILE, moved, read, staged, write

# The sweep, the number of its passes, and the ports of the result and the inputs.
Routines: TypeAlias = tuple[int, int, Table]
_INPUTS = 3


@subroutine
def _view(address: int, ports: Table, array: int, blocks: Table, block: int, start: int) -> View:
    size = ports[array, 0]
    lane = blocks[0, array + 1] * size
    address += block_offset(blocks, block, start, array + 1) * size
    return View(address, lane, 0, WIDTH * lane, AHEAD)


def _kernel(
    out: int,
    a: int,
    b: int,
    c: int,
    routine: int,
    passes: int,
    ports: Table,
    blocks: Table,
    most: int,
    stop: int,
    tiles: int,
    first: int,
    last: int,
) -> None:
    for block in range(first, last):
        if cancelled(stop):
            return
        start, steps, lanes = find_block(blocks, block, most)
        to_out = _view(out, ports, 0, blocks, block, start)
        to_a = to_b = to_c = _view(a, ports, 1, blocks, block, start)
        if len(ports) > 2:
            to_b = _view(b, ports, 2, blocks, block, start)
        if len(ports) > 3:
            to_c = _view(c, ports, 3, blocks, block, start)
        in_place = lanes == WIDTH and blocks[0, 1] == 1
        for column in range(2, len(ports) + 1):
            in_place = in_place and 0 <= blocks[0, column] <= 1  # a repeated element needs one step
        capacity = steps if in_place and passes == 1 else CAPACITY
        for done in range(0, steps, capacity):
            window = Window(1, min(capacity, steps - done), lanes)
            x = y = z = read(ports, 1, window, moved(to_a, 0, done), tiles)
            if len(ports) > 2:
                y = read(ports, 2, window, moved(to_b, 0, done), tiles)
            if len(ports) > 3:
                z = read(ports, 3, window, moved(to_c, 0, done), tiles)
            results = staged(ports, 0, window, moved(to_out, 0, done), tiles)
            call(routine, window, (NOWHERE, NOWHERE, results, x, y, z))
            write(ports, 0, window, moved(to_out, 0, done), results)


@compiled_once
def _routines(formula: Formula | None, out: DType, *inputs: DType) -> Routines:
    return routines(elementwise(formula, inputs, out), out, *inputs)


def routines(apply: Callable[..., Words], out: DType, *inputs: DType) -> Routines:
    """What `launch` needs, for a function from stored elements to a stored element."""
    routine = sweep(lambda _, *elements: ((), apply(*elements)), (), [out], inputs)
    passes = 1 + len(schedule(apply(*map(symbols, inputs)), ()))
    return routine, passes, ports(out, *inputs)


@functools.lru_cache(1024)
def _blocks(shape: tuple[int, ...], *strides: tuple[int, ...]) -> Blocks:
    axes = coalesce(shape, *strides)
    cut = innermost(axes, 8 * WIDTH)
    # Short axes further in come back to the same memory, which a small block keeps in cache.
    return Blocks.of(axes, cut, CAPACITY * (16 if cut == len(axes) - 1 else 1))


def launch(threads: Threads, routines: Routines, arrays: Sequence[Array], elements: int) -> None:
    """The first array is the result."""
    blocks = _blocks(arrays[0].shape, *[each.strides for each in arrays])
    addresses = [*(each.address for each in arrays), 0, 0][: 1 + _INPUTS]
    work = functools.partial(compiled(_kernel), *addresses, *routines, blocks.table, blocks.vectors)
    threads.share(work, blocks.number, elements, len(arrays) * TILE)


def run(threads: Threads, formula: Formula | None, inputs: Sequence[Array], out: Array) -> None:
    routines = _routines(formula, out.dtype, *[each.dtype for each in inputs])
    launch(threads, routines, (out, *inputs), out.size)
