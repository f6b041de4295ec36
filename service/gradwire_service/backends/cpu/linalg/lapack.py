"""The routines of LAPACK and BLAS that NumPy does not offer, or would run holding the GIL.

They are called by address, in the library that NumPy uses if its names are known. Otherwise they
are SciPy's.
"""

import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg
from threadpoolctl import ThreadpoolController

from ...blocks import Library, adjoint, times_q
from ..threads import Threads
from .products import multiply, substitute

_NUMPYS = ctypes.CDLL(_umath_linalg.__file__)
_WHEELS_NAME = "scipy_{}_64_"
_IN_WHEEL = hasattr(_NUMPYS, _WHEELS_NAME.format("dtrsm"))
_INDEX = np.dtype(np.int64 if _IN_WHEEL else np.int32)
_STEP = 32  # the columns in one step of a reduction to two or three diagonals
_blas = threading.local()


@functools.cache
def _function(name: str) -> Any:
    if _IN_WHEEL:
        return ctypes.CFUNCTYPE(None)((_WHEELS_NAME.format(name), _NUMPYS))
    from scipy.linalg import cython_blas, cython_lapack  # type: ignore[import-untyped]

    capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name]
    pointer, python = ctypes.c_void_p, ctypes.pythonapi
    get_name = ctypes.PYFUNCTYPE(pointer, ctypes.py_object)(("PyCapsule_GetName", python))
    get = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, pointer)(("PyCapsule_GetPointer", python))
    return ctypes.CFUNCTYPE(None)(get(capsule, get_name(capsule)))


if not _IN_WHEEL:
    _function("dtrsm")  # loaded now, so that the limit on BLAS's threads reaches it


def use_one_blas_thread() -> None:
    """BLAS's own threads spin for each other, which is many times slower on a busy machine.

    A BLAS that is built on OpenMP has a limit for each calling thread, so each thread sets it once.
    """
    if not hasattr(_blas, "limit"):
        _blas.limit = ThreadpoolController().limit(limits=1, user_api="blas")


