"""The backward rules of arithmetic and of the elementary functions: out_grad times a derivative.

Each is computed from the op's inputs, since its result may have been rounded or have overflowed.
Its costly part repeats the op's own instructions exactly, so a kernel with both has them once.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from .chain_rule import (
    Scaled,
    chain_unless,
    magnifies_underflow,
    out_of_range,
    over,
    times,
    zero_if,
)
from .elementary import decay, exp, is_abnormal
from .elements import Complex, by_parts, formula_of, is_zero, with_attributes
from .polynomials import Precision
from .symbolic import Value, constant, fma, sqrt, where
from .transcendental import TANH_FLAT, TanhParts, odds_between, share_at_odds, sigmoid


@formula_of("_multiply_grad", in_float32=True)
def multiply_grad(_: Precision, factor: Any, out_grad: Any) -> Any:
    if not isinstance(factor, Complex):
        factor = factor.astype(out_grad.dtype)
        return factor * where(factor.equals(0), 0.0, out_grad)  # the factor may be a bool
    return by_parts(functools.partial(zero_if, is_zero(factor)), out_grad * factor.conjugate())


@formula_of("_abs_grad", in_float32=True)
def abs_grad(_: Precision, x: Value, out_grad: Value) -> Value:
    return where(x < 0, -out_grad, where(x >= 0, out_grad, math.nan))


@formula_of("_dividend_grad", in_float32=True)
def dividend_grad(_: Precision, divisor: Value, out_grad: Value) -> Value:
    return over(out_grad, divisor)


def _over_square(x: Value, y: Value) -> Scaled:
    divisor = Scaled.of(y)
    return Scaled.of(-x) / (divisor * divisor)


@formula_of("_divisor_grad", in_float32=True)
def divisor_grad(_: Precision, x: Value, y: Value, out_grad: Value) -> Value:
    derivative = -x / (y * y)
    fails = is_abnormal(y * y) | out_of_range(abs(derivative), out_grad)
    return chain_unless(fails, derivative, _over_square, x, y, out_grad)


@formula_of("_maximum_grad", in_float32=True)
def maximum_grad(_: Precision, x: Value, y: Value, out_grad: Value) -> Value:
    tie = where(x.equals(y), constant(0.5, x.dtype), math.nan)
    share = where(x > y, 1.0, where(x < y, 0.0, tie))
    return times(share, out_grad)


@formula_of("_exp_grad", in_float32=True)
def exp_grad(precision: Precision, x: Value, out_grad: Value) -> Value:
    derivative, scaled = exp(precision, x), functools.partial(Scaled.exp, precision)
    return chain_unless(out_of_range(derivative, out_grad), derivative, scaled, x, out_grad)


@formula_of("_log1p_grad", in_float32=True)
def log1p_grad(_: Precision, x: Value, out_grad: Value) -> Value:
    return over(out_grad, x + 1)


@formula_of("_sqrt_grad", in_float32=True)
def sqrt_grad(_: Precision, x: Value, out_grad: Value) -> Value:
    return over(out_grad, sqrt(x) * 2)


def _in_a_tail(
    precision: Precision, derivative: Value, logarithm: Callable[..., Value], *inputs: Value
) -> Value:
    """`chain_unless` for a derivative up to 1, which is exp(logarithm) where it underflows."""

    def scaled(*wide: Value) -> Scaled:
        return Scaled.exp(precision, logarithm(*wide))

    return chain_unless(magnifies_underflow(derivative, inputs[-1]), derivative, scaled, *inputs)


@formula_of("_sigmoid_grad", in_float32=True)
def sigmoid_grad(precision: Precision, x: Value, out_grad: Value) -> Value:
    odds = decay(precision, -abs(x))
    derivative = odds / fma(odds, odds + 2, 1)
    return _in_a_tail(precision, derivative, lambda x: -abs(x), x, out_grad)


@formula_of("_tanh_grad", in_float32=True)
def tanh_grad(precision: Precision, x: Value, out_grad: Value) -> Value:
    def scaled(x: Value) -> Scaled:
        return Scaled.exp(precision, abs(x) * -2) * Scaled(constant(4), constant(0))

    # That is 1 - tanh² x, with the squares subtracted in advance, since they would cancel.
    rest, power, _, denominator = TanhParts.of(x)
    derivative = fma(-rest, rest, 1) * (power * 4) / (denominator * denominator)
    return chain_unless(abs(x) > TANH_FLAT, derivative, scaled, x, out_grad)


@formula_of("_softplus_grad", in_float32=True)
def softplus_grad(precision: Precision, x: Value, out_grad: Value) -> Value:
    return _in_a_tail(precision, sigmoid(precision, x), lambda x: x, x, out_grad)


@formula_of("_logaddexp_grad", in_float32=True)
@with_attributes
def logaddexp_grad(sign: int, precision: Precision, x: Value, y: Value, out_grad: Value) -> Value:
    """By x for a sign of 1, and by y for -1."""
    share = share_at_odds(x < y if sign > 0 else y < x, odds_between(precision, x, y))
    return _in_a_tail(precision, share, lambda x, y: -abs(x - y), x, y, out_grad)


# The three passes of softmax's backward rule; see ops/softmax_jacobian.py.


@formula_of("_if_dominant", in_float32=True)
def if_dominant(_: Precision, share: Value, out_grad: Value) -> Value:
    return where(share > 2 / 3, out_grad, 0.0)


@formula_of("_weighted_difference", in_float32=True)
def weighted_difference(_: Precision, share: Value, a: Value, b: Value) -> Value:
    difference = a - b
    return where(abs(difference) < math.inf, share * difference, share * a - share * b)


@formula_of("_less_share", in_float32=True)
def less_share(_: Precision, share: Value, term: Value, total: Value) -> Value:
    return fma(-share, total, term)
