"""Matrix products: how each is cut into blocks for our threads. product_kernel.py has the code."""

import ctypes
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gradwire._core import BOOL, FLOAT32, FLOAT64, DType

from ....ir.kernels import Call, Map, copy_recipe
from ....ir.products import pieces_of_terms, split_masked_product
from ....ir.views import NULL, Axis, View, coalesce
from ... import Launch
from ...llvm import jit
from .. import map
from ..table import divide_up, pack, pack_axes
from ..threads import Direct, Threads, in_sequence, renumbered
from .product_kernel import MOST_TERMS, PANEL_GAP, Layout, Tile, write_product, write_repair

_Array: TypeAlias = NDArray[Any]
_Addresses = ctypes.c_int64 * (NULL + 4)

_PANELS_BYTES = 272 << 10  # that a thread keeps in its second level of cache
_MOST_ROWS = 1536  # of a block, all of which gain from one packing of y
# What a block spends on a tile's rows of x and on a panel of y, as a share of one tile's time.
_READING_X, _PACKING_X, _PACKING_Y = 0.3, 1.0, 2.0
_LATENESS = 0.1  # the share of a block by which one thread tends to end after the others
_DOT_RUN, _STREAMED_RUN = 4096, 16
_NARROWEST = 32  # bytes
_FLAT = Tile(2, 128)  # for a vector times a matrix
_FALSE = np.zeros(1, BOOL)
_UNUSED = View(NULL, _FALSE.ctypes.data, BOOL, (), ())
_ONES = {dtype: np.ones(1, dtype) for dtype in (FLOAT32, FLOAT64)}


def _tile(columns: int, size: int) -> Tile:
    """Six rows of totals fill three quarters of the registers: two or four for each."""
    widest = 256 if jit.widest_lanes() == 16 else 64
    width = max(_NARROWEST, 1 << (columns * size - 1).bit_length())
    return Tile(6, widest) if width >= widest else Tile(8, width)


def _even(size: int, count: int, unit: int = 1) -> int:
    """The size of each of about `count` parts, in whole units."""
    return divide_up(divide_up(size, unit), count) * unit


def _sides(size: int, most: int, unit: int, threads: int) -> list[int]:
    """Those that a block might have, from the longest that fits the cache down."""
    fewest = divide_up(size, most)
    return [_even(size, fewest << k, unit) for k in range((4 * threads - 3).bit_length())]


class _Blocking(NamedTuple):
    """The last fields of a `Layout`."""

    rows: int
    columns: int
    terms: int
    run: int
    packs_x: bool = False
    packs_y: bool = True
    subtracts: bool = False
    unit: bool = False