def _call(name: str, *arguments: Any) -> None:
    """A matrix's columns must be contiguous. Fortran gets the distance between them too."""
    passed: list[Any] = []
    letters = [ctypes.c_size_t(1) for each in arguments if type(each) is bytes]
    for each in arguments:
        if isinstance(each, np.ndarray):
            passed.append(ctypes.c_void_p(each.ctypes.data))
            if each.ndim < 2:
                continue
            each = max(each.strides[1] // each.itemsize, len(each), 1)
        index = ctypes.c_int64 if _IN_WHEEL else ctypes.c_int32
        passed.append(each if type(each) is bytes else ctypes.byref(index(each)))
    _function(name)(*passed, *letters)


def _checked(name: str, *arguments: Any) -> None:
    """For a routine whose last argument is its status."""
    _call(name, *arguments, status := np.zeros(1, _INDEX))
    if status[0]:
        raise np.linalg.LinAlgError("the factorisation did not converge")


def _prefix(x: Any) -> str:
    return "z" if x.dtype.kind == "c" else "d"


def _zeros(dtype: Any, *shape: int) -> Any:
    return np.zeros(shape, dtype, order="F")


class Lapack(Library):
    """Each call of LAPACK has one thread. Products and independent calls are shared among ours."""

    whole, whole_triangular, work, most_rows = 1 << 20, 1 << 17, 1 << 32, 8192
    panel, reflectors = 120, 120

    def __init__(self, threads: Threads, check: Callable[[], None]) -> None:
        super().__init__(np, None, check)
        self._threads = threads

    def for_each(self, count: int, function: Callable[[int], None], most: int = 1) -> None:
        def call(index: int) -> None:
            use_one_blas_thread()
            with np.errstate(all="ignore"):
                function(index)

        self._threads.for_each(count, call, most)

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
                _call("ztrsm", *options, *b.shape, np.ones(1, x.dtype), a.copy("F"), solved)
                b[...] = solved

    def solve_triangular(self, x: Any, y: Any, lower: bool, unit: bool = False) -> Any:
        self.substitute(x, out := y.copy(), lower, unit)
        return out

    def lu(self, x: Any) -> tuple[Any, Any]:
        factors, pivots = x.copy("F"), _zeros(_INDEX, min(x.shape))
        _call(_prefix(x) + "getrf", *x.shape, factors, pivots, _zeros(_INDEX, 1))
        return factors, pivots - 1

    def householder(self, x: Any) -> tuple[Any, Any]:
        factors, t = x.copy("F"), _zeros(x.dtype, x.shape[1], x.shape[1])
        _checked(_prefix(x) + "geqrt3", *x.shape, factors, t)
        return factors, t.diagonal()

    def eigh(self, x: Any) -> Any:
        """As in LAPACK's syevd. Only the tridiagonal problem is one long call."""
        a, n, one = x.copy("F"), len(x), np.ones(1, x.dtype)
        beside, weights, w = np.zeros(n), _zeros(x.dtype, n), _zeros(x.dtype, n, _STEP)
        update = "zher2k" if _prefix(x) == "z" else "dsyr2k"
        for k in range(0, n, _STEP):
            self.check()
            rest, step = a[k:, k:], min(_STEP, n - k)
            _call(_prefix(x) + "latrd", b"L", n - k, step, rest, beside[k:], weights[k:], w)
            if left := n - k - step:
                terms = rest[step:, :step], w[step : n - k]
                _call(update, b"L", b"N", left, step, -one, *terms, one, rest[step:, step:])
        values, vectors = a.diagonal().real.copy(), _zeros(float, n, n)
        room, indices = n * n + 4 * n + 1, 5 * n + 3
        work = np.empty(room), room, _zeros(_INDEX, indices), indices
        _checked("dstedc", b"I", n, values, beside, vectors, *work)
        del work
        vectors = vectors.astype(x.dtype, order="C")
        times_q(self, a[1:, :-1], weights, vectors[1:])
        return values, vectors

    def svd(self, x: Any, vectors: bool) -> Any:
        """As in LAPACK's gesdd. Only the bidiagonal problem is one long call."""
        a, n, one, gemm = x.copy("F"), len(x), np.ones(1, x.dtype), _prefix(x) + "gemm"
        s, beside, left, right = (_zeros(dtype, n) for dtype in (float, float, x.dtype, x.dtype))
        by_rows, by_columns = _zeros(x.dtype, n, _STEP), _zeros(x.dtype, n, _STEP)
        for k in range(0, n, _STEP):
            self.check()
            rest, step = a[k:, k:], min(_STEP, n - k)
            found = s[k:], beside[k:], left[k:], right[k:], by_rows, by_columns
            _call(_prefix(x) + "labrd", n - k, n - k, step, rest, *found)
            if size := n - k - step:
                for turn, *terms in (
                    (b"C", rest[step:, :step], by_columns[step : n - k]),
                    (b"N", by_rows[step : n - k], rest[:step, step:]),
                ):
                    _call(gemm, b"N", turn, size, size, step, -one, *terms, one, rest[step:, step:])
        side, unread = n if vectors else 1, np.zeros(1)
        u, vt = _zeros(float, side, side), _zeros(float, side, side)
        work = unread, unread, np.empty(3 * side**2 + 4 * n), _zeros(_INDEX, 8 * n)
        _checked("dbdsdc", b"U", b"I" if vectors else b"N", n, s, beside, u, vt, *work)
        if not vectors:
            return s
        del work
        u, v = u.astype(x.dtype, order="C"), vt.T.astype(x.dtype, copy=False)
        times_q(self, adjoint(a[:-1, 1:]), right, v[1:])
        return times_q(self, a, left, u), s, adjoint(v)
