"""Reduce kernels. See kernels/reduce.cu."""

import math

from gradwire._core import DType

from ...formulas.reductions import Reduction, Spreading
from ...ir.kernels import Recipe, Reduce
from ...ir.views import Axis, View, coalesce, row_major
from ..cache import compiled_once
from .driver import LOAD_BYTES, THREADS, Card, Driver, Function
from .recorder import Operand, Recorder, Table
from .source import CType, assemble
from .structs import (
    WARP,
    Partition,
    axes_struct,
    distance,
    divide_up,
    is_aligned,
    power_of_two,
    rank_class,
)
from .totals import reduction_functions

_FIRST_PASS, _SECOND_PASS, _RESULTS = 1, 2, 4
_PACKED_LOADS, _STRIDED_LOADS = 4, 8
_REGISTERS = {4: 64, 8: 128}  # by the bytes of the arithmetic. With fewer, the compiler spills.
# The elements for each thread: of a team within one warp, and of a team of several warps.
_ONE_WARP, _MANY_WARPS = 16, 64
# A launch cannot be stopped, so more elements take several. A broadcast input may have any number.
LAUNCH_ELEMENTS = 1 << 32


@compiled_once
def _compile(
    driver: Driver, recipe: Recipe, x: DType, out: DType, pack: int, one_axis: bool, max_rank: int
) -> Function:
    formulas: Reduction = recipe()
    names: dict[str, CType | int] = {
        "X": CType.element(x),
        "Out": CType.element(out),
        "Working": CType(formulas.working),
        "HAS_PEAK": formulas.running_max is not None,
        "SPREADS": isinstance(formulas.finish, Spreading),
        "ONE_AXIS": one_axis,
        "MAX_RANK": max_rank,
        "PACK": pack,
        "LOADS": _STRIDED_LOADS if one_axis and pack == 1 else _PACKED_LOADS,
        "REGISTERS": _REGISTERS[formulas.working.itemsize],
    }
    functions = reduction_functions(recipe, x, out, in_one_pass=True)
    return driver.load(*assemble("reduce", "reduce", recipe, names, functions))


def _split_axes(x: View, axes: tuple[int, ...]) -> tuple[View, list[Axis], list[Axis]]:
    """x with no reduced axis reversed, and its kept and reduced axes in the order of memory.

    A kept axis has the output's stride as well as x's.
    """
    for axis in axes:
        if x.strides[axis] < 0:
            x = x.slice(axis, slice(None, None, -1))
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    reduced = tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape))
    order = sorted(range(len(x.shape)), key=lambda axis: -distance(x.strides[axis]))

    def in_order(*rows: tuple[int, ...]) -> list[Axis]:
        return coalesce(*([row[axis] for axis in order] for row in rows))

    return x, in_order(kept, x.strides, row_major(kept)), in_order(reduced, x.strides)


def _pack(x: View, spread: View | None, kept: list[Axis], reduced: list[Axis]) -> int:
    """How many elements one load can take, at every pack of every line, or 1."""
    pack = LOAD_BYTES // max(x.dtype.itemsize, 4)
    *outer, inner = *kept, *reduced
    whole = all(step % pack == 0 for step in (inner.size, *(axis.strides[0] for axis in outer)))
    aligned = is_aligned(x, pack) and is_aligned(spread or x, pack)
    return pack if inner.strides == (1,) and whole and aligned else 1


def partition(lines: int, n: int, neighbours: int, card: Card) -> Partition:
    """`neighbours` is how many lines lie side by side in memory, at each position."""
    width = power_of_two(neighbours, WARP)
    team = max(
        power_of_two(divide_up(n, _ONE_WARP), WARP // width),
        power_of_two(divide_up(n, _MANY_WARPS), THREADS // width),
    )
    tile = team * _MANY_WARPS // 2
    blocks = card.resident_blocks * divide_up(lines * n, LAUNCH_ELEMENTS)
    return Partition.plan(divide_up(lines, width), width, n, team, tile, blocks)


def record_reduce(recorder: Recorder, table: Table, kernel: Reduce) -> None:
    (out,), spreads, driver = kernel.outputs, len(kernel.inputs) > 1, recorder.driver
    x, kept, reduced = _split_axes(kernel.inputs[0], kernel.axes)
    aligned = table.aligns(x, out) if spreads else table.aligns(x)
    pack = _pack(x, out if spreads else None, kept, reduced) if aligned else 1
    max_rank = rank_class(max(len(kept), len(reduced)))
    function = _compile(
        driver, kernel.recipe, x.dtype, out.dtype, pack, len(reduced) == 1, max_rank
    )
    lines, step = math.prod(axis.size for axis in kept), distance(reduced[-1].strides[0])
    neighbours = math.prod(axis.size for axis in kept if distance(axis.strides[0]) < step)
    split = partition(lines, x.size // lines, neighbours, driver.card)
    slots, stages = 0, [_FIRST_PASS | _SECOND_PASS | _RESULTS]
    if split.pieces > 1:
        has_peak = kernel.recipe().running_max is not None
        slots, stages = lines * split.pieces, [_FIRST_PASS, *[_SECOND_PASS] * has_peak, _RESULTS]
    if (turns := divide_up(x.size, LAUNCH_ELEMENTS)) > 1:
        recorder.unplanned_bytes = max(recorder.unplanned_bytes, 32 * slots)
    layout = lines, *split.struct(), *axes_struct(kept, max_rank), *axes_struct(reduced, max_rank)
    with recorder.scratch(8 * slots, 24 * slots) as scratch:
        addresses = *map(table.address, (x, kernel.inputs[-1], out)), *scratch
        moved = x.nbytes // len(stages)
        for stage in stages:
            blocks = split.blocks_per_piece if stage == _RESULTS and not spreads else split.blocks
            each = min(divide_up(split.blocks, turns), blocks)
            members: list[Operand] = [*addresses, *layout, stage, blocks, each]
            recorder.launch_in_turns(function, each, members, divide_up(blocks, each), moved)
