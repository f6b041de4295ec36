"""Calls into NumPy and LAPACK. Neither can be stopped, so each gets a piece of work at a time.

Small sorts, transforms and factorisations have native kernels, which leave NumPy their failures.
"""

import ctypes
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gradwire._core import FLOAT64

from ...ir.kernels import Call
from ...ir.views import View
from .. import Addresses, Launch
from ..blocks import Library
from ..routines import RoutineCall
from . import fourier, sorting
from .linalg import products, small, spectra
from .linalg.lapack import call, checked, indices, prefix, use_one_blas_thread, zeros
from .linalg.products import load_substitution, multiply, substitute
from .threads import Threads

_Array: TypeAlias = NDArray[Any]
_Memory: Any = ctypes.c_char * sys.maxsize  # all that follows an address
_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int64), ctypes.c_void_p)


class Lapack(Library):
    """Each call of LAPACK has one thread. Products and independent calls are shared among ours."""

    whole, work, most_rows = 1 << 17, 1 << 32, 8192
    panel, reflectors = 120, 120

    def __init__(self, threads: Threads, check: Callable[[], None]) -> None:
        super().__init__(np, None, check)
        self._threads = threads

    def for_each(self, count: int, function: Callable[[int], None], most: int = 1) -> None:
        def on_one_thread(index: int) -> None:
            use_one_blas_thread()
            with np.errstate(all="ignore"):
                function(index)

        self._threads.for_each(count, on_one_thread, most)

    def subtract_product(self, out: Any, x: Any, y: Any) -> None:
        if out.strides[0] < out.strides[1]:
            out, x, y = out.T, y.T, x.T
        terms = [(out, x, y)]
        if x.dtype.kind == "c":
            negated = (-x.imag, y.imag) if x.size < y.size else (x.imag, -y.imag)
            terms = [(out.real, x.real, y.real), (out.real, *negated)]
            terms += [(out.imag, x.real, y.imag), (out.imag, x.imag, y.real)]
        for part, left, right in terms:
            multiply(self._threads, left, right, part, subtracts=True)

    def substitute(self, x: Any, y: Any, lower: bool, unit: bool = False) -> None:
        """It takes a batch too."""
        if x.dtype.kind != "c":
            substitute(self._threads, x, y, lower, unit)
        elif x.ndim > 2 and len(x) > (n := x.shape[-1]) and not unit:  # rows are the fewer calls
            for k in range(n) if lower else reversed(range(n)):
                row, done = slice(k, k + 1), slice(k) if lower else slice(k + 1, n)
                y[:, row] = (y[:, row] - x[:, row, done] @ y[:, done]) / x[:, row, row]
        else:
            options = b"L", b"L" if lower else b"U", b"N", b"U" if unit else b"N"
            for a, b in zip(x, y, strict=True) if x.ndim > 2 else [(x, y)]:
                solved = b.copy("F")
                call("ztrsm", *options, *b.shape, np.ones(1, x.dtype), a.copy("F"), solved)
                b[...] = solved

    def solve_triangular(self, x: Any, y: Any, lower: bool, unit: bool = False) -> Any:
        self.substitute(x, out := y.copy(), lower, unit)
        return out

    def lu(self, x: Any) -> tuple[Any, Any]:
        factors, pivots = x.copy("F"), indices(min(x.shape))
        call(prefix(x) + "getrf", *x.shape, factors, pivots, indices(1))
        return factors, pivots - 1

    def householder(self, x: Any) -> tuple[Any, Any]:
        factors, t = x.copy("F"), zeros(x.dtype, x.shape[1], x.shape[1])
        checked(prefix(x) + "geqrt3", *x.shape, factors, t)
        return factors, t.diagonal()

    def eigh(self, x: Any) -> Any:
        return spectra.eigh(self, self._threads, x)

    def svd(self, x: Any, vectors: bool) -> Any:
        return spectra.svd(self, self._threads, x, vectors)


def array_at(addresses: Addresses, view: View) -> _Array:
    memory = _Memory.from_address(addresses[view.buffer] + view.offset)
    strides = [n * view.dtype.itemsize for n in view.strides]
    return np.ndarray(view.shape, view.dtype, memory, 0, strides)


def _in_python(threads: Threads, kernel: Call, repairs: bool) -> Launch:
    """If it `repairs`, the members of the batch whose first result is finite are left alone."""
    routine = RoutineCall(kernel)
    if kernel.name == "solve_triangular" and kernel.inputs[1].dtype.kind != "c":
        load_substitution(kernel.inputs[1])

    def launch(addresses: Addresses) -> None:
        arrays = [array_at(addresses, view) for view in (*kernel.inputs, *kernel.outputs)]
        check = threads.session.cancellation.check
        use_one_blas_thread()
        with np.errstate(all="ignore"):
            if repairs:
                routine.repair(Lapack(threads, check), arrays)
            elif kernel.name == "argsort" and sorting.is_long(arrays[0][0]):
                for line, order in zip(*arrays, strict=True):
                    sorting.argsort_in_pieces(line, order, check)
            else:
                routine.run(Lapack(threads, check), arrays)

    return launch


def _native(threads: Threads, kernel: Call) -> Launch | None:
    x = kernel.inputs[0]
    if kernel.name == "solve_triangular" and x.dtype == FLOAT64 and x.shape[1] <= 2 * Lapack.panel:
        return products.prepare_substitution(threads, kernel)
    return next(
        (each.prepare(threads, kernel) for each in (fourier, small) if each.suits(kernel)), None
    )


def prepare(threads: Threads, kernel: Call) -> Launch:
    """If a native kernel's first result is not finite, NumPy does the work again, or refuses it."""
    if sorting.suits(kernel):
        return sorting.prepare(threads, kernel)
    quick = _native(threads, kernel)
    careful = _in_python(threads, kernel, repairs=quick is not None)
    if quick is None:
        return careful

    def again(_: int, addresses: Addresses, __: int) -> None:
        try:
            careful(addresses)
        except BaseException as error:  # which cannot pass through native code
            threads.session.faults.set(error)

    callback, out = _Callback(again), kernel.outputs[0]
    numbers = View.of(out.buffer, FLOAT64, (out.nbytes // 8,))._replace(offset=out.offset)
    call = ctypes.cast(callback, ctypes.c_void_p).value or 0, 0
    return threads.in_turn([quick, products.unless_finite(threads, numbers, call, callback)])
