"""Validation of a call. Its result's shape is known before anything is allocated for it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gradwire._dtypes import FLOAT64
from gradwire._errors import InvalidArgumentError
from gradwire._tensors import Tensor, TensorSpec
from gradwire._wire.fields import unknown_field
from gradwire._wire.tensors import read_tensor

from ..ops.record import Op


@dataclass(frozen=True)
class Call:
    op: Op
    inputs: Mapping[str, Tensor]  # with data where the op reads it, and only there
    attributes: Mapping[str, Any]
    result: TensorSpec


def _by_own_names(op: Op, document: Mapping[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for spelling, value in document.items():
        name = op.spellings.get(spelling)
        if name is None:
            raise unknown_field(spelling, op.spellings)
        if fields.get(name) is None:
            fields[name] = value
        elif value is not None:
            both = " and ".join(each for each in document if op.spellings.get(each) == name)
            raise InvalidArgumentError(f"{both} are the same field; give only one", name)
    return fields


def prepare(op: Op, document: Mapping[str, Any], *, shapes_only: bool = False) -> Call:
    fields = _by_own_names(op, document)
    attributes = {
        each.name: each.read(fields[each.name]) if each.name in fields else each.default
        for each in op.attributes
    }
    given = [each.name for each in op.inputs if fields.get(each.name) is not None]
    inputs: dict[str, Tensor] = {}
    specs: dict[str, TensorSpec] = {}
    for each in op.inputs:
        name = each.name
        if name not in given:
            if each.required:
                raise InvalidArgumentError(f"{op.name} needs the tensor {name}", name)
            continue
        bare = each.bare(**specs, **attributes) if each.bare else FLOAT64
        tensor = read_tensor(fields[name], name, bare, unknown_sizes=shapes_only)
        if shapes_only or not each.reads_data(given):
            tensor = Tensor(tensor.spec)
        elif tensor.data is None:
            raise InvalidArgumentError(f"{name} has no data, which {op.name} reads", name)
        inputs[name], specs[name] = tensor, tensor.spec
    return Call(op, inputs, attributes, op.infer(**specs, **attributes))
