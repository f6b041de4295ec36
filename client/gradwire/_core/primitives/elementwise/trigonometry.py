"""Circular and hyperbolic functions, their inverses, and more logarithms.

Each backward rule is out_grad times a derivative that is written in other ops, in float64.
"""

import math
from functools import partial

from ...graph import Node, apply
from .chain_rule import derivative, is_infinite, rule_of, slope, times, wide
from .families import binary, unary

_unary = partial(unary, group="elementwise", example={"x": [0.25, 0.5]})
_binary = partial(binary, group="elementwise")
_sqrt, _sin, _cos = (partial(apply, name) for name in ("sqrt", "sin", "cos"))
_sinh, _cosh, _hypot = (partial(apply, name) for name in ("sinh", "cosh", "hypot"))


def _gap(x: Node) -> Node:
    """1 - x², which does not cancel."""
    return (1 - x) * (1 + x)


for _name, _summary, _derivative in (
    ("sin", "The sine.", _cos),
    ("cos", "The cosine.", lambda x: -_sin(x)),
    ("tan", "The tangent.", lambda x: 1 / (_cos(x) * _cos(x))),
    ("asin", "The inverse sine.", lambda x: 1 / _sqrt(_gap(x))),
    ("acos", "The inverse cosine.", lambda x: -1 / _sqrt(_gap(x))),
    ("atan", "The inverse tangent.", lambda x: 1 / (x * x + 1)),
    ("sinh", "The hyperbolic sine.", _cosh),
    ("cosh", "The hyperbolic cosine.", _sinh),
    ("asinh", "The inverse hyperbolic sine.", lambda x: 1 / _hypot(x, 1)),
    ("atanh", "The inverse hyperbolic tangent.", lambda x: 1 / _gap(x)),
    ("log2", "The logarithm to base 2.", lambda x: 1 / math.log(2) / x),
    ("log10", "The logarithm to base 10.", lambda x: 1 / math.log(10) / x),
):
    _rule = slope(_derivative, "x", exact_zeros=_name in ("cos", "cosh"))
    _unary(_name, _rule, _summary, f"{_name}(x)")

_acosh_rule = slope(lambda x: 1 / (_sqrt(x - 1) * _sqrt(x + 1)), "x")
_unary(
    "acosh", _acosh_rule, "The inverse hyperbolic cosine.", "acosh(x)", example={"x": [1.5, 2.0]}
)
_TANH_GRAD = derivative(
    "_tanh_grad",
    lambda x, g: apply("_tanh_grad", x, times(apply("tanh", wide(x)) * -2, g)),
    vanishes=is_infinite,
)
_unary("tanh", rule_of(_TANH_GRAD, "x"), "The hyperbolic tangent.", "tanh(x)")
_by_up = slope(lambda x, y: y / _hypot(x, y) / _hypot(x, y), "x", "y")
_by_across = slope(lambda x, y: -x / _hypot(x, y) / _hypot(x, y), "x", "y", by="y")
_binary(
    "atan2",
    (_by_up, _by_across),
    "The angle of the point that is y across and x up.",
    "atan(x / y), in that point's quadrant",
)


def _cosine(x: Node, y: Node) -> Node:
    """It is 0 at the origin, where its own derivative is infinite."""
    return apply("_dividend_grad", _hypot(x, y), x, used=_hypot(x, y))


_hypot_rules = [slope(_cosine, a, b, by=a, exact_zeros=True) for a, b in ("xy", "yx")]
_binary("hypot", _hypot_rules, "The length of a vector, without overflow.", "√(x² + y²)")


def _gap_between(x: Node, y: Node) -> Node:
    """x - y, where equal infinities have no gap."""
    both = apply("logical_and", apply("equal", x, y), is_infinite(x))
    return apply("where", both, 0, wide(x) - y)


# out_grad times sigmoid(sign (x - y)).
_LOGADDEXP_GRAD = derivative(
    "_logaddexp_grad",
    lambda x, y, g, sign: apply("_sigmoid_grad", _gap_between(x, y), g) * sign,
    lambda x, y, g, sign: apply("_sigmoid_grad", _gap_between(x, y), g) * -sign,
    vanishes=lambda x, y, sign: apply("equal", _gap_between(x, y), -sign * math.inf),
)
_binary(
    "logaddexp",
    [rule_of(_LOGADDEXP_GRAD, "x", "y", by=by, sign=sign) for by, sign in (("x", 1), ("y", -1))],
    "The logarithm of the sum of two exponentials, without overflow.",
    "ln(e^x + e^y)",
)
