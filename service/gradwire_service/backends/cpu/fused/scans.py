"""Scan stages. They take a line through the same stretches as a single scan, with its shortcut.

A stretch reads and writes memory, so its operands go to tapes, and its results come from one.
"""

from collections.abc import Sequence

from ....formulas.scans import SHORTCUT_STEPS, OneWayScan, TwoWayScan
from ....ir.kernels import Scan
from ...llvm.builder import Register
from ..memory import Region, load, store
from ..stretches import Result, advance, record_of, retreat, start_of
from ..table import divide_up
from .builder import FusedBuilder
from .nest import Cursor, State, Walk


class _Stretch:
    """One of the stretches of a vector of lines, by its number."""

    def __init__(self, b: FusedBuilder, walk: Walk, line: Cursor, number: Register) -> None:
        self._b, self._walk, self._line = b, walk, line
        self._first = number * SHORTCUT_STEPS
        self.steps = b.min(SHORTCUT_STEPS, b.number(walk.nest.steps) - self._first)

    def compute_operands(self, tapes: Sequence[Region]) -> None:
        """As many as there are tapes."""
        with self._b.loop(self.steps) as step:
            values = self._walk.values(self._walk.step_of(self._line, self._first + step))
            for tape, words in zip(tapes, values, strict=False):
                store(self._b, tape.at(step=step), words)

    def store_results(self, tape: Region) -> None:
        with self._b.loop(self.steps) as step:
            at = self._walk.step_of(self._line, self._first + step, loads=False)
            self._walk.store(at, load(self._b, tape.at(step=step)))


def _step_by_step(
    b: FusedBuilder, walk: Walk, line: Cursor, scan: OneWayScan, exclusive: bool
) -> None:
    """A scan with no shortcut, such as a sum, is quicker without tapes."""
    state = State(b, start_of(scan))

    def step(at: Cursor) -> None:
        before = state.get()
        state.update(lambda old: scan.step(old, *walk.values(at)))
        walk.store(at, scan.finish(before if exclusive else state.get()))

    walk.each_step(line, step)


def _one_way(b: FusedBuilder, walk: Walk, line: Cursor, scan: OneWayScan, exclusive: bool) -> None:
    *operands, results = b.new_tapes(*((each, SHORTCUT_STEPS) for each in (*scan.inputs, scan.out)))
    state = State(b, start_of(scan))
    result: Result = "exclusive" if exclusive else "inclusive"
    with b.loop(b.number(divide_up(walk.nest.steps, SHORTCUT_STEPS), 2)) as number:
        stretch = _Stretch(b, walk, line, number)
        stretch.compute_operands(operands)
        state.update(lambda old: advance(b, scan, result, stretch.steps, old, operands, [results]))
        stretch.store_results(results)


def _both_ways(b: FusedBuilder, walk: Walk, line: Cursor, scans: TwoWayScan) -> None:
    """Go forward, keeping only the state before each stretch, and redo each on the way back."""
    stretches = divide_up(walk.nest.steps, SHORTCUT_STEPS)
    x, y, results, kept = b.new_tapes(
        *((each, SHORTCUT_STEPS) for each in (*scans.after.inputs, scans.after.out)),
        (record_of(scans.before), stretches),
    )
    last = b.number(stretches, 2) - 1
    store(b, kept, start_of(scans.before))
    if stretches > 1:
        with b.loop(last) as number:
            _Stretch(b, walk, line, number).compute_operands([x])
            before = load(b, kept.at(step=number))
            state = advance(b, scans.before, "state", SHORTCUT_STEPS, before, [x])
            store(b, kept.at(step=number + 1), state)
    after = State(b, start_of(scans.after))
    with b.loop(last + 1) as done:
        stretch = _Stretch(b, walk, line, last - done)
        stretch.compute_operands([x, y])
        before = load(b, kept.at(step=last - done))
        after.update(lambda old: retreat(b, scans, stretch.steps, before, old, x, y, results))
        stretch.store_results(results)


def write_scan(b: FusedBuilder, walk: Walk, kernel: Scan) -> None:
    formulas = kernel.recipe()
    if isinstance(formulas, TwoWayScan):
        walk.each_line(lambda line: _both_ways(b, walk, line, formulas))
    else:
        scan_line = _one_way if formulas.shortcut else _step_by_step
        walk.each_line(lambda line: scan_line(b, walk, line, formulas, kernel.exclusive))
