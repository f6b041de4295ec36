"""Circular and hyperbolic functions. Those that models seldom use are the C library's."""

import math
from functools import partial

import numpy as np

from .elements import formula_of
from .polynomials import Precision, polynomial
from .symbolic import Value, fma, library, rarely, rint, where

# pi / 2 as a sum of three floats.
_HALF_PI = 1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33
_MOST_REDUCED = 2.0**30


def _from_library(name: str, _: Precision, *operands: Value) -> Value:
    return library(name, *operands)


for _name in (
    *("tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "asinh", "acosh", "atanh"),
    "hypot",
):
    formula_of(_name)(partial(_from_library, _name))


def _sine(precision: Precision, x: Value, quarters: int) -> Value:
    """sin(x + quarters pi / 2), from Taylor's series on a quarter of a turn."""
    k, r = rint(x * (2 / math.pi)), x
    for part in _HALF_PI:
        r = fma(k, -part, r)
    orders = range(1, 9 if precision is Precision.DOUBLE else 6)
    odd, even = (tuple((-1) ** n / math.factorial(2 * n + j) for n in orders) for j in (1, 0))
    square = r * r
    sine, cosine = (
        fma(r * square, polynomial(square, odd), r),
        fma(square, polynomial(square, even), 1),
    )
    quadrant = (k + (1.5 * 2.0**52 + quarters)).view(np.uint64)
    chosen = where((quadrant & 1).equals(0), sine, cosine)
    return where((quadrant & 2).equals(0), chosen, -chosen)


@formula_of("sin")
def sin(precision: Precision, x: Value) -> Value:
    usual = where(x.equals(0), x, _sine(precision, x, 0))
    return rarely(~(abs(x) < _MOST_REDUCED), library("sin", x), usual)


@formula_of("cos")
def cos(precision: Precision, x: Value) -> Value:
    return rarely(~(abs(x) < _MOST_REDUCED), library("cos", x), _sine(precision, x, 1))
