"""What each kind of stage does on one block."""

import copy
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from gradwire._core import BOOL, FLOAT64

from ....formulas.composition import symbols_of
from ....formulas.elements import Words, word_layout
from ....formulas.reductions import Reduction, Spreading
from ....formulas.symbolic import ancestry, at_least, constant
from ....ir.kernels import Reduce, Scan
from ...llvm.builder import Register
from ..expressions import any_lane, bind, emit, merge_lanes
from ..memory import load, store
from . import access
from .blocking import Nest, size_of_stage
from .builder import FusedBuilder
from .nest import Cursor, State, Walk, count_lines
from .scans import write_scan

_MOST_TAPE_BYTES = 1 << 19  # past which a line's operands are computed again in each pass


def _widened(words: Words) -> Any:
    return tuple(word.astype(FLOAT64) for word in words)


def _zeros(formulas: Reduction) -> Words:
    return constant(0, formulas.working), constant(0), constant(0)


def _rare_conditions(results: Words, changing: Words) -> Words:
    """The conditions of the `rarely` values among `results` that do not depend on `changing`."""
    conditions = dict.fromkeys(node.args[0] for node in ancestry(results) if node.op == "rarely")
    return tuple(each for each in conditions if set(changing).isdisjoint(ancestry([each])))


def _specialised(b: FusedBuilder, conditions: Words, write: Callable[[], None]) -> None:
    """Write a loop twice. Where every lane meets `conditions`, it computes no usual values."""

    def write_as_met() -> None:
        bind(b, conditions, emit(b, (constant(True, BOOL),) * len(conditions)))
        write()

    if not conditions:
        return write()
    # A copy of the conditions is tested, so that they themselves can still be bound.
    (unmet,) = emit(b, (~functools.reduce(operator.and_, map(copy.copy, conditions)),))
    return b.either(any_lane(b, unmet), write, write_as_met)


def _reduce(b: FusedBuilder, nest: Nest, kernel: Reduce) -> None:
    walk, formulas = Walk(b, nest), kernel.recipe()
    finish, (word, count) = formulas.finish, word_layout(kernel.inputs[0].dtype)
    fits = walk.steps * b.lanes * 8 * count <= 2 * _MOST_TAPE_BYTES
    is_computed = size_of_stage(nest.stage).total > 0
    keeps_operands = fits and formulas.running_max and is_computed
    operands = b.new_tapes((kernel.inputs[0].dtype, walk.steps))[0] if keeps_operands else None
    # Terms take the operands' place, so each is no wider.
    spreads = isinstance(finish, Spreading)
    keeps_terms = fits and spreads and word == formulas.working
    terms = b.new_tapes((formulas.working, walk.steps))[0] if keeps_terms else None

    def merged(merge: Callable[..., Words], state: Words) -> Words:
        return merge_lanes(merge, state, b.lanes) if nest.along else state

    def find_peak(line: Cursor) -> Any:
        peak = State(b, (constant(-math.inf, formulas.working),))

        def step(at: Cursor) -> None:
            x = walk.values(at)[0]
            peak.update(lambda old: (formulas.running_max(old[0], x),))
            if operands:
                store(b, operands.at(step=at.before), x)

        walk.each_step(line, step)
        return merged(lambda x, y: (at_least(*x, *y),), peak.get())[0]

    def reduce_line(line: Cursor) -> None:
        peak = find_peak(line) if formulas.running_max else constant(0, formulas.working)
        peak, total = State(b, (peak,)).get()[0], State(b, _zeros(formulas))

        element = symbols_of(kernel.inputs[0].dtype)
        found = tuple(formulas.term(element, peak))

        def term(at: Cursor) -> Words:
            x = load(b, operands.at(step=at.before)) if operands else walk.values(at)[0]
            bind(b, element, emit(b, x))
            return found

        def add(at: Cursor) -> None:
            term(at)
            total.update(lambda old: formulas.add(old, found), at.fresh)
            if terms:
                store(b, terms.at(step=at.before), found)

        # A long log-likelihood has a huge peak in every lane, so its rare terms are the rule.
        rare = _rare_conditions(found, element)
        _specialised(b, rare, lambda: walk.each_step(line, add, loads=not operands))
        sums = merged(formulas.merge, _widened(total.get()))
        if not spreads:
            return walk.store(line, finish(peak.astype(FLOAT64), sums))
        factors = State(b, finish.weigh(peak.astype(FLOAT64), sums, walk.values(line)[1])).get()

        def share(at: Cursor) -> None:
            own = load(b, terms.at(step=at.before)) if terms else term(at)
            walk.store(at, finish.share(own, factors))

        return walk.each_step(line, share, loads=not (terms or operands))

    walk.each_line(reduce_line)


