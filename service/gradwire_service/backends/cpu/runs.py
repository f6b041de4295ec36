"""Maps that move runs of consecutive elements at computed addresses, as `table[rows]` does.

map.py learns its strides at run time, so it would check an index and gather for every element. Here
the strides along a run are in the code, so an index is checked once and whole vectors are moved.
No vector is partial: the last is moved back until it fits. All sizes are in the table.
"""

from collections.abc import Sequence

from gradwire._core import INT64, DType

from ...formulas.elements import ADDRESS, Words
from ...formulas.symbolic import Value, ancestry, leaves
from ...ir.kernels import Map, Recipe
from ...ir.views import NULL, Axis, coalesce
from .. import Launch
from ..llvm import jit
from ..llvm.builder import WIDTH, Int
from .expressions import FIRST_LANE, bind, emit, first_lane, shuffle
from .memory import Region, load, store, words_of
from .table import Blocks, KernelBuilder, divide_up, lanes_for, pack, pack_arrays
from .threads import Threads

_BLOCK = 1 << 12  # elements
_WIDEST_ELEMENT = 16  # bytes


def _symbols(dtype: DType, stride: int) -> Words:
    """They state the difference between neighbouring lanes, if that is known."""
    known = stride if dtype is ADDRESS or not stride else None
    return tuple(Value("input", word.dtype, literal=known) for word in words_of(dtype))


def _compute_once(b: KernelBuilder, fixed: Sequence[tuple[Region, Words]], wanted: Words) -> None:
    """All that depends only on the inputs that a run does not move. One lane computes it."""
    same = dict.fromkeys(word for _, words in fixed for word in words)
    used = dict.fromkeys(wanted)
    for node in ancestry(wanted):
        if node.op != "input" and all(arg in same for arg in node.args):
            same[node] = None
        else:
            used |= dict.fromkeys(node.args)
    needed = tuple(node for node in used if node in same and node.op != "constant")
    with b.one_lane():
        for region, words in fixed:
            load(b, region, words)
        found = emit(b, needed)
        scalars = {
            (node, FIRST_LANE): first_lane(b, node) for node in needed if node.dtype == INT64
        }
    bind(b, needed, [shuffle(b, each, each, [0] * b.lanes) for each in found])
    b.known.update(scalars.items())


def _write(
    recipe: Recipe,
    dtypes: tuple[DType, ...],
    strides: tuple[int, ...],
    moves: tuple[bool, ...],
    outputs: int,
    lanes: int,
) -> KernelBuilder:
    """The outputs come first. `strides` are along a run, and `moves` says if runs differ."""
    b = KernelBuilder(lanes)
    arrays, (length,) = [b.read_array(dtype) for dtype in dtypes], b.read_numbers(1)
    elements = list(map(_symbols, dtypes[outputs:], strides[outputs:]))
    results = recipe()(*elements)
    with b.each_block(len(arrays) + 1) as block, b.loop(block.vectors) as row:
        *starts, first = (
            start + row * step if moving else start
            for start, step, moving in zip(
                block.offsets, block.strides, (*moves, False), strict=True
            )
        )
        runs = [
            array.region(start, stride, 0, stride)
            for array, start, stride in zip(arrays, starts, strides, strict=True)
        ]
        inputs = list(zip(runs[outputs:], elements, strict=True))
        _compute_once(b, [each for each in inputs if not each[0].step], tuple(leaves(results)))

        def move(step: Int) -> None:
            for run, words in inputs:
                if run.step:
                    load(b, run.at(step=step), words)
            for run, words in zip(runs[:outputs], results, strict=True):
                store(b, run.at(step=step), words)

        if lanes < WIDTH:  # then two vectors are enough
            with b.when(length > lanes):
                move(length - lanes)
            move(0)
        else:
            with b.loop(b.min(first + _BLOCK, length), lanes, first) as position:
                move(b.min(position, length - lanes))
    return b


def _axes(kernel: Map) -> list[Axis]:
    views = kernel.outputs + kernel.inputs
    return coalesce(views[0].shape, *(view.strides for view in views))


def suits(kernel: Map) -> bool:
    """Whether addresses in memory move along the last axis, and no view skips elements there."""
    views = kernel.outputs + kernel.inputs
    tables = [k for k, view in enumerate(views) if view.dtype is ADDRESS and view.buffer != NULL]
    if not tables:
        return False
    length, strides = _axes(kernel)[-1]
    is_dense = all(
        0 <= stride <= (_WIDEST_ELEMENT if view.dtype is ADDRESS else 1)
        for view, stride in zip(views, strides, strict=True)
    )
    # A vector that is moved back must find its inputs unchanged.
    written = {(view.buffer, view.offset) for view in kernel.outputs if view.dtype is not ADDRESS}
    in_place = any((view.buffer, view.offset) in written for view in kernel.inputs)
    return length == 1 or (is_dense and any(strides[k] for k in tables) and not in_place)


def prepare(threads: Threads, kernel: Map) -> Launch:
    views, (*outer, (length, strides)) = kernel.outputs + kernel.inputs, _axes(kernel)
    dtypes, lanes = tuple([view.dtype for view in views]), lanes_for(length, WIDTH)
    moves = tuple([view.dtype is not ADDRESS or any(view.strides[:-1]) for view in views])
    code = jit.load(_write, kernel.recipe, dtypes, strides, moves, len(kernel.outputs), lanes)
    # One more stride leads to the first position of each piece of a long run.
    still = (0,) * len(views)
    grid = [Axis(size, (*steps, 0)) for size, steps in outer or [Axis(1, still)]]
    pieces = Axis(divide_up(length, _BLOCK), (*still, _BLOCK))
    blocks = Blocks.of([*grid, pieces], len(grid) - 1, _BLOCK // length, 1)
    table = pack_arrays(*views) + pack(length) + blocks.packed
    return threads.launch(code, table, blocks.number, views[0].size)
