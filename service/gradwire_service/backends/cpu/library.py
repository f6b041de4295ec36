"""Call kernels. NumPy cannot be interrupted, so it is given one piece of the work at a time."""

import ctypes
import itertools
import math
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from ...lowering.kernels import Call
from .. import Addresses, Launch
from ..library import outside_axis
from ..routines import run_routine
from .threads import Threads

_Array: TypeAlias = NDArray[Any]
_Memory: Any = ctypes.c_char * sys.maxsize  # all that follows an address
_blas = threading.local()

# A product's cost is counted in float32 multiply-adds. This many take a core about 0.2 s, and
# pieces so large lose little to BLAS's packing.
_PIECE_COST = 1 << 33
_ELEMENT_COST, _MATRIX_COST = 64, 4096  # of moving one, and of starting on one
# NumPy holds the GIL for a product with no more results than this, so its pieces are far smaller.
_FEW_RESULTS, _FEW_RESULTS_COST = 500, 1 << 28
# Indexing goes by pieces of this many elements, which also bounds the indices' copy in int64.
_PIECE_ELEMENTS = 1 << 16
_LEAST_RUN = 16


def _limit_blas_threads(count: int) -> None:
    """By default BLAS has a thread for each core, whatever the CPU quota. A lower limit is kept.

    A BLAS that is built on OpenMP has a limit for each calling thread, so each thread sets it once.
    """
    if getattr(_blas, "limit", None) != count:
        for library in ThreadpoolController().select(user_api="blas").lib_controllers:
            library.set_num_threads(min(count, library.num_threads))
        _blas.limit = count


def _halves(array: _Array, axis: int) -> list[_Array]:
    """Along an axis counted from the end. One that is broadcast stays whole."""
    if array.ndim < -axis or array.shape[axis] == 1:
        return [array, array]
    return np.split(array, [array.shape[axis] // 2], axis)


def _matmul(threads: Threads, x: _Array, y: _Array, out: _Array) -> None:
    """Halve the batch, and then the longest side, until the product is quick."""
    (*batch, rows, columns), inner = out.shape, x.shape[-1]
    moved = rows * inner + inner * columns + rows * columns
    each = rows * inner * columns + _ELEMENT_COST * moved + _MATRIX_COST
    most = _PIECE_COST * threads.count if out.size > _FEW_RESULTS else _FEW_RESULTS_COST
    if math.prod(batch) * each * out.itemsize // 4 <= most:
        threads.session.cancellation.check()
        _limit_blas_threads(threads.count)
        np.matmul(x, y, out=out)
        return
    if math.prod(batch) > 1:
        axis = next(k for k, size in enumerate(batch) if size > 1) - out.ndim
        xs, ys, outs = (_halves(array, axis) for array in (x, y, out))
    elif inner > 2 * max(rows, columns):  # last, since it costs an addition
        xs, ys, outs = _halves(x, -1), _halves(y, -2), [out, np.empty_like(out)]
    elif rows >= columns:
        xs, ys, outs = _halves(x, -2), [y, y], _halves(out, -2)
    else:
        xs, ys, outs = [x, x], _halves(y, -1), _halves(out, -1)
    for half in zip(xs, ys, outs, strict=True):
        _matmul(threads, *half)
    if outs[0] is out:
        out += outs[1]


def _ranges(size: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, size, step)]


def _pieces(
    threads: Threads, whole: _Array, part: _Array, indices: _Array
) -> Iterator[tuple[_Array, _Array, _Array]]:
    """Contiguous (w, i, p), such that p pairs with w[:, i]."""
    (outer, size, inner), flat = whole.shape, indices.reshape(-1)
    check = threads.session.cancellation.check
    for span in _ranges(flat.size, 16 * _PIECE_ELEMENTS):
        check()
        for end in (int(flat[span].min()), int(flat[span].max())):
            if not -size <= end < size:
                raise IndexError(end, size)
    if inner > _PIECE_ELEMENTS:  # a piece is some of one row
        whole, part = whole[:, :, None, None], part[:, :, None, None]
        spans, first = _ranges(inner, 16 * _PIECE_ELEMENTS), np.zeros(1, np.int64)
        for row, (k, index), span in itertools.product(range(outer), enumerate(flat), spans):
            check()
            yield whole[row, index, ..., span], first, part[row, k, ..., span]
        return
    row_spans = _ranges(outer, max(_PIECE_ELEMENTS // (flat.size * inner), 1))
    for rows, span in itertools.product(row_spans, _ranges(flat.size, _PIECE_ELEMENTS // inner)):
        check()
        yield whole[rows], flat[span].astype(np.int64, copy=False), part[rows, span]


def _take(threads: Threads, x: _Array, indices: _Array, out: _Array) -> None:
    # As raw bytes, which are never misaligned: NumPy would copy all of x for each piece.
    bits = f"V{x.itemsize}"
    for source, chosen, target in _pieces(threads, x.view(bits), out.view(bits), indices):
        source.take(chosen, 1, target, "wrap")  # the default mode writes through a copy


def _combine_at(
    combine: np.ufunc, threads: Threads, x: _Array, indices: _Array, out: _Array
) -> None:
    for target, chosen, source in _pieces(threads, out, x, indices):
        # Runs of one index, as in sorted segments, are combined first, on vectors.
        changes = chosen[1:] != chosen[:-1]
        if np.count_nonzero(changes) < chosen.size // _LEAST_RUN:
            starts = np.append(0, np.flatnonzero(changes) + 1)
            chosen, source = chosen[starts], combine.reduceat(source, starts, axis=1)
        if source.size == chosen.size:  # NumPy is many times faster on one axis
            combine.at(target.ravel(), chosen, source.ravel())
        else:
            combine.at(target, (slice(None), chosen), source)  # type: ignore[arg-type]


_OWN: dict[str, Callable[..., None]] = {
    "matmul": _matmul,
    "take": _take,
    "add_at": partial(_combine_at, np.add),
    "max_at": partial(_combine_at, np.maximum),
}


def prepare(threads: Threads, kernel: Call) -> Launch:
    def from_numpy(threads: Threads, *arrays: _Array) -> None:
        _limit_blas_threads(threads.count)
        run_routine(np, kernel, arrays, threads.session.cancellation.check)

    routine = _OWN.get(kernel.name, from_numpy)
    views = (*kernel.inputs, *kernel.outputs)
    layouts = [(view, [n * view.dtype.itemsize for n in view.strides]) for view in views]

    def launch(addresses: Addresses) -> None:
        arrays: list[_Array] = [
            np.ndarray(shape, dtype, _Memory.from_address(addresses[buffer] + offset), 0, strides)
            for (buffer, offset, dtype, shape, _), strides in layouts
        ]
        try:
            with np.errstate(all="ignore"):
                routine(threads, *arrays)
        except IndexError as error:
            raise outside_axis(error.args[0], error.args[1], kernel.label) from None

    return launch
