"""Elementary and special functions of one tensor."""

import math
from collections.abc import Callable
from dataclasses import replace

from gradwire._errors import InvalidArgumentError

from ..formulas import transcendental as formulas
from ..formulas.polygamma import polygamma
from .attributes import INTEGER, REQUIRED, Attribute
from .elementwise import unary
from .graph import Node, apply
from .record import Op
from .rules import REALS, floating

_EXAMPLE = {"x": [0.5, 1.0, 2.0]}
_HIGHEST_ORDER = 8


def _function(name: str, summary: str, formula: str, rule: Callable[[Node, Node], Node]) -> None:
    unary(
        name,
        getattr(formulas, name),
        rule,
        summary=summary,
        formula=f"out = {formula}",
        example=_EXAMPLE,
    )


_function("exp", "The exponential.", "e^x", lambda g, out: g * out)
_function(
    "expm1", "exp(x) - 1, accurate near 0.", "e^x - 1", lambda g, out: g * apply("exp", out["x"])
)
_function("log", "The natural logarithm.", "ln x", lambda g, out: g / out["x"])
_function("log1p", "log(1 + x), accurate near 0.", "ln(1 + x)", lambda g, out: g / (out["x"] + 1))
_function("sqrt", "The square root.", "√x", lambda g, out: g / (out + out))
_function(
    "sigmoid",
    "The logistic function.",
    "1 / (1 + e^-x)",
    lambda g, out: g * (out * apply("sigmoid", -out["x"])),
)
_function(
    "softplus", "A smooth max(x, 0).", "ln(1 + e^x)", lambda g, out: g * apply("sigmoid", out["x"])
)
_function(
    "erf",
    "The error function.",
    "(2 / √π) ∫ exp(-t²) dt from 0 to x",
    lambda g, out: g * (apply("exp", -(out["x"] ** 2)) * (2 / math.sqrt(math.pi))),
)
_function(
    "lgamma",
    "The logarithm of the gamma function's magnitude.",
    "ln |Γ(x)|",
    lambda g, out: g * apply("digamma", out["x"]),
)

Op(
    name="_polygamma",
    infer=lambda x, n: replace(x, dtype=floating("polygamma", x)),
    kernel=lambda backend, result, x, n: backend.map(polygamma(n), (x,), result),
    rules={"x": lambda g, out: g * apply("_polygamma", out["x"], n=out.attributes["n"] + 1)},
    overwrites=True,
)


def _polygamma(x: Node, n: int) -> Node:
    if not 0 <= n <= _HIGHEST_ORDER:
        raise InvalidArgumentError(f"n is {n}; expected 0 to {_HIGHEST_ORDER}", "n")
    return apply("_polygamma", x, n=n)


Op(
    name="polygamma",
    summary="The nth derivative of the digamma function.",
    formula="out = ψ⁽ⁿ⁾(x)",
    dtypes=REALS,
    example={**_EXAMPLE, "n": 2},
    attributes=(Attribute("n", INTEGER, REQUIRED, f"The order, 0 to {_HIGHEST_ORDER}."),),
    expand=_polygamma,
)
