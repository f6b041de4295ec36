"""Reductions and scans of contiguous lines so short that each is best taken as one element.

The map family then applies a formula for the whole line, which needs no loop and no stored state.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradwire._core import FLOAT64, DType

from ...formulas.elements import Words
from ...formulas.reductions import Reduction, Spreading
from ...formulas.scans import OneWayScan, TwoWayScan
from ...formulas.symbolic import constant, rarely
from ..array import Array
from ..cache import compiled_once
from . import limits
from . import map as map_family
from .threads import Threads

LONGEST_REDUCED, LONGEST_SCANNED = 8, 4


def _line_of(dtype: DType, n: int) -> DType:
    return np.dtype((dtype, (n,)))


def _elements(line: Words, n: int) -> list[Words]:
    words = len(line) // n
    return [line[k * words : (k + 1) * words] for k in range(n)]


def _launch(
    threads: Threads, routines: map_family.Routines, arrays: Sequence[Array], lines: int, n: int
) -> None:
    views = [each.view((lines,), (1,)) for each in arrays]
    map_family.launch(threads, routines, views, lines * n)


@compiled_once
def _reducing(
    recipe: Callable[..., Reduction], x: DType, out: DType, n: int
) -> map_family.Routines:
    formulas = recipe(x, out)
    finish = formulas.finish

    def apply(line: Words, out_grad: Words = ()) -> Words:
        elements, peak = _elements(line, n), constant(-np.inf, formulas.working)
        if formulas.running_max:
            peak = functools.reduce(formulas.running_max, elements, peak)
        terms = [formulas.term(element, peak) for element in elements]
        nothing = constant(-0.0, formulas.working), constant(-0.0), constant(0)
        total: Any = [
            word.astype(FLOAT64) for word in functools.reduce(formulas.add, terms, nothing)
        ]
        if not isinstance(finish, Spreading):
            return finish(peak.astype(FLOAT64), total)
        factors = finish.weigh(peak.astype(FLOAT64), total, out_grad)
        return tuple(word for term in terms for word in finish.share(term, factors))

    if isinstance(finish, Spreading):
        return map_family.routines(apply, _line_of(out, n), _line_of(x, n), out)
    return map_family.routines(apply, out, _line_of(x, n))


def reduce(
    threads: Threads,
    recipe: Callable[..., Reduction],
    x: Array,
    n: int,
    out: Array,
    out_grad: Array | None,
) -> None:
    arrays = [out, x, out_grad] if out_grad else [out, x]
    _launch(threads, _reducing(recipe, x.dtype, out.dtype, n), arrays, x.size // n, n)


def _states(scan: OneWayScan, steps: Sequence[Sequence[Words]], short: bool) -> list[Words]:
    """Before the first step, and after each."""
    start = tuple(map(constant, scan.start))
    if short and (shortcut := scan.shortcut):
        scan, start = shortcut.scan, shortcut.enter(start)
    step, inputs = scan.step, len(scan.inputs)
    return list(itertools.accumulate(steps, lambda s, e: step(s, *e[:inputs]), initial=start))


def _scanned(
    formulas: OneWayScan | TwoWayScan,
    steps: Sequence[Sequence[Words]],
    exclusive: bool,
    short: bool,
) -> list[Words]:
    if isinstance(formulas, OneWayScan):
        finish = (formulas.shortcut.scan if short and formulas.shortcut else formulas).finish
        states = _states(formulas, steps, short)
        return list(map(finish, states[:-1] if exclusive else states[1:]))
    meet = (short and formulas.shortcut_meet) or formulas.meet
    before = _states(formulas.before, steps, short)[:-1]
    after = _states(formulas.after, steps[::-1], short)[-2::-1]
    return [meet(*states, *step) for *states, step in zip(before, after, steps, strict=True)]


@compiled_once
def _scanning(
    recipe: Callable[..., Any], dtypes: tuple[DType, ...], n: int, way: int, exclusive: bool
) -> map_family.Routines:
    formulas = recipe(*dtypes)
    whole: OneWayScan = formulas if isinstance(formulas, OneWayScan) else formulas.after

    def apply(*lines: Words) -> Words:
        steps = list(zip(*(_elements(line, n) for line in lines), strict=True))[::way]

        def results(short: bool) -> Words:
            return tuple(itertools.chain(*_scanned(formulas, steps, exclusive, short)[::way]))

        shortcut = whole.shortcut
        if not shortcut or limits.cannot_matter(shortcut, n):
            return results(short=True)
        widen = functools.partial(limits.widened, shortcut)
        ranges = functools.reduce(widen, steps, limits.no_ranges(shortcut))
        choose = functools.partial(rarely, ~limits.within(shortcut, ranges))
        return tuple(map(choose, results(short=False), results(short=True)))

    return map_family.routines(apply, *(_line_of(each, n) for each in (whole.out, *whole.inputs)))


def suit_scan(lines: Array) -> bool:
    (_, n, inner), (apart, way, _) = lines.shape, lines.strides
    return inner == abs(way) == 1 and apart == n <= LONGEST_SCANNED


def scan(
    threads: Threads,
    recipe: Callable[..., Any],
    dtypes: tuple[DType, ...],
    arrays: Sequence[Array],
    exclusive: bool,
) -> None:
    """`arrays` are the result and the inputs."""
    (lines, n, _), way = arrays[0].shape, arrays[0].strides[1]
    forward = [each.slice(1, slice(None, None, way)) for each in arrays]
    _launch(threads, _scanning(recipe, dtypes, n, way, exclusive), forward, lines, n)
