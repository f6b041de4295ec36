"""add_at and max_at, from terms (outer, count, inner) into a table (outer, size, inner).

A block of work is a box of terms. Terms for one place are combined in their order. If the table
is small, they are cut into *pieces* that have a table each. The pieces depend on the shape alone,
so results do not depend on the number of threads.
"""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

from gradwire._core import BOOL, FLOAT64, INT64, UINT64, DType

from ...formulas.elements import Words, convert
from ...formulas.symbolic import Value, where
from ...ir.kernels import Call, tables_of
from ...ir.views import Axis, View
from .. import Addresses, Launch
from ..llvm import jit
from ..llvm.builder import WIDTH, Register, Variable
from .expressions import (
    any_lane,
    bind,
    broadcast,
    emit,
    merge_lanes,
    report_fault,
    scalar_type,
    shuffle,
    shuffled,
    symbols,
)
from .library import array_at
from .memory import Region, load, store
from .table import KernelBuilder, divide_up, pack, pack_axes
from .threads import GRAIN, Threads, in_sequence, renumbered

_BOX, _MERGED = 1 << 14, 1 << 12  # elements
_TABLES = 4  # their buffer follows those of the four views
_LEAST_RUN = 64  # elements of a row, that are worth a block of their own
_MOST_PIECES, _MOST_PIECE_TOTALS, _TERMS_FOR_A_TOTAL = 8, 1 << 20, 4


def _larger(x: Value, y: Value) -> Value:
    return where((x > y) | ~x.equals(x), x, y)


# For each routine: how two terms are combined, and the neutral term.
_COMBINE: dict[str, tuple[Callable[[Value, Value], Value], float]] = {
    "add_at": (lambda x, y: x + y, 0),
    "max_at": (_larger, -math.inf),
}


@dataclass
class Scatter:
    """Writes the loops that combine terms into a table. Its registers are addresses and sizes."""

    b: KernelBuilder
    name: str
    dtype: DType  # of the terms
    index: DType
    indices: Register
    size: Register  # of the axis that is indexed
    wrap: Register  # what a negative index is moved up by
    fault: Register
    check: Register

    def _unchecked(self, k: Register, lane: int = 0) -> Register:
        """Index number k + lane."""
        size = self.index.itemsize
        index = self.b.load(scalar_type(self.index), self.indices + k * size + lane * size)
        if size == 8:
            return index
        return self.b.cast("sext" if self.index.kind == "i" else "zext", index, "i64")

    def _place(self, k: Register) -> Register:
        """Where index number k points. If that is outside the axis, the kernel ends."""
        b, index = self.b, self._unchecked(k)
        place = Variable(b, index)
        with b.when(b.is_below(index, self.size).equals(0), rare=True):
            if self.index.kind == "i":
                place.set(b.select(index < 0, index + self.wrap, index))
            outside = b.is_below(place.get(), self.size).equals(0)
            with b.when(outside):
                report_fault(b, self.fault, self.check, index)
            b.return_if(outside)
        return place.get()

    def _combine(self, x: Words, y: Words) -> Words:
        return (_COMBINE[self.name][0](*x, *y),)

    def _update(self, address: Register, term: Words) -> None:
        total = Region(FLOAT64, address)
        store(self.b, total, self._combine(load(self.b, total), term))

    def row(
        self,
        table: Register,
        pitch: Register,
        width: Register,
        k: Register,
        terms: Callable[[Register], Words],
    ) -> None:
        """The row for index number k. `terms` loads a vector of it from some column on.

        Its end takes ever narrower vectors, since masked stores are slow without AVX-512.
        """
        b, target = self.b, table + self._place(k) * (pitch * 8)
        with b.when(width > WIDTH - 1), b.loop(width & -WIDTH, WIDTH) as at:
            self._update(target + at * 8, convert(self.dtype, FLOAT64, terms(at)))
        for b.lanes in 4, 2, 1:
            at = width & -2 * b.lanes
            address = target + at * 8
            with b.when((width & b.lanes) > 0):
                self._update(address, convert(self.dtype, FLOAT64, terms(at)))
        b.lanes = WIDTH

    def elements(self, table: Register, terms: Register, k: Register, end: Register) -> None:
        """One for each of a vector of indices from number k on, or as many as come before `end`."""
        b = self.b

        def found(at: Register, lane: int = 0) -> Words:
            size = self.dtype.itemsize
            words = load(b, Region(self.dtype, terms + at * size + lane * size))
            return convert(self.dtype, FLOAT64, words)

        def with_checks() -> None:
            with b.one_lane(), b.loop(b.min(k + WIDTH, end), start=k) as at:
                self._update(table + self._place(at) * 8, found(at))

        def as_one() -> None:
            """Sorted segments repeat an index, and each update would have to wait for the last."""
            (merged,) = emit(b, merge_lanes(self._combine, found(k), WIDTH))
            with b.one_lane():
                term = bind(b, symbols([FLOAT64]), [shuffle(b, merged, merged, [0])])
                self._update(table + self._unchecked(k) * 8, term)

        def scattered() -> None:
            """Most vectors of bools are all false."""
            counts = self.dtype == BOOL and self.name == "add_at"
            matters = b.when(any_lane(b, *emit(b, (found(k)[0] > 0,)))) if counts else nullcontext()
            with matters, b.one_lane():
                for lane in range(WIDTH):
                    self._update(table + self._unchecked(k, lane) * 8, found(k, lane))

        # A vector that would reach past the end counts as outside.
        outside, differ = Variable(b, k + WIDTH > end), Variable(b, k + WIDTH > end)
        with b.when(outside.get().equals(0)):
            (ids,) = load(b, Region(self.index, self.indices + k * self.index.itemsize))
            (size,) = bind(b, symbols([UINT64]), [broadcast(b, self.size)])
            outside.set(any_lane(b, *emit(b, (ids.astype(INT64).view(UINT64) >= size,))))
            differ.set(any_lane(b, *emit(b, (~ids.equals(shuffled(ids, ids, [0] * WIDTH)),))))
        b.either(
            outside.get(), with_checks, lambda: b.either(differ.get(), scattered, as_one), rare=True
        )


