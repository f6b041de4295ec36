"""Comparisons and choices. They round nothing, so their inputs stay in their own dtypes."""

from typing import Any

from .elements import Complex, formula_of
from .polynomials import Precision
from .symbolic import Value, where


@formula_of("_less", widens=False)
def less(_: Precision, x: Value, y: Value) -> Value:
    return x < y


@formula_of("_less_equal", widens=False)
def less_equal(_: Precision, x: Value, y: Value) -> Value:
    return x <= y


@formula_of("_equal", widens=False)
def equal(_: Precision, x: Any, y: Any) -> Any:
    return x.real.equals(y.real) & x.imag.equals(y.imag) if isinstance(x, Complex) else x.equals(y)


@formula_of("_where", widens=False)
def choose(_: Precision, condition: Value, x: Any, y: Any) -> Value | Complex:
    fails = condition.equals(0)
    if isinstance(x, Complex):
        return Complex(where(fails, y.real, x.real), where(fails, y.imag, x.imag))
    return where(fails, y, x)
