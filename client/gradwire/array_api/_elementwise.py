"""Functions of each element. Two operands broadcast, and a Python number never widens an array."""

import builtins
from collections.abc import Callable
from typing import Any

import numpy as np

from .._array.array import Array
from .._array.operands import (
    cast,
    choose,
    compared_pair,
    dtype_of_pair,
    floating_pair,
    kind_rank,
    pair,
    to_value,
)
from .._array.values import Operand, Value, record
from .._core import BOOL, COMPLEX, FLOAT64, INT64, INTEGERS, DType, InvalidArgumentError
from .._core.primitives.elementwise.complex import FUNCTIONS
from ._manipulation import as_array

__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "ceil",
    "clip",
    "conj",
    "copysign",
    "cos",
    "cosh",
    "divide",
    "equal",
    "exp",
    "expm1",
    "floor",
    "floor_divide",
    "greater",
    "greater_equal",
    "hypot",
    "imag",
    "isfinite",
    "isinf",
    "isnan",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "multiply",
    "negative",
    "nextafter",
    "not_equal",
    "positive",
    "pow",
    "real",
    "reciprocal",
    "remainder",
    "round",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "stop_gradient",
    "subtract",
    "tan",
    "tanh",
    "trunc",
    "where",
]

_Unary = Callable[[Any], Array]
_Binary = Callable[[Any, Any], Array]
_Pairing = Callable[[Any, Any], tuple[Operand, Operand]]


def _named(function: Any, name: str, doc: str) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def numeric(x: Any) -> Value:
    """Bools count as 0.0 and 1.0."""
    value = to_value(x)
    return cast(value, FLOAT64) if value.spec.dtype == BOOL else value


def unary(op: str, doc: str, name: str = "") -> _Unary:
    def function(x: Any, /) -> Array:
        value = numeric(x)
        if value.spec.dtype in COMPLEX and op in FUNCTIONS:
            return Array(record("complex_function", value, function=op))
        return Array(record(op, value))

    return _named(function, name or op, doc)  # type: ignore[no-any-return]


def binary(op: str, doc: str, pairing: _Pairing = pair, /, **by_kind: str) -> _Binary:
    """`by_kind` names the op for operands of another kind: b, i, u or c."""

    def function(x1: Any, x2: Any, /) -> Array:
        x, y = pairing(x1, x2)
        return Array(record(by_kind.get(dtype_of_pair(x, y).kind, op), x, y=y))

    return _named(function, op, doc)  # type: ignore[no-any-return]


def _as_bools(x1: Any, x2: Any) -> tuple[Value, Value]:
    return cast(to_value(x1), BOOL), cast(to_value(x2), BOOL)


