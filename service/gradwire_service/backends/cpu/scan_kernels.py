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
    beside: Int  # the bytes to prefetch ahead across the lines, or 0 to prefetch along them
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
        (b, plan, block), apart = self, self.block.strides[0]
        region = array.region(block.offsets[0], apart, WIDTH * apart, plan.stride)
        along = region.step * plan.stretch * (2 * way)
        return region._replace(ahead=b.select(b.register(plan.beside) > 0, plan.beside, along))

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
    (n,), shortcut = b.read_numbers(1), scan.shortcut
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
    """Go forward, keeping only the state before each stretch, and redo each on the way back."""
    b, scans = KernelBuilder(), recipe()
    x, y, out = (b.read_array(dtype) for dtype in (*scans.after.inputs, scans.after.out))
    carries = [b.read_array(carry_dtype(scan)) for scan in (scans.before, scans.after)]
    plan = b.read(Plan)
    states = stack_records(b, record_of(scans.after), MOST_VECTORS)
    kept = records(b, record_of(scans.before), b.scratch())

    b.read_numbers(1)  # streaming would be slower, with the stretches written from the end
    with b.each_block(2) as block:
        lines, last = _Lines(b, plan, block), b.register(plan.n - 1) // plan.stretch
        lines.begin(scans.before, kept, carries[0])
        lines.begin(scans.after, states, carries[1])
        with (
            b.when(last > 0),
            b.loop(last) as k,
            lines.each_vector(k * plan.stretch, [lines.region(x)]) as (vector, steps, inputs, _),
        ):
            state = load(b, kept.at(k * block.vectors + vector))
            state = advance(b, scans.before, "state", steps, state, inputs)
            store(b, kept.at((k + 1) * block.vectors + vector), state)
        *sources, target = (lines.region(array, -1) for array in (x, y, out))
        with b.loop(-1, -1, last) as k:
            each = lines.each_vector(k * plan.stretch, sources, [target])
            with each as (vector, steps, inputs, outputs):
                ends = load(b, kept.at(k * block.vectors + vector)), load(b, states.at(vector))
                store(b, states.at(vector), retreat(b, scans, steps, *ends, *inputs, *outputs))
    return b
