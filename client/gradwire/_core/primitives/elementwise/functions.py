"""Elementary and special functions of one tensor."""

import math
from dataclasses import replace
from typing import Any

from ...attributes import INTEGER, REQUIRED, Attribute
from ...dtypes import REALS
from ...errors import InvalidArgumentError
from ...graph import Node, apply
from ...record import Primitive, public_op
from ...shapes import floating
from .arithmetic import DIVIDEND_GRAD
from .chain_rule import derivative, is_infinite, rule_of, times, wide
from .families import elementwise, unary

_EXAMPLE = {"x": [0.5, 1.0, 2.0]}
_HIGHEST_ORDER = 8


def _function(name: str, summary: str, formula: str, grad: Primitive, **attributes: Any) -> None:
    unary(name, rule_of(grad, "x", **attributes), summary, formula, example=_EXAMPLE)


def _is_minus_infinity(x: Node) -> Node:
    return apply("equal", x, -math.inf)


def clipped(x: Node) -> Node:
    """x, as a factor of a bell curve, which is 0 in float64 long before this bound."""
    return apply("minimum", apply("maximum", x, -64), 64)


# Each derivative's last argument is g times the second derivative.

_EXP_GRAD = derivative(
    "_exp_grad", lambda x, g: apply("_exp_grad", x, g), vanishes=_is_minus_infinity
)
_function("exp", "The exponential.", "e^x", _EXP_GRAD)
_function("expm1", "exp(x) - 1, accurate near 0.", "e^x - 1", _EXP_GRAD)

_LOG1P_GRAD = derivative(
    "_log1p_grad", lambda x, g: apply("_divisor_grad", 1, wide(x) + 1, g), vanishes=is_infinite
)
_function("log", "The natural logarithm.", "ln x", DIVIDEND_GRAD)
_function("log1p", "log(1 + x), accurate near 0.", "ln(1 + x)", _LOG1P_GRAD)

_SQRT_GRAD = derivative(
    "_sqrt_grad",
    lambda x, g: apply("_dividend_grad", x, apply("_sqrt_grad", x, g) * -0.5),
    vanishes=is_infinite,
)
_function("sqrt", "The square root.", "√x", _SQRT_GRAD)

# 1 - 2 sigmoid(x) would cancel near 0, and -tanh(x / 2) is the same.
_SIGMOID_GRAD = derivative(
    "_sigmoid_grad",
    lambda x, g: apply("_sigmoid_grad", x, times(apply("tanh", wide(x) * -0.5), g)),
    vanishes=is_infinite,
)
_function("sigmoid", "The logistic function.", "1 / (1 + e^-x)", _SIGMOID_GRAD)

_SOFTPLUS_GRAD = derivative(
    "_softplus_grad", lambda x, g: apply("_sigmoid_grad", x, g), vanishes=_is_minus_infinity
)
_function("softplus", "A smooth max(x, 0).", "ln(1 + e^x)", _SOFTPLUS_GRAD)

ERF_GRAD = derivative(
    "_erf_grad", lambda x, g: times(clipped(x), apply("_erf_grad", x, g)) * -2, vanishes=is_infinite
)
_function("erf", "The error function.", "(2 / √π) ∫ exp(-t²) dt from 0 to x", ERF_GRAD)

# out_grad times the polygamma function of order n.
POLYGAMMA_GRAD = derivative(
    "_polygamma_grad", lambda x, g, n: apply("_polygamma_grad", x, g, n=n + 1), vanishes=is_infinite
)
_function(
    "lgamma", "The logarithm of the gamma function's magnitude.", "ln |Γ(x)|", POLYGAMMA_GRAD, n=0
)

elementwise(
    "_polygamma",
    infer=lambda x, n: replace(x, dtype=floating("polygamma", x)),
    rules={"x": lambda g, out: rule_of(POLYGAMMA_GRAD, "x", n=out.attributes["n"] + 1)(g, out)},
)


@public_op(
    "The nth derivative of the digamma function.",
    "out = ψ⁽ⁿ⁾(x)",
    REALS,
    {**_EXAMPLE, "n": 2},
    Attribute("n", INTEGER, REQUIRED, f"The order, 0 to {_HIGHEST_ORDER}."),
)
def _polygamma(x: Node, n: int) -> Node:
    if not 0 <= n <= _HIGHEST_ORDER:
        raise InvalidArgumentError(f"n is {n}; expected 0 to {_HIGHEST_ORDER}", "n")
    return apply("_polygamma", x, n=n)
