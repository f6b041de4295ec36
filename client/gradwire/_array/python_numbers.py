"""Operators between weak arrays, which stand for Python numbers and so follow Python's rules."""

from typing import Any

import numpy as np

from .._core import BOOL, FLOAT64, INT64, INTEGERS
from .operands import binary, cast, refused_if, to_value
from .values import BaseArray, Value, record

# In these a bool counts as 0 or 1.
ARITHMETIC = {
    *("add", "subtract", "multiply", "floor_divide", "remainder", "pow", "negative", "positive"),
    *("abs", "bitwise_invert", "bitwise_left_shift", "bitwise_right_shift"),
}


def is_weak(x: Any) -> bool:
    return x._value.weak if isinstance(x, BaseArray) else type(x) in (bool, int, float, complex)


def counted(x: Any) -> Any:
    """A bool as an integer, and anything else as it is."""
    if not isinstance(x, BaseArray):
        return int(x) if type(x) is bool else x
    if x._value.spec.dtype != BOOL:
        return x
    value = cast(x._value, INT64)
    value.weak = True
    return value


def unless_wrapped(name: str, operands: list[Any], result: Value) -> Value:
    """Python's integers grow without limit, so one that outgrows 64 bits is refused."""
    if result.spec.dtype not in INTEGERS or name not in ("multiply", "pow", "bitwise_left_shift"):
        return result
    x, y = (cast(to_value(each), FLOAT64) for each in operands)
    rough = binary("multiply", x, binary("pow", 2.0, y)) if "shift" in name else binary(name, x, y)
    limit = float(np.iinfo(result.spec.dtype).max)
    message = "a product of Python integers does not fit 64 bits; make one of them a float"
    return refused_if(binary("greater_equal", record("abs", rough), limit), result, message)
