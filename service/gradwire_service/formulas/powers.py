"""Powers, and their backward rules."""

import functools
import math
import operator
from collections.abc import Callable
from decimal import Decimal
from typing import TypeVar

import numpy as np

from .chain_rule import Scaled, chain, chain_unless, out_of_range
from .elementary import exp, is_abnormal, ldexp, log_finite, log_pair, two_sum
from .elements import formula_of, with_attributes
from .polynomials import Precision
from .symbolic import (
    Value,
    at_least,
    at_most,
    constant,
    copysign,
    fma,
    rarely,
    rarely_wide,
    rint,
    sqrt,
    where,
)
from .transcendental import log

Number = TypeVar("Number", Value, Scaled)

_MOST_FACTORS = 16


def _log_of_power(precision: Precision, x: Value, y: Value) -> tuple[Value, Value | None]:
    """y log |x|, and its rounding error if exp would magnify that enough to matter."""
    if precision is Precision.SINGLE:
        return y * log_finite(Precision.GUARDED, abs(x)), None
    high, low = log_pair(abs(x))
    product = y * high
    return product, where(abs(product) < 4000, fma(y, low, fma(y, high, -product)), 0.0)


def _on_whole_domain(x: Value, y: Value, ordinary: Value) -> Value:
    """x^y, from what `ordinary` has for |x|^y where both are finite and x is not 0."""
    growth, is_finite = y * (abs(x) - 1), abs(y) < math.inf
    limit = where(growth > 0, math.inf, where(growth < 0, 0.0, math.nan))
    size = where((abs(x) > 0) & (abs(x) < math.inf) & is_finite, ordinary, limit)
    size = where(y.equals(0) | x.equals(1) | (x.equals(-1) & y.equals(y)), 1.0, size)
    whole, even = rint(y).equals(y), (rint(y * 0.5) * 2).equals(y)
    fractional = where((x < 0) & (x > -math.inf), math.nan, size)
    signed = where(x.view(np.int64) < 0, where(whole, where(even, size, -size), fractional), size)
    return rarely(is_abnormal(x) | ~is_finite, signed, ordinary)


@formula_of("pow")
def power(precision: Precision, x: Value, y: Value) -> Value:
    """A square is correctly rounded, just as if its exponent were a constant."""
    found = _on_whole_domain(x, y, exp(precision, *_log_of_power(precision, x, y)))
    return where(y.equals(2), x * x, found)


def _scaled_power(precision: Precision, x: Value, y: Value) -> Scaled:
    """x^y, which is 0 or infinite only where it is exactly so."""
    high, low = _log_of_power(precision, x, y)
    found = Scaled.exp(precision, at_least(high, -1e9), low)
    exponent = where(high.equals(high), found.exponent, 0.0)
    return Scaled(_on_whole_domain(x, y, found.mantissa), exponent)


def _scaled_derivative(precision: Precision, n: int, x: Value, y: Value) -> Scaled:
    """The nth derivative of x^y by x, which is y (y - 1) … (y - n + 1) x^(y - n)."""
    # The power would magnify a rounding error in y - n, so then x^y is divided by x^n.
    lowered, error = two_sum(y, -n)
    divides = (abs(error) > 0) & (abs(x) > 0) & (abs(x) < math.inf)
    # At 0 and infinity only the exponent's sign and parity matter, and a huge y is even.
    lowered = where((abs(error) > 0) & (abs(y) >= 2.0**53), copysign(2 - n % 2, y), lowered)
    derivative = _scaled_power(precision, x, where(divides, y, lowered))
    divisor = Scaled.of(where(divides, x, 1.0))
    for k in range(n):
        derivative = Scaled.of(y - k).times(derivative / divisor)
    return derivative


@formula_of("_base_grad")
@with_attributes
def base_grad(n: int, precision: Precision, x: Value, y: Value, out_grad: Value) -> Value:
    """For the nth derivative by x."""
    scaled = functools.partial(_scaled_derivative, precision, n)
    if n > 1:
        return chain(scaled(x, y), out_grad)
    raised = power(precision, x, y)
    lowered = where(y.equals(2), x, raised / x)
    fails = is_abnormal(abs(raised)) | is_abnormal(abs(lowered))
    fails |= out_of_range(abs(y * lowered), out_grad)
    return chain_unless(fails, y * lowered, scaled, x, y, out_grad)


@formula_of("_exponent_grad")
def exponent_grad(precision: Precision, x: Value, y: Value, out_grad: Value) -> Value:
    # 0^y is constant on each side of y = 0, and falls from infinity to 0 there.
    logarithm = where(x.equals(0) & ~y.equals(0), 0.0, log(Precision.DOUBLE, x))
    raised = _scaled_power(precision, where(x < 0, math.nan, x), y)
    return chain(raised.times(Scaled.of(logarithm)), out_grad)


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
    """factor x^exponent, and whether that or the power may be outside the normal numbers."""
    product, info = _multiplied_out(x, exponent, lambda each: each), np.finfo(x.dtype)
    least = float(info.smallest_normal) * max(abs(factor), 1 / abs(factor))
    fails = (abs(product) < least) | (abs(product) > 1 / least)
    return factor / product if exponent < 0 else product * factor, fails


def _with_exact_overflow(x: Value, exponent: float, power: Value) -> Value:
    """`power`, which its rounding errors may have put on the wrong side of overflow."""
    info = np.finfo(x.dtype)
    largest, overflow = float(info.max), 2**info.maxexp - 2 ** (info.maxexp - info.nmant - 2)
    edge = Decimal(overflow) ** (1 / Decimal(exponent))
    near = constant(float(edge), x.dtype)
    is_below = abs(x) <= near if near.literal < edge else abs(x) < near
    size = where(is_below if exponent > 0 else ~is_below, at_most(abs(power), largest), math.inf)
    return rarely(abs(power) > largest / 2, copysign(size, power), power)


@formula_of("_constant_power", in_float32=True)
@with_attributes
def constant_power(exponent: float, _: Precision, x: Value) -> Value:
    def rescaled(x: Value) -> Value:
        found = _scaled_term(1, x, exponent)
        return _with_exact_overflow(x, exponent, ldexp(found.mantissa, found.exponent))

    usual, fails = _term(1, x, exponent)
    if exponent < -1:  # a divisor can leave the range while the result is still inside it
        return rarely_wide(fails, rescaled, [x], usual)
    return usual if exponent <= 1 or exponent == 2 else _with_exact_overflow(x, exponent, usual)


@formula_of("_constant_power_grad", in_float32=True)
@with_attributes
def constant_power_grad(n: int, exponent: float, _: Precision, x: Value, out_grad: Value) -> Value:
    """For the nth derivative."""
    if not (factor := math.prod(exponent - k for k in range(n))):
        return constant(0, x.dtype)
    if (n, exponent) == (1, 2):  # doubling comes last, since 2x may overflow
        return x * where(x.equals(0), 0.0, out_grad) * 2
    derivative, fails = _term(factor, x, exponent - n)
    scaled = functools.partial(_scaled_term, factor, exponent=exponent - n)
    return chain_unless(fails, derivative, scaled, x, out_grad)


# The entries that replace these ops' own where `y` has few factors. That is their last argument.
BY_PRODUCTS = {"pow": constant_power, "_base_grad": constant_power_grad}
