"""add_at and max_at, from terms (outer, count, inner) into a table (outer, size, inner).

A block of work is a box of terms. Terms for one place are combined in their order. If the table
is small, they are cut into *pieces* that have a table each. The pieces depend on the shape alone,
so results do not depend on the number of threads.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from gradwire._core import BOOL, FLOAT64, DType

from ...formulas.elements import Words, convert
from ...formulas.symbolic import Value, where
from ...ir.kernels import Call
from ...ir.views import Axis, View
from .. import Addresses, Launch
from ..llvm import jit
from ..llvm.builder import WIDTH, Int, Register
from .expressions import (
    any_lane,
    bind,
    broadcast,
    emit,
    first_lanes,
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

    def place(self, k: Int) -> Register:
        """Where index number k points. If that is outside the axis, the kernel ends."""
        index = self.load(scalar_type(self.index), self.index_address(k))
        signed = self.index.kind == "i"
        if self.index.itemsize < 8:
            index = self.cast("sext" if signed else "zext", index, "i64")
        place = self.select(index < 0, index + self._wrap, index) if signed else index
        outside = self.compute("i1", "icmp uge {}, {.name}", place, self._size)
        with self.when(outside, rare=True):
            report_fault(self, self._starts[_FAULT], self._check, index)
        self.return_if(outside)
        return place

    def gather(self, table: Register, k: Int) -> tuple[Value, Words]:
        """For a vector of indices: which are negative or too large, and the others' totals."""
        (ids,) = load(self, Region(self.index, self.index_address(k)))
        (places,) = emit(self, (ids.astype(np.int64),))
        inside = self.compute(
            "<8 x i1>", "icmp ult {}, {.name}", places, broadcast(self, self._size)
        )
        pointers = self.compute(
            "<8 x ptr>", "getelementptr double, {}, {}", self.pointer(table), places
        )
        operands = (
            pointers,
            self.literal("i32", "1"),
            inside,
            self.literal("<8 x double>", "zeroinitializer"),
        )
        old = self.call("<8 x double>", "llvm.masked.gather.v8f64.v8p0", *operands, pure=False)
        return ~bind(self, symbols([BOOL]), [inside])[0], bind(self, symbols([FLOAT64]), [old])


def _write_combine(name: str, dtype: DType, index: DType, has_rows: bool) -> KernelBuilder:
    b, size = _IndexBuilder(index), dtype.itemsize

    def combine(x: Words, y: Words) -> Words:
        return (_COMBINE[name][0](*x, *y),)

    def terms(address: Int, mask: Register | None = None) -> Words:
        return convert(dtype, FLOAT64, load(b, Region(dtype, address), mask=mask))

    def update(address: Int, term: Words, mask: Register | None = None) -> None:
        total = Region(FLOAT64, address)
        store(b, total, combine(load(b, total, mask=mask), term), mask)

    def whole_row(k: Register) -> None:
        target, source = row.table + b.place(k) * b.inner * 8, row.terms + k * b.inner * size
        with b.loop(row.width, WIDTH) as at:
            mask = first_lanes(b, row.width - at)
            update(target + at * 8, terms(source + at * size, mask), mask)

    def one_by_one(first: Register, end: Register) -> None:
        with b.one_lane(), b.loop(end, start=first) as k:
            update(row.table + b.place(k) * 8, terms(row.terms + k * size))

    def as_one(k: Register) -> None:
        (merged,) = emit(b, merge_lanes(combine, terms(row.terms + k * size), WIDTH))
        with b.one_lane():
            term = bind(b, symbols([FLOAT64]), [shuffle(b, merged, merged, [0])])
            update(row.table + b.place(k) * 8, term)

    def scattered(k: Register) -> None:
        """Most vectors of bools are all false, and most terms are not a new maximum."""
        if name == "add_at" and dtype != BOOL:
            return one_by_one(k, k + WIDTH)
        (found,), (outside, (old,)) = terms(row.terms + k * size), b.gather(row.table, k)
        (changes,) = emit(b, (outside | ~(found <= old if name == "max_at" else found.equals(0)),))
        with b.when(any_lane(b, changes)):
            return one_by_one(k, k + WIDTH)

    def vector(k: Register) -> None:
        """Sorted segments repeat an index, and each update would have to wait for the last."""
        (ids,) = load(b, Region(index, b.index_address(k)))
        (differ,) = emit(b, (~ids.equals(shuffled(ids, ids, [0] * WIDTH)),))
        b.either(any_lane(b, differ), lambda: scattered(k), lambda: as_one(k))

    with b.each_row(size) as row, b.loop(row.end, 1 if has_rows else WIDTH, row.first) as k:
        b.stop_if_cancelled()
        if has_rows:
            whole_row(k)
        else:
            b.either(k + WIDTH > row.end, lambda: one_by_one(k, row.end), lambda: vector(k))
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
