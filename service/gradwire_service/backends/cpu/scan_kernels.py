"""The code of Scan kernels.

Across lines, each lane has its own line. A block of lines advances a stretch at a time, so that
memory is read in order whichever axis is contiguous. If the lines are pieces of longer ones, an
array of carries has each one's state.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from gradwire._core import FLOAT64, DType

from ...formulas.elements import Words
from ...formulas.scans import SHORTCUT_STEPS, OneWayScan, Shortcut, TwoWayScan
from ...formulas.symbolic import Value, ancestry, constant
from ...ir.kernels import Recipe
from ..llvm.builder import WIDTH, Builder, Int, Register, Variable
from . import shortcuts
from .expressions import any_lane, emit, if_all, shuffled
from .loops import Step, fold
from .map import AHEAD
from .memory import CAPACITY, SLOT, Record, Region, Window, load, records, store, words_of
from .table import Array, Block, KernelBuilder
from .tiles import consecutive

# What a one-way kernel writes: a result for each element, or only each line's final state.
Result: TypeAlias = Literal["inclusive", "exclusive", "state"]

MOST_VECTORS = 128  # in a block
_STEPS_ALONG = 1 << 15  # between two looks at the flag
# Along a line, a stretch may be this many times as long if its exponents are as many times smaller.
_STRETCH_ALONG, _MILDER = SHORTCUT_STEPS // WIDTH, 4


class Plan(NamedTuple):
    n: Int
    stride: Int
    stretch: Int  # the steps in a window
    group: Int  # the vectors in a window
    span: Int  # the stretches for which a two-way scan keeps one state
    has_carries: Int


def carry_dtype(scan: OneWayScan) -> DType:
    return np.dtype((FLOAT64, (len(scan.start),)))


def _record(scan: OneWayScan) -> Record:
    return (FLOAT64,) * len(scan.start)


def _start(scan: OneWayScan) -> Words:
    return tuple(map(constant, scan.start))


def _pruner(scan: OneWayScan) -> Callable[[Words, Words], Words]:
    """prune(old, new) keeps the old words of a state that serve only to join pieces."""
    before = words_of(_record(scan))
    after = scan.step(before, *map(words_of, scan.inputs))
    needed = set(ancestry(scan.finish(before)))
    for _ in before:
        needed |= set(ancestry(b for a, b in zip(before, after, strict=True) if a in needed))
    return lambda old, new: tuple((old, new)[word in needed][k] for k, word in enumerate(before))


def _ranges(b: Builder, shortcut: Shortcut, steps: Int, inputs: Sequence[Region]) -> Words:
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

    last = fold(b, steps, checking, first + shortcuts.no_ranges(shortcut), *regions)
    return last[: len(first)], shortcuts.within(shortcut, last[len(first) :])


def _step_along(scan: OneWayScan, state: Words, *elements: Words) -> tuple[Words, Words, Words]:
    """The states before and after each lane's element, and after all, for lanes along a line."""

    def mixed(a: Words, b: Words, order: Sequence[int]) -> Words:
        """Words that all lanes share are left as they are, so that they stay out of the loop."""
        return tuple(
            x if x.op == y.op == "constant" or x in state else shuffled(x, y, order)
            for x, y in zip(a, b, strict=True)
        )

    start = _start(scan)
    own = scan.step(start, *elements)
    # Sklansky's scan: the upper half of each group of lanes joins the end of its lower half.
    for half in (1 << bit for bit in range(WIDTH.bit_length() - 1)):
        ends = [k // half * half - 1 if k & half else WIDTH + k for k in range(WIDTH)]
        own = scan.join(mixed(own, start, ends), own)
    after = scan.join(state, own)
    before = mixed(after, state, [WIDTH, *range(WIDTH - 1)])
    return before, after, scan.join(state, mixed(own, own, [WIDTH - 1] * WIDTH))


def _advance(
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
    ranges = ranges_along or _ranges(b, shortcut, steps, inputs)
    return if_all(
        b,
        shortcuts.within(shortcut, ranges) & shortcut.admits(state),
        state,
        lambda: shortcut.leave(run(shortcut.scan, shortcut.enter(state))),
        lambda: run(whole, state),
    )


def _retreat(
    b: Builder, scans: TwoWayScan, steps: Int, before: Words, after: Words, *arrays: Region
) -> Words:
    """Retrace a stretch from the state `before` it, and return over it from the state `after`."""
    (x, y, out), prune = arrays, _pruner(scans.after)
    room = b.stack(CAPACITY * SLOT * len(before))

    def passes(way: TwoWayScan, first: Words) -> tuple[Step, Region, Callable[[Words], Words]]:
        """The step forward, where it leaves each state, and the whole way back."""
        probe = way.before.step(first, words_of(x.kind))
        changes = [old is not new for old, new in zip(first, probe, strict=True)]
        passed = records((FLOAT64,) * sum(changes), room)

        def forward(state: Words, element: Words, *_: Words) -> list[Words]:
            return [way.before.step(state, element), tuple(itertools.compress(state, changes))]

        def backward(state: Words, kept: Words, *elements: Words) -> list[Words]:
            words = iter(kept)
            met = tuple(next(words) if changes[k] else word for k, word in enumerate(first))
            return [prune(state, way.after.step(state, *elements)), way.meet(met, state, *elements)]

        *inputs, results = (each.reversed(steps) for each in (passed, x, y, out))
        return forward, passed, lambda last: fold(b, steps, backward, last, inputs, [results])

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


class _Lines(NamedTuple):
    """A block of lines, with the lanes across them."""

    b: KernelBuilder
    plan: Plan
    block: Block

    def region(self, array: Array, way: int = 1) -> Region:
        """`way` is the direction in which the stretches follow each other."""
        apart, (_, stride, stretch, *_) = self.block.strides[0], self.plan
        ahead = stretch * stride * (2 * way)
        return array.region(self.block.offsets[0], apart, WIDTH * apart, stride, ahead)

    @contextmanager
    def _each_carry(self, carries: Array, reads: bool) -> Iterator[tuple[Register, Region]]:
        (b, _, block), apart = self, self.block.strides[1]
        with b.loop(block.vectors) as vector:
            own = [carries.region(block.offsets[1], apart, WIDTH * apart, 0).at(vector)]
            window = Window(1, 1, block.lanes, 1)
            with consecutive(b, window, *((own, []) if reads else ([], own))) as (source, target):
                yield vector, [*source, *target][0]

    def begin(self, scan: OneWayScan, states: Region, carries: Array | None) -> None:
        b = self.b
        with b.loop(self.block.vectors) as vector:
            store(b, states.at(vector), _start(scan))
        if carries:
            with (
                b.when(b.register(self.plan.has_carries) > 0),
                self._each_carry(carries, True) as (vector, carry),
            ):
                store(b, states.at(vector), load(b, carry))

    def end(self, states: Region, carries: Array) -> None:
        with self._each_carry(carries, False) as (vector, carry):
            store(self.b, carry, load(self.b, states.at(vector)))

    @contextmanager
    def each_vector(
        self, row: Register, inputs: Sequence[Region], outputs: Sequence[Region] = ()
    ) -> Iterator[tuple[Register, Int, list[Region], list[Region]]]:
        """Of the stretch that starts at `row`: its number, its steps, its inputs and outputs."""
        b, plan, block = self
        b.stop_if_cancelled()
        steps = b.min(plan.stretch, row * -1 + plan.n)
        with b.loop(block.vectors, plan.group) as first:
            window = Window(b.min(plan.group, block.vectors - first), steps, block.lanes)
            moved = ([each.at(first, row) for each in regions] for regions in (inputs, outputs))
            with consecutive(b, window, *moved) as staged, b.loop(window.vectors) as vector:
                sources, targets = ([each.at(vector) for each in regions] for regions in staged)
                yield first + vector, steps, sources, targets


def write_across(recipe: Recipe, result: Result) -> KernelBuilder:
    b, scan = KernelBuilder(), recipe()
    inputs = [b.read_array(dtype) for dtype in scan.inputs]
    outputs = [] if result == "state" else [b.read_array(scan.out)]
    carries, plan = b.read_array(carry_dtype(scan)), b.read(Plan)
    states = records(_record(scan), b.stack(MOST_VECTORS * SLOT * len(scan.start)))
    with b.streaming() as streams, b.each_block(2) as block:
        lines = _Lines(b, plan, block)
        written = [lines.region(array)._replace(streams=streams) for array in outputs]
        regions = list(map(lines.region, inputs)), written
        lines.begin(scan, states, carries if outputs else None)
        with (
            b.loop(plan.n, plan.stretch) as row,
            lines.each_vector(row, *regions) as (vector, steps, sources, targets),
        ):
            state = load(b, states.at(vector))
            store(b, states.at(vector), _advance(b, scan, result, steps, state, sources, targets))
        if not outputs:
            lines.end(states, carries)
    return b


def write_along(recipe: Recipe, result: Result) -> KernelBuilder:
    """For contiguous lines, which it takes one at a time with the lanes along them."""
    b, scan = KernelBuilder(), recipe()
    arrays = [b.read_array(dtype) for dtype in (*scan.inputs, scan.out)]
    n, shortcut = b.read(Plan).n, scan.shortcut
    assert shortcut
    state = records(_record(scan), b.stack(SLOT * len(scan.start)))

    def advance(steps: Int, inputs: list[Region], outputs: list[Region]) -> None:
        """One look at the elements tells how many steps the shortcut may take at a time."""
        ranges = _ranges(b, shortcut, steps, inputs)
        (wide,) = emit(b, (~shortcuts.within(shortcut, ranges, _MILDER),))
        stretch = b.select(any_lane(b, wide), _STRETCH_ALONG, _MILDER * _STRETCH_ALONG)
        with b.loop(steps, stretch) as row:
            sources, targets = ([x.at(step=row) for x in each] for each in (inputs, outputs))
            count, first = b.min(stretch, b.register(steps) - row), load(b, state)
            store(b, state, _advance(b, scan, result, count, first, sources, targets, ranges))

    with b.streaming() as streams, b.each_block(1) as block:
        store(b, state, _start(scan))
        position, end = Variable(b, block.offsets[0]), block.offsets[0] + n
        with b.repeat(lambda: position.get() < end):
            b.stop_if_cancelled()
            at = position.get()
            steps = b.select(end - at < WIDTH, 1, b.min((end - at) // WIDTH, _STEPS_ALONG))
            window = Window(1, steps, b.min(end - at, WIDTH), 1)
            position.set(at + steps * window.lanes)
            *inputs, out = (each.region(at, 1, 0, WIDTH)._replace(ahead=AHEAD) for each in arrays)
            with (
                consecutive(b, window, inputs, [out._replace(streams=streams)]) as staged,
                b.loop(steps, _MILDER * _STRETCH_ALONG) as row,
            ):
                moved = ([each.at(step=row) for each in regions] for regions in staged)
                advance(b.min(_MILDER * _STRETCH_ALONG, steps - row), *moved)
    return b


def write_two_way(recipe: Recipe) -> KernelBuilder:
    """Go forward, keeping only the state before each span of stretches; redo each on the way back.

    The scratch has those checkpoints, and room for one before each stretch of the current span.
    """
    b, scans = KernelBuilder(), recipe()
    x, y, out = (b.read_array(dtype) for dtype in (*scans.after.inputs, scans.after.out))
    carries = [b.read_array(carry_dtype(scan)) for scan in (scans.before, scans.after)]
    plan = b.read(Plan)
    states = records(_record(scans.after), b.stack(MOST_VECTORS * SLOT * len(scans.after.start)))
    kept = records(_record(scans.before), b.scratch())

    def checkpoint(k: Register, vector: Int) -> Region:
        within = k % plan.span
        slot = b.select(within > 0, within - 1, k // plan.span + plan.span - 1)
        return kept.at(slot * block.vectors + vector)

    def forward() -> None:
        before, after = checkpoint(k, 0), checkpoint(k + 1, 0)
        with lines.each_vector(k * plan.stretch, [lines.region(x)]) as (vector, steps, inputs, _):
            state = load(b, before.at(vector))
            store(b, after.at(vector), _advance(b, scans.before, "state", steps, state, inputs))
        stretch.set(k + 1)

    def backward() -> None:
        before, regions = checkpoint(k, 0), [lines.region(x), lines.region(y, -1)]
        each = lines.each_vector(k * plan.stretch, regions, [lines.region(out, -1)])
        with each as (vector, steps, inputs, outputs):
            ends = load(b, before.at(vector)), load(b, states.at(vector))
            store(b, states.at(vector), _retreat(b, scans, steps, *ends, *inputs, *outputs))
        goal.set(k - 1)
        stretch.set(k - b.select(k % plan.span > 0, 1, plan.span))

    b.read_numbers(1)  # streaming would be slower, with the stretches written from the end
    with b.each_block(2) as block:
        lines = _Lines(b, plan, block)
        lines.begin(scans.before, kept.at((plan.span - 1) * block.vectors), carries[0])
        lines.begin(scans.after, states, carries[1])
        # Go forward from `stretch` to `goal`, which is the next to return over.
        stretch, goal = Variable(b, 0), Variable(b, b.register(plan.n - 1) // plan.stretch)
        with b.repeat(lambda: goal.get() > -1):
            k = stretch.get()
            b.either(k < goal.get(), forward, backward)
    return b
