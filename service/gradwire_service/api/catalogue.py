"""The registry as callers see it."""

from typing import Any

from ..ops import GRADIENTS
from ..ops.attributes import Attribute
from ..ops.record import Input, Op


def _input(each: Input) -> dict[str, Any]:
    return {
        "name": each.name,
        "aliases": each.aliases,
        "description": each.description,
        "required": each.required,
        "reads": "shape" if each.shape_only else "data",
        **({"unless": each.unless} if each.unless else {}),
    }


def _attribute(each: Attribute) -> dict[str, Any]:
    return {
        "name": each.name,
        "aliases": each.aliases,
        "description": each.description,
        "accepts": each.kind.accepts,
        "default": each.default,
    }


def entry(op: Op) -> dict[str, Any]:
    return {
        "name": op.name,
        "aliases": op.aliases,
        "summary": op.summary,
        "formula": op.formula,
        "inputs": [_input(each) for each in op.inputs],
        "attributes": [_attribute(each) for each in op.attributes],
        "output": op.output,
        "dtypes": [dtype.name for dtype in op.dtypes],
        "in_place": op.in_place,
        "example": op.example,
        "grad": entry(GRADIENTS[op]) if op in GRADIENTS else None,
    }
