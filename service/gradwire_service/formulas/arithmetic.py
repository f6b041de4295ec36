"""Arithmetic. Sums and products also serve integer and complex results."""

from typing import Any

from .polynomials import Precision
from .symbolic import Value, at_least, library, rarely, where


def add(_: Precision, x: Any, y: Any) -> Any:
    return x + y


def subtract(_: Precision, x: Any, y: Any) -> Any:
    return x + -y


def multiply(_: Precision, x: Any, y: Any) -> Any:
    return x * y


def negative(_: Precision, x: Any) -> Any:
    return -x


def conjugate(_: Precision, x: Any) -> Any:
    return x.conjugate()


def divide(_: Precision, x: Value, y: Value) -> Value:
    return x / y


def power(_: Precision, x: Value, y: Value) -> Value:
    """Squares, and their derivatives, are most of the powers in real work."""
    square = y.equals(2)
    return rarely(~(square | y.equals(1)), library("pow", x, y), where(square, x * x, x))


def maximum(_: Precision, x: Value, y: Value) -> Value:
    return where(y.equals(y), at_least(x, y), y)
