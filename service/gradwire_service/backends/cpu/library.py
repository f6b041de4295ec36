"""Calls into NumPy. It cannot be interrupted, so it is given one piece of the work at a time."""

import ctypes
import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...ir.kernels import Call
from ...ir.views import View
from .. import Addresses, Launch
from ..routines import RoutineCall
from .linalg.lapack import Lapack, use_one_blas_thread
from .linalg.products import load_substitution
from .sorting import argsort_in_pieces, is_long
from .threads import Threads

_Array: TypeAlias = NDArray[Any]
_Memory: Any = ctypes.c_char * sys.maxsize  # all that follows an address


def array_at(addresses: Addresses, view: View) -> _Array:
    memory = _Memory.from_address(addresses[view.buffer] + view.offset)
    strides = [n * view.dtype.itemsize for n in view.strides]
    return np.ndarray(view.shape, view.dtype, memory, 0, strides)


def prepare(threads: Threads, kernel: Call) -> Launch:
    call = RoutineCall(kernel)
    if kernel.name == "solve_triangular" and kernel.inputs[1].dtype.kind != "c":
        load_substitution(kernel.inputs[1])

    def launch(addresses: Addresses) -> None:
        arrays = [array_at(addresses, view) for view in (*kernel.inputs, *kernel.outputs)]
        check = threads.session.cancellation.check
        use_one_blas_thread()
        with np.errstate(all="ignore"):
            if kernel.name == "argsort" and is_long(arrays[0][0]):
                for line, order in zip(*arrays, strict=True):
                    argsort_in_pieces(line, order, check)
            else:
                call.run(Lapack(threads, check), arrays)

    return launch
