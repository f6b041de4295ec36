"""Questions about dtypes, and about the namespace itself. None needs a server."""

import functools
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from .._array.devices import fallback_device
from .._array.operands import dtype_of_pair, pair, to_dtype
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
from .._core.ops.shapes import REALS, check_dtype

_KINDS = {
    "bool": (BOOL,),
    "signed integer": tuple(each for each in INTEGERS if each.kind == "i"),
    "unsigned integer": tuple(each for each in INTEGERS if each.kind == "u"),
    "integral": INTEGERS,
    "real floating": FLOATS,
    "complex floating": COMPLEX,
    "numeric": (*REALS, *COMPLEX),
}


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


@dataclass(frozen=True)
class IntegerInfo:
    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(x: Any) -> DType:
    return to_dtype(x if isinstance(x, type) else getattr(x, "dtype", x))


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a floating dtype, or of an array's."""
    check_dtype("finfo", dtype := _dtype_of(type), (*FLOATS, *COMPLEX), "type")
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    limits = map(float, (info.eps, info.max, info.min, info.smallest_normal))
    return FloatInfo(info.bits, *limits, np.dtype(info.dtype))  # type: ignore[call-arg, arg-type]


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer dtype, or of an array's."""
    check_dtype("iinfo", dtype := _dtype_of(type), INTEGERS, "type")
    info = np.iinfo(dtype)
    return IntegerInfo(info.bits, info.max, info.min, dtype)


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


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype of arithmetic on these arrays, dtypes and Python numbers."""
    numbers = [each for each in arrays_and_dtypes if type(each) in (bool, int, float, complex)]
    typed = [
        Value(TensorSpec(_dtype_of(each), ()))
        for each in arrays_and_dtypes
        if type(each) not in (bool, int, float, complex)
    ]
    if not typed:
        raise InvalidArgumentError("result_type needs at least one array or dtype")

    def meet(x: Value, y: Any) -> Value:
        return Value(TensorSpec(dtype_of_pair(*pair(x, y)), ()))

    return functools.reduce(meet, [*typed[1:], *(type(n)(0) for n in numbers)], typed[0]).spec.dtype


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether every value of a dtype, or of an array's, is one of `to`."""
    return bool(np.can_cast(_dtype_of(from_), to_dtype(to)))


class Info:
    """What the namespace offers. A device is a client."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> Any:
        return fallback_device(None)

    def devices(self) -> list[Any]:
        return [self.default_device()]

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
