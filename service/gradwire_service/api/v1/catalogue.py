"""The registry as callers see it."""

from typing import Any

from gradwire._core import GRADIENTS, REQUIRED, Attribute, Input, Op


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
        "accepts": each.type.accepts,
        "required": each.default is REQUIRED,
        "default": None if each.default is REQUIRED else each.default,
    }


def entry(op: Op) -> dict[str, Any]:
    return {
        "name": op.name,
        "aliases": op.aliases,
        "group": (op.derived_from or op).group,
        "summary": op.summary,
        "formula": op.formula,
        "inputs": [_input(each) for each in op.inputs],
        "attributes": [_attribute(each) for each in op.attributes],
        "outputs": op.outputs,
        "dtypes": [dtype.name for dtype in op.dtypes],
        "in_place": op.in_place,
        "example": op.example,
        "grad": entry(GRADIENTS[op]) if op in GRADIENTS else None,
    }
