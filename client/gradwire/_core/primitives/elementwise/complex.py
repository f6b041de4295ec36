"""The parts of complex numbers, and functions of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...attributes import REQUIRED, Attribute, one_of
from ...dtypes import COMPLEX, FLOAT32, FLOAT64, NUMBERS
from ...graph import Node, Operand, apply, full
from ...masks import Gradient, Rule, positionwise
from ...record import X, Y, public_op
from ...shapes import broadcast_shapes, check_dtype, promote
from ...tensors import TensorSpec
from .chain_rule import Mode, gradient_dtype, scaled, slope, zero_times
from .families import PAIR, conjugate, elementwise, private_map


def real(x: Node) -> Node:
    return x.astype(np.finfo(x.dtype).dtype) if x.dtype in COMPLEX else x


def imag(x: Node) -> Node:
    return apply("_imag", x) if x.dtype in COMPLEX else full(x, 0)


def joined(x: Node, y: Node) -> Node:
    dtype = promote(x.spec, y.spec)
    check_dtype("complex", dtype, (FLOAT32, FLOAT64))
    return apply("_complex", x.astype(dtype), y.astype(dtype), dtype=COMPLEX[dtype == FLOAT64])


elementwise(
    "_imag",
    infer=lambda x: replace(x, dtype=np.finfo(x.dtype).dtype),
    rules={"x": positionwise(lambda g, _: joined(full(g, 0), g))},
)
private_map("_complex", "x", "y").rules.update(
    x=positionwise(lambda g, _: real(g)), y=positionwise(lambda g, _: imag(g))
)

complex_op = partial(public_op, group="complex numbers")
for _name, _summary, _expand in (
    ("real", "The real part.", real),
    ("imag", "The imaginary part.", imag),
    ("conj", "The complex conjugate.", conjugate),
):
    complex_op(_summary, f"out = {_name}(x)", NUMBERS, {"x": [1.0, 2.0]}, name=_name)(_expand)


@complex_op("A complex number from its parts.", "out = x + iy", (FLOAT32, FLOAT64), PAIR, X, Y)
def _complex(x: Node, y: Node) -> Node:
    return joined(x, y)


def _define(name: str, rules: Sequence[Rule], *texts: str, **record: Any) -> None:
    """An op whose result is complex. It takes x, and also y if there is a rule for y."""

    def infer(x: TensorSpec, y: TensorSpec | None = None, **_: object) -> TensorSpec:
        check_dtype(name, dtype := promote(x, y or x), COMPLEX)
        return TensorSpec(dtype, broadcast_shapes(x.shape, (y or x).shape))

    inputs = [replace(each, list_dtype=lambda **_: COMPLEX[1]) for each in (X, Y)[: len(rules)]]
    record |= {"inputs": tuple(inputs), "rules": dict(zip("xy", rules, strict=False))}
    elementwise(name, *texts, group="complex numbers", dtypes=COMPLEX, infer=infer, **record)


def _double(x: Node) -> Node:
    return x.astype(COMPLEX[1])


def _quotient(x: Operand, y: Node) -> Node:
    return apply("complex_divide", x, _double(y))


def _function(name: str, z: Node) -> Node:
    return apply("complex_function", z, function=name)


def _turned(z: Node) -> Node:
    """iz, by parts, which keeps the signs of zeros."""
    return joined(-imag(z), real(z))


# On a branch cut, the sign of a zero part tells the side, and the derivative is that side's.
# Subtracting a real number keeps that sign and adding one does not, so these only subtract.


def _one_plus(z: Node) -> Node:
    return z - -1


def _one_minus(z: Node) -> Node:
    return -(z - 1)


def _over_roots(a: Node, b: Node) -> Node:
    """1 / (√a √b). The root of a b would have other cuts."""
    return _quotient(_quotient(1, _function("sqrt", a)), _function("sqrt", b))


def _asin_slope(z: Node) -> Node:
    return _over_roots(_one_minus(z), _one_plus(z))


def _atanh_slope(z: Node) -> Node:
    return _quotient(_quotient(1, _one_minus(z)), _one_plus(z))


def _tanh_slope(z: Node) -> Node:
    """1 / cosh² z. Far from the imaginary axis cosh overflows, and this is 4 exp(∓2z)."""
    secant, right = _quotient(1, _function("cosh", z)), apply("greater", real(z), 0)
    root = _function("exp", apply("where", right, -z, z)) * 2
    secant = apply("where", apply("greater", apply("abs", real(z)), 20), root, secant)
    return secant * secant


_SLOPES: dict[str, Callable[[Node], Node]] = {
    "exp": partial(_function, "exp"),
    "expm1": partial(_function, "exp"),
    "log": partial(_quotient, 1),
    "log1p": lambda z: _quotient(1, _one_plus(z)),
    "log2": partial(_quotient, 1 / math.log(2)),
    "log10": partial(_quotient, 1 / math.log(10)),
    "sqrt": lambda z: _quotient(0.5, _function("sqrt", z)),
    "sin": partial(_function, "cos"),
    "sinh": partial(_function, "cosh"),
    "cos": lambda z: -_function("sin", z),
    "cosh": partial(_function, "sinh"),
    "tan": lambda z: _tanh_slope(_turned(z)),
    "tanh": _tanh_slope,
    "asin": _asin_slope,
    "asinh": lambda z: _asin_slope(_turned(z)),
    "acos": lambda z: -_asin_slope(z),
    "acosh": lambda z: _over_roots(z - 1, _one_plus(z)),
    "atan": lambda z: _atanh_slope(_turned(z)),
    "atanh": _atanh_slope,
}
FUNCTIONS = tuple(_SLOPES)


def _function_rule(g: Gradient, out: Node) -> Gradient:
    name = out.attributes["function"]
    return slope(_SLOPES[name], "x", exact_zeros=name in ("cos", "cosh"))(g, out)


_define(
    "complex_function",
    [_function_rule],
    "An elementary function of a complex number, on its principal branch.",
    "function(x)",
    attributes=(Attribute("function", one_of(*FUNCTIONS), REQUIRED, "Which to apply."),),
    example={"x": [-1.0, 4.0], "function": "sqrt"},
)
_by_x = slope(lambda y: _quotient(1, y), "y")
_by_y = slope(lambda x, y: -_quotient(_quotient(x, y), y), "x", "y", by="y")
_define("complex_divide", (_by_x, _by_y), "The quotient of complex numbers.", "x / y", example=PAIR)


def _power_rule(by: str) -> Rule:
    """y x^(y - 1) by x, and x^y ln x by y. Each is 0 wherever its first factor is."""

    def rule(g: Gradient, out: Node) -> Gradient:
        x, y = _double(out["x"]), _double(out["y"])
        if by == "x":
            first, second = y, apply("complex_pow", x, y - 1)
            constant = apply("equal", y, 0)
        else:
            first, second = apply("complex_pow", x, y), _function("log", x)
            constant = apply("equal", x, 1)
        found = zero_times(conjugate(first), second, COMPLEX[1])
        exact, plain = (
            scaled(g, found, gradient_dtype(g.value, out[by]), mode).value
            for mode in (Mode.REVERSE, Mode.PLAIN)
        )
        # Anywhere else, a derivative of 0 has only underflowed.
        zeros_are_exact = apply("logical_or", constant, apply("equal", x, 0))
        return Gradient(apply("where", zeros_are_exact, exact, plain), g.used)

    return rule


_define("complex_pow", [*map(_power_rule, "xy")], "The principal power.", "x^y", example=PAIR)
