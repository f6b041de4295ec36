"""Functions of each element. Two operands broadcast, and a Python number never widens an array."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._array.array import Array
from .._array.operands import binary, cast, choose, pair, to_value
from .._array.values import Value, record
from .._core import BOOL, INTEGERS
from .._core.ops.shapes import REALS, check_dtype, promote


def _named(function: Any, name: str, doc: str) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def unary(op: str, doc: str, name: str = "") -> Callable[[Any], Array]:
    def function(x: Any, /) -> Array:
        return Array(record(op, to_value(x)))

    return _named(function, name or op, doc)  # type: ignore[no-any-return]


def _binary(op: str, doc: str) -> Callable[[Any, Any], Array]:
    def function(x1: Any, x2: Any, /) -> Array:
        return Array(binary(op, x1, x2))

    return _named(function, op, doc)  # type: ignore[no-any-return]


add = _binary("add", "x1 + x2.")
subtract = _binary("subtract", "x1 - x2.")
multiply = _binary("multiply", "x1 * x2.")
divide = _binary("divide", "x1 / x2. Integers give float64.")
maximum = _binary("maximum", "The larger of the two, or NaN if either is.")
less = _binary("less", "x1 < x2.")
less_equal = _binary("less_equal", "x1 <= x2.")
greater = _binary("greater", "x1 > x2.")
greater_equal = _binary("greater_equal", "x1 >= x2.")
equal = _binary("equal", "x1 == x2.")
not_equal = _binary("not_equal", "x1 != x2.")
logical_and = _binary("logical_and", "x1 & x2, for bools.")
logical_or = _binary("logical_or", "x1 | x2, for bools.")
logical_xor = _binary("logical_xor", "x1 ^ x2, for bools.")
logical_not = unary("logical_not", "~x, for bools.")
negative = unary("negative", "-x.")
exp = unary("exp", "The exponential.")
expm1 = unary("expm1", "exp(x) - 1, accurate near 0.")
log = unary("log", "The natural logarithm.")
log1p = unary("log1p", "log(1 + x), accurate near 0.")
sqrt = unary("sqrt", "The square root.")
stop_gradient = unary("stop_gradient", "x itself, with a gradient of zero.")


def positive(x: Any, /) -> Array:
    """+x."""
    return Array(to_value(x))


def square(x: Any, /) -> Array:
    """x * x."""
    value = to_value(x)
    return multiply(value, value)


def pow(x1: Any, x2: Any, /) -> Array:
    """x1 ** x2. Powers of integers are exact up to 2^53."""
    if type(x2) is int and x2 == 2:
        return square(x1)
    x, y = pair(x1, x2)
    power = record("pow", x, y=y)
    if (
        isinstance(x, Value)
        and isinstance(y, Value)
        and (dtype := promote(x.spec, y.spec)) in INTEGERS
    ):
        return Array(cast(power, dtype))
    return Array(power)


def abs(x: Any, /) -> Array:
    """The magnitude of a real number."""
    value = to_value(x)
    check_dtype("abs", value.spec.dtype, REALS)
    # Adding 0 turns -0.0 into 0.0.
    return add(choose(binary("less", value, 0), record("negative", value), value), 0)


def reversed_order(x: Value) -> Value:
    """A map that reverses the order of x's dtype, and is its own inverse."""
    if (dtype := x.spec.dtype) not in (BOOL, *INTEGERS):
        return record("negative", x)
    if dtype == BOOL:
        return record("logical_not", x)
    return binary("subtract", -1 if dtype.kind == "i" else int(np.iinfo(dtype).max), x)


def minimum(x1: Any, x2: Any, /) -> Array:
    """The smaller of the two, or NaN if either is."""
    x, y = pair(x1, x2)
    dtype = record("maximum", x, y=y).spec.dtype
    x, y = (reversed_order(cast(to_value(each), dtype)) for each in (x, y))
    return Array(reversed_order(record("maximum", x, y=y)))


def where(condition: Any, x1: Any, x2: Any, /) -> Array:
    """x1 where the condition is true, and x2 elsewhere. Only the one chosen gets a gradient.

    Example:
        xp.where(x > 0, x, 0.0)
    """
    return Array(choose(condition, x1, x2))
