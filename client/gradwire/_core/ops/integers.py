"""Ops that take only integers. Results wrap."""

from dataclasses import replace
from functools import partial
from typing import Any

from ..dtypes import INT64, INTEGERS
from ..graph import LABEL, Node, apply, constant, number_of
from ..record import Op, X, Y
from ..tensors import TensorSpec
from .shapes import broadcast_shapes, check_dtype, promote

_X, _Y = (replace(each, list_dtype=lambda **_: INT64) for each in (X, Y))
_NEGATIVE_POWER = "an integer was raised to the power {index}; for a negative power, use floats"


def _infer(name: str, x: TensorSpec, y: TensorSpec) -> TensorSpec:
    for field, dtype in (("x", x.dtype), ("y", y.dtype), ("y", promote(x, y))):
        check_dtype(name, dtype, INTEGERS, field)
    return TensorSpec(promote(x, y), broadcast_shapes(x.shape, y.shape))


def _define(name: str, summary: str, formula: str, **record: Any) -> None:
    Op(
        name=name,
        group="elementwise",
        summary=summary,
        formula=f"out = {formula}",
        dtypes=INTEGERS,
        example={"x": [12, -7], "y": [2, 1]},
        **(record or {"inputs": (_X, _Y), "infer": partial(_infer, name)}),
    )


_define("bitwise_and", "The bits that both have.", "x & y")
_define("bitwise_or", "The bits that either has.", "x | y")
_define("bitwise_xor", "The bits that just one has.", "x ^ y")
_define("bitwise_left_shift", "The bits moved up. A y out of range moves them all out.", "x << y")
_define("bitwise_right_shift", "The bits moved down, with the sign kept.", "x >> y")

Op(name="_integer_pow", inputs=(X, Y), infer=partial(_infer, "integer_pow"))


def _integer_pow(x: Node, y: Node) -> Node:
    _infer("integer_pow", x.spec, y.spec)
    is_small_constant = number_of(y) in range(128)  # which every dtype holds
    if y.dtype.kind == "i" and not is_small_constant:
        # Taking from a table of one zero fails for any index but 0.
        negative = apply("minimum", y, constant(0).astype(y.dtype))
        negative = apply("_label", negative, **y.attributes) if y.op is LABEL else negative
        zero = constant(0).broadcast((1,), y.dtype)
        y += apply("take", zero, negative, axis=0, refusal=_NEGATIVE_POWER)
    return apply("_integer_pow", x, y)


_define(
    "integer_pow",
    "The exact power. A negative y is refused.",
    "x^y",
    inputs=(_X, replace(_Y, checked=True)),
    expand=_integer_pow,
)
