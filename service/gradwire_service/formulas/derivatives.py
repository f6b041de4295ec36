"""The backward rules of arithmetic and of the elementary functions: out_grad times a derivative.

Each is computed from the op's inputs, since its result may have been rounded or have overflowed.
"""

import functools
import math
from typing import Any

from .arithmetic import power
from .chain_rule import Scaled, chain, is_zero, over, times, zero_if
from .elementary import power_of_two, scaled_exp, two_sum
from .elements import Complex, Formula, formula_of
from .polynomials import Precision
from .symbolic import Value, at_least, at_most, constant, copysign, fma, rarely, sqrt, where
from .transcendental import log


@formula_of("_multiply_grad", in_float32=True)
def multiply_grad(_: Precision, factor: Any, out_grad: Any) -> Any:
    if not isinstance(factor, Complex):
        factor = factor.astype(out_grad.dtype)
        return factor * where(factor.equals(0), 0.0, out_grad)  # the factor may be a bool
    product = out_grad * factor.conjugate()
    return Complex(*(zero_if(is_zero(factor), part) for part in product.words))


@formula_of("_abs_grad", in_float32=True)
def abs_grad(_: Precision, x: Value, out_grad: Value) -> Value:
    return where(x < 0, -out_grad, where(x >= 0, out_grad, math.nan))


@formula_of("_dividend_grad", in_float32=True)
def dividend_grad(_: Precision, divisor: Value, out_grad: Value) -> Value:
    return over(out_grad, divisor)


@formula_of("_divisor_grad")
def divisor_grad(_: Precision, x: Value, y: Value, out_grad: Value) -> Value:
    divisor = Scaled.of(y)
    return chain(Scaled.of(-x) / (divisor * divisor), out_grad)


@formula_of("_maximum_grad", in_float32=True)
def maximum_grad(_: Precision, x: Value, y: Value, out_grad: Value) -> Value:
    tie = where(x.equals(y), constant(0.5, x.dtype), math.nan)
    share = where(x > y, 1.0, where(x < y, 0.0, tie))
    return times(share, out_grad)


def _is_finite_nonzero(x: Value) -> Value:
    return (abs(x) > 0) & (abs(x) < math.inf)


def _scaled_power(precision: Precision, x: Value, y: Value, halvings: int = 2) -> Scaled:
    """x^y. Outside float64's range it is the square of x^(y / 2), which reaches 2^±4096."""
    plain = power(precision, x, y)
    finite = _is_finite_nonzero(x) & (abs(y) < math.inf)
    if not halvings:
        return Scaled.of(where(finite, at_least(plain, math.ulp(0)), plain))
    outside = finite & ((abs(plain) < 2.0**-1022) | abs(plain).equals(math.inf))
    root = _scaled_power(precision, abs(x), y * 0.5, halvings - 1)
    square, usual = root * root, Scaled.of(plain)
    return Scaled(
        rarely(outside, copysign(square.mantissa, plain), usual.mantissa),
        rarely(outside, square.exponent, usual.exponent),
    )


@formula_of("_base_grad")
@functools.cache
def base_grad(n: int) -> Formula:
    """For the nth derivative of x^y by x, which is y (y - 1) … (y - n + 1) x^(y - n)."""

    def formula(precision: Precision, x: Value, y: Value, out_grad: Value) -> Value:
        # The power would magnify a rounding error in y - n, so then x^y is divided by x^n.
        lowered, error = two_sum(y, -n)
        divides = (abs(error) > 0) & _is_finite_nonzero(x)
        # At 0 and infinity only the exponent's sign and parity matter, and a huge y is even.
        lowered = where((abs(error) > 0) & (abs(y) >= 2.0**53), copysign(2 - n % 2, y), lowered)
        derivative = _scaled_power(precision, x, where(divides, y, lowered))
        divisor = Scaled.of(where(divides, x, 1.0))
        for k in range(n):
            derivative = Scaled.of(y - k).times(derivative / divisor)
        product = chain(derivative, out_grad)
        return rarely(~y.equals(2), product, times(x, out_grad) * 2) if n == 1 else product

    return formula


