"""Which values are positive whatever the arguments, so that a 0 among them has only underflowed.

As a factor, an exact 0 hides an infinite gradient. One that has underflowed must not.
"""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from .dtypes import FLOAT64, is_float
from .record import Kind, Primitive

_POSITIVE = "exp", "sigmoid", "softplus", "ndtr", "erfc", "erfcx", "_softmax"
_LIKE_X = "sqrt", "pow", "abs", "_sum", "_mean", "_max", "_cumprod"
_LIKE_ALL = "multiply", "divide", "add", "_concatenate", "_roll", "_matmul"


class _Input(Protocol):
    positive: bool


def _is_positive_constant(spec: Any = None, data: bytes = b"", **_: Any) -> bool:
    return bool(data) and is_float(spec.dtype) and np.frombuffer(data, spec.dtype).item() > 0


def is_positive(op: Primitive, inputs: Mapping[str, _Input], attributes: Mapping[str, Any]) -> bool:
    if op.kind is Kind.SOURCE:  # a body's parameter is told, and a constant's bits show it
        return bool(attributes.get("positive") or _is_positive_constant(**attributes))
    if op.name in _POSITIVE or attributes.get("function") == "exp":  # a complex one is never 0
        return True
    if op.name in _LIKE_X or op.kind in (Kind.IDENTITY, Kind.LAYOUT, Kind.GATHER):
        return inputs["x"].positive and is_float(attributes.get("dtype", FLOAT64))
    return op.name in _LIKE_ALL and all(each.positive for each in inputs.values())
