"""The code of Scan kernels.

Across lines, each lane has its own line. A block of lines advances a stretch at a time, so that
memory is read in order whichever axis is contiguous. If the lines are pieces of longer ones, an
array of carries has each one's state.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from gradwire._core import FLOAT64, DType

from ...formulas.scans import SHORTCUT_STEPS, OneWayScan
from ...ir.kernels import Recipe
from ..llvm.builder import WIDTH, Int, Register, Variable
from . import shortcuts
from .expressions import any_lane, emit
from .map import AHEAD
from .memory import Region, Window, load, records, stack_records, store
from .stretches import Result, advance, find_ranges, record_of, retreat, start_of
from .table import Array, Block, KernelBuilder
from .tiles import consecutive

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
            store(b, states.at(vector), start_of(scan))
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
    states = stack_records(b, record_of(scan), MOST_VECTORS)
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
            store(b, states.at(vector), advance(b, scan, result, steps, state, sources, targets))
        if not outputs:
            lines.end(states, carries)
    return b


def write_along(recipe: Recipe, result: Result) -> KernelBuilder:
    """For contiguous lines, which it takes one at a time with the lanes along them."""
    b, scan = KernelBuilder(), recipe()
    arrays = [b.read_array(dtype) for dtype in (*scan.inputs, scan.out)]
    n, shortcut = b.read(Plan).n, scan.shortcut
    assert shortcut
    state = stack_records(b, record_of(scan))

    def advance_along(steps: Int, inputs: list[Region], outputs: list[Region]) -> None:
        """One look at the elements tells how many steps the shortcut may take at a time."""
        ranges = find_ranges(b, shortcut, steps, inputs)
        (wide,) = emit(b, (~shortcuts.within(shortcut, ranges, _MILDER),))
        stretch = b.select(any_lane(b, wide), _STRETCH_ALONG, _MILDER * _STRETCH_ALONG)
        with b.loop(steps, stretch) as row:
            sources, targets = ([x.at(step=row) for x in each] for each in (inputs, outputs))
            count, first = b.min(stretch, b.register(steps) - row), load(b, state)
            store(b, state, advance(b, scan, result, count, first, sources, targets, ranges))

    with b.streaming() as streams, b.each_block(1) as block:
        store(b, state, start_of(scan))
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
                advance_along(b.min(_MILDER * _STRETCH_ALONG, steps - row), *moved)
    return b


def write_two_way(recipe: Recipe) -> KernelBuilder:
    """Go forward, keeping only the state before each span of stretches; redo each on the way back.

    The scratch has those checkpoints, and room for one before each stretch of the current span.
    """
    b, scans = KernelBuilder(), recipe()
    x, y, out = (b.read_array(dtype) for dtype in (*scans.after.inputs, scans.after.out))
    carries = [b.read_array(carry_dtype(scan)) for scan in (scans.before, scans.after)]
    plan = b.read(Plan)
    states = stack_records(b, record_of(scans.after), MOST_VECTORS)
    kept = records(b, record_of(scans.before), b.scratch())

    def checkpoint(k: Register, vector: Int) -> Region:
        within = k % plan.span
        slot = b.select(within > 0, within - 1, k // plan.span + plan.span - 1)
        return kept.at(slot * block.vectors + vector)

    def forward() -> None:
        before, after = checkpoint(k, 0), checkpoint(k + 1, 0)
        with lines.each_vector(k * plan.stretch, [lines.region(x)]) as (vector, steps, inputs, _):
            state = load(b, before.at(vector))
            store(b, after.at(vector), advance(b, scans.before, "state", steps, state, inputs))
        stretch.set(k + 1)

    def backward() -> None:
        before, regions = checkpoint(k, 0), [lines.region(x), lines.region(y, -1)]
        each = lines.each_vector(k * plan.stretch, regions, [lines.region(out, -1)])
        with each as (vector, steps, inputs, outputs):
            ends = load(b, before.at(vector)), load(b, states.at(vector))
            store(b, states.at(vector), retreat(b, scans, steps, *ends, *inputs, *outputs))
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