add = binary("add", "x1 + x2.", b="logical_or")
subtract = binary("subtract", "x1 - x2.")
multiply = binary("multiply", "x1 * x2.", b="logical_and")
floor_divide = binary("floor_divide", "x1 // x2. An integer over 0 gives 0.")
remainder = binary("remainder", "x1 % x2, which has the sign of x2.")
maximum = binary("maximum", "The larger of the two, or NaN if either is.", b="logical_or")
minimum = binary("minimum", "The smaller of the two, or NaN if either is.", b="logical_and")
atan2 = binary("atan2", "The angle of the point that is x2 across and x1 up.", floating_pair)
hypot = binary("hypot", "sqrt(x1² + x2²), without overflow.", floating_pair)
logaddexp = binary("logaddexp", "log(exp(x1) + exp(x2)), without overflow.", floating_pair)
copysign = binary("copysign", "The magnitude of x1 with the sign of x2.", floating_pair)
nextafter = binary("nextafter", "The float beside x1, on the side of x2.")
less = binary("less", "x1 < x2.", compared_pair)
less_equal = binary("less_equal", "x1 <= x2.", compared_pair)
greater = binary("greater", "x1 > x2.", compared_pair)
greater_equal = binary("greater_equal", "x1 >= x2.", compared_pair)
equal = binary("equal", "x1 == x2.", compared_pair)
not_equal = binary("not_equal", "x1 != x2.", compared_pair)
bitwise_and = binary("bitwise_and", "x1 & x2.", b="logical_and")
bitwise_or = binary("bitwise_or", "x1 | x2.", b="logical_or")
bitwise_xor = binary("bitwise_xor", "x1 ^ x2.", b="logical_xor")
bitwise_left_shift = binary("bitwise_left_shift", "x1 << x2.")
bitwise_right_shift = binary("bitwise_right_shift", "x1 >> x2.")
logical_and = binary("logical_and", "Whether both are true.", _as_bools)
logical_or = binary("logical_or", "Whether either is true.", _as_bools)
logical_xor = binary("logical_xor", "Whether just one is true.", _as_bools)
exp = unary("exp", "The exponential.")
expm1 = unary("expm1", "exp(x) - 1, accurate near 0.")
log = unary("log", "The natural logarithm.")
log1p = unary("log1p", "log(1 + x), accurate near 0.")
log2 = unary("log2", "The logarithm to base 2.")
log10 = unary("log10", "The logarithm to base 10.")
sqrt = unary("sqrt", "The square root.")
sin = unary("sin", "The sine.")
cos = unary("cos", "The cosine.")
tan = unary("tan", "The tangent.")
asin = unary("asin", "The inverse sine.")
acos = unary("acos", "The inverse cosine.")
atan = unary("atan", "The inverse tangent.")
sinh = unary("sinh", "The hyperbolic sine.")
cosh = unary("cosh", "The hyperbolic cosine.")
tanh = unary("tanh", "The hyperbolic tangent.")
asinh = unary("asinh", "The inverse hyperbolic sine.")
acosh = unary("acosh", "The inverse hyperbolic cosine.")
atanh = unary("atanh", "The inverse hyperbolic tangent.")
floor = unary("floor", "The largest whole number that is no larger.")
ceil = unary("ceil", "The smallest whole number that is no smaller.")
trunc = unary("trunc", "The whole part.")
conj = unary("conj", "The complex conjugate.")
_power = binary("pow", "", i="integer_pow", u="integer_pow", c="complex_pow")


def real(x: Any, /) -> Array:
    """A view of the real part."""
    if (array := as_array(x)).dtype not in COMPLEX:
        return array
    return array._viewed(
        lambda z: record("real", z), lambda z, new: record("complex", new, y=record("imag", z))
    )


def imag(x: Any, /) -> Array:
    """A view of the imaginary part. That of a real array is read-only zeros."""
    if (array := as_array(x)).dtype not in COMPLEX:
        return array._viewed(lambda y: record("imag", numeric(y)))
    return array._viewed(
        lambda z: record("imag", z), lambda z, new: record("complex", record("real", z), y=new)
    )


def by_parts(function: Callable[[Array], Array], x: Any) -> Array:
    """A real function, of the real and the imaginary part apart."""
    if (array := Array(to_value(x))).dtype not in COMPLEX:
        return function(array)
    return Array(record("complex", function(real(array))._value, y=function(imag(array))._value))


def divide(x1: Any, x2: Any, /) -> Array:
    """x1 / x2. Integers give float64."""
    x, y = floating_pair(x1, x2)
    if (dtype := dtype_of_pair(x, y)) == BOOL:
        return divide(numeric(x), numeric(y))
    return Array(record("complex_divide" if dtype in COMPLEX else "divide", x, y=y))


def reciprocal(x: Any, /) -> Array:
    """1 / x."""
    return divide(1.0, x)


def negative(x: Any, /) -> Array:
    """-x."""
    return Array(record("negative", to_value(x)))


def positive(x: Any, /) -> Array:
    """+x."""
    return Array(to_value(x))


def stop_gradient(x: Any, /) -> Array:
    """x itself, with a gradient of zero."""
    return Array(record("stop_gradient", to_value(x)))


def square(x: Any, /) -> Array:
    """x * x."""
    value = to_value(x)
    return multiply(value, value)


def pow(x1: Any, x2: Any, /) -> Array:
    """x1 ** x2. Powers of integers wrap."""
    if type(x2) is int and x2 == 2 and (base := to_value(x1)).spec.dtype != BOOL:
        return square(base)
    if type(x2) is int and x2 < 0 and to_value(x1).spec.dtype in INTEGERS:
        raise InvalidArgumentError("an integer has no negative power; convert it to a float", "x2")
    return _power(x1, x2)


