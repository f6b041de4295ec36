"""Reduce stages. They take a line in runs of a few steps, whose terms reach the total together."""

import functools
import math
from collections.abc import Callable
from typing import Any

from gradwire._core import FLOAT32, FLOAT64, DType

from ....formulas import reductions
from ....formulas.composition import symbols_of
from ....formulas.elements import Words, word_layout
from ....formulas.reductions import LONGEST_RUN, Reduction, Spreading, with_ties
from ....formulas.symbolic import Value, ancestry, at_least, constant
from ....ir.kernels import Reduce
from ...llvm.builder import Register
from ..expressions import emit, merge_lanes
from ..loops import emit_abreast
from ..memory import Region, load, store
from . import access
from .blocking import Nest
from .builder import FusedBuilder
from .kept_terms import SUMS, line_bytes
from .nest import Cursor, State, Walk

_MOST_TAPE_BYTES = 1 << 19  # past which a line's operands are computed again in each pass

_EXPONENTIALS_RUN = 2  # of two registers each, without AVX-512; more would spill
_COMPENSATED = reductions.total, reductions.mean
_FEW_INSTRUCTIONS = 8  # a sum of terms with no more waits for memory, not for arithmetic
_RUN_CODE = 100  # the most instructions for the operands of a run


def _widened(words: Words) -> Any:
    return tuple(word.astype(FLOAT64) for word in words)


def _zeros(formulas: Reduction) -> Words:
    return constant(0, formulas.working), constant(0), constant(0)


