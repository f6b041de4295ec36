"""Ops that take only integers. Results wrap."""

from dataclasses import replace
from functools import partial

from ...dtypes import INT64, INTEGERS
from ...record import X, Y
from ...shapes import broadcast_shapes, check_dtype, promote
from ...tensors import TensorSpec
from .families import elementwise

_X, _Y = (replace(each, list_dtype=lambda **_: INT64) for each in (X, Y))
_integer_map = partial(elementwise, group="elementwise", dtypes=INTEGERS)


def _define(name: str, summary: str, formula: str, checks_y: bool = False) -> None:
    def infer(x: TensorSpec, y: TensorSpec) -> TensorSpec:
        for field, dtype in (("x", x.dtype), ("y", y.dtype), ("y", promote(x, y))):
            check_dtype(name, dtype, INTEGERS, field)
        return TensorSpec(promote(x, y), broadcast_shapes(x.shape, y.shape))

    inputs, example = (_X, replace(_Y, checked=checks_y)), {"x": [12, -7], "y": [2, 1]}
    _integer_map(name, summary, formula, example=example, inputs=inputs, infer=infer)


_define("bitwise_and", "The bits that both have.", "x & y")
_define("bitwise_or", "The bits that either has.", "x | y")
_define("bitwise_xor", "The bits that just one has.", "x ^ y")
_define("bitwise_left_shift", "The bits moved up. A y out of range moves them all out.", "x << y")
_define("bitwise_right_shift", "The bits moved down, with the sign kept.", "x >> y")
_define("integer_pow", "The exact power. A negative y is refused.", "x^y", checks_y=True)
