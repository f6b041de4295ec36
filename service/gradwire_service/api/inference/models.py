"""Ops described as models: their metadata, Triton's model configuration, and the list of them."""

import functools
from contextlib import suppress
from typing import Any

from gradwire._core import FLOAT64, FORWARD_OPS, GRADIENTS, InvalidDTypeError, Op, TensorSpec

from ...runtime import calls
from ...runtime.arguments import Arguments
from . import datatypes

VERSION = "1"
_PLATFORM = "gradwire"
_VECTOR = TensorSpec(FLOAT64, (-1,))  # for an op with no example


def _any_size(specs: dict[str, TensorSpec]) -> list[dict[str, Any]]:
    return [
        {"name": name, "datatype": datatypes.name(x.dtype, name), "shape": [-1] * len(x.shape)}
        for name, x in specs.items()
    ]


@functools.cache
def metadata(op: Op) -> dict[str, Any]:
    """The protocol has room for one datatype and rank, so those of the op's example stand for all.

    This may trace an operator's function, so keep it off the event loop.
    """
    if op.example:
        given = Arguments()
        outputs = calls.infer(op, op.example, given)
        inputs = {each.field: each.spec for each in given}
    else:
        inputs = {each.name: _VECTOR for each in op.inputs}
        outputs = dict.fromkeys(op.outputs, _VECTOR)
    return {
        "name": op.name,
        "versions": [VERSION],
        "platform": _PLATFORM,
        "inputs": _any_size(inputs),
        "outputs": _any_size(outputs),
    }


def configuration(op: Op) -> dict[str, Any]:
    """The metadata in the form of Triton's ModelConfig message."""

    def tensor(each: dict[str, Any]) -> dict[str, Any]:
        data_type = f"TYPE_{each['datatype']}"
        return {"name": each["name"], "data_type": data_type, "dims": each["shape"]}

    described, optional = metadata(op), {each.name for each in op.inputs if not each.required}
    return {
        "name": op.name,
        "platform": _PLATFORM,
        "max_batch_size": 0,  # to Triton, this says that `dims` is the whole shape
        "input": [tensor(x) | {"optional": x["name"] in optional} for x in described["inputs"]],
        "output": [tensor(x) for x in described["outputs"]],
    }


def names() -> list[str]:
    """Each op and its gradient, except those that need complex tensors."""
    found = []
    for op in FORWARD_OPS:
        for model in (op, GRADIENTS[op]) if op in GRADIENTS else (op,):
            with suppress(InvalidDTypeError):
                found.append(metadata(model)["name"])
    return found
