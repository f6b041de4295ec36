"""NumPy's kernels, called on one piece at a time since a call to NumPy cannot be stopped."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..array import Array
from ..library import host_view, outside_axis
from . import blas
from .threads import Threads

# A product's cost is counted in float32 multiply-adds. This many take a core about 0.2 s, and
# pieces so large lose little to BLAS's packing.
_PIECE_COST = 1 << 33
_ELEMENT_COST, _MATRIX_COST = 64, 4096  # of moving one, and of starting on one
# NumPy holds the GIL for a product with no more results than this, so its pieces are far smaller.
_FEW_RESULTS, _FEW_RESULTS_COST = 500, 1 << 28
# Indexing goes by pieces of this many elements, which also bounds the indices' copy in int64.
_PIECE_ELEMENTS = 1 << 16


def _halves(array: NDArray[Any], axis: int) -> list[NDArray[Any]]:
    """Along an axis counted from the end. One that is broadcast stays whole."""
    if array.ndim < -axis or array.shape[axis] == 1:
        return [array, array]
    return np.split(array, [array.shape[axis] // 2], axis)


def _ranges(size: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, size, step)]


class Library:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads

    def matmul(self, x: Array, y: Array, out: Array) -> None:
        blas.limit_threads(self._threads.count)
        with np.errstate(all="ignore"):
            self._multiply(host_view(x), host_view(y), host_view(out))

    def _multiply(self, x: NDArray[Any], y: NDArray[Any], out: NDArray[Any]) -> None:
        """Halve the batch, and then the longest side, until the product is quick."""
        (*batch, rows, columns), inner = out.shape, x.shape[-1]
        moved = rows * inner + inner * columns + rows * columns
        each = rows * inner * columns + _ELEMENT_COST * moved + _MATRIX_COST
        most = _PIECE_COST * self._threads.count if out.size > _FEW_RESULTS else _FEW_RESULTS_COST
        if math.prod(batch) * each * out.itemsize // 4 <= most:
            self._threads.own.cancellation.check()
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
            self._multiply(*half)
        if outs[0] is out:
            out += outs[1]

    def _pieces(
        self, whole: NDArray[Any], part: NDArray[Any], indices: Array
    ) -> Iterator[tuple[NDArray[Any], Any, NDArray[Any]]]:
        """Contiguous (w, i, p), such that p pairs with w[:, i]."""
        (outer, size, inner), check = whole.shape, self._threads.own.cancellation.check
        flat = host_view(indices.reshape((indices.size,)))
        for span in _ranges(flat.size, 16 * _PIECE_ELEMENTS):
            check()
            for end in (int(flat[span].min()), int(flat[span].max())):
                if not -size <= end < size:
                    raise outside_axis(end, size)
        if inner > _PIECE_ELEMENTS:  # a piece is some of one row
            whole, part = whole[:, :, None, None], part[:, :, None, None]
            spans, first = _ranges(inner, 16 * _PIECE_ELEMENTS), np.zeros(1, np.int64)
            for row, (k, index), span in itertools.product(range(outer), enumerate(flat), spans):
                check()
                yield whole[row, index, ..., span], first, part[row, k, ..., span]
            return
        row_spans = _ranges(outer, max(_PIECE_ELEMENTS // (flat.size * inner), 1))
        for rows, span in itertools.product(
            row_spans, _ranges(flat.size, _PIECE_ELEMENTS // inner)
        ):
            check()
            yield whole[rows], flat[span].astype(np.int64, copy=False), part[rows, span]

    def take(self, x: Array, indices: Array, out: Array) -> None:
        """out[:, k, :] = x[:, indices[k], :], on the elements' bits."""
        # As raw bytes, which are never misaligned: NumPy would copy all of x for each piece.
        bits = np.dtype(f"V{x.dtype.itemsize}")
        whole, part = (host_view(each._replace(dtype=bits)) for each in (x, out))
        for source, chosen, target in self._pieces(whole, part, indices):
            source.take(chosen, 1, target, "wrap")  # the default mode writes through a copy

    def add_at(self, x: Array, indices: Array, out: Array) -> None:
        """out[:, indices[k], :] += x[:, k, :], in float64."""
        with np.errstate(all="ignore"):
            for target, chosen, source in self._pieces(host_view(out), host_view(x), indices):
                if source.size == chosen.size:  # NumPy is many times faster on one axis
                    np.add.at(target.ravel(), chosen, source.ravel())
                else:
                    np.add.at(target, (slice(None), chosen), source)  # type: ignore[arg-type]
