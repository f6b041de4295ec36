"""Arithmetic, with NumPy's broadcasting."""

from typing import Any

from ...dtypes import NUMBERS
from ...graph import Node, apply, constant
from ...masks import Gradient, Rule, both, positionwise
from .chain_rule import (
    MULTIPLY_GRAD,
    Mode,
    chained,
    derivative,
    gradient_dtype,
    is_infinite,
    product_op,
    rule_of,
    times,
    wide,
    zero_times,
)
from .families import binary, unary

_same, _negated = positionwise(lambda g, _: g), positionwise(lambda g, _: -g)
_by_other = rule_of(MULTIPLY_GRAD, "y"), rule_of(MULTIPLY_GRAD, "x", by="y")
_EXACT_ON_INTEGERS: dict[str, Any] = {"dtypes": NUMBERS, "keeps_integers": True}

binary("add", (_same, _same), "The sum.", "x + y", **_EXACT_ON_INTEGERS)
binary("subtract", (_same, _negated), "The difference.", "x - y", **_EXACT_ON_INTEGERS)
binary("multiply", _by_other, "The product.", "x y", **_EXACT_ON_INTEGERS)


def _over_square(y: Node, g: Node) -> Node:
    """-g / y²."""
    return apply("_divisor_grad", 1, y, g)


DIVIDEND_GRAD = derivative("_dividend_grad", _over_square, vanishes=is_infinite)


def _twice_by_divisor(x: Node, y: Node, g: Node) -> Node:
    """2 g x / y³. An x of 0 stays exactly 0 while only y moves."""
    return apply("_dividend_grad", y, apply("_divisor_grad", x, y, g, mode=Mode.REVERSE)) * -2


_DIVISOR_GRAD = derivative(
    "_divisor_grad",
    lambda x, y, g: _over_square(y, g),
    _twice_by_divisor,
    vanishes=lambda x, y: apply("logical_or", apply("equal", x, 0), is_infinite(y)),
)
_divide_rules = rule_of(DIVIDEND_GRAD, "y"), rule_of(_DIVISOR_GRAD, "x", "y", by="y")
binary("divide", _divide_rules, "The quotient.", "x / y")


def _pow_by_both(x: Node, y: Node, g: Node, n: int = 1) -> Node:
    """By x n times, and then by y: g x^(y - n) (f' + f ln x), with f = y (y - 1) … (y - n + 1)."""
    x, y = wide(x), wide(y)
    f, slope = y, constant(1)
    for k in range(1, n):
        f, slope = f * (y - k), slope * (y - k) + f
    return times(zero_times(x ** (y - n), slope + zero_times(f, apply("log", x))), g)


def _flat_in_base(x: Node, y: Node, n: int) -> Node:
    at_origin = apply("logical_and", apply("equal", x, 0), apply("greater", y, n))
    return apply("logical_or", at_origin, apply("equal", y, 0))


def _twice_by_exponent(x: Node, y: Node, g: Node) -> Node:
    return apply("_exponent_grad", x, y, times(apply("log", wide(x)), g), mode=Mode.REVERSE)


_BASE_GRAD = derivative(
    "_base_grad",
    lambda x, y, g, n: apply("_base_grad", x, y, g, n=n + 1),
    _pow_by_both,
    vanishes=_flat_in_base,
)
_EXPONENT_GRAD = derivative(
    "_exponent_grad",
    _pow_by_both,
    _twice_by_exponent,
    vanishes=lambda x, y: apply("logical_or", apply("equal", x, 0), apply("equal", x, 1)),
)
_pow_rules = rule_of(_BASE_GRAD, "x", "y", n=1), rule_of(_EXPONENT_GRAD, "x", "y", by="y")
binary("pow", _pow_rules, "The power.", "x^y")

# All of out_grad where x is the larger, half at a tie, and none elsewhere.
_MAXIMUM_GRAD = product_op("_maximum_grad", "x", "y")


def _if_larger(larger: str, smaller: str, by: str) -> Rule:
    """The rule for the input `by`, which is used unless `larger` is in fact the smaller."""

    def rule(g: Gradient, out: Node) -> Gradient:
        x, y, dtype = out[larger], out[smaller], gradient_dtype(g.value, out[by])
        value, used = chained(_MAXIMUM_GRAD, [x, y], g, dtype=dtype, mode=Mode.REVERSE)
        return Gradient(value, both(used, apply("logical_not", apply("less", x, y))))

    return rule


_MAXIMUM_GRAD.rules["out_grad"] = _if_larger("x", "y", by="out_grad")  # the others are 0
binary(
    "maximum",
    (_if_larger("x", "y", by="x"), _if_larger("y", "x", by="y")),
    "The larger of the two, or NaN if either is.",
    "max(x, y)",
    keeps_integers=True,
)
MINIMUM_RULES = _if_larger("y", "x", by="x"), _if_larger("x", "y", by="y")
unary("negative", _negated, "The negation.", "-x", example={"x": [1.0, -2.0]}, **_EXACT_ON_INTEGERS)
