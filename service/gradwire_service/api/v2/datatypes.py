"""The protocol's names for dtypes. It has none for complex numbers."""

from typing import Any

from gradwire._core import COMPLEX, DTYPES, DType, InvalidDTypeError, brief

_NAMES = {
    dtype: name.upper().replace("BFLOAT", "BF").replace("FLOAT", "FP")
    for name, dtype in DTYPES.items()
    if dtype not in COMPLEX
}
_DTYPES = {name: dtype for dtype, name in _NAMES.items()}
DATATYPES = list(_DTYPES)


def read(value: Any, field: str) -> DType:
    if isinstance(value, str) and value in _DTYPES:
        return _DTYPES[value]
    detail = f"{field}.datatype is {brief(value)}; expected one of {', '.join(_DTYPES)}"
    raise InvalidDTypeError(detail, field)


def name(dtype: DType, field: str) -> str:
    if dtype not in _NAMES:
        detail = f"{field} would be {dtype}, for which this protocol has no datatype; use /v1"
        raise InvalidDTypeError(detail, field)
    return _NAMES[dtype]