@formula_of("_exponent_grad")
def exponent_grad(precision: Precision, x: Value, y: Value, out_grad: Value) -> Value:
    # 0^y is constant on each side of y = 0, and falls from infinity to 0 there.
    logarithm = where(x.equals(0) & ~y.equals(0), 0.0, log(Precision.DOUBLE, x))
    if precision is Precision.SINGLE:  # exact enough, and unlike the C library's it is vectorised
        raised = Scaled.exp(precision, zero_if(y.equals(0) | logarithm.equals(0), y * logarithm))
    else:
        raised = _scaled_power(precision, where(x < 0, math.nan, x), y)
    return chain(raised.times(Scaled.of(logarithm)), out_grad)


@formula_of("_exp_grad")
def exp_grad(precision: Precision, x: Value, out_grad: Value) -> Value:
    usual = out_grad * scaled_exp(precision, x, constant(0))
    return rarely(~(abs(x) < 700), chain(Scaled.exp(precision, x), out_grad), usual)


@formula_of("_log1p_grad")
def log1p_grad(_: Precision, x: Value, out_grad: Value) -> Value:
    return over(out_grad, x + 1)


@formula_of("_sqrt_grad")
def sqrt_grad(_: Precision, x: Value, out_grad: Value) -> Value:
    return over(out_grad, sqrt(x) * 2)


def _odds(precision: Precision, x: Value) -> tuple[Scaled, Value]:
    """t = exp(-|x|), scaled and as a number that is exact enough to add to 1."""
    t = Scaled.exp(precision, -abs(x))
    return t, t.mantissa * power_of_two(at_least(t.exponent, -100))


@formula_of("_sigmoid_grad")
def sigmoid_grad(precision: Precision, x: Value, out_grad: Value) -> Value:
    """t / (1 + t)^2."""
    odds, t = _odds(precision, x)
    return chain(Scaled(odds.mantissa / fma(t, t + 2, 1), odds.exponent), out_grad, precision)


@formula_of("_tanh_grad")
def tanh_grad(precision: Precision, x: Value, out_grad: Value) -> Value:
    odds, t = _odds(precision, x * 2)
    return chain(Scaled(odds.mantissa / fma(t, t + 2, 1), odds.exponent + 2), out_grad, precision)


@formula_of("_softplus_grad")
def softplus_grad(precision: Precision, x: Value, out_grad: Value) -> Value:
    odds, t = _odds(precision, x)
    sigmoid = Scaled(where(x < 0, odds.mantissa, 1.0) / (t + 1), where(x < 0, odds.exponent, 0.0))
    return chain(sigmoid, out_grad, precision)


@formula_of("_erf_grad")
def erf_grad(precision: Precision, x: Value, out_grad: Value) -> Value:
    """(2 / sqrt(pi)) exp(-x^2); exp magnifies the square's rounding error, so that is kept."""
    size = where(abs(x) < math.inf, at_most(abs(x), 40), x)
    square = size * size
    bell = Scaled.exp(precision, -square, fma(-size, size, square))
    return chain(
        Scaled(bell.mantissa * (2 / math.sqrt(math.pi)), bell.exponent), out_grad, precision
    )


# The three passes of softmax's backward rule; see ops/softmax_jacobian.py.


@formula_of("_if_dominant")
def if_dominant(_: Precision, share: Value, out_grad: Value) -> Value:
    return where(share > 2 / 3, out_grad, 0.0)


@formula_of("_weighted_difference")
def weighted_difference(_: Precision, share: Value, a: Value, b: Value) -> Value:
    difference = a - b
    return where(abs(difference) < math.inf, share * difference, share * a - share * b)


@formula_of("_less_share")
def less_share(_: Precision, share: Value, term: Value, total: Value) -> Value:
    return term - share * total
