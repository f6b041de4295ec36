"""Arithmetic, with NumPy's broadcasting."""

from functools import partial

from ..graph import Node, apply, constant
from .chain_rule import MULTIPLY_GRAD, derivative, linear_rule, rule_of, times, wide
from .elementwise import NUMBERS, binary, private_map, unary

_exact_on_integers = partial(binary, dtypes=NUMBERS, keeps_integers=True)


_exact_on_integers("add", lambda g, _: g, lambda g, _: g, summary="The sum.", formula="out = x + y")
_exact_on_integers(
    "subtract",
    lambda g, _: g,
    lambda g, _: -g,
    summary="The difference.",
    formula="out = x - y",
)
_exact_on_integers(
    "multiply",
    rule_of(MULTIPLY_GRAD, "y"),
    rule_of(MULTIPLY_GRAD, "x", by="y"),
    summary="The product.",
    formula="out = x y",
)


def _over_square(y: Node, g: Node) -> Node:
    """-g / y²."""
    return apply("_divisor_grad", 1, y, g)


DIVIDEND_GRAD = derivative("_dividend_grad", _over_square)
_DIVISOR_GRAD = derivative(
    "_divisor_grad",
    lambda x, y, g: _over_square(y, g),
    lambda x, y, g: apply("_dividend_grad", y, apply("_divisor_grad", x, y, g)) * -2,
)
binary(
    "divide",
    rule_of(DIVIDEND_GRAD, "y"),
    rule_of(_DIVISOR_GRAD, "x", "y", by="y"),
    summary="The quotient.",
    formula="out = x / y",
)


def _pow_by_both(x: Node, y: Node, g: Node, n: int = 1) -> Node:
    """By x n times, and then by y: g x^(y - n) (f' + f ln x), with f = y (y - 1) … (y - n + 1)."""
    x, y = wide(x), wide(y)
    f, slope = y, constant(1)
    for k in range(1, n):
        f, slope = f * (y - k), slope * (y - k) + f
    return times(times(x ** (y - n), g), slope + times(f, apply("log", x)))


_BASE_GRAD = derivative(
    "_base_grad",
    lambda x, y, g, n: apply("_base_grad", x, y, g, n=n + 1),
    _pow_by_both,
)
_EXPONENT_GRAD = derivative(
    "_exponent_grad",
    _pow_by_both,
    lambda x, y, g: apply("_exponent_grad", x, y, times(apply("log", wide(x)), g)),
)
binary(
    "pow",
    rule_of(_BASE_GRAD, "x", "y", n=1),
    rule_of(_EXPONENT_GRAD, "x", "y", by="y"),
    summary="The power.",
    formula="out = x^y",
)

MAXIMUM_GRAD = private_map("_maximum_grad", "x", "y", "out_grad")
MAXIMUM_GRAD.rules["out_grad"] = linear_rule  # its second derivatives are 0
binary(
    "maximum",
    rule_of(MAXIMUM_GRAD, "x", "y"),
    rule_of(MAXIMUM_GRAD, "y", "x", by="y"),
    keeps_integers=True,
    summary="The larger of the two, or NaN if either is.",
    formula="out = max(x, y)",
)
unary(
    "negative",
    lambda g, _: -g,
    dtypes=NUMBERS,
    keeps_integers=True,
    summary="The negation.",
    formula="out = -x",
    example={"x": [1.0, -2.0]},
)
