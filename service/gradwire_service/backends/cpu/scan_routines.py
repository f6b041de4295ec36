"""The routines that a scan's kernels call, each of which takes a stretch of some lines.

A kernel's `scans` has a row for each: its address, the words in its state, and where the start is.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from gradwire._core import FLOAT64, DType

from ...formulas.elements import Words
from ...formulas.scans import OneWayScan, Shortcut, TwoWayScan, pick
from ...formulas.symbolic import Value, constant
from ..cache import compiled_once
from . import limits
from .access import Record, symbols
from .compiler import Table
from .lanes import Lanes, on_stack
from .lowering import WIDTH, shuffled
from .movers import ports
from .native import I64, View, Window, loop, routine
from .schedule import ancestry
from .sweeps import sweep

Shown: TypeAlias = Literal["inclusive", "exclusive", "nothing"]


def _state(scan: OneWayScan) -> Record:
    return (FLOAT64,) * len(scan.start)


@compiled_once
def _start_record(start: tuple[float, ...]) -> Any:
    """Kept for good, since kernels hold its address."""
    return np.repeat(start, WIDTH)


def _row(scan: OneWayScan, address: int) -> tuple[int, int, int]:
    return address, len(scan.start), _start_record(scan.start).ctypes.data


def _ports(scan: OneWayScan) -> Table:
    return ports(scan.inputs[0], scan.inputs[-1], scan.out, FLOAT64)


def _pruner(scan: OneWayScan) -> Callable[[Words, Words], Words]:
    """prune(old, new) keeps the old words of a state that serve only to join pieces."""
    before = symbols(_state(scan))
    after = scan.step(before, *map(symbols, scan.inputs))
    needed = set(ancestry(scan.finish(before)))
    for _ in before:
        needed |= set(ancestry(b for a, b in zip(before, after, strict=True) if a in needed))
    return lambda old, new: tuple((old, new)[word in needed][k] for k, word in enumerate(before))


def _elements(lanes: Lanes, scan: OneWayScan, views: Sequence[View], step: Any) -> list[Words]:
    return [lanes.load(view, dtype, step) for view, dtype in zip(views, scan.inputs, strict=False)]


def _within_limits(lanes: Lanes, shortcut: Shortcut, views: Sequence[View]) -> Value:
    def widen(ranges: Words, step: Any) -> Words:
        return limits.widened(shortcut, ranges, _elements(lanes, shortcut.scan, views, step))

    return limits.within(shortcut, lanes.fold(limits.no_ranges(shortcut), widen))


def _step_along(
    scan: OneWayScan, state: Words, elements: list[Words]
) -> tuple[Words, Words, Words]:
    """The states before and after each lane's element, and after all, for lanes along a line."""

    def mixed(a: Words, b: Words, order: Sequence[int]) -> Words:
        """Words that all lanes share are left as they are, so that they stay out of the loop."""
        return tuple(
            x if x.op == y.op == "constant" or x in state else shuffled(x, y, order)
            for x, y in zip(a, b, strict=True)
        )

    start = tuple(map(constant, scan.start))
    own = scan.step(start, *elements)
    # Sklansky's scan: the upper half of each group of lanes joins the end of its lower half.
    for half in (1 << bit for bit in range(WIDTH.bit_length() - 1)):
        ends = [k // half * half - 1 if k & half else WIDTH + k for k in range(WIDTH)]
        own = scan.join(mixed(own, start, ends), own)
    after = scan.join(state, own)
    before = mixed(after, state, [WIDTH, *range(WIDTH - 1)])
    return before, after, scan.join(state, mixed(own, own, [WIDTH - 1] * WIDTH))


@compiled_once
def one_way(
    recipe: Callable[..., Any],
    part: str | None,
    dtypes: tuple[DType, ...],
    shown: Shown,
    along: bool,
) -> tuple[Table, Table]:
    """The kernel's `ports` and `scans`. See `pick` for `part`."""
    whole = pick(recipe, part, dtypes)
    prune = (lambda _, new: new) if shown == "nothing" else _pruner(whole)

    def emit(
        builder: Any, window: Window, entering: View, leaving: View, out: View, *inputs: View
    ) -> None:
        def run(scan: OneWayScan, state: Words, leave: Callable[[Words], Words]) -> None:
            def advance(before: Words, step: Any) -> Words:
                elements = _elements(lanes, scan, inputs, step)
                if along:
                    before, after, last = _step_along(scan, before, elements)
                else:
                    after = last = prune(before, scan.step(before, *elements))
                if shown != "nothing":
                    result = scan.finish(before if shown == "exclusive" else after)
                    lanes.store(out, scan.out, result, step)
                for view in (out, *inputs) if along else ():
                    lanes.prefetch(view, step)
                return last

            lanes.store(leaving, _state(scan), leave(lanes.fold(state, advance)))

        with loop(builder, window.vectors) as vector:
            lanes = Lanes(builder, vector, window.steps)
            state = lanes.load(entering, _state(whole))
            if shortcut := whole.shortcut:
                lanes.if_all(
                    _within_limits(lanes, shortcut, inputs) & shortcut.admits(state),
                    lambda: run(shortcut.scan, shortcut.enter(state), shortcut.leave),
                    lambda: run(whole, state, tuple),
                )
            else:
                run(whole, state, tuple)

    return _ports(whole), np.array([_row(whole, routine(emit, 3 + len(whole.inputs)))], np.int64)


def _way_back(scans: TwoWayScan) -> int:
    """A routine that retraces a stretch from the state before it, and then returns over it."""
    prune, early, late = _pruner(scans.after), _state(scans.before), _state(scans.after)

    def emit(builder: Any, window: Window, *views: View) -> None:
        entering, leaving, out, x, y, checkpoints = views
        passed = on_stack(builder, early, I64(1), window.steps)._replace(vector=I64(0))

        def run(way: TwoWayScan, before: Words, after: Words, leave: Callable[..., Words]) -> None:
            changing: list[bool] = []

            def retrace(state: Words, step: Any) -> Words:
                following = way.before.step(state, *_elements(lanes, way.before, [x], step))
                changing.extend(old is not new for old, new in zip(state, following, strict=True))
                words = tuple(itertools.compress(state, changing))
                lanes.store(passed, early[: len(words)], words, step)
                return following

            def go_back(state: Words, step: Any) -> Words:
                kept = iter(lanes.load(passed, early[: sum(changing)], step))
                met = tuple(next(kept) if changing[k] else word for k, word in enumerate(before))
                elements = _elements(lanes, way.after, [x, y], step)
                lanes.store(out, way.after.out, way.meet(met, state, *elements), step)
                return prune(state, way.after.step(state, *elements))

            lanes.fold(before, retrace)
            final = lanes.fold(after, go_back, backward=True)
            lanes.store(leaving, late, prune(after, leave(final)))

        with loop(builder, window.vectors) as vector:
            lanes = Lanes(builder, vector, window.steps)
            before, after = lanes.load(checkpoints, early), lanes.load(entering, late)
            first, second = scans.before.shortcut, scans.after.shortcut
            if first and second and scans.shortcut_meet:
                short = TwoWayScan(first.scan, second.scan, scans.shortcut_meet)
                lanes.if_all(
                    _within_limits(lanes, second, [x, y])
                    & first.admits(before)
                    & second.admits(after),
                    lambda: run(short, first.enter(before), second.enter(after), second.leave),
                    lambda: run(scans, before, after, tuple),
                )
            else:
                run(scans, before, after, tuple)

    return routine(emit, 6)


@compiled_once
def two_way(recipe: Callable[..., TwoWayScan], dtypes: tuple[DType, ...]) -> tuple[Table, Table]:
    scans = recipe(*dtypes)
    _, (forward,) = one_way(recipe, "before", dtypes, "nothing", False)
    return _ports(scans.after), np.array([forward, _row(scans.after, _way_back(scans))], np.int64)


@compiled_once
def chain(recipe: Callable[..., Any], part: str | None, dtypes: tuple[DType, ...]) -> int:
    """A sweep that replaces the state of each piece of a line with the state that enters it."""
    scan = pick(recipe, part, dtypes)
    state = _state(scan)
    return sweep(lambda before, own: (scan.join(before, own), before), state, [state], [state])
