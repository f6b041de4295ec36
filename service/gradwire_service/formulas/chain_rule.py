"""The product of a gradient and a derivative, which every elementwise backward rule ends in.

A formula gives 0 where its derivative is exactly 0, even if the gradient is not finite. That is
right for reverse mode, and `in_mode` makes the other forms from it. A derivative that may be
out of range is passed as a `Scaled` number, so that only the product has to fit.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .elementary import ONE, exp_parts, exponent, ldexp
from .elements import Formula, by_parts, every_part, formula_of, is_zero, with_attributes
from .polynomials import Precision
from .symbolic import Value, at_least, at_most, constant, rarely, rarely_wide, where

_EXPONENT_BITS = 0x7FF << 52
_EXP_REACH = 3000  # beyond it, exp times any three finite numbers overflows or underflows


# `masked` for the five ops' own gradients, where the caller gave out_grad, or else `unguarded`.
Guard: TypeAlias = Callable[[Value, Value], Value]


def zero_if(condition: Value, product: Value) -> Value:
    """`product`, with 0 in place of NaN where `condition` holds. Other zeros keep their sign."""
    return rarely(~product.equals(product), where(condition, 0.0, product), product)


def times(derivative: Value, out_grad: Value) -> Value:
    return zero_if(derivative.equals(0), derivative * out_grad)


def masked(value: Value, out_grad: Value) -> Value:
    """0 where out_grad is, for the one branch of a formula whose derivative may not be finite."""
    return where(out_grad.equals(0), 0.0, value)


def unguarded(value: Value, out_grad: Value) -> Value:
    return value


def over(out_grad: Value, divisor: Value) -> Value:
    """`times` for a derivative of 1 / divisor, with one rounding."""
    return zero_if(abs(divisor).equals(math.inf), out_grad / divisor)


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
        zero = self.mantissa.equals(0) | other.mantissa.equals(0)
        return Scaled(zero_if(zero, self.mantissa * other.mantissa), self.exponent + other.exponent)


def chain(derivative: Scaled, out_grad: Value) -> Value:
    """`times` for a scaled derivative."""
    product = derivative * Scaled.of(out_grad)
    return zero_if(derivative.mantissa.equals(0), ldexp(product.mantissa, product.exponent))


def chain_unless(
    fails: Value, derivative: Value, scaled: Callable[..., Scaled], *inputs: Value
) -> Value:
    """The derivative times out_grad, which is the last input.

    Where that `fails`, as out of range, `scaled` gives the derivative from the others in float64.
    """
    return rarely_wide(
        fails, lambda *wide: chain(scaled(*wide[:-1]), wide[-1]), inputs, derivative * inputs[-1]
    )


def magnifies_underflow(size: Value, out_grad: Value) -> Value:
    """Whether a derivative of this size has lost digits that its product with out_grad needs."""
    return (size < float(np.finfo(size.dtype).smallest_normal)) & ~(abs(out_grad) <= 1)


def out_of_range(size: Value, out_grad: Value) -> Value:
    return magnifies_underflow(size, out_grad) | size.equals(math.inf)


def _spoiled_by(out_grad: Any, product: Any) -> Any:
    """`product`, with NaN where a zero derivative met an out_grad that is not finite."""
    finite = every_part(lambda part: abs(part) < math.inf, out_grad)
    return by_parts(lambda x: rarely(~finite, where(is_zero(product), math.nan, x), x), product)


@functools.cache
def in_mode(formula: Formula, reverse: bool, has_mask: bool) -> Formula:
    """A formula that ends in out_grad, for any mode. With `has_mask`, a last input is that mask."""

    @functools.wraps(formula)
    def adapted(precision: Precision, *inputs: Any) -> Any:
        numbers = inputs[:-1] if has_mask else inputs
        product: Any = formula(precision, *numbers)
        product = product if reverse else _spoiled_by(numbers[-1], product)
        return by_parts(lambda x: zero_if(is_zero(inputs[-1]), x), product) if has_mask else product

    return formula if reverse and not has_mask else adapted


@formula_of("_masked", widens=False)
@with_attributes
def without_unused(infinities: bool, _: Precision, x: Any, used: Any) -> Any:
    def cleaned(part: Value) -> Value:
        sound = abs(part) < math.inf if infinities else part.equals(part)
        return where(is_zero(used) & ~sound, 0.0, part)

    return by_parts(cleaned, x)
