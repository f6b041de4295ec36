"""Arithmetic, comparisons and choices. Many also serve integer and complex results."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from . import symbolic
from .elements import Complex, Formula, by_parts, every_part, formula_of
from .polynomials import Precision
from .symbolic import Value, at_least, at_most, where


def _plain(op: str, function: Callable[..., Any], **options: bool) -> Formula:
    """Enters a formula that is the same for every precision. `options` are `formula_of`'s."""

    def formula(_: Precision, *inputs: Any) -> Any:
        return function(*inputs)

    formula.__name__ = formula.__qualname__ = op.lstrip("_")  # kernels and their caches go by it
    return formula_of(op, **options)(formula)


add = _plain("add", operator.add, in_float32=True)
subtract = _plain("subtract", lambda x, y: x + -y, in_float32=True)
multiply = _plain("multiply", operator.mul, in_float32=True)
divide = _plain("divide", operator.truediv, in_float32=True)
negative = _plain("negative", operator.neg, in_float32=True)
sqrt = _plain("sqrt", symbolic.sqrt, in_float32=True)
copysign = _plain("copysign", symbolic.copysign, in_float32=True)
conjugate = _plain("_conjugate", Complex.conjugate)
bitwise_and = _plain("bitwise_and", operator.and_)
bitwise_or = _plain("bitwise_or", operator.or_)
bitwise_xor = _plain("bitwise_xor", operator.xor)

# These round nothing, so their inputs stay in their own dtypes.
less = _plain("_less", operator.lt, widens=False)
less_equal = _plain("_less_equal", operator.le, widens=False)
equal = _plain("_equal", partial(every_part, Value.equals), widens=False)
complex = _plain("_complex", Complex, widens=False)
imag = _plain("_imag", operator.attrgetter("imag"), widens=False)


@formula_of("_where", widens=False)
def choose(_: Precision, condition: Value, x: Any, y: Any) -> Any:
    return by_parts(partial(where, condition.equals(0)), y, x)


@formula_of("maximum", in_float32=True)
def maximum(_: Precision, x: Value, y: Value) -> Value:
    return where(y.equals(y), at_least(x, y), y)


@formula_of("minimum", in_float32=True)
def minimum(_: Precision, x: Value, y: Value) -> Value:
    return where(y.equals(y), at_most(x, y), y)
