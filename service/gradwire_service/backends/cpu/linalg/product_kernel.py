"""The function that multiplies matrices. One serves every size and stride, for a dtype and a tile.

A *tile* of the result stays in registers while it takes a *run* of terms: each step loads a row of
y, and adds its product with one element of each of x's rows. x is read where it is. The part of y
that a block needs is first packed into *panels*, one tile wide, which stay in the second level of
cache. An element's terms are added in order within a run, and then the runs in order, so its value
does not depend on the block, the tile or the thread that computes it.
"""

import math
from typing import Literal, NamedTuple

from gradwire._core import DType

from ...llvm.builder import Builder, Int, Register, Variable
from ..expressions import any_lane, emit, first_lanes, shuffle
from ..memory import Region, concatenate, load
from ..table import KernelBuilder, read_fields
from ..tiles import _transpose

MOST_TERMS = 320  # in a run
_PACKED_X = 192  # bytes of each of x's columns that are packed at once, if those are contiguous
PANEL_GAP = 64  # bytes, so that the panels do not compete for the same sets of the cache


class Tile(NamedTuple):
    rows: int
    width: int  # in bytes. LLVM splits such a vector among as many registers as it needs.
    method: Literal["multiply", "dots", "substitute"] = "multiply"  # see the functions so named


class Layout(NamedTuple):
    """The table's numbers. Distances are in bytes."""

    rows: Int
    columns: Int
    terms: Int
    x_row: Int
    x_term: Int
    y_term: Int
    y_column: Int
    out_row: Int
    out_column: Int
    block_rows: Int
    block_columns: Int
    block_terms: Int
    run: Int
    packs_x: Int  # whether a tile's rows, which are then adjacent, are worth copying together
    packs_y: Int  # if not, only a panel that is not full is packed
    subtracts: Int  # the product from what is in the result
    unit: Int  # whether a triangular x has ones for a diagonal, whatever is stored there


