"""Powers, and their backward rules."""

import functools
import math
import operator
from collections.abc import Callable
from decimal import Decimal
from typing import Any, TypeVar

import numpy as np

from .chain_rule import Scaled, chain
from .elementary import ldexp
from .elements import Formula, also_in_float32
from .polynomials import Precision
from .symbolic import Value, at_most, constant, copysign, rarely, rarely_wide, sqrt, where

Number = TypeVar("Number", Value, Scaled)

_MOST_FACTORS = 16


def has_few_factors(exponent: float | None) -> bool:
    """Whether a constant exponent is whole or half, and small enough to be multiplied out."""
    return exponent is not None and abs(exponent) <= _MOST_FACTORS and not exponent % 0.5


def _multiplied_out(x: Value, exponent: float, number: Callable[[Value], Number]) -> Number:
    """x^|exponent| by repeated squaring. Its error is that of one rounding for each factor."""
    whole, half = divmod(abs(exponent), 1)
    if half:  # at -0 and -inf, such a power is that of the magnitude
        x = where(x.equals(-math.inf), math.inf, x + 0.0)
    factors, square = [number(sqrt(x))] if half else [], number(x)
    for bit in reversed(f"{int(whole):b}"):
        factors += [square] if bit == "1" else []
        square = square * square
    product: Number = functools.reduce(operator.mul, factors or [number(constant(1, x.dtype))])
    return product


def _scaled_term(factor: float, x: Value, exponent: float) -> Scaled:
    """factor x^exponent."""
    product, first = _multiplied_out(x, exponent, Scaled.of), Scaled(constant(factor), constant(0))
    return first / product if exponent < 0 else first * product


def _term(factor: float, x: Value, exponent: float) -> tuple[Value, Value]:
    """factor x^exponent, and whether that and the power both came out as normal numbers."""
    product, info = _multiplied_out(x, exponent, lambda each: each), np.finfo(x.dtype)
    least = float(info.smallest_normal) * max(abs(factor), 1 / abs(factor))
    in_range = (abs(product) >= least) & (abs(product) <= 1 / least)
    return factor / product if exponent < 0 else product * factor, in_range


def _with_exact_overflow(x: Value, exponent: float, power: Value) -> Value:
    """`power`, which its rounding errors may have put on the wrong side of overflow."""
    info = np.finfo(x.dtype)
    largest, overflow = float(info.max), 2**info.maxexp - 2 ** (info.maxexp - info.nmant - 2)
    edge = Decimal(overflow) ** (1 / Decimal(exponent))
    near = constant(float(edge), x.dtype)
    is_below = abs(x) <= near if near.literal < edge else abs(x) < near
    size = where(is_below if exponent > 0 else ~is_below, at_most(abs(power), largest), math.inf)
    return rarely(abs(power) > largest / 2, copysign(size, power), power)


@functools.cache
def constant_power(exponent: float) -> Formula:
    def rescaled(x: Value) -> Value:
        found = _scaled_term(1, x, exponent)
        return _with_exact_overflow(x, exponent, ldexp(found.mantissa, found.exponent))

    def power(_: Precision, x: Value) -> Value:
        usual, in_range = _term(1, x, exponent)
        if exponent < -1:  # a divisor can leave the range while the result is still inside it
            return rarely_wide(~in_range, rescaled, [x], usual)
        return usual if exponent <= 1 or exponent == 2 else _with_exact_overflow(x, exponent, usual)

    return also_in_float32(power)


@functools.cache
def constant_power_grad(n: int, exponent: float) -> Formula:
    """For the nth derivative."""
    factor = math.prod(exponent - k for k in range(n))

    def rescaled(x: Value, out_grad: Value) -> Value:
        return chain(_scaled_term(factor, x, exponent - n), out_grad)

    def power_grad(_: Precision, x: Value, out_grad: Value) -> Value:
        if not factor:
            return constant(0, x.dtype)
        if (n, exponent) == (1, 2):  # doubling comes last, since 2x may overflow
            return x * where(x.equals(0), 0.0, out_grad) * 2
        derivative, in_range = _term(factor, x, exponent - n)
        return rarely_wide(~in_range, rescaled, [x, out_grad], derivative * out_grad)

    return also_in_float32(power_grad)


# The entries that replace these ops' own where `y` has few factors. That is their last argument.
BY_PRODUCTS: dict[str, Callable[..., Any]] = {
    "pow": constant_power,
    "_base_grad": constant_power_grad,
}
