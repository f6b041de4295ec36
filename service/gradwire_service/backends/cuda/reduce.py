"""The reduction family."""

import math
from collections.abc import Callable

from gradwire._core import FLOAT64, DType

from ...formulas.elements import Words
from ...formulas.reductions import OnePass, Reduction, Spreading, merge_totals
from ...formulas.symbolic import BOOL, at_least, constant
from ..array import Array, Axis, divide_up, split_axes
from ..cache import compiled_once
from .driver import THREADS, Driver, Module
from .launch import LOAD_BYTES, WARP, Partition, axes_struct, power_of_two, struct
from .source import CType, assemble, function

_FIRST_PASS, _SECOND_PASS, _RESULTS = 1, 2, 4
_TOTAL, _FACTORS = CType(FLOAT64, 3), CType(FLOAT64, 2)
_PACKED_LOADS, _STRIDED_LOADS = 4, 8
# The blocks that a multiprocessor's registers must hold at once, by the bytes of the arithmetic.
# With more, the compiler spills.
_MIN_BLOCKS = {4: 4, 8: 2}
_BLOCKS_PER_MULTIPROCESSOR = 8  # how many to cut few lines into
# The elements that make it worth having a thread: within one warp, and in another.
_IN_WARP, _PAST_WARP = 16, 64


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
        function("merge", merge_totals, _TOTAL, _TOTAL),
    ]
    for suffix, term in (("", formulas.term), ("_scaled", one_pass.term)):
        functions += _on_terms(formulas, term, suffix, x)
    if isinstance(formulas.finish, Spreading):
        return [*functions, function("weigh", formulas.finish.weigh, CType(FLOAT64), _TOTAL, out)]
    return [*functions, function("finish", formulas.finish, CType(FLOAT64), _TOTAL)]


def _on_terms(formulas: Reduction, term: Callable[..., Words], suffix: str, x: CType) -> list[str]:
    peak, add = CType(formulas.working), formulas.add
    functions = [function(f"add{suffix}", lambda t, *pair: add(t, term(*pair)), _TOTAL, x, peak)]
    if isinstance(formulas.finish, Spreading):
        share = formulas.finish.share
        functions.append(
            function(f"share{suffix}", lambda x, p, by: share(term(x, p), by), x, peak, _FACTORS)
        )
    return functions


@compiled_once
def _module(
    driver: Driver,
    recipe: Callable[..., Reduction],
    source: DType,
    result: DType,
    pack: int,
    one_axis: bool,
) -> tuple[Module, Reduction]:
    formulas = recipe(source, result)
    x, out = CType.element(source), CType.element(result)
    names: dict[str, CType | int] = {
        "X": x,
        "Out": out,
        "Working": CType(formulas.working),
        "Total": _TOTAL,
        "HAS_PEAK": formulas.running_max is not None,
        "SPREADS": isinstance(formulas.finish, Spreading),
        "ONE_AXIS": one_axis,
        "PACK": pack,
        "LOADS": _STRIDED_LOADS if one_axis and pack == 1 else _PACKED_LOADS,
        "MIN_BLOCKS": _MIN_BLOCKS[formulas.working.itemsize],
    }
    return driver.load(assemble("reduce", names, _functions(formulas, x, out))), formulas


def _pack(x: Array, out: Array, reduced: list[Axis]) -> int:
    """How many elements of a line one load can take, or 1."""
    pack = LOAD_BYTES // max(x.dtype.itemsize, 4)
    aligned = all(each.address % LOAD_BYTES == 0 for each in (x, out))
    (size, strides), *others = reduced
    return pack if aligned and not others and strides == (1,) and size % pack == 0 else 1


def partition(lines: int, n: int, neighbours: int, multiprocessors: int) -> Partition:
    """`neighbours` is how many lines lie side by side in memory, at each position."""
    width = power_of_two(neighbours, WARP)
    team = max(
        power_of_two(divide_up(n, _IN_WARP), WARP // width),
        power_of_two(divide_up(n, _PAST_WARP), THREADS // width),
    )
    blocks = multiprocessors * _BLOCKS_PER_MULTIPROCESSOR
    return Partition.plan(divide_up(lines, width), width, n, team, team * _PAST_WARP // 2, blocks)


def run(
    driver: Driver,
    recipe: Callable[..., Reduction],
    x: Array,
    axes: tuple[int, ...],
    out: Array,
    out_grad: Array | None,
) -> None:
    kept, reduced = split_axes(x, axes)
    pack, one_axis = _pack(x, out, reduced), len(reduced) == 1
    launch, formulas = _module(driver, recipe, x.dtype, out.dtype, pack, one_axis)
    lines = math.prod(axis.size for axis in kept)
    neighbours = kept[-1].size if kept[-1].strides == (1,) else 1
    split = partition(lines, x.size // lines, neighbours, driver.multiprocessors)
    slots = lines * split.pieces if split.pieces > 1 else 0
    _scratch, peaks = driver.allocate(32 * slots)
    addresses = x.address, out.address, (out_grad or out).address, peaks, peaks + 8 * slots
    layout = lines, *split.struct(), *axes_struct(kept), *axes_struct(reduced)

    def stage(stages: int, blocks: int = split.blocks) -> None:
        launch("reduce", blocks, struct(addresses, stages, layout))

    if not slots:
        return stage(_FIRST_PASS | _SECOND_PASS | _RESULTS)
    stage(_FIRST_PASS)
    if formulas.running_max:
        stage(_SECOND_PASS)
    return stage(_RESULTS, split.blocks if out_grad else split.blocks_per_piece)
