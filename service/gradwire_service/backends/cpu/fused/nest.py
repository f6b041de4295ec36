"""The loops that walk one stage's views."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

from ....formulas.composition import symbols_of
from ....formulas.elements import ADDRESS, Words
from ....formulas.symbolic import Value, leaves
from ....ir.views import Axis
from ...llvm.builder import Register, Variable
from ..expressions import bind, emit, symbols
from ..table import divide_up
from . import access
from .blocking import LOCAL, Nest
from .builder import SHORT, FusedBuilder
from .joins import defer_joins

_PAGE, _STEPS_AHEAD = 4096, 16


class Cursor(NamedTuple):
    """A place in a stage's loops."""

    addresses: list[Register]  # of each view, and then the row within the block
    elements: dict[int, Words]  # of the inputs that the further loops do not move
    before: Register  # how many lines, or steps of this line, have come before
    fresh: Register | None = None  # a mask of the lanes that no earlier vector has had


class State:
    """Words that loops change."""

    def __init__(self, b: FusedBuilder, initial: Words) -> None:
        self._b, self._dtypes = b, [word.dtype for word in initial]
        self._variables = [Variable(b, each) for each in emit(b, initial)]

    def get(self) -> Words:
        return bind(self._b, symbols(self._dtypes), [each.get() for each in self._variables])

    def update(self, step: Callable[[Words], Words], mask: Register | None = None) -> None:
        b, before = self._b, self.get()
        after = tuple(step(before))
        for variable, old, new in zip(
            self._variables, emit(b, before), emit(b, after), strict=True
        ):
            if new is not old:
                variable.set(new if mask is None else b.select(mask, new, old))


