"""Special functions of statistics: the normal distribution's, and some logarithms."""

import math
from functools import partial

from ...graph import Node, apply
from ...masks import Gradient
from .chain_rule import derivative, is_infinite, rule_of, slope, times
from .families import binary, unary
from .functions import ERF_GRAD, clipped

_unary = partial(unary, group="special functions", example={"x": [0.25, 0.5]})
_binary = partial(binary, group="special functions")

unary("_normal_density", slope(lambda x: -clipped(x) * apply("_normal_density", x), "x"))


def _hazard(x: Node) -> Node:
    """The density over ndtr."""
    return apply("_normal_hazard", x)


# Far to the left, x and the hazard cancel. Their sum is then 1 / (t + 2 / (t + 3 / (t + …))), for
# t = -x. This many terms give float64's precision, in the first derivatives too.
_FAR_LEFT, _FRACTION_TERMS = -5, 24


def _hazard_slope(x: Node) -> Node:
    """-h (x + h), for the hazard h."""
    inner = t = -x
    for k in range(_FRACTION_TERMS, 2, -1):
        inner = t + k / inner
    # With e = x + h, the product is 1 - e (2 / inner - e), whose own derivatives do not cancel.
    excess = 1 / (t + 2 / inner)
    far = excess * (2 / inner - excess) - 1
    near = -_hazard(x) * (clipped(x) + _hazard(x))
    return apply("where", apply("less", x, _FAR_LEFT), far, near)


unary("_normal_hazard", slope(_hazard_slope, "x"))


def _erfc_rule(g: Gradient, out: Node) -> Gradient:
    return rule_of(ERF_GRAD, "x")(g._replace(value=-g.value), out)


_unary("erfc", _erfc_rule, "1 - erf(x), accurate in the tail.", "1 - erf(x)")
# out_grad times the nth derivative, which has a formula because 2x erfcx(x) - 2 / √π cancels.
_ERFCX_GRAD = derivative(
    "_erfcx_grad",
    lambda x, g, n: apply("_erfcx_grad", x, g, n=n + 1),
    vanishes=lambda x, n: apply("equal", x, math.inf),
)
_unary(
    "erfcx",
    rule_of(_ERFCX_GRAD, "x", n=1),
    "The scaled complementary error function, which does not underflow.",
    "exp(x²) erfc(x)",
)
_NDTR_GRAD = derivative(
    "_ndtr_grad", lambda x, g: -times(clipped(x), apply("_ndtr_grad", x, g)), vanishes=is_infinite
)
_unary("ndtr", rule_of(_NDTR_GRAD, "x"), "The standard normal distribution function.", "Φ(x)")
_unary("log_ndtr", slope(_hazard, "x"), "The logarithm of ndtr, accurate in both tails.", "ln Φ(x)")
_ndtri_rule = slope(lambda x: 1 / apply("_normal_density", apply("ndtri", x)), "x")
_unary("ndtri", _ndtri_rule, "The standard normal quantile.", "Φ(out) = x")
_logit_rule = slope(lambda x: 1 / (x * (1 - x)), "x")
_unary("logit", _logit_rule, "The inverse of sigmoid.", "ln(x / (1 - x))")


def _times_logarithm(name: str, formula: str, logarithm: str, its_grad: str) -> None:
    by_x = slope(partial(apply, logarithm), "y", exact_zeros=True)
    by_y = slope(lambda x, y: apply(its_grad, y, x, used=x), "x", "y", by="y", exact_zeros=True)
    _binary(name, (by_x, by_y), f"{formula}, which is 0 where x is.", formula)


_times_logarithm("xlogy", "x ln y", "log", "_dividend_grad")
_times_logarithm("xlog1py", "x ln(1 + y)", "log1p", "_log1p_grad")


# ψ(x) is ln x less these factors over powers of x, to float64's precision from x = _SHIFT on.
_SHIFT = 12
_SERIES = {1: 1 / 2, 2: 1 / 12, 4: -1 / 120, 6: 1 / 252, 8: -1 / 240, 10: 1 / 132, 12: -691 / 32760}


def _beta_slope(x: Node, y: Node) -> Node:
    """ψ(x) - ψ(x + y). Those cancel where y is the smaller, so they are subtracted term by term."""
    large = x + _SHIFT
    logarithm = apply("log1p", y / large)
    difference = -logarithm
    for power, factor in _SERIES.items():
        difference += apply("expm1", logarithm * -power) * factor * (1 / large) ** power
    for k in reversed(range(_SHIFT)):
        difference -= y / (x + y + k) / (x + k)
    direct = apply("digamma", x) - apply("digamma", x + y)
    uses_series = apply("logical_and", apply("greater", x, y), apply("greater", y, 0))
    return apply("where", uses_series, difference, direct)


_binary(
    "betaln",
    (slope(_beta_slope, "x", "y"), slope(_beta_slope, "y", "x", by="y")),
    "The logarithm of the beta function's magnitude.",
    "ln |Γ(x) Γ(y) / Γ(x + y)|",
)