def _write(name: str, dtype: DType, index: DType, has_rows: bool) -> KernelBuilder:
    b = KernelBuilder()
    outer, count, inner, size, check, wrap = b.read_numbers(6)
    places = (b.read_numbers(2) for _ in range(4))
    out, x, indices, fault = (b.address_of(buffer) + offset for buffer, offset in places)
    scatter = Scatter(b, name, dtype, index, indices, size, wrap, fault, check)
    steps, locate = b.read_numbers(3), b.read_axes(4)
    with b.loop(b.job.end, start=b.job.first) as number:
        *starts, piece = locate(number)
        bounds = zip(starts, steps, (outer, count, inner), strict=True)
        ends = [b.min(start + step, end) for start, step, end in bounds]
        with b.loop(ends[0], start=starts[0]) as at:
            table = out + (piece + at * size * inner + starts[2]) * 8
            terms = x + (at * count * inner + starts[2]) * dtype.itemsize
            with b.loop(ends[1], 1 if has_rows else WIDTH, starts[1]) as k:
                b.stop_if_cancelled()
                row = Region(dtype, terms + k * (inner * dtype.itemsize), step=dtype.itemsize)
                if has_rows:
                    width = ends[2] - starts[2]
                    scatter.row(table, inner, width, k, lambda first: load(b, row.at(step=first)))
                else:
                    scatter.elements(table, terms, k, ends[1])
    return b


def _write_merge(name: str, lanes: int) -> KernelBuilder:
    b = KernelBuilder(lanes)
    pieces, pitch, size = b.read_numbers(3)
    places = (b.read_numbers(2) for _ in range(2))
    tables, out = (b.address_of(buffer) + offset for buffer, offset in places)
    with b.loop(b.min(b.job.end * _MERGED, size), lanes, b.job.first * _MERGED) as nominal:
        at = b.min(nominal, size - lanes) * 8
        total = Variable(b, *emit(b, load(b, Region(FLOAT64, tables + at))))
        with b.loop(pieces, start=1) as piece:
            (old,) = bind(b, symbols([FLOAT64]), [total.get()])
            (part,) = load(b, Region(FLOAT64, tables + at + piece * pitch * 8))
            total.set(*emit(b, (_COMBINE[name][0](old, part),)))
        b.store(total.get(), out + at)
    return b


def _merge(threads: Threads, name: str, tables: View, out: View) -> Launch:
    """Combine the pieces' tables, in order."""
    code = jit.load(_write_merge, name, WIDTH if out.size >= WIDTH else 1)
    places = tables.buffer, tables.offset, out.buffer, out.offset
    table = pack(tables.shape[0], tables.strides[0], out.size, *places)
    return threads.launch(code, table, divide_up(out.size, _MERGED), tables.size)


def _pieces(totals: int, terms: int) -> int:
    most = min(terms // GRAIN, terms // (_TERMS_FOR_A_TOTAL * totals), _MOST_PIECE_TOTALS // totals)
    return 1 << max(min(most, _MOST_PIECES).bit_length() - 1, 0)


def prepare(threads: Threads, kernel: Call) -> Launch:
    (terms, indices, fault), (out,), options = kernel.inputs, kernel.outputs, dict(kernel.options)
    (outer, count, inner), size = terms.shape, out.shape[1]
    if tables := options.get("tables"):  # a Fused kernel has filled them
        tables = tables._replace(buffer=terms.buffer, offset=terms.offset + tables.offset)
        return _merge(threads, kernel.name, tables, out)
    code = jit.load(_write, kernel.name, terms.dtype, indices.dtype, inner > 1)
    pieces = _pieces(max(out.size, 1), terms.size)
    tables = tables_of(_TABLES, pieces, out)
    width = min(max(divide_up(inner, threads.count), _LEAST_RUN), inner, _BOX)
    length = divide_up(count, pieces)
    height = max(_BOX // (length * width), 1)
    boxes = [
        Axis(divide_up(outer, height), (height, 0, 0, 0)),
        Axis(divide_up(count, length), (0, length, 0, tables.strides[0] * (pieces > 1))),
        Axis(divide_up(inner, width), (0, 0, width, 0)),
    ]

    def launch_on(views: list[View]) -> Launch:
        sizes = outer, count, inner, size, options["check"], size * options["counts_from_end"]
        places = (number for view in views for number in (view.buffer, view.offset))
        table = pack(*sizes, *places, height, length, width) + pack_axes(boxes)
        return threads.launch(code, table, math.prod(axis.size for axis in boxes), terms.size)

    if pieces == 1:
        return launch_on([out, terms, indices, fault])
    *views, result = renumbered(given := [terms, indices, fault, out])

    def clear(addresses: Addresses) -> None:
        array_at(addresses, tables).fill(_COMBINE[kernel.name][1])

    merge = _merge(threads, kernel.name, tables, result)
    return in_sequence(
        given, [8 * pieces * tables.strides[0]], [clear, launch_on([tables, *views]), merge]
    )
