"""Ops described as models: their metadata, Triton's model configuration, and the list of them."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from gradwire._core import (
    FORWARD_OPS,
    GRADIENTS,
    REQUIRED,
    CallError,
    InvalidDTypeError,
    Op,
    TensorSpec,
)
from gradwire._wire import describe

from ...runtime.reading import calls
from ...runtime.reading.arguments import Arguments
from ...runtime.reading.meter import Meter
from . import datatypes

VERSION = "1"
_PLATFORM = "gradwire"
_TRIAL_TENSORS = [1.0, 1.0], [[1.0, 1.0], [1.0, 1.0]]  # for an op with no example


class _Call(NamedTuple):
    attributes: dict[str, Any]
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]


_DEFAULT_CALLS = WeakKeyDictionary[Op, _Call]()  # so that an op that was replaced is freed


def _call(op: Op, fields: Mapping[str, Any]) -> _Call:
    given = Arguments()
    outputs = calls.infer(op, fields, given)
    attributes = {each.name: fields[each.name] for each in op.attributes if each.name in fields}
    return _Call(attributes, {each.field: each.spec for each in given}, outputs)


def _unknown_call(op: Op) -> _Call:
    """Vectors in, and no outputs. A client that asks for none gets them all."""
    vector = Arguments().read(_TRIAL_TENSORS[0], "").spec
    return _Call({}, {each.name: vector for each in op.inputs if each.required}, {})


def _forward_call(op: Op) -> _Call:
    """An operator's function may raise anything at a call that is not its example."""
    if op.example:
        optional = {each.name for each in op.attributes if each.default is not REQUIRED}
        with suppress(Exception):
            return _call(op, {name: x for name, x in op.example.items() if name not in optional})
        return _call(op, op.example)  # its tensors do not suit the default attributes
    for tensor in _TRIAL_TENSORS:
        with suppress(Exception):
            return _call(op, {each.name: tensor for each in op.inputs if each.required})
    return _unknown_call(op)


def _gradient_call(op: Op, forward: _Call) -> _Call:
    """It takes the forward call's tensors, and for each result a gradient of the same shape."""
    seeds = {f"{name}_grad": x for name, x in forward.outputs.items() if x.dtype.kind not in "biu"}
    required = {each.name for each in op.inputs if each.required}
    results = {name: x for name, x in forward.outputs.items() if name in required}
    known = results | forward.inputs | seeds
    taken = [each.name for each in calls.with_fields(op, seeds).inputs if each.name in known]
    with suppress(CallError):
        return _call(op, {name: describe(known[name]) for name in taken} | forward.attributes)
    return _unknown_call(op)


def _default_call(op: Op, meter: Meter) -> _Call:
    """The call of a client that knows only the metadata, and so leaves attributes at defaults."""
    if op not in _DEFAULT_CALLS:
        if isinstance(op, calls.TracedOp):
            meter.expect_slow_work()  # an operator's function runs on one thread alone
        if op.derived_from:
            _DEFAULT_CALLS[op] = _gradient_call(op, _default_call(op.derived_from, meter))
        else:
            _DEFAULT_CALLS[op] = _forward_call(op)
    return _DEFAULT_CALLS[op]


def _any_size(specs: dict[str, TensorSpec]) -> list[dict[str, Any]]:
    return [
        {"name": name, "datatype": datatypes.name(x.dtype, name), "shape": [-1] * len(x.shape)}
        for name, x in specs.items()
    ]


def metadata(op: Op, meter: Meter) -> dict[str, Any]:
    """The protocol has room for one datatype and rank, so the default call's stand for all."""
    call = _default_call(op, meter)
    return {
        "name": op.name,
        "versions": [VERSION],
        "platform": _PLATFORM,
        "inputs": _any_size(call.inputs),
        "outputs": _any_size(call.outputs),
    }


def configuration(op: Op, meter: Meter) -> dict[str, Any]:
    """The metadata in the form of Triton's ModelConfig message."""

    def tensor(each: dict[str, Any]) -> dict[str, Any]:
        data_type = f"TYPE_{each['datatype']}"
        return {"name": each["name"], "data_type": data_type, "dims": each["shape"]}

    described = metadata(op, meter)
    optional = {each.name for each in op.inputs if not each.required}
    return {
        "name": op.name,
        "platform": _PLATFORM,
        "max_batch_size": 0,  # to Triton, this says that `dims` is the whole shape
        "input": [tensor(x) | {"optional": x["name"] in optional} for x in described["inputs"]],
        "output": [tensor(x) for x in described["outputs"]],
    }


def names(meter: Meter) -> list[str]:
    """Each op and its gradient, except those that need complex tensors."""
    if any(op not in _DEFAULT_CALLS for op in FORWARD_OPS):
        meter.expect_slow_work()
    found = []
    for op in FORWARD_OPS:
        for model in (op, GRADIENTS[op]) if op in GRADIENTS else (op,):
            with suppress(InvalidDTypeError):
                found.append(metadata(model, meter)["name"])
    return found