class Walk:
    """The loops of one stage. Each input is loaded outside the loops that do not move it."""

    def __init__(self, b: FusedBuilder, nest: Nest) -> None:
        self._b, self.nest, stage = b, nest, nest.stage
        self._inputs, self._views = stage.inputs, (*stage.inputs, *stage.outputs)
        self._axes = [*nest.outer, *nest.inner]
        self._vector_axis = len(self._axes if nest.along else nest.outer) - 1
        self._strides = self._axes[self._vector_axis].strides
        self._function = stage.recipe()
        self._fetched: set[int] = set()

    def _pitch(self, depth: int) -> int:
        if depth == self._vector_axis:
            return self._b.lanes
        return self.nest.window if depth == len(self.nest.outer) - 1 else 1

    def _trips(self, depth: int) -> int:
        return divide_up(self._axes[depth].size, self._pitch(depth))

    def _load(self, at: Cursor, depth: int) -> Cursor:
        b, elements = self._b, dict(at.elements)
        later = [self._axes[k] for k in range(depth, len(self._axes)) if self._trips(k) > 1]
        for k, view in enumerate(self._inputs):
            if k in elements or any(axis.strides[k] for axis in later):
                continue
            load = access.load if later else access.load_later
            elements[k] = load(b, view.dtype, at.addresses[k], self._strides[k])
            self._fetch_ahead(at, k)
        return at._replace(elements=elements)

    def _fetch_ahead(self, at: Cursor, k: int) -> None:
        b, view = self._b, self._views[k]
        moves = view.buffer != LOCAL and view.strides[0] and self._strides[k] == 1
        if moves and k not in self._fetched and view.dtype is not ADDRESS:
            self._fetched.add(k)
            size, step = view.dtype.itemsize, self._axes[-1].strides[k]
            if abs(step) * size >= _PAGE:  # down a column, which the processor does not foresee
                ahead = b.number(step) * (_STEPS_AHEAD * size)
            else:
                ahead = b.number(view.strides[0]) * (b.block_rows * size)
            access.prefetch(b, at.addresses[k] + ahead, b.lanes * size)

    def _moved(self, at: Cursor, axis: Axis, index: Register) -> list[Register]:
        b, sizes = self._b, [*(view.dtype.itemsize for view in self._views), 1]
        scales = [b.block_rows if view.buffer == LOCAL else 1 for view in self._views] + [1]
        return [
            address + index * (b.number(stride, SHORT * scale) * size) if stride else address
            for address, stride, size, scale in zip(
                at.addresses, axis.strides, sizes, scales, strict=True
            )
        ]

    def _each(self, at: Cursor, depths: range, step: Callable[[Cursor], None], loads: bool) -> None:
        b, depth = self._b, depths.start
        at = self._load(at, depth) if loads else at
        if not depths:
            return step(at)
        if self._trips(depth) == 1:
            return self._each(at, range(depth + 1, depths.stop), step, loads)
        axis, lanes = self._axes[depth], self._pitch(depth)
        most = SHORT * b.block_rows
        with b.vectors(axis.size, lanes, most if not axis.size % b.block_rows else SHORT) as (
            index,
            nominal,
        ):
            count = at.before * b.number(self._trips(depth)) + nominal // lanes
            inside = Cursor(self._moved(at, axis, index), at.elements, count)
            return self._each(inside, range(depth + 1, depths.stop), step, loads)

    def each_line(self, step: Callable[[Cursor], None], *, loads: bool = True) -> None:
        b = self._b
        start = Cursor([*map(b.start_of, self._views), b.register(0)], {}, b.register(0))
        self._each(start, range(len(self.nest.outer)), step, loads)

    def each_step(
        self, line: Cursor, step: Callable[[Cursor], None], *, loads: bool = True
    ) -> None:
        depths = range(len(self.nest.outer), len(self._axes))
        self._each(line._replace(before=self._b.register(0)), depths, step, loads)

    def each_run(
        self, line: Cursor, take: Callable[[list[Cursor]], None], length: int, *, loads: bool = True
    ) -> None:
        """A sum's steps, `length` at a time and with no mask, unless that is 0.

        Those that are left over come one by one, and then `fresh` is what the sum has not had yet.
        So do all the steps of a block that repeats rows, if the sum crosses them.
        """
        b, last = self._b, len(self._axes) - 1
        axis, lanes = self._axes[last], b.lanes if self.nest.along else 1
        length = min(length, axis.size // lanes)
        most = SHORT if axis.size % b.block_rows else SHORT * b.block_rows
        may_repeat = self.nest.stage.crosses_rows and b.block_rows > 1
        is_even = length and axis.size <= most and not axis.size % (length * lanes)

        def step_at(at: Cursor, index: Register, nominal: Register, fetched: set[int]) -> Cursor:
            self._fetched = set(fetched)
            count = at.before * b.number(self._trips(last)) + nominal // lanes
            found = Cursor(self._moved(at, axis, index), at.elements, count)
            return self._load(found, last + 1) if loads else found

        def single_step(at: Cursor, nominal: Register, size: Register, fetched: set[int]) -> Cursor:
            index = b.min(nominal, size - lanes) if axis.size % lanes else nominal
            found = step_at(at, index, nominal, fetched)
            fresh = b.lanes_from(nominal - index) if axis.size % lanes else None
            if may_repeat:
                new_rows = b.lanes_from(b.repeated_rows - found.addresses[-1], self._strides[-1])
                fresh = new_rows if fresh is None else fresh & new_rows
            return found._replace(fresh=fresh)

        def along_last_axis(at: Cursor) -> None:
            size, fetched, pitch = b.number(axis.size, most), self._fetched, length * lanes
            whole = b.number(axis.size // pitch * pitch if length else 0, most)
            whole = b.select(b.repeated_rows > 0, 0, whole) if may_repeat else whole
            if length:
                with b.when(whole > 0) if may_repeat else nullcontext():
                    once = (
                        nullcontext(b.register(0)) if axis.size == pitch else b.loop(whole, pitch)
                    )
                    with once as first:
                        places = (first + k * lanes for k in range(length))
                        take([step_at(at, place, place, fetched) for place in places])
            if may_repeat or not is_even:
                with b.when(whole < size), b.loop(size, lanes, whole) as nominal:
                    take([single_step(at, nominal, size, fetched)])

        start = line._replace(before=b.register(0))
        self._each(start, range(len(self.nest.outer), last), along_last_axis, loads)

    def step_of(self, line: Cursor, step: Register, *, loads: bool = True) -> Cursor:
        """One place on a line that has a single axis, and whose vectors lie across it."""
        at = Cursor(self._moved(line, self._axes[-1], step), line.elements, step)
        return self._load(at, len(self._axes)) if loads else at

    def values(self, at: Cursor) -> tuple[tuple[Value, ...], ...]:
        """What the stage's recipe gives. One may be used only if its inputs have been loaded."""
        given = (
            at.elements.get(k) or symbols_of(view.dtype) for k, view in enumerate(self._inputs)
        )
        found = tuple(self._function(*given))
        defer_joins(self._b, tuple(leaves(found)))
        return found

    def store(self, at: Cursor, *results: Words) -> None:
        for k, words in enumerate(results, len(self._inputs)):
            if self._views[k].dtype is ADDRESS:  # the formula does its own storing
                emit(self._b, words)
                continue
            access.store(self._b, words, at.addresses[k], self._strides[k])
            if at.elements:
                self._fetch_ahead(at, k)
