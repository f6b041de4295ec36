"""Takes one vector of lines through a stretch of a scan, by the shortcut if its elements allow.

A stretch has at most SHORTCUT_STEPS steps. Single and fused scans both consist of them.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from gradwire._core import FLOAT64

from ...formulas.elements import Words
from ...formulas.scans import SHORTCUT_STEPS, OneWayScan, Shortcut, TwoWayScan
from ...formulas.symbolic import Value, ancestry, constant
from ..llvm.builder import WIDTH, Builder, Int
from . import shortcuts
from .expressions import if_all, shuffled
from .loops import Step, fold
from .memory import Record, Region, records, stack_records, words_of

# What a one-way scan writes: a result for each element, or only each line's final state.
Result: TypeAlias = Literal["inclusive", "exclusive", "state"]


def record_of(scan: OneWayScan) -> Record:
    return (FLOAT64,) * len(scan.start)


def start_of(scan: OneWayScan) -> Words:
    return tuple(map(constant, scan.start))


def _pruner(scan: OneWayScan) -> Callable[[Words, Words], Words]:
    """prune(old, new) keeps the old words of a state that serve only to join pieces."""
    before = words_of(record_of(scan))
    after = scan.step(before, *map(words_of, scan.inputs))
    needed = set(ancestry(scan.finish(before)))
    for _ in before:
        needed |= set(ancestry(b for a, b in zip(before, after, strict=True) if a in needed))
    return lambda old, new: tuple((old, new)[word in needed][k] for k, word in enumerate(before))


def find_ranges(b: Builder, shortcut: Shortcut, steps: Int, inputs: Sequence[Region]) -> Words:
    def widen(ranges: Words, *elements: Words) -> list[Words]:
        return [shortcuts.widened(shortcut, ranges, elements)]

    return fold(b, steps, widen, shortcuts.no_ranges(shortcut), inputs)


def _try_shortcut(
    b: Builder, shortcut: Shortcut, steps: Int, step: Step, first: Words, *regions: Sequence[Region]
) -> tuple[Words, Value]:
    """`fold`, and whether the inputs were within the limits. If not, its results are of no use.

    Each step waits for the one before, so checking the elements meanwhile takes no time.
    """

    def checking(state: Words, *elements: Words) -> list[Words]:
        after, *results = step(state[: len(first)], *elements)
        return [after + shortcuts.widened(shortcut, state[len(first) :], elements), *results]

    last = fold(
        b, steps, checking, first + shortcuts.no_ranges(shortcut), *regions, prefetches=True
    )
    return last[: len(first)], shortcuts.within(shortcut, last[len(first) :])


def _step_along(scan: OneWayScan, state: Words, *elements: Words) -> tuple[Words, Words, Words]:
    """The states before and after each lane's element, and after all, for lanes along a line."""

    def mixed(a: Words, b: Words, order: Sequence[int]) -> Words:
        """Words that all lanes share are left as they are, so that they stay out of the loop."""
        return tuple(
            x if x.op == y.op == "constant" or x in state else shuffled(x, y, order)
            for x, y in zip(a, b, strict=True)
        )

    start = start_of(scan)
    own = scan.step(start, *elements)
    # Sklansky's scan: the upper half of each group of lanes joins the end of its lower half.
    for half in (1 << bit for bit in range(WIDTH.bit_length() - 1)):
        ends = [k // half * half - 1 if k & half else WIDTH + k for k in range(WIDTH)]
        own = scan.join(mixed(own, start, ends), own)
    after = scan.join(state, own)
    before = mixed(after, state, [WIDTH, *range(WIDTH - 1)])
    return before, after, scan.join(state, mixed(own, own, [WIDTH - 1] * WIDTH))


def advance(
    b: Builder,
    whole: OneWayScan,
    result: Result,
    steps: Int,
    state: Words,
    inputs: Sequence[Region],
    outputs: Sequence[Region] = (),
    ranges_along: Words = (),
) -> Words:
    """The state of one vector after a stretch, which takes the shortcut if it may.

    With `ranges_along`, the lanes lie along one line, whose elements have those ranges.
    """
    along = bool(ranges_along)
    prune = _pruner(whole) if outputs else lambda _, new: new

    def run(scan: OneWayScan, first: Words) -> Words:
        def step(before: Words, *elements: Words) -> list[Words]:
            if along:
                before, after, last = _step_along(scan, before, *elements)
            else:
                after = last = prune(before, scan.step(before, *elements))
            return [
                last,
                *(scan.finish(before if result == "exclusive" else after) for _ in outputs),
            ]

        return fold(b, steps, step, first, inputs, outputs, prefetches=along)

    if not (shortcut := whole.shortcut):
        return run(whole, state)
    if not outputs:
        quick = shortcut.scan.step
        last, within = _try_shortcut(
            b, shortcut, steps, lambda *a: [quick(*a)], shortcut.enter(state), inputs
        )
        return if_all(
            b,
            within & shortcut.admits(state),
            state,
            lambda: shortcut.leave(last),
            lambda: run(whole, state),
        )
    ranges = ranges_along or find_ranges(b, shortcut, steps, inputs)
    return if_all(
        b,
        shortcuts.within(shortcut, ranges) & shortcut.admits(state),
        state,
        lambda: shortcut.leave(run(shortcut.scan, shortcut.enter(state))),
        lambda: run(whole, state),
    )


def retreat(
    b: Builder, scans: TwoWayScan, steps: Int, before: Words, after: Words, *arrays: Region
) -> Words:
    """Retrace a stretch from the state `before` it, and return over it from the state `after`."""
    (x, y, out), prune = arrays, _pruner(scans.after)
    room = stack_records(b, record_of(scans.before), SHORTCUT_STEPS).address

    def passes(way: TwoWayScan, first: Words) -> tuple[Step, Region, Callable[[Words], Words]]:
        """The step forward, where it leaves each state, and the whole way back."""
        probe = way.before.step(first, words_of(x.kind))
        changes = [old is not new for old, new in zip(first, probe, strict=True)]
        passed = records(b, (FLOAT64,) * sum(changes), room)

        def forward(state: Words, element: Words, *_: Words) -> list[Words]:
            return [way.before.step(state, element), tuple(itertools.compress(state, changes))]

        def backward(state: Words, kept: Words, *elements: Words) -> list[Words]:
            words = iter(kept)
            met = tuple(next(words) if changes[k] else word for k, word in enumerate(first))
            return [prune(state, way.after.step(state, *elements)), way.meet(met, state, *elements)]

        *inputs, results = (each.reversed(steps) for each in (passed, x, y, out))
        return (
            forward,
            passed,
            lambda last: fold(b, steps, backward, last, inputs, [results], prefetches=True),
        )

    def in_full() -> Words:
        forward, passed, go_back = passes(scans, before)
        fold(b, steps, forward, before, [x], [passed])
        return go_back(after)

    early, late = scans.before.shortcut, scans.after.shortcut
    if not (early and late and scans.shortcut_meet):
        return in_full()
    first = early.enter(before)
    forward, passed, go_back = passes(TwoWayScan(early.scan, late.scan, scans.shortcut_meet), first)
    _, within = _try_shortcut(b, late, steps, forward, first, [x, y], [passed])
    return if_all(
        b,
        within & early.admits(before) & late.admits(after),
        after,
        lambda: prune(after, late.leave(go_back(late.enter(after)))),
        in_full,
    )
