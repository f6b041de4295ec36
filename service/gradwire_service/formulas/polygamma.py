"""The derivatives of the digamma function, through the Hurwitz zeta function."""

import functools
import math
from fractions import Fraction

from .chain_rule import Scaled, chain, times
from .digamma import digamma, digamma_product, trigamma
from .elements import Formula, formula_of
from .polynomials import Precision, polynomial
from .symbolic import Value, fma, rarely, rint, where

_SHIFT = 12
_CORRECTIONS = 10
_FAR = 2.0**64  # above it, and below its inverse, one term gives every digit


@functools.cache
def _bernoulli(m: int) -> Fraction:
    earlier = sum(math.comb(m + 1, k) * _bernoulli(k) for k in range(m))
    return -Fraction(earlier) / (m + 1) if m else Fraction(1)


def _times_power(product: Value, x: Value, power: int) -> Value:
    """product x^power, multiplied up in an order that does not underflow early."""
    for _ in range(power):
        product = product * x
    return product


def _zeta(n: int, x: Value) -> Value:
    """n! times the sum of (x + k)^-(n + 1): the first terms directly, then Euler-Maclaurin."""
    w = 1 / (x + _SHIFT)
    corrections = tuple(
        float(_bernoulli(2 * k) * math.factorial(2 * k + n - 1) / math.factorial(2 * k))
        for k in range(1, _CORRECTIONS + 1)
    )
    series = fma(
        w, fma(w, polynomial(w * w, corrections), math.factorial(n) / 2), math.factorial(n - 1)
    )
    total = _times_power(series, w, n)
    for k in reversed(range(_SHIFT)):
        inverse = 1 / (x + k)
        total += _times_power(inverse * math.factorial(n), inverse, n)
    return total


@formula_of("_polygamma")
@functools.cache
def polygamma(n: int) -> Formula:
    if n < 2:
        return (digamma, trigamma)[n]
    sign = 1 if n % 2 else -1

    def formula(_: Precision, x: Value) -> Value:
        negative = x < 0
        direct = _zeta(n, where(negative, 1 - x, x))
        # The sum over all integers k is periodic; the terms from k = -1 down are taken off it.
        r = x - rint(x)
        periodic = _zeta(n, abs(r)) + sign * _zeta(n, 1 - abs(r))
        if sign < 0:
            periodic = where(r.equals(0), math.nan, where(r < 0, -periodic, periodic))
        return sign * rarely(negative, periodic - sign * direct, direct)

    return formula


@formula_of("_polygamma_grad")
@functools.cache
def polygamma_grad(n: int) -> Formula:
    """out_grad times polygamma(n), also where only their product is in float64's range."""
    if n == 1:
        return digamma_product
    sign = 1 if n % 2 else -1

    def formula(precision: Precision, x: Value, out_grad: Value) -> Value:
        derivative = polygamma(n)(precision, x)
        assert isinstance(derivative, Value)
        pole = chain(Scaled.inverse_power(sign * math.factorial(n), x, n + 1), out_grad)
        product = rarely((abs(x) > 0) & (abs(x) < 1 / _FAR), pole, times(derivative, out_grad))
        if not n:
            return product
        tail = chain(Scaled.inverse_power(sign * math.factorial(n - 1), x, n), out_grad)
        return rarely(x > _FAR, tail, product)

    return formula