def _work(out: View, terms: int) -> int:
    """In elements of a map that would take as long."""
    *batch, rows, columns = out.shape
    products = max(rows, 4) * max(columns, 4) * terms * out.dtype.itemsize
    return math.prod(batch) * (products // 64 + (terms * (rows + columns) + rows * columns) // 4)


def _launch(threads: Threads, tile: Tile, x: View, y: View, out: View, block: _Blocking) -> Launch:
    """If a block has only some of the terms, `out` has a first axis for their sums."""
    terms, size = x.shape[-1], out.dtype.itemsize
    (*batch, rows, columns), piece = out.shape[block.terms < terms :], out.strides[0] * size
    views = x.broadcast((*batch, rows, terms)), y.broadcast((*batch, terms, columns)), out
    strides = [[stride * size for stride in view.strides[-2 - len(batch) :]] for view in views]
    (x_row, x_term), (y_term, y_column), (out_row, out_column) = (each[-2:] for each in strides)
    of_batch = coalesce(batch, *(each[:-2] for each in strides))
    axes = [Axis(count, (*moves, 0, 0, 0)) for count, moves in of_batch]
    for whole, step, moves in (
        (
            terms,
            block.terms,
            (block.terms * x_term, block.terms * y_term, piece, 0, 0, block.terms),
        ),
        (rows, block.rows, (block.rows * x_row, 0, block.rows * out_row, block.rows, 0, 0)),
        (columns, width := block.columns, (0, width * y_column, width * out_column, 0, width, 0)),
    ):
        axes += [Axis(divide_up(whole, step), moves)] * (step < whole)
    layout = Layout(
        rows, columns, terms, x_row, x_term, y_term, y_column, out_row, out_column, *block
    )
    table = pack(*(v.buffer for v in views), *(v.offset for v in views), *layout) + pack_axes(axes)
    panels = 0 if tile.method == "dots" else width * size // tile.width
    code, count = jit.load(write_product, out.dtype, tile), math.prod(each.size for each in axes)
    scratch = panels * (block.run * tile.width + PANEL_GAP)
    return threads.launch(code, table, count, _work(out, block.terms), scratch)


def _in_blocks(
    threads: Threads, x: View, y: View, out: View, pieces: int = 1, subtracts: bool = False
) -> Launch:
    (*batch, rows, columns), size = out.shape, out.dtype.itemsize
    (x_row, x_term), (y_term, y_column) = x.strides[-2:], y.strides[-2:]
    terms, tile = divide_up(x.shape[-1], pieces), _tile(columns, size)
    if columns == x_term == y_term == 1 and not subtracts:
        tile = Tile(4, 2 * _NARROWEST, "dots")
    elif rows <= _FLAT.rows and columns * size > 2 * _FLAT.width:
        tile = _FLAT
    lanes = tile.width // size
    packs_y = y_column != 1 or (rows > 2 * tile.rows and y_term != lanes)
    most = MOST_TERMS if packs_y or columns <= lanes else _STREAMED_RUN
    run = _even(terms, divide_up(terms, _DOT_RUN if tile.method == "dots" else most))

    turns_x, sharing = x_row == 1 and abs(x_term) * size > 64, threads.worth(_work(out, terms))

    def duration(block: tuple[int, int]) -> float:
        count = math.prod(batch) * pieces * divide_up(rows, block[0]) * divide_up(columns, block[1])
        down, across = block[0] // tile.rows, block[1] // lanes
        reading = down * (_PACKING_X if turns_x else _READING_X) + across * _PACKING_Y
        return (divide_up(count, sharing) + _LATENESS * (sharing > 1)) * (down * across + reading)

    widest = max(_PANELS_BYTES // (run * tile.width + PANEL_GAP), 1) * lanes
    heights = _sides(rows, _MOST_ROWS, tile.rows, sharing)
    widths = _sides(columns, widest, lanes, sharing)
    height, width = min(itertools.product(heights, widths), key=duration)
    packs_x = turns_x and width > 2 * lanes
    block = _Blocking(height, width, terms, run, packs_x, packs_y, subtracts)
    return _launch(threads, tile, x, y, out, block)


def _substituting_tile(y: View) -> Tile:
    return _tile(y.shape[-1], y.dtype.itemsize)._replace(rows=6, method="substitute")


def load_substitution(y: View) -> None:
    """Compiles what `substitute` will need, since the event loop cannot do so during a call."""
    jit.load(write_product, y.dtype, _substituting_tile(y))


def _substitution(threads: Threads, x: View, y: View, unit: bool) -> Launch:
    (*batch, rows, columns), size = y.shape, y.dtype.itemsize
    tile = _substituting_tile(y)
    lanes, wanted = tile.width // size, divide_up(2 * threads.count, math.prod(batch))
    across = divide_up(columns, max(_PANELS_BYTES // (rows * tile.width), 1) * lanes)
    width = _even(columns, max(across, wanted), lanes)
    return _launch(threads, tile, x, y, y, _Blocking(rows, width, rows, rows, unit=unit))


def _prepare(threads: Threads, x: View, y: View, out: View, subtracts: bool = False) -> Launch:
    rows, columns = out.shape[-2:]
    # A vector's product is that of the transposes, if the matrix is then read along its lines.
    if (columns == 1 < rows and x.strides[-2] == 1) or (rows == 1 < columns and y.strides[-2] == 1):
        x, y, out = y.swapped, x.swapped, out.swapped
    if (pieces := pieces_of_terms(out, x.shape[-1])) == 1 or not out.is_contiguous:
        return _in_blocks(threads, x, y, out, 1, subtracts)
    views = x, y, out, View(NULL, _ONES[out.dtype].ctypes.data, out.dtype, (1, pieces), (0, 0))
    x, y, out, ones = renumbered(views)
    sums = View.of(len(views), out.dtype, (pieces, *out.shape))
    flat = sums.packed((pieces, out.size)), out.packed((1, out.size))
    launches = [
        _in_blocks(threads, x, y, sums, pieces),
        _in_blocks(threads, ones, *flat, 1, subtracts),
    ]
    return in_sequence(views, [sums.nbytes], launches)


def prepare(threads: Threads, kernel: Call) -> Launch:
    return _prepare(threads, kernel.inputs[0], kernel.inputs[1], kernel.outputs[0])


def prepare_masked(threads: Threads, kernel: Call) -> Launch:
    """Cleaning a factor changes only a product that is not finite, so the plain one comes first."""
    (x, y, used), (cleaning, cleaned) = kernel.inputs, split_masked_product(kernel)
    out, used = kernel.outputs[0], used.distinct.transpose(np.argsort(used.strides)[::-1].tolist())
    if used.dtype != BOOL or not used.is_contiguous:  # which is too rare to be worth a search
        used = _UNUSED
    careful = threads.in_turn([map.prepare(threads, cleaning), prepare(threads, cleaned)])
    assert isinstance(careful, Direct)
    repair = unless_finite(threads, out, careful.addresses, careful, used)
    return threads.in_turn([_prepare(threads, x, y, out), repair])


def unless_finite(
    threads: Threads, out: View, call: tuple[int, int], kept: object, used: View = _UNUSED
) -> Launch:
    """Calls this code with this table, which `kept` holds, unless `out` is all finite or used."""
    places = (number for view in (used, out) for number in (view.buffer, view.offset, view.size))
    return threads.direct(jit.load(write_repair, out.dtype), pack(*places, *call), kept)


def prepare_substitution(threads: Threads, kernel: Call) -> Launch:
    """A real triangular system of a few hundred rows. A singular one's solution is not finite."""
    (x, y), (out,) = kernel.inputs, kernel.outputs
    copy = Map(copy_recipe(y.dtype, y.dtype), (y,), (out,))
    if not (options := dict(kernel.options))["lower"]:
        backward = slice(None, None, -1)
        x, out = x.slice(1, backward).slice(2, backward), out.slice(1, backward)
    substitution = _substitution(threads, x, out, options.get("unit", False))
    return threads.in_turn([map.prepare(threads, copy), substitution])


@functools.lru_cache(1024)  # a factorisation has many small steps, and is often repeated
def _prepared(
    prepare: Callable[..., Launch], threads: Threads, flag: bool, dtype: DType, *layouts: Any
) -> Launch:
    views = (
        View(k, 0, dtype, shape, tuple(n // dtype.itemsize for n in strides))
        for k, (shape, strides) in enumerate(layouts, NULL + 1)
    )
    return prepare(threads, *views, flag)


def _run(prepare: Callable[..., Launch], threads: Threads, flag: bool, *arrays: _Array) -> None:
    addresses = _Addresses(*[0] * (NULL + 1), *[each.ctypes.data for each in arrays])
    layouts = [(each.shape, each.strides) for each in arrays]
    _prepared(prepare, threads, flag, arrays[0].dtype, *layouts)(addresses)


def multiply(threads: Threads, x: _Array, y: _Array, out: _Array, subtracts: bool = False) -> None:
    """Writes x @ y to `out` now, or subtracts it. None is empty, and each may have any strides."""
    _run(_prepare, threads, subtracts, x, y, out)


def substitute(threads: Threads, x: _Array, y: _Array, lower: bool, unit: bool) -> None:
    """Likewise overwrites y with the solution of a triangular system, of a few hundred rows."""
    if not lower:
        x, y = x[..., ::-1, ::-1], y[..., ::-1, :]
    _run(_substitution, threads, unit, x, y)
