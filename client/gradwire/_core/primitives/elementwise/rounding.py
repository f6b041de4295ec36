"""Rounding, signs and whole division."""

from functools import partial

from ...dtypes import FLOATS
from ...graph import Node, apply
from ...masks import Gradient
from ...record import X, Y, public_op
from ...shapes import check_dtype, promote
from .arithmetic import MINIMUM_RULES
from .chain_rule import Mode, chained, derivative, rule_of, slope
from .families import PAIR, binary, private_map, unary

_unary = partial(unary, group="elementwise", keeps_integers=True, example={"x": [-1.5, 2.5]})
_binary = partial(binary, group="elementwise")
_whole = partial(_binary, keeps_integers=True)

_unary("floor", None, "The largest whole number that is no larger.", "floor(x)")
_unary("ceil", None, "The smallest whole number that is no smaller.", "ceil(x)")
_unary("trunc", None, "The whole part.", "trunc(x)")
_unary("round", None, "The nearest whole number. A tie goes to the even one.", "round(x)")
_unary("sign", None, "-1, 0 or 1, or NaN for NaN.", "sign(x)")

# out_grad, negated where x is negative. Its second derivative is 0.
_ABS_GRAD = derivative("_abs_grad", None)


def _copysign_rule(g: Gradient, out: Node) -> Gradient:
    for sign in (out["x"], apply("copysign", 1, out["y"])):
        g = chained(_ABS_GRAD, [sign], g, dtype=g.value.dtype, mode=Mode.REVERSE)
    return g


_unary("abs", rule_of(_ABS_GRAD, "x"), "The magnitude.", "|x|")
_binary("copysign", [_copysign_rule], "The magnitude of x with the sign of y.", "±|x|")
_whole("minimum", MINIMUM_RULES, "The smaller of the two, or NaN if either is.", "min(x, y)")
_whole("floor_divide", (), "The quotient, rounded down. An integer over 0 gives 0.", "floor(x / y)")
_by_divisor = slope(lambda x, y: -apply("floor_divide", x, y), "x", "y", by="y", exact_zeros=True)
_whole(
    "remainder",
    (lambda g, _: g, _by_divisor),
    "What floor_divide leaves, which has the sign of y.",
    "x - y floor(x / y)",
)

private_map("_nextafter", "x", "y").rules["x"] = lambda g, _: g


@public_op(
    "The float beside x, on the side of y.",
    "out = x ± 1 ULP",
    FLOATS,
    PAIR,
    X,
    Y,
    group="elementwise",
)
def _nextafter(x: Node, y: Node) -> Node:
    dtype = promote(x.spec, y.spec)
    check_dtype("nextafter", dtype, FLOATS)
    return apply("_nextafter", x.astype(dtype), y.astype(dtype), dtype=dtype, of=dtype)
