"""The reduction family."""

import math
from collections.abc import Callable

from gradwire._dtypes import FLOAT64, DType

from ...formulas.reductions import Reduction, Spreading, merge_totals
from ...formulas.symbolic import at_least, constant
from ..array import Array, split_axes
from ..cache import compiled_once
from .driver import Driver, Module
from .launch import Teams, axes_struct, struct
from .source import CType, assemble, function

_PEAKS, _TOTALS, _RESULTS = 1, 2, 4
_PEAK, _TOTAL, _FACTORS = CType(FLOAT64), CType(FLOAT64, 3), CType(FLOAT64, 2)


@compiled_once
def _module(
    driver: Driver, recipe: Callable[..., Reduction], source: DType, result: DType
) -> Module:
    formulas = recipe(source, result)
    x, out, working = CType.element(source), CType.element(result), CType(formulas.working)
    term, add = formulas.term, formulas.add
    functions = [
        function("lowest", lambda: constant(-math.inf, formulas.working)),
        function("climb", formulas.climb or (lambda peak, _: peak), working, x),
        function("higher", at_least, working, working),
        function("add", lambda total, *pair: add(total, term(*pair)), _TOTAL, x, _PEAK),
        function("merge", merge_totals, _TOTAL, _TOTAL),
    ]
    if isinstance(formulas.finish, Spreading):
        weigh, share = formulas.finish
        functions.append(function("weigh", weigh, _PEAK, _TOTAL, out))
        functions.append(
            function("share", lambda x, p, by: share(term(x, p), by), x, _PEAK, _FACTORS)
        )
    else:
        functions.append(function("finish", formulas.finish, _PEAK, _TOTAL))
    names = {"X": x, "Out": out, "Working": working, "Total": _TOTAL}
    spreads = isinstance(formulas.finish, Spreading)
    return driver.load(assemble("reduce", {**names, "SPREADS": spreads}, functions))


def run(
    driver: Driver,
    recipe: Callable[..., Reduction],
    x: Array,
    axes: tuple[int, ...],
    out: Array,
    out_grad: Array | None,
) -> None:
    launch = _module(driver, recipe, x.dtype, out.dtype)
    kept, reduced = split_axes(x, axes)
    lines = math.prod(axis.size for axis in kept)
    neighbours = kept[-1].size if kept[-1].strides == (1,) else 1
    teams = Teams.plan(lines, x.size // lines, neighbours, driver.multiprocessors)
    slots = lines * teams.pieces if teams.pieces > 1 else 0
    _scratch, peaks = driver.allocate(32 * slots)
    addresses = x.address, out.address, (out_grad or out).address, peaks, peaks + 8 * slots
    for stages in (_PEAKS, _TOTALS, _RESULTS) if slots else (_PEAKS | _TOTALS | _RESULTS,):
        arguments = struct(addresses, stages, teams, axes_struct(kept), axes_struct(reduced))
        launch("reduce", teams.blocks, arguments)
