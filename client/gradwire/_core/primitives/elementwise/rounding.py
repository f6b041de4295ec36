"""Rounding, signs and whole division."""

from functools import partial

from ...dtypes import FLOATS
from ...graph import Node, apply
from ...masks import Gradient
from ...record import Op, X, Y
from ...shapes import check_dtype, promote
from .arithmetic import if_larger
from .chain_rule import Mode, chained, derivative, rule_of, slope
from .families import PAIR, binary, private_map, unary

_unary = partial(unary, group="elementwise", keeps_integers=True, example={"x": [-1.5, 2.5]})
_binary = partial(binary, group="elementwise", keeps_integers=True)

for _name, _summary in (
    ("floor", "The largest whole number that is no larger."),
    ("ceil", "The smallest whole number that is no smaller."),
    ("trunc", "The whole part."),
    ("round", "The nearest whole number. A tie goes to the even one."),
    ("sign", "-1, 0 or 1, or NaN for NaN."),
):
    _unary(_name, summary=_summary, formula=f"out = {_name}(x)")


# out_grad, negated where x is negative. Its second derivative is 0.
_ABS_GRAD = derivative("_abs_grad", None)


def _copysign_rule(g: Gradient, out: Node) -> Gradient:
    for sign in (out["x"], apply("copysign", 1, out["y"])):
        g = chained(_ABS_GRAD, [sign], g, dtype=g.value.dtype, mode=Mode.REVERSE)
    return g


_unary("abs", rule_of(_ABS_GRAD, "x"), summary="The magnitude.", formula="out = |x|")
_binary(
    "copysign",
    _copysign_rule,
    keeps_integers=False,
    summary="The magnitude of x with the sign of y.",
    formula="out = ±|x|",
)
_binary(
    "minimum",
    if_larger("y", "x", by="x"),
    if_larger("x", "y", by="y"),
    summary="The smaller of the two, or NaN if either is.",
    formula="out = min(x, y)",
)
_binary(
    "floor_divide",
    summary="The quotient, rounded down. An integer over 0 gives 0.",
    formula="out = floor(x / y)",
)
_binary(
    "remainder",
    lambda g, _: g,
    slope(lambda x, y: -apply("floor_divide", x, y), "x", "y", by="y", exact_zeros=True),
    summary="What floor_divide leaves, which has the sign of y.",
    formula="out = x - y floor(x / y)",
)

private_map("_nextafter", "x", "y").rules["x"] = lambda g, _: g


def _nextafter(x: Node, y: Node) -> Node:
    dtype = promote(x.spec, y.spec)
    check_dtype("nextafter", dtype, FLOATS)
    return apply("_nextafter", x.astype(dtype), y.astype(dtype), dtype=dtype, of=dtype)


Op(
    name="nextafter",
    group="elementwise",
    summary="The float beside x, on the side of y.",
    formula="out = x ± 1 ULP",
    dtypes=FLOATS,
    example=PAIR,
    inputs=(X, Y),
    expand=_nextafter,
)
