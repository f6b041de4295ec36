"""Arithmetic. Sums and products also serve integer and complex results."""

from typing import Any

from .elements import Complex, formula_of
from .polynomials import Precision
from .symbolic import Value, at_least, where


@formula_of("add", in_float32=True)
def add(_: Precision, x: Any, y: Any) -> Any:
    return x + y


@formula_of("subtract", in_float32=True)
def subtract(_: Precision, x: Any, y: Any) -> Any:
    return x + -y


@formula_of("multiply", in_float32=True)
def multiply(_: Precision, x: Any, y: Any) -> Any:
    return x * y


@formula_of("negative", in_float32=True)
def negative(_: Precision, x: Any) -> Any:
    return -x


@formula_of("_conjugate")
def conjugate(_: Precision, x: Any) -> Any:
    return x.conjugate()


@formula_of("divide", in_float32=True)
def divide(_: Precision, x: Value, y: Value) -> Value:
    return x / y


@formula_of("maximum", in_float32=True)
def maximum(_: Precision, x: Value, y: Value) -> Value:
    return where(y.equals(y), at_least(x, y), y)


@formula_of("_complex", widens=False)
def from_parts(_: Precision, x: Value, y: Value) -> Complex:
    return Complex(x, y)
