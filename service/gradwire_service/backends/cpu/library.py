"""Calls into NumPy. It cannot be interrupted, so it is given one piece of the work at a time."""

import ctypes
import math
import sys
import threading
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from ...ir.kernels import Call
from ...ir.products import split_masked_product
from ...ir.views import View
from .. import Addresses, Launch
from ..routines import RoutineCall
from . import map
from .lapack import Lapack
from .sorting import argsort_in_pieces, is_long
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


def _limit_blas_threads(count: int) -> None:
    """By default BLAS has a thread for each core, whatever the CPU quota. A lower limit is kept.

    A BLAS that is built on OpenMP has a limit for each calling thread, so each thread sets it once.
    """
    if getattr(_blas, "count", None) != count:
        for library in ThreadpoolController().select(user_api="blas").lib_controllers:
            library.set_num_threads(min(count, library.num_threads))
        _blas.count = count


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


def array_at(addresses: Addresses, view: View) -> _Array:
    memory = _Memory.from_address(addresses[view.buffer] + view.offset)
    strides = [n * view.dtype.itemsize for n in view.strides]
    return np.ndarray(view.shape, view.dtype, memory, 0, strides)


def prepare_masked_product(threads: Threads, kernel: Call) -> Launch:
    """Nearly always every row and column is used, and then no factor needs to be copied."""
    (*factors, used), (cleaning, cleaned) = kernel.inputs, split_masked_product(kernel)
    directly = prepare(threads, cleaned._replace(inputs=tuple(factors)))
    clean, multiply = map.prepare(threads, cleaning), prepare(threads, cleaned)

    def launch(addresses: Addresses) -> None:
        if array_at(addresses, used).all():
            directly(addresses)
        else:
            clean(addresses)
            multiply(addresses)

    return launch


def prepare(threads: Threads, kernel: Call) -> Launch:
    call = None if (name := kernel.name) == "matmul" else RoutineCall(kernel)

    def launch(addresses: Addresses) -> None:
        arrays = [array_at(addresses, view) for view in (*kernel.inputs, *kernel.outputs)]
        check = threads.session.cancellation.check
        _limit_blas_threads(threads.count)
        with np.errstate(all="ignore"):
            if name == "matmul":
                _matmul(threads, *arrays)
            elif name == "argsort" and is_long(arrays[0][0]):
                for line, order in zip(*arrays, strict=True):
                    argsort_in_pieces(line, order, check)
            else:
                assert call
                call.run(Lapack(check), arrays)

    return launch