def abs(x: Any, /) -> Array:
    """The magnitude."""
    value = to_value(x)
    if value.spec.dtype in COMPLEX:
        return hypot(real(value), imag(value))
    return Array(value if value.spec.dtype == BOOL else record("abs", value))


def sign(x: Any, /) -> Array:
    """x over its magnitude, or 0 where it is 0."""
    if (value := to_value(x)).spec.dtype not in COMPLEX:
        return Array(record("sign", value))
    # The magnitude might overflow or be subnormal, so the parts are first taken near 1.
    peak = stop_gradient(maximum(abs(real(value)), abs(imag(value))))
    scaled = by_parts(lambda part: part / where(isfinite(peak) & (peak > 0), peak, 1), value)
    return by_parts(lambda part: where(peak == 0, 0, part / abs(scaled)), scaled)


def round(x: Any, /) -> Array:
    """The nearest whole number. A tie goes to the even one."""
    return by_parts(lambda part: Array(record("round", part._value)), x)


def signbit(x: Any, /) -> Array:
    """Whether the sign is minus, as it is for -0.0."""
    return copysign(1, numeric(x)) < 0


def isnan(x: Any, /) -> Array:
    """Whether it is NaN, or has a part that is."""
    value = to_value(x)
    return not_equal(value, value)


def isinf(x: Any, /) -> Array:
    """Whether it is infinite, or has a part that is."""
    if (value := numeric(x)).spec.dtype in COMPLEX:
        return isinf(real(value)) | isinf(imag(value))
    return equal(abs(value), np.inf)


def isfinite(x: Any, /) -> Array:
    """Whether it is neither infinite nor NaN."""
    if (value := numeric(x)).spec.dtype in COMPLEX:
        return isfinite(real(value)) & isfinite(imag(value))
    return less(abs(value), np.inf)


def logical_not(x: Any, /) -> Array:
    """Whether it is false."""
    return Array(record("logical_not", cast(to_value(x), BOOL)))


def bitwise_invert(x: Any, /) -> Array:
    """~x."""
    value = to_value(x)
    if (dtype := value.spec.dtype) == BOOL:
        return logical_not(value)
    return bitwise_xor(value, int(np.iinfo(dtype).max) if dtype.kind == "u" else -1)


def reversed_order(x: Value) -> Value:
    """A map that reverses the order of x's dtype, and is its own inverse."""
    return (bitwise_invert if x.spec.dtype in (BOOL, *INTEGERS) else negative)(x)._value


def _within(bound: Any, dtype: DType, *, upper: bool) -> Any:
    """A Python integer that limits nothing need not fit the dtype, so it is moved to its end."""
    if dtype not in INTEGERS:
        return bound
    end = np.iinfo(dtype).max if upper else np.iinfo(dtype).min
    if type(bound) is int:
        return (builtins.min if upper else builtins.max)(bound, end)
    if isinstance(bound, Array) and bound._value.weak and bound.dtype == INT64:
        return (minimum if upper else maximum)(bound, builtins.min(end, 2**63 - 1))
    return bound


def clip(x: Any, /, min: Any = None, max: Any = None) -> Array:
    """x, but no less than `min` and no more than `max`, as far as its dtype reaches."""
    result = Array(to_value(x))
    dtype = result.dtype
    result = result if min is None else maximum(result, _within(min, result.dtype, upper=False))
    result = result if max is None else minimum(result, _within(max, result.dtype, upper=True))
    if result.dtype != dtype and dtype in INTEGERS and result.dtype in INTEGERS:
        result = clip(result, np.iinfo(dtype).min, np.iinfo(dtype).max)  # or the cast would wrap
    return in_own_dtype(result, dtype)


def in_own_dtype(result: Array, dtype: DType) -> Array:
    """A promoted result back in its first operand's dtype, unless it is now of another kind."""
    same_kind = kind_rank(result.dtype) == kind_rank(dtype)
    return Array(cast(result._value, dtype)) if same_kind else result


def where(condition: Any, x1: Any, x2: Any, /) -> Array:
    """x1 where the condition is true, and x2 elsewhere. Only the one chosen gets a gradient.

    Example:
        xp.where(x > 0, x, 0.0)
    """
    return Array(choose(condition, x1, x2))
