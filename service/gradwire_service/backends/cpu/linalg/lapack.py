"""The routines of LAPACK and BLAS that NumPy does not offer, or would run holding the GIL.

They are called by address, in the library that NumPy uses if its names are known. Otherwise they
are SciPy's.
"""

import ctypes
import functools
import threading
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg
from threadpoolctl import ThreadpoolController

_NUMPYS = ctypes.CDLL(_umath_linalg.__file__)
_WHEELS_NAME = "scipy_{}_64_"
IN_WHEEL = hasattr(_NUMPYS, _WHEELS_NAME.format("dtrsm"))
_blas = threading.local()


@functools.cache
def _function(name: str) -> Any:
    if IN_WHEEL:
        return ctypes.CFUNCTYPE(None)((_WHEELS_NAME.format(name), _NUMPYS))
    from scipy.linalg import cython_blas, cython_lapack  # type: ignore[import-untyped]

    capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name]
    pointer, python = ctypes.c_void_p, ctypes.pythonapi
    get_name = ctypes.PYFUNCTYPE(pointer, ctypes.py_object)(("PyCapsule_GetName", python))
    get = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, pointer)(("PyCapsule_GetPointer", python))
    return ctypes.CFUNCTYPE(None)(get(capsule, get_name(capsule)))


def address_of(name: str) -> int:
    return ctypes.cast(_function(name), ctypes.c_void_p).value or 0


if not IN_WHEEL:
    _function("dtrsm")  # loaded now, so that the limit on BLAS's threads reaches it


def use_one_blas_thread() -> None:
    """BLAS's own threads spin for each other, which is many times slower on a busy machine.

    A BLAS that is built on OpenMP has a limit for each calling thread, so each thread sets it once.
    """
    if not hasattr(_blas, "limit"):
        _blas.limit = ThreadpoolController().limit(limits=1, user_api="blas")


def call(name: str, *arguments: Any) -> None:
    """A matrix's columns must be contiguous. Fortran gets the distance between them too."""
    passed: list[Any] = []
    letters = [ctypes.c_size_t(1) for each in arguments if type(each) is bytes]
    for each in arguments:
        if isinstance(each, np.ndarray):
            passed.append(ctypes.c_void_p(each.ctypes.data))
            if each.ndim < 2:
                continue
            each = max(each.strides[1] // each.itemsize, len(each), 1)
        index = ctypes.c_int64 if IN_WHEEL else ctypes.c_int32
        passed.append(each if type(each) is bytes else ctypes.byref(index(each)))
    _function(name)(*passed, *letters)


def checked(name: str, *arguments: Any) -> None:
    """For a routine whose last argument is its status."""
    call(name, *arguments, status := indices(1))
    if status[0]:
        raise np.linalg.LinAlgError("the factorisation did not converge")


def prefix(x: Any) -> str:
    return "z" if x.dtype.kind == "c" else "d"


def zeros(dtype: Any, *shape: int) -> Any:
    return np.zeros(shape, dtype, order="F")


def indices(*shape: int) -> Any:
    """Zeros of the library's own integers."""
    return np.zeros(shape, np.int64 if IN_WHEEL else np.int32)