def _run_length(nest: Nest) -> int:
    """For a loop that computes the stage's operands. It is 0 if even two copies are too long."""
    size = nest.stage.size
    if size.total > 2 * _RUN_CODE:
        return 0
    kernel = nest.stage.then
    if kernel and kernel.inputs[0].dtype == FLOAT64 and kernel.recipe.make in _COMPENSATED:
        return 1  # it adds its terms one by one, so a run would only be more code to compile
    return min(max(_RUN_CODE // max(size.usual, 1), 1), LONGEST_RUN)


def _kept(b: FusedBuilder, nest: Nest, line: Cursor, working: DType) -> tuple[Region, Region]:
    """Where a line's sums and terms wait for its gradient."""
    assert nest.kept is not None
    start = (
        b.locals + b.number(nest.kept, 1 << 16) + line.before * b.number(line_bytes(nest), 1 << 13)
    )
    terms = Region(working, start + 8 * SUMS * b.lanes, step=b.lanes * working.itemsize)
    return Region((FLOAT64,) * SUMS, start), terms


def _spread_kept_terms(b: FusedBuilder, nest: Nest, formulas: Reduction) -> None:
    walk, finish = Walk(b, nest), formulas.finish
    assert isinstance(finish, Spreading)

    def spread(line: Cursor) -> None:
        sums, terms = _kept(b, nest, line, formulas.working)
        peak, high, low = load(b, sums)
        factors = finish.weigh(peak, (constant(0), high, low), walk.values(line)[1])
        factors = State(b, factors).get()

        def share(at: Cursor) -> None:
            walk.store(at, finish.share(load(b, terms.at(step=at.before)), factors))

        walk.each_step(line, share, loads=False)

    walk.each_line(spread)


def reduce_lines(b: FusedBuilder, nest: Nest, kernel: Reduce) -> None:
    walk, formulas = Walk(b, nest), kernel.recipe()
    finish, (word, count) = formulas.finish, word_layout(kernel.inputs[0].dtype)
    if nest.kept is not None and isinstance(finish, Spreading):
        return _spread_kept_terms(b, nest, formulas)
    fits = nest.steps * b.lanes * 8 * count <= 2 * _MOST_TAPE_BYTES
    is_computed = nest.stage.size.total > 0
    keeps_operands = fits and formulas.running_max and is_computed
    operands = b.new_tapes((kernel.inputs[0].dtype, nest.steps))[0] if keeps_operands else None
    # Terms take the operands' place, so each is no wider.
    spreads = isinstance(finish, Spreading)
    keeps_terms = fits and spreads and word == formulas.working
    terms = b.new_tapes((formulas.working, nest.steps))[0] if keeps_terms else None

    def merged(merge: Callable[..., Words], state: Words) -> Words:
        return merge_lanes(merge, state, b.lanes) if nest.along else state

    def keep(tape: Region | None, run: list[Cursor], found: list[Words]) -> None:
        if tape:
            for at, words in zip(run, found, strict=True):
                store(b, tape.at(step=at.before), words)

    def find_peak(line: Cursor) -> Value:
        peak = State(b, (constant(-math.inf, formulas.working),))

        def raise_peak(run: list[Cursor]) -> None:
            found = [walk.values(at)[0] for at in run]
            peak.update(lambda old: (functools.reduce(formulas.running_max, found, old[0]),))
            keep(operands, run, found)

        walk.each_run(line, raise_peak, _run_length(nest))
        return merged(lambda x, y: (at_least(*x, *y),), peak.get())[0]

    def reduce_line(line: Cursor) -> None:
        peak = find_peak(line) if formulas.running_max else constant(0, formulas.working)
        peak, total = State(b, (peak,)).get()[0], State(b, _zeros(formulas))

        kept_sums, kept_terms = (
            (None, terms) if nest.kept is None else _kept(b, nest, line, formulas.working)
        )

        def term(at: Cursor) -> Words:
            x = load(b, operands.at(step=at.before)) if operands else walk.values(at)[0]
            return tuple(formulas.term(x, peak))

        def add(run: list[Cursor]) -> None:
            found = list(map(term, run))
            emit_abreast(b, tuple(each[-1] for each in found))
            total.update(lambda old: formulas.add(old, *found), run[0].fresh)
            keep(kept_terms, run, [each[-1:] for each in found])

        length = _EXPONENTIALS_RUN if formulas.running_max else _run_length(nest)
        walk.each_run(line, add, length, loads=not operands)
        sums = merged(formulas.merge, _widened(total.get()))
        if kept_sums:
            store(b, kept_sums, (peak.astype(FLOAT64), *with_ties(formulas.working, peak, sums)))
        if not spreads:
            return walk.store(line, finish(peak.astype(FLOAT64), sums))
        factors = finish.weigh(peak.astype(FLOAT64), sums, walk.values(line)[1])
        factors = State(b, factors).get()

        def share(at: Cursor) -> None:
            own = load(b, terms.at(step=at.before)) if terms else term(at)
            walk.store(at, finish.share(own, factors))

        return walk.each_step(line, share, loads=not (terms or operands))

    return walk.each_line(reduce_line)


def _kept_words(formulas: Any) -> list[int]:
    """Which words of a sum's total change, and matter to its result."""
    before = tuple(symbols_of(word.dtype)[0] for word in _zeros(formulas))
    used = ancestry(formulas.finish(constant(0), _widened(before)))
    return [k for k in range(3) if before[k] in used]


def totals_bytes(nest: Nest) -> int:
    """What each piece needs for this stage's sums across rows."""
    if not (nest.stage.then and nest.stage.crosses_rows):
        return 0
    size = nest.lines * nest.lanes * 8 * len(_kept_words(nest.stage.then.recipe()))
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


def _through_memory(b: FusedBuilder, term: Value) -> Words:
    """The same term. Widening it from memory saves a shuffle, and a sum of exp(x) a tenth."""
    slot = b.stack(b.lanes * term.dtype.itemsize)
    b.do("void", "store volatile {}, {}", *emit(b, (term,)), b.pointer(slot))
    return access.load(b, term.dtype, slot, 1)


def sum_across_rows(b: FusedBuilder, nest: Nest, kernel: Reduce) -> None:
    walk, formulas = Walk(b, nest), kernel.recipe()
    totals = _Totals(b, nest, formulas)
    widens = (kernel.inputs[0].dtype, formulas.working) == (FLOAT32, FLOAT64)
    is_busy = nest.stage.size.usual > _FEW_INSTRUCTIONS

    def add_line(line: Cursor) -> None:
        total = State(b, totals.load(line))

        def add(run: list[Cursor]) -> None:
            found = [formulas.term(walk.values(at)[0], constant(0)) for at in run]
            emit_abreast(b, tuple(each[-1] for each in found))
            if widens and is_busy and len(run) > 1:
                found = [_through_memory(b, term) for (term,) in found]
            total.update(lambda old: formulas.add(old, *found), run[0].fresh)

        walk.each_run(line, add, _run_length(nest))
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
