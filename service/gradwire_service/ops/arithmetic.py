"""Arithmetic, with NumPy's broadcasting."""

from functools import partial

from gradwire._dtypes import COMPLEX

from ..formulas import arithmetic as formulas
from .elementwise import NUMBERS, binary, unary
from .graph import BARE_SCALAR, Node, apply, conjugate

_ring = partial(binary, dtypes=NUMBERS, keeps_integers=True)


unary("_conjugate", formulas.conjugate, lambda g, _: conjugate(g), dtypes=COMPLEX)
unary("_is_zero", formulas.is_zero)
binary("_lead", formulas.lead)

_ring(
    "add", formulas.add, lambda g, _: g, lambda g, _: g, summary="The sum.", formula="out = x + y"
)
_ring(
    "subtract",
    formulas.subtract,
    lambda g, _: g,
    lambda g, _: -g,
    summary="The difference.",
    formula="out = x - y",
)
_ring(
    "multiply",
    formulas.multiply,
    lambda g, out: g * conjugate(out["y"]),
    lambda g, out: g * conjugate(out["x"]),
    summary="The product.",
    formula="out = x y",
)
binary(
    "divide",
    formulas.divide,
    lambda g, out: g / out["y"],
    lambda g, out: -(g * (out / out["y"])),
    summary="The quotient.",
    formula="out = x / y",
)


def _pow_by_base(g: Node, out: Node) -> Node:
    x, y = out["x"], out["y"]
    # Where y is 0 the power is constant, even at x = 0, so the exponent must not become -1.
    known = y.value is not None and y.spec is BARE_SCALAR and y.value != 0
    exponent = y - 1 if known else y - 1 + apply("_is_zero", y) * apply("_is_zero", x)
    return g * (y * x**exponent)


def _pow_by_exponent(g: Node, out: Node) -> Node:
    return g * (out * apply("log", out["x"] + apply("_is_zero", out["x"])))


binary(
    "pow", formulas.power, _pow_by_base, _pow_by_exponent, summary="The power.", formula="out = x^y"
)
binary(
    "maximum",
    formulas.maximum,
    lambda g, out: g * apply("_lead", out["x"], out["y"]),
    lambda g, out: g * apply("_lead", out["y"], out["x"]),
    keeps_integers=True,
    summary="The larger of the two, or NaN if either is.",
    formula="out = max(x, y)",
)
unary(
    "negative",
    formulas.negative,
    lambda g, _: -g,
    dtypes=NUMBERS,
    keeps_integers=True,
    summary="The negation.",
    formula="out = -x",
    example={"x": [1.0, -2.0]},
)
