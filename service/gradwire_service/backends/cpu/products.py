"""Matrix products: how each is cut into blocks for our threads. product_kernel.py has the code."""

import ctypes
import functools
import math
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from gradwire._core import BOOL, FLOAT32, FLOAT64, DType

from ...ir.kernels import Call
from ...ir.products import pieces_of_terms, split_masked_product, transposed
from ...ir.views import NULL, Axis, View, coalesce
from .. import Launch
from ..llvm import jit
from . import map
from .product_kernel import MOST_TERMS, PANEL_GAP, Layout, Tile, write_choice, write_product
from .table import divide_up, pack, pack_axes
from .threads import Direct, Threads, in_sequence, renumbered

_PANELS_BYTES = 256 << 10  # that a thread keeps in its second level of cache
_MOST_ROWS, _LEAST_ROWS = 1536, 96  # of a block, all of which gain from one packing of y
_BLOCKS_PER_THREAD = 3
_DOT_RUN, _STREAMED_RUN = 4096, 16
_NARROWEST = 32  # bytes
_FALSE = np.zeros(1, BOOL)
_ONES = {dtype: np.ones(1, dtype) for dtype in (FLOAT32, FLOAT64)}


def _tile(columns: int, size: int) -> Tile:
    """Six rows of totals fill three quarters of the registers: two or four for each."""
    widest = 256 if jit.widest_lanes() == 16 else 64
    width = max(_NARROWEST, 1 << (columns * size - 1).bit_length())
    return Tile(6, widest) if width >= widest else Tile(8, width)


def _even(size: int, count: int, unit: int = 1) -> int:
    """The size of each of about `count` parts, in whole units."""
    return divide_up(divide_up(size, unit), count) * unit


def _in_blocks(
    threads: Threads, x: View, y: View, out: View, pieces: int = 1, subtracts: bool = False
) -> Launch:
    """With several pieces of the terms, `out` has a first axis for their sums."""
    (*batch, rows, columns), terms, size = out.shape[pieces > 1 :], x.shape[-1], out.dtype.itemsize
    x, y = x.broadcast((*batch, rows, terms)), y.broadcast((*batch, terms, columns))
    bytewise = [[stride * size for stride in view.strides] for view in (x, y, out)]
    (x_row, x_term), (y_term, y_column), (out_row, out_column) = (v[-2:] for v in bytewise)
    block_terms, tile = divide_up(terms, pieces), _tile(columns, size)
    if columns == 1 and x_term == y_term == size and not subtracts:
        tile = Tile(4, 2 * _NARROWEST, dots=True)
    lanes = tile.width // size
    packs_y = y_column != size or (rows > 2 * tile.rows and y_term != tile.width)
    most = _DOT_RUN if tile.dots else MOST_TERMS if packs_y or columns <= lanes else _STREAMED_RUN
    run = _even(block_terms, divide_up(block_terms, most))
    panel_bytes = run * tile.width + PANEL_GAP

    moved = rows * terms + terms * columns + rows * columns
    work = math.prod(batch) * (max(rows, 4) * max(columns, 4) * terms * size // 64 + moved // 4)
    sharing, others = threads.worth(work), math.prod(batch) * pieces
    down = divide_up(rows, _MOST_ROWS)
    across = divide_up(columns, max(_PANELS_BYTES // panel_bytes, 1) * lanes)
    while sharing > 1 and (count := others * down * across) < sharing * _BLOCKS_PER_THREAD:
        tall, wide = rows // down, columns // across
        if count % sharing == 0 and max(tall, 2 * wide) < 2 * _LEAST_ROWS:
            break
        if wide >= 2 * lanes and (2 * wide > tall or tall < 2 * tile.rows):
            across *= 2
        elif tall >= 2 * tile.rows:
            down *= 2
        else:
            break
    height, width = _even(rows, down, tile.rows), _even(columns, across, lanes)

    of_batch = (each[len(each) - len(batch) - 2 : -2] for each in bytewise)
    axes = [Axis(n, (*moves, 0, 0, 0)) for n, moves in coalesce(batch, *of_batch)]
    for whole, step, moves in (
        (terms, block_terms, (x_term, y_term, 0, 0, 0, 1)),
        (rows, height, (x_row, 0, out_row, 1, 0, 0)),
        (columns, width, (0, y_column, out_column, 0, 1, 0)),
    ):
        axes.append(Axis(divide_up(whole, step), tuple(step * move for move in moves)))
    count, (a, b, _, *firsts) = axes[-3]
    axes[-3] = Axis(count, (a, b, bytewise[2][0], *firsts))
    axes = [each for each in axes if each.size > 1] or axes[:1]

    packs_x = x_row == size and abs(x_term) > 64 and width > lanes
    strides = x_row, x_term, y_term, y_column, out_row, out_column
    blocking = height, width, block_terms, run, packs_x, packs_y, subtracts
    layout = Layout(rows, columns, terms, *strides, *blocking)
    places = *(v.buffer for v in (x, y, out)), *(v.offset for v in (x, y, out))
    code, table = jit.load(write_product, out.dtype, tile), pack(*places, *layout) + pack_axes(axes)
    scratch = 0 if tile.dots else width // lanes * panel_bytes
    return threads.launch(code, table, math.prod(each.size for each in axes), work, scratch)


def _prepare(threads: Threads, x: View, y: View, out: View, subtracts: bool = False) -> Launch:
    rows, columns = out.shape[-2:]
    # A vector's product is that of the transposes, if the matrix is then read along its lines.
    if (columns == 1 < rows and x.strides[-2] == 1) or (rows == 1 < columns and y.strides[-2] == 1):
        x, y, out = transposed(y), transposed(x), transposed(out)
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
    """Nearly always every row and column is used, and then no factor needs to be copied."""
    (x, y, used), (cleaning, cleaned) = kernel.inputs, split_masked_product(kernel)
    careful = [map.prepare(threads, cleaning), prepare(threads, cleaned)]
    used = used.distinct.transpose(np.argsort(used.strides)[::-1].tolist())
    if used.dtype != BOOL or not used.is_contiguous:  # which is too rare to be worth a search
        used = View(NULL, _FALSE.ctypes.data, BOOL, (), ())
    launches = cast(list[Direct], [_prepare(threads, x, y, cleaned.outputs[0]), *careful])
    calls = (address for each in launches for address in each.addresses)
    table = pack(used.buffer, used.offset, used.size, *calls)
    return threads.direct(jit.load(write_choice), table, launches)


@functools.lru_cache(1024)  # a factorisation has many small products, and is often repeated
def _prepared(threads: Threads, dtype: DType, subtracts: bool, *layouts: Any) -> Launch:
    x, y, out = (
        View(k, 0, dtype, shape, tuple(n // dtype.itemsize for n in strides))
        for k, (shape, strides) in enumerate(layouts, NULL + 1)
    )
    return _prepare(threads, x, y, out, subtracts)


def multiply(
    threads: Threads, x: NDArray[Any], y: NDArray[Any], out: NDArray[Any], subtracts: bool = False
) -> None:
    """Writes x @ y to `out` now, or subtracts it. None is empty, and each may have any strides."""
    addresses = (ctypes.c_int64 * (NULL + 4))()
    addresses[NULL + 1 :] = [each.ctypes.data for each in (x, y, out)]
    _prepared(threads, x.dtype, subtracts, *[(a.shape, a.strides) for a in (x, y, out)])(addresses)
