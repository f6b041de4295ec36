"""Questions about dtypes, and about the namespace itself. None needs a server."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from .._array.array import Array
from .._array.devices import fallback_device
from .._array.operands import dtype_of_pair, pair, to_dtype, to_value
from .._array.values import Value
from .._core import (
    BFLOAT16,
    BOOL,
    COMPLEX,
    DTYPES,
    FLOAT16,
    FLOAT64,
    FLOATS,
    INT64,
    INTEGERS,
    MAX_RANK,
    DType,
    InvalidArgumentError,
    TensorSpec,
    brief,
)
from .._core.dtypes import NUMBERS
from .._core.shapes import check_dtype

__all__ = ["__array_namespace_info__", "can_cast", "finfo", "iinfo", "isdtype", "result_type"]

_NUMBERS = bool, int, float, complex
_KINDS = {
    "bool": (BOOL,),
    "signed integer": tuple(each for each in INTEGERS if each.kind == "i"),
    "unsigned integer": tuple(each for each in INTEGERS if each.kind == "u"),
    "integral": INTEGERS,
    "real floating": FLOATS,
    "complex floating": COMPLEX,
    "numeric": NUMBERS,
}


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


def _dtype_of(x: Any) -> DType:
    return to_dtype(x if isinstance(x, type) else getattr(x, "dtype", x))


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a floating dtype, or of an array's."""
    check_dtype("finfo", dtype := _dtype_of(type), (*FLOATS, *COMPLEX), "type")
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    limits = map(float, (info.eps, info.max, info.min, info.smallest_normal))
    return FloatInfo(info.bits, *limits, np.dtype(info.dtype))  # type: ignore[call-arg, arg-type]


def iinfo(type: Any, /) -> "np.iinfo[Any]":
    """The limits of an integer dtype, or of an array's."""
    check_dtype("iinfo", dtype := _dtype_of(type), INTEGERS, "type")
    return np.iinfo(dtype)


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is that dtype, is of a kind such as "real floating", or is any of a tuple."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return bool(to_dtype(dtype) == to_dtype(kind))
    if kind not in _KINDS:
        detail = f"kind is {brief(kind)}; expected a dtype or one of {', '.join(_KINDS)}"
        raise InvalidArgumentError(detail, "kind")
    return to_dtype(dtype) in _KINDS[kind]


def common_dtype(*operands: Any) -> DType:
    """The dtype of arithmetic on them all, in which a Python number widens nothing."""
    # Only a number's type counts, so it need not fit any dtype.
    values = (to_value(type(x)(0) if type(x) in _NUMBERS else x) for x in operands)
    stand_ins = (Value(TensorSpec(each.spec.dtype, ()), weak=each.weak) for each in values)
    first, *others = sorted(stand_ins, key=lambda value: value.weak)
    for other in others:
        first = Value(TensorSpec(dtype_of_pair(*pair(first, other)), ()), weak=first.weak)
    return first.spec.dtype


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype of arithmetic on these arrays, dtypes and Python numbers."""
    if all(type(each) in _NUMBERS for each in arrays_and_dtypes):
        raise InvalidArgumentError("result_type needs at least one array or dtype")
    return common_dtype(
        *(
            x if type(x) in (*_NUMBERS, Array) else Value(TensorSpec(_dtype_of(x), ()))
            for x in arrays_and_dtypes
        )
    )


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether every value of a dtype, or of an array's, is one of `to`."""
    return bool(np.can_cast(_dtype_of(from_), to_dtype(to)))


class Info:
    """What the namespace offers. A device is a client."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> Any:
        return fallback_device(None)

    def devices(self) -> tuple[Any, ...]:
        return (self.default_device(),)

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        floats = {"real floating": FLOAT64, "complex floating": COMPLEX[1]}
        return {**floats, "integral": INT64, "indexing": INT64}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        """Those that the standard names, so neither float16 nor bfloat16."""
        return {
            name: dtype
            for name, dtype in DTYPES.items()
            if dtype not in (FLOAT16, BFLOAT16) and (kind is None or isdtype(dtype, kind))
        }


def __array_namespace_info__() -> Info:
    """The namespace's capabilities, devices and dtypes."""
    return Info()
