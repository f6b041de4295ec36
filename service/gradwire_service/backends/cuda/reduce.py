"""Reduce kernels. See kernels/reduce.cu."""

import math
from collections.abc import Callable

from gradwire._core import BOOL, FLOAT64, DType

from ...formulas.elements import Words
from ...formulas.reductions import OnePass, Reduction, Spreading
from ...formulas.symbolic import at_least, constant
from ...ir.kernels import Recipe, Reduce
from ...ir.views import Axis, View, coalesce, row_major
from ..cache import compiled_once
from .driver import LOAD_BYTES, THREADS, Card, Driver, Function
from .recorder import Recorder, Table
from .source import CType, assemble, function
from .structs import WARP, Partition, axes_struct, divide_up, is_aligned, power_of_two, rank_class

_FIRST_PASS, _SECOND_PASS, _RESULTS = 1, 2, 4
_TOTAL, _FACTORS = CType(FLOAT64, 3), CType(FLOAT64, 2)
_PACKED_LOADS, _STRIDED_LOADS = 4, 8
_REGISTERS = {4: 64, 8: 128}  # by the bytes of the arithmetic. With fewer, the compiler spills.
# The elements for each thread: of a team within one warp, and of a team of several warps.
_ONE_WARP, _MANY_WARPS = 16, 64


def _functions(formulas: Reduction, x: CType, out: CType) -> list[str]:
    peak, running_max = CType(formulas.working), formulas.running_max
    one_pass = formulas.one_pass or OnePass(
        formulas.term, lambda total, *_: total, lambda _: constant(running_max is None, BOOL)
    )
    functions = [
        function("lowest", lambda: constant(-math.inf, formulas.working)),
        function("raise_peak", running_max or (lambda peak, _: peak), peak, x),
        function("higher", at_least, peak, peak),
        function("is_scalable", one_pass.holds, peak),
        function("rescale", one_pass.rescale, _TOTAL, peak, peak),
        function("merge", formulas.merge, _TOTAL, _TOTAL),
    ]
    for suffix, term in (("", formulas.term), ("_scaled", one_pass.term)):
        functions += _term_functions(formulas, term, suffix, x)
    if isinstance(formulas.finish, Spreading):
        return [*functions, function("weigh", formulas.finish.weigh, CType(FLOAT64), _TOTAL, out)]
    return [*functions, function("finish", formulas.finish, CType(FLOAT64), _TOTAL)]


def _term_functions(
    formulas: Reduction, term: Callable[..., Words], suffix: str, x: CType
) -> list[str]:
    peak, add = CType(formulas.working), formulas.add
    functions = [function(f"add{suffix}", lambda t, *pair: add(t, term(*pair)), _TOTAL, x, peak)]
    if isinstance(formulas.finish, Spreading):
        share = formulas.finish.share
        functions.append(
            function(f"share{suffix}", lambda x, p, by: share(term(x, p), by), x, peak, _FACTORS)
        )
    return functions


@compiled_once
def _compile(
    driver: Driver,
    recipe: Recipe,
    source: DType,
    result: DType,
    pack: int,
    one_axis: bool,
    max_rank: int,
) -> tuple[Function, bool]:
    """The kernel, and whether the reduction has a peak."""
    formulas: Reduction = recipe()
    has_peak = formulas.running_max is not None
    x, out = CType.element(source), CType.element(result)
    names: dict[str, CType | int] = {
        "X": x,
        "Out": out,
        "Working": CType(formulas.working),
        "Total": _TOTAL,
        "HAS_PEAK": has_peak,
        "SPREADS": isinstance(formulas.finish, Spreading),
        "ONE_AXIS": one_axis,
        "MAX_RANK": max_rank,
        "PACK": pack,
        "LOADS": _STRIDED_LOADS if one_axis and pack == 1 else _PACKED_LOADS,
        "REGISTERS": _REGISTERS[formulas.working.itemsize],
    }
    functions = _functions(formulas, x, out)
    return driver.load(*assemble("reduce", "reduce", recipe, names, functions)), has_peak


def _distance(stride: int) -> float:
    """A broadcast axis counts as the farthest apart, so that it goes outermost."""
    return abs(stride) or math.inf


def _split_axes(x: View, axes: tuple[int, ...]) -> tuple[View, list[Axis], list[Axis]]:
    """x with no reduced axis reversed, and its kept and reduced axes in the order of memory.

    A kept axis has the output's stride as well as x's.
    """
    for axis in axes:
        if x.strides[axis] < 0:
            x = x.slice(axis, slice(None, None, -1))
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    reduced = tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape))
    order = sorted(range(len(x.shape)), key=lambda axis: -_distance(x.strides[axis]))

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
    return Partition.plan(divide_up(lines, width), width, n, team, tile, card.resident_blocks)


def record_reduce(recorder: Recorder, table: Table, kernel: Reduce) -> None:
    (out,), spreads, driver = kernel.outputs, len(kernel.inputs) > 1, recorder.driver
    x, kept, reduced = _split_axes(kernel.inputs[0], kernel.axes)
    aligned = table.aligns(x, out) if spreads else table.aligns(x)
    pack = _pack(x, out if spreads else None, kept, reduced) if aligned else 1
    max_rank = rank_class(max(len(kept), len(reduced)))
    compiled, has_peak = _compile(
        driver, kernel.recipe, x.dtype, out.dtype, pack, len(reduced) == 1, max_rank
    )
    lines, step = math.prod(axis.size for axis in kept), _distance(reduced[-1].strides[0])
    neighbours = math.prod(axis.size for axis in kept if _distance(axis.strides[0]) < step)
    split = partition(lines, x.size // lines, neighbours, driver.card)
    if split.pieces == 1:
        slots, stages = 0, {_FIRST_PASS | _SECOND_PASS | _RESULTS: split.blocks}
    else:
        slots = lines * split.pieces
        stages = dict.fromkeys([_FIRST_PASS] + [_SECOND_PASS] * has_peak, split.blocks)
        stages[_RESULTS] = split.blocks if spreads else split.blocks_per_piece
    layout = lines, *split.struct(), *axes_struct(kept, max_rank), *axes_struct(reduced, max_rank)
    with recorder.scratch(8 * slots, 24 * slots) as scratch:
        addresses = *map(table.address, (x, kernel.inputs[-1], out)), *scratch
        for stage, blocks in stages.items():
            recorder.launch(compiled, blocks, (*addresses, *layout, stage))
    recorder.spend(x.nbytes)
