"""The product of a gradient and a derivative, which every elementwise backward rule ends in.

It is 0 if either factor is, even where the other is infinite or NaN. A derivative that may be
outside float64's range is passed as a `Scaled` number, so that only the product has to fit.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from .elementary import ONE, exp_parts, exponent, ldexp, power_of_two
from .polynomials import Precision
from .symbolic import Value, at_least, at_most, constant, rarely, where

_EXPONENT_BITS = 0x7FF << 52
_EXP_REACH = 1600  # beyond it, exp times any finite number overflows or underflows


def zero_if(condition: Value, product: Value) -> Value:
    """`product`, with 0 in place of NaN where `condition` holds. Other zeros keep their sign."""
    return rarely(~product.equals(product), where(condition, 0.0, product), product)


def times(a: Value, b: Value) -> Value:
    return zero_if(a.equals(0) | b.equals(0), a * b)


def masked(value: Value, out_grad: Value) -> Value:
    """0 where out_grad is, for the one branch of a formula whose derivative may not be finite."""
    return where(out_grad.equals(0), 0.0, value)


def over(out_grad: Value, divisor: Value) -> Value:
    """`times` for a derivative of 1 / divisor, with one rounding."""
    return zero_if(out_grad.equals(0) | abs(divisor).equals(math.inf), out_grad / divisor)


@dataclass(frozen=True)
class Scaled:
    """mantissa 2^exponent. A product of a dozen of these neither overflows nor underflows."""

    mantissa: Value
    exponent: Value

    @classmethod
    def of(cls, x: Value) -> Scaled:
        """The mantissa is from 1 to 4, or over 2^-52 if x is subnormal. 0, inf and NaN stay."""
        power = (x.view(np.uint64) & _EXPONENT_BITS).view(np.float64)
        bits = at_most(power, 2.0**1022).view(np.uint64)
        return cls(x * (2 * ONE - bits).view(np.float64), exponent(bits))

    @classmethod
    def exp(cls, precision: Precision, x: Value, low: Value | None = None) -> Scaled:
        """exp(x + low), for a `low` of rounding-error size. It is 0 only at -inf."""
        e, k = exp_parts(precision, at_most(at_least(x, -_EXP_REACH), _EXP_REACH), low)
        return cls(where(x.equals(-math.inf), 0.0, e + 1), k)

    @classmethod
    def inverse_power(cls, factor: float, x: Value, power: int) -> Scaled:
        """factor / x^power."""
        base = cls.of(x)
        return cls(constant(factor), constant(0)) / math.prod([base] * (power - 1), start=base)

    def __mul__(self, other: Scaled) -> Scaled:
        return Scaled(self.mantissa * other.mantissa, self.exponent + other.exponent)

    def __truediv__(self, other: Scaled) -> Scaled:
        return Scaled(self.mantissa / other.mantissa, self.exponent - other.exponent)

    def times(self, other: Scaled) -> Scaled:
        """The product that is 0 if either factor is."""
        return Scaled(times(self.mantissa, other.mantissa), self.exponent + other.exponent)


def chain(derivative: Scaled, out_grad: Value, precision: Precision = Precision.DOUBLE) -> Value:
    """`times` for a scaled derivative. SINGLE is for a narrow out_grad and result."""
    if precision is Precision.SINGLE:
        scale = power_of_two(at_most(at_least(derivative.exponent, -600), 600))
        return times(derivative.mantissa * scale, out_grad)
    product = derivative * Scaled.of(out_grad)
    zero = derivative.mantissa.equals(0) | out_grad.equals(0)
    return zero_if(zero, ldexp(product.mantissa, product.exponent))
