"""The dtypes that a tensor may have."""

import functools
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT64: DType = np.dtype(np.uint64)

FLOATS = (FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
COMPLEX: tuple[DType, ...] = (np.dtype(np.complex64), np.dtype(np.complex128))
INTEGERS: tuple[DType, ...] = tuple(np.dtype(f"{k}{size}") for k in "iu" for size in (1, 2, 4, 8))
REALS = FLOATS + INTEGERS
NUMBERS = REALS + COMPLEX
ORDERED = (*REALS, BOOL)
ANY_DTYPE = (*NUMBERS, BOOL)

# Those that a caller may send.
DTYPES = {dtype.name: dtype for dtype in (*FLOATS, *COMPLEX, *INTEGERS, BOOL)}


@functools.lru_cache(64)
def name_of(dtype: DType) -> str:
    """NumPy works a name out in Python each time."""
    return dtype.name


def is_float(dtype: DType) -> bool:
    """NumPy does not count bfloat16 among its floating kinds."""
    return dtype in FLOATS


def at_least_single(dtype: DType) -> DType:
    """float32 for a 16-bit float, and any other dtype itself."""
    return FLOAT32 if dtype.itemsize == 2 and dtype in FLOATS else dtype


def inexact(dtype: DType) -> DType:
    """float64 for integers and bools, and any other dtype itself."""
    return dtype if dtype in FLOATS or dtype in COMPLEX else FLOAT64