def _kept_words(formulas: Any) -> list[int]:
    """Which words of a sum's total change, and matter to its result."""
    before = tuple(symbols_of(word.dtype)[0] for word in _zeros(formulas))
    used = ancestry(formulas.finish(constant(0), _widened(before)))
    return [k for k in range(3) if before[k] in used]


def totals_bytes(nest: Nest) -> int:
    """What each piece needs for this stage's sums across rows."""
    if not (nest.stage.then and nest.stage.crosses_rows):
        return 0
    size = count_lines(nest) * nest.lanes * 8 * len(_kept_words(nest.stage.then.recipe()))
    return size + -size % 64


class _Totals:
    """A sum's totals in memory. The next stage's follow them."""

    def __init__(self, b: FusedBuilder, nest: Nest, formulas: Reduction) -> None:
        self._b, self._start, self._zeros = b, b.totals, _zeros(formulas)
        self._kept = _kept_words(formulas)
        b.totals = b.totals + b.number(totals_bytes(nest), 1 << 15)

    def _addresses(self, line: Cursor, offset: Register | int) -> dict[int, Register]:
        slot = 8 * self._b.lanes
        start = self._start + offset + line.before * (slot * len(self._kept))
        return {k: start + place * slot for place, k in enumerate(self._kept)}

    def load(self, line: Cursor, offset: Register | int = 0) -> Words:
        total = list(self._zeros)
        for k, address in self._addresses(line, offset).items():
            (total[k],) = access.load(self._b, total[k].dtype, address, 1)
        return tuple(total)

    def store(self, line: Cursor, total: Words) -> None:
        for k, address in self._addresses(line, 0).items():
            access.store(self._b, total[k : k + 1], address, 1)


def _sum_across_rows(b: FusedBuilder, nest: Nest, kernel: Reduce) -> None:
    walk, formulas = Walk(b, nest), kernel.recipe()
    totals = _Totals(b, nest, formulas)

    def add_line(line: Cursor) -> None:
        total = State(b, totals.load(line))

        def add(at: Cursor) -> None:
            term = formulas.term(walk.values(at)[0], constant(0))
            total.update(lambda old: formulas.add(old, term), walk.counted(at))

        walk.each_step(line, add)
        totals.store(line, total.get())

    walk.each_line(add_line)


def finish_totals(b: FusedBuilder, nest: Nest, pieces: Register, piece_bytes: Register) -> None:
    """Merge what each piece has left of a sum across rows, and store the results."""
    assert nest.stage.then
    walk, formulas = Walk(b, nest), nest.stage.then.recipe()
    totals = _Totals(b, nest, formulas)

    def finish_line(line: Cursor) -> None:
        total = State(b, _widened(_zeros(formulas)))
        with b.loop(pieces) as piece:
            part = _widened(totals.load(line, piece * piece_bytes))
            total.update(lambda old: formulas.merge(old, part))
        sums = merge_lanes(formulas.merge, total.get(), b.lanes) if nest.along else total.get()
        walk.store(line, formulas.finish(constant(0), sums))

    walk.each_line(finish_line, loads=False)


def write_stage(b: FusedBuilder, nest: Nest) -> None:
    kernel, walk = nest.stage.then, Walk(b, nest)
    if isinstance(kernel, Reduce):
        (_sum_across_rows if nest.stage.crosses_rows else _reduce)(b, nest, kernel)
    elif isinstance(kernel, Scan):
        write_scan(b, walk, kernel)
    else:
        walk.each_line(lambda at: walk.store(at, *walk.values(at)))
