"""add_at and max_at, from terms (outer, count, inner) into a table (outer, size, inner).

A block of work is a box of terms. Terms for one place are combined in their order. If the table
is small, they are cut into *pieces* that have a table each. The pieces depend on the shape alone,
so results do not depend on the number of threads.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import numpy as np

from gradwire._core import BOOL, FLOAT64, INT64, UINT64, DType

from ...formulas.elements import Words, convert
from ...formulas.symbolic import Value, where
from ...ir.kernels import Call
from ...ir.views import Axis, View
from .. import Addresses, Launch
from ..llvm import jit
from ..llvm.builder import WIDTH, Int, Register, Variable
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

_TABLE, _TERMS, _INDICES, _FAULT = range(4)  # the kernel's views
_BOX = 1 << 14  # elements
_LEAST_RUN = 64  # elements of a row, that are worth a block of their own
_MOST_PIECES, _MOST_PIECE_TOTALS, _TERMS_FOR_A_TOTAL = 8, 1 << 20, 4


def _larger(x: Value, y: Value) -> Value:
    return where((x > y) | ~x.equals(x), x, y)


# For each routine: how two terms are combined, in a kernel and in NumPy, and the neutral term.
_COMBINE: dict[str, tuple[Callable[[Value, Value], Value], np.ufunc, float]] = {
    "add_at": (lambda x, y: x + y, np.add, 0),
    "max_at": (_larger, np.maximum, -math.inf),
}


class _Row(NamedTuple):
    """What a box has of one position on the outer axis."""

    table: Register  # the address of its first element for the index 0
    terms: Register  # likewise, for the first of all the indices
    first: Register  # of its indices
    end: Register
    width: Register  # along the inner axis


class _IndexBuilder(KernelBuilder):
    def __init__(self, index: DType) -> None:
        super().__init__()
        self.index = index
        self._outer, self._count, self.inner, self._size = self.read_numbers(4)
        self._check, self._wrap = self.read_numbers(2)  # what a negative index is moved up by
        places = (self.read_numbers(2) for _ in range(4))
        self._starts = [self.address_of(buffer) + offset for buffer, offset in places]

    @contextmanager
    def each_row(self, term_bytes: int) -> Iterator[_Row]:
        steps, locate = self.read_numbers(3), self.read_axes(4)
        with self.loop(self.job.end, start=self.job.first) as number:
            self.stop_if_cancelled()
            *starts, piece = locate(number)
            sizes = self._outer, self._count, self.inner
            ends = [self.min(a + b, c) for a, b, c in zip(starts, steps, sizes, strict=True)]
            with self.loop(ends[0], start=starts[0]) as at:
                table = piece + at * self._size * self.inner + starts[2]
                yield _Row(
                    self._starts[_TABLE] + table * 8,
                    self._starts[_TERMS] + (at * self._count * self.inner + starts[2]) * term_bytes,
                    starts[1],
                    ends[1],
                    ends[2] - starts[2],
                )

    def index_address(self, k: Int) -> Register:
        return self._starts[_INDICES] + self.register(k) * self.index.itemsize

    def unchecked(self, k: Int) -> Register:
        """Index number k."""
        index = self.load(scalar_type(self.index), self.index_address(k))
        if self.index.itemsize == 8:
            return index
        return self.cast("sext" if self.index.kind == "i" else "zext", index, "i64")

    def place(self, k: Int) -> Register:
        """Where index number k points. If that is outside the axis, the kernel ends."""
        index = self.unchecked(k)
        place = Variable(self, index)
        with self.when(self.is_below(index, self._size).equals(0), rare=True):
            moved = self.select(index < 0, index + self._wrap, index)
            place.set(moved if self.index.kind == "i" else index)
            outside = self.is_below(place.get(), self._size).equals(0)
            with self.when(outside):
                report_fault(self, self._starts[_FAULT], self._check, index)
            self.return_if(outside)
        return place.get()

    def any_outside(self, ids: Value) -> Register:
        """Whether a vector of indices has one that is negative or too large."""
        (size,) = bind(self, symbols([UINT64]), [broadcast(self, self._size)])
        return any_lane(self, *emit(self, (ids.astype(INT64).view(UINT64) >= size,)))


def _write_combine(name: str, dtype: DType, index: DType, has_rows: bool) -> KernelBuilder:
    b, size = _IndexBuilder(index), dtype.itemsize

    def combine(x: Words, y: Words) -> Words:
        return (_COMBINE[name][0](*x, *y),)

    def terms(address: Int) -> Words:
        return convert(dtype, FLOAT64, load(b, Region(dtype, address)))

    def update(address: Int, term: Words) -> None:
        total = Region(FLOAT64, address)
        store(b, total, combine(load(b, total), term))

    def whole_row(k: Register) -> None:
        """Its end takes ever narrower vectors: masked stores are slow without AVX-512."""
        target, source = row.table + b.place(k) * (b.inner * 8), row.terms + k * (b.inner * size)
        with b.when(row.width > WIDTH - 1), b.loop(row.width & -WIDTH, WIDTH) as at:
            update(target + at * 8, terms(source + at * size))
        for b.lanes in 4, 2, 1:
            at = row.width & -2 * b.lanes
            offset, source_offset = at * 8, at * size
            with b.when((row.width & b.lanes) > 0):
                update(target + offset, terms(source + source_offset))
        b.lanes = WIDTH

    def one_by_one(first: Register, end: Register) -> None:
        with b.one_lane(), b.loop(end, start=first) as k:
            update(row.table + b.place(k) * 8, terms(row.terms + k * size))

    def as_one(k: Register) -> None:
        (merged,) = emit(b, merge_lanes(combine, terms(row.terms + k * size), WIDTH))
        with b.one_lane():
            term = bind(b, symbols([FLOAT64]), [shuffle(b, merged, merged, [0])])
            update(row.table + b.unchecked(k) * 8, term)

    def scattered(k: Register) -> None:
        """Most vectors of bools are all false."""
        is_true = terms(row.terms + k * size)[0] > 0 if dtype == BOOL and name == "add_at" else None
        matters = nullcontext() if is_true is None else b.when(any_lane(b, *emit(b, (is_true,))))
        with matters, b.one_lane():
            for each in (k + lane for lane in range(WIDTH)):
                update(row.table + b.unchecked(each) * 8, terms(row.terms + each * size))

    def vector(k: Register) -> None:
        """Sorted segments repeat an index, and each update would have to wait for the last."""
        (ids,) = load(b, Region(index, b.index_address(k)))
        differ = any_lane(b, *emit(b, (~ids.equals(shuffled(ids, ids, [0] * WIDTH)),)))
        b.either(
            b.any_outside(ids),
            lambda: one_by_one(k, k + WIDTH),
            lambda: b.either(differ, lambda: scattered(k), lambda: as_one(k)),
            rare=True,
        )

    with b.each_row(size) as row, b.loop(row.end, 1 if has_rows else WIDTH, row.first) as k:
        b.stop_if_cancelled()
        if has_rows:
            whole_row(k)
        else:
            is_last = k + WIDTH > row.end
            b.either(is_last, lambda: one_by_one(k, row.end), lambda: vector(k), rare=True)
    return b


def _pieces(totals: int, terms: int) -> int:
    most = min(terms // GRAIN, terms // (_TERMS_FOR_A_TOTAL * totals), _MOST_PIECE_TOTALS // totals)
    return 1 << max(min(most, _MOST_PIECES).bit_length() - 1, 0)


def prepare(threads: Threads, kernel: Call) -> Launch:
    (terms, indices, fault), (out,), options = kernel.inputs, kernel.outputs, dict(kernel.options)
    (outer, count, inner), size = terms.shape, out.shape[1]
    code = jit.load(_write_combine, kernel.name, terms.dtype, indices.dtype, inner > 1)
    pieces = _pieces(max(out.size, 1), terms.size)
    width = min(max(divide_up(inner, threads.count), _LEAST_RUN), inner, _BOX)
    length = divide_up(count, pieces)
    height = max(_BOX // (length * width), 1)
    boxes = [
        Axis(divide_up(outer, height), (height, 0, 0, 0)),
        Axis(divide_up(count, length), (0, length, 0, out.size * (pieces > 1))),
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
    tables = View.of(len(given), FLOAT64, (pieces, *out.shape))
    _, ufunc, neutral = _COMBINE[kernel.name]

    def clear(addresses: Addresses) -> None:
        array_at(addresses, tables).fill(neutral)

    def merge(addresses: Addresses) -> None:
        with np.errstate(all="ignore"):
            ufunc.reduce(array_at(addresses, tables), out=array_at(addresses, result))

    return in_sequence(given, [tables.nbytes], [clear, launch_on([tables, *views]), merge])