class ProductBuilder(KernelBuilder):
    """Arithmetic on a tile's rows, and on single elements."""

    def __init__(self, dtype: DType, tile: Tile) -> None:
        super().__init__(tile.width // dtype.itemsize)
        self.tile, self.dtype, self.size = tile, dtype, dtype.itemsize
        self.word = "float" if self.size == 4 else "double"
        self.vector = f"<{self.lanes} x {self.word}>"

    def spread(self, x: Register) -> Register:
        one = self.cast("bitcast", x, f"<1 x {self.word}>")
        return shuffle(self, one, one, [0] * self.lanes)

    def multiply_add(self, x: Register, y: Register, z: Register) -> Register:
        name = f"v{self.lanes}" * (x.type == self.vector) + f"f{8 * self.size}"
        return self.call(x.type, f"llvm.fmuladd.{name}", x, y, z)

    def total(self, x: Register) -> Register:
        """The sum of its lanes."""
        lanes = self.lanes
        while lanes := lanes // 2:
            x = shuffle(self, x, x, range(lanes)) + shuffle(self, x, x, range(lanes, 2 * lanes))
        return self.cast("bitcast", x, self.word)

    def copy(self, type: str, source: Int, target: Int) -> None:
        self.store(self.load(type, source), target)

    def zeros(self, type: str) -> list[Variable]:
        zero = self.literal(type, "zeroinitializer")
        return [Variable(self, zero) for _ in range(self.tile.rows)]


class _Writer(ProductBuilder):
    def __init__(self, dtype: DType, tile: Tile) -> None:
        super().__init__(dtype, tile)
        self.starts = [self.address_of(self.read_numbers(1)[0]) for _ in range(3)]
        self.offsets = self.read_numbers(3)
        self.given = self.read(Layout)


def _pack_panel(b: _Writer, y: Register, columns: Register, terms: Register, to: Register) -> None:
    """With any strides. The spare lanes repeat the last column."""
    given, side, width = b.given, 16 // b.size, b.tile.width
    done = b.select(b.register(given.y_term).equals(b.size), terms & -side, 0)
    with b.when(done > 0), b.loop(b.lanes, 2 * side) as first:
        lines = [y + b.min(first + k, columns - 1) * given.y_column for k in range(2 * side)]
        with b.loop(done, side) as term:
            halves = [b.load(f"<{side} x {b.word}>", line + term * b.size) for line in lines]
            pairs = [concatenate(b, halves[k::side]) for k in range(side)]
            for k, row in enumerate(_transpose(b, pairs)):
                b.store(row, to + first * b.size + term * width + k * width)
    with b.when(done < terms), b.loop(terms, start=done) as term, b.loop(b.lanes, 4) as first:
        for lane in (first + k for k in range(4)):
            source = y + term * given.y_term + b.min(lane, columns - 1) * given.y_column
            b.copy(b.word, source, to + term * width + lane * b.size)


def _pack_y(b: _Writer, y: Register, columns: Register, terms: Register, to: Register) -> None:
    given, width = b.given, b.tile.width
    pitch = terms * width + PANEL_GAP
    whole, rest = columns // b.lanes, columns % b.lanes

    def by_rows() -> None:
        with b.when(whole * given.packs_y > 0), b.loop(terms) as term, b.loop(whole) as panel:
            source = y + term * given.y_term + panel * width
            b.prefetch(source + 4 * given.y_term)
            b.copy(b.vector, source, to + term * width + panel * pitch)
        with b.when(rest > 0), b.loop(terms) as term:
            last = Region(b.dtype, y + term * given.y_term + whole * width)
            (row,) = emit(b, load(b, last, mask=first_lanes(b, rest)))
            b.store(row, to + term * width + whole * pitch)

    def by_panels() -> None:
        with b.loop(columns, b.lanes) as first:
            panel = to + first // b.lanes * pitch
            _pack_panel(b, y + first * given.y_column, columns - first, terms, panel)

    b.either(b.register(given.y_column).equals(b.size), by_rows, by_panels)


def _write_tile(
    b: _Writer, totals: list[Register], outs: list[Register], shape: list[Register], adds: Register
) -> None:
    """`outs` has the address of each row. Those past the last repeat it, and so go first."""
    given, (rows, columns) = b.given, shape
    subtracts = b.register(given.subtracts) > 0
    sign = b.select(subtracts, b.literal(b.word, "-1.0"), b.literal(b.word, "1.0"))

    def store(values: list[Register]) -> None:
        for value, out in zip(values[::-1], outs[::-1], strict=True):
            b.store(value, out)

    def add() -> None:
        olds = [b.load(b.vector, out) for out in outs]
        store([b.multiply_add(x, b.spread(sign), old) for x, old in zip(totals, olds, strict=True)])

    def one_by_one() -> None:
        spare = b.stack(b.tile.rows * b.tile.width)
        for k, total in enumerate(totals):
            b.store(total, spare + k * b.tile.width)
        with b.loop(b.min(rows, b.tile.rows)) as row, b.loop(b.min(columns, b.lanes)) as column:
            value = b.load(b.word, spare + row * b.tile.width + column * b.size)
            out = outs[0] + row * given.out_row + column * given.out_column
            b.either(
                adds,
                lambda: b.store(b.multiply_add(value, sign, b.load(b.word, out)), out),
                lambda: b.store(value, out),
            )

    is_whole = (columns > b.lanes - 1) & b.register(given.out_column).equals(b.size)
    b.either(is_whole, lambda: b.either(adds, add, lambda: store(totals)), one_by_one)


def _add_terms(
    b: _Writer,
    totals: list[Variable],
    lines: list[Register],
    x_step: Int,
    y: Register,
    y_step: Int,
    terms: Register,
) -> None:
    """The innermost loop. `lines` has the address of each of x's rows."""
    with b.loop(terms) as term:
        factors = b.load(b.vector, y + term * y_step)
        for line, total in zip(lines, totals, strict=True):
            factor = b.spread(b.load(b.word, line + term * x_step))
            total.set(b.multiply_add(factor, factors, total.get()))


def _multiply(
    b: _Writer, starts: list[Register], shape: list[Register], terms: Register, adds: Register
) -> None:
    """A block of the result, for one run of terms."""
    (x, y, out), (rows, columns), given, tile = starts, shape, b.given, b.tile
    slab = MOST_TERMS * (side := tile.rows * b.size) + PANEL_GAP
    panels, slabs = b.scratch(), b.stack(slab * (together := _PACKED_X // side))
    _pack_y(b, y, columns, terms, panels)
    with b.loop(rows, tile.rows) as row:
        corner, left, turn = x + row * given.x_row, rows - row, row // tile.rows % together
        packs = (b.register(given.packs_x) > 0) & (left > tile.rows - 1)
        with (
            b.when(packs & turn.equals(0)),
            b.loop(terms) as term,
            b.loop(b.min(together, left // tile.rows)) as k,
        ):
            source = corner + term * given.x_term + k * side
            b.prefetch(source + 8 * given.x_term)
            b.copy(f"<{tile.rows} x {b.word}>", source, slabs + k * slab + term * side)
        ranks = [b.min(left - 1, k) for k in range(tile.rows)]
        lines = [b.select(packs, slabs + turn * slab, corner) + k * given.x_row for k in ranks]
        x_step = b.select(packs, side, given.x_term)
        with b.loop(columns, b.lanes) as column:
            in_place = b.register(given.packs_y).equals(0) & (columns - column > b.lanes - 1)
            panel = panels + column // b.lanes * (terms * tile.width + PANEL_GAP)
            panel = b.select(in_place, y + column * b.size, panel)
            y_step = b.select(in_place, given.y_term, tile.width)
            outs = [out + (row + k) * given.out_row + column * given.out_column for k in ranks]
            for each in outs:
                b.prefetch(each + (tile.width - 1))
            totals = b.zeros(b.vector)
            _add_terms(b, totals, lines, x_step, panel, y_step, terms)
            _write_tile(b, [each.get() for each in totals], outs, [left, columns - column], adds)


def _substitute(
    b: _Writer, starts: list[Register], shape: list[Register], terms: Register, adds: Register
) -> None:
    """As `_multiply`, but by the inverse of x's lower triangle. The result may be y itself."""
    (x, y, out), (rows, columns), given, tile = starts, shape, b.given, b.tile
    panels, is_unit = b.scratch(), b.register(given.unit) > 0
    _pack_y(b, y, columns, terms, panels)
    with b.loop(rows, tile.rows) as row, b.loop(columns, b.lanes) as column:
        ranks = [b.min(rows - 1, row + k) for k in range(tile.rows)]
        lines, totals = [x + k * given.x_row for k in ranks], b.zeros(b.vector)
        panel = panels + column // b.lanes * (terms * tile.width + PANEL_GAP)
        with b.when(row > 0):
            _add_terms(b, totals, lines, given.x_term, panel, tile.width, row)
        solved: list[Register] = []
        for rank, line, total in zip(ranks, lines, totals, strict=True):
            found = total.get()
            for earlier, value in zip(ranks, solved, strict=False):
                factor = b.spread(b.load(b.word, line + earlier * given.x_term))
                found = b.multiply_add(factor, value, found)
            side = b.load(b.vector, panel + rank * tile.width)
            pivot = b.load(b.word, line + rank * given.x_term)
            pivot = b.spread(b.select(is_unit, b.literal(b.word, "1.0"), pivot))
            solved.append((side - found) / pivot)
        for rank, value in zip(ranks, solved, strict=True):
            b.store(value, panel + rank * tile.width)
        outs = [out + k * given.out_row + column * given.out_column for k in ranks]
        _write_tile(b, solved, outs, [rows - row, columns - column], adds)


def _dots(
    b: _Writer, starts: list[Register], shape: list[Register], terms: Register, adds: Register
) -> None:
    """As `_multiply`, for one column of y. Its terms are adjacent, and so are x's."""
    (x, y, out), (rows, _), given = starts, shape, b.given
    with b.loop(rows, b.tile.rows) as row:
        ranks = [b.min(rows - 1, row + k) for k in range(b.tile.rows)]
        whole, end = terms // b.lanes * b.tile.width, terms * b.size
        vectors, rests = b.zeros(b.vector), b.zeros(b.word)
        for type, totals, start, stop, step in (
            (b.vector, vectors, b.register(0), whole, b.tile.width),
            (b.word, rests, whole, end, b.size),
        ):
            with b.when(start < stop), b.loop(stop, step, start) as at:
                factor = b.load(type, y + at)
                for k, total in zip(ranks, totals, strict=True):
                    other = b.load(type, x + k * given.x_row + at)
                    total.set(b.multiply_add(other, factor, total.get()))
        for below, (vector, rest) in enumerate(zip(vectors, rests, strict=True)):
            with b.when(row + below < rows):
                place = out + (row + below) * given.out_row
                found = b.total(vector.get()) + rest.get()
                b.store(b.select(adds, found + b.load(b.word, place), found), place)


def write_product(dtype: DType, tile: Tile) -> KernelBuilder:
    """The table has x's, y's and the result's buffers, their offsets, a `Layout`, and axes.

    The axes give each block's offsets into the three, and its first row, column and term.
    """
    b = _Writer(dtype, tile)
    method = {"multiply": _multiply, "dots": _dots, "substitute": _substitute}[tile.method]
    given, locate = b.given, b.read_axes(6)
    with b.loop(b.job.end, start=b.job.first) as block:
        *moves, row, column, first = locate(block)
        x, y, out = (sum(each) for each in zip(b.starts, b.offsets, moves, strict=True))
        rows = b.min(given.block_rows, b.register(given.rows) - row)
        columns = b.min(given.block_columns, b.register(given.columns) - column)
        terms = b.min(given.block_terms, b.register(given.terms) - first)
        with b.loop(terms, given.run) as done:
            b.stop_if_cancelled()
            starts = [x + done * given.x_term, y + done * given.y_term, b.register(out)]
            run, adds = b.min(given.run, terms - done), (done | given.subtracts) > 0
            method(b, starts, [rows, columns], run, adds)
    return b


def write_repair(dtype: DType) -> Builder:
    """A function of (table, addresses, a cancellation's flags), which may make another launch.

    The table has the buffer, offset and size of a mask and of a product, and that launch's code and
    table. It is made if the mask is not all true, and the product is not all finite.
    """
    b = Builder(3)
    table, addresses, cancelled = b.arguments
    (mask, flags), (out, size) = (
        (b.load("i64", addresses + buffer * 8) + offset, count)
        for buffer, offset, count in (read_fields(b, table + at, 3) for at in (0, 24))
    )
    b.return_if(b.call("i64", "memchr", mask, 0, flags, pure=False).equals(0))
    with b.loop(size, b.lanes) as first:
        vector = Region(dtype, out + first * dtype.itemsize)
        (x,) = load(b, vector, mask=first_lanes(b, size - first))
        with b.when(spoilt := any_lane(b, *emit(b, (~(abs(x) < math.inf),))), rare=True):
            b.call_address(*read_fields(b, table + 48, 2), addresses, cancelled)
        b.return_if(spoilt)
    return b
