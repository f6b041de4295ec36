"""A client's methods, when one of their tensors is an Array. Each records its op as a step."""

from collections.abc import Generator, Mapping
from typing import Any

import numpy as np

from .._calls import arguments, routes
from .._calls.arguments import OpCall
from .._core import FLOAT64, OPS, DType, InvalidArgumentError, Op, TensorSpec
from .._core.fields import to_float, unknown_field
from .._core.tensors import LoDTensor, Tensor, as_array, is_bare
from .._http.call import Work
from .._wire.tensors import read_tensor
from .array import Array, compute
from .devices import common_device
from .operands import broadcast, from_host, number, to_dtype, to_value
from .values import Operand, Value, add_step, read_attributes, record_all, spec_of


class _Awaitable(tuple[Array, ...]):
    """The several results of an AsyncClient's method. Awaiting them reads them all."""

    def __await__(self) -> Generator[Any, None, tuple[Any, ...]]:
        async def read() -> tuple[Any, ...]:
            return tuple([await each for each in await compute(self)])

        return read().__await__()


def _attributes(op: Op, given: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes under their own names, in place of any aliases."""
    found: dict[str, Any] = {}
    for spelling, value in arguments.attributes(given).items():
        if (name := op.spellings.get(spelling)) is None:
            raise unknown_field(spelling, op.spellings)
        if found.get(name) is None:
            found[name] = value
        elif value is not None:
            raise InvalidArgumentError(f"{name} and {spelling} are the same field; give one", name)
    return found


def _stand_in(x: Any) -> Value:
    """Zeros that the server makes, in place of a tensor whose data the op does not read."""
    if not isinstance(x, TensorSpec):
        x = from_host(x, copy=False).spec
    dtype, shape = to_dtype(x.dtype), tuple(x.shape)
    if x.lod:  # only a tensor that is sent can have one
        return from_host(LoDTensor(np.zeros(shape, dtype), x.lod))
    return broadcast(number(0, dtype), shape)


def _from_list(x: Any, dtype: DType, field: str) -> Value:
    """A Python number or list, read as the op's route would read it."""
    if dtype == FLOAT64:
        return from_host(as_array(x, field))
    sent = arguments.tensor(x, field, like=dtype)
    return from_host((sent if isinstance(sent, Tensor) else read_tensor(sent, field, dtype)).data)


def _inputs(op: Op, tensors: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Operand]:
    names = [name for name, x in tensors.items() if x is not None]
    inputs: dict[str, Operand] = {}
    for each in op.inputs:
        if (x := tensors.get(name := each.name)) is None:
            if each.required:
                raise InvalidArgumentError(f"{op.name} needs the tensor {name}", name)
        elif isinstance(x, Array):
            inputs[name] = x._value
        elif is_bare(x):
            dtype = FLOAT64
            if each.list_dtype:
                specs = {key: spec_of(earlier) for key, earlier in inputs.items()}
                dtype = each.list_dtype(**specs, **read_attributes(op, given))
            is_number = type(x) in (int, float) and dtype == FLOAT64
            inputs[name] = to_float(x) if is_number else _from_list(x, dtype, name)
        elif not each.reads_data(names):
            inputs[name] = _stand_in(x)
        elif isinstance(x, TensorSpec):
            raise InvalidArgumentError(f"{name} has no data, and {op.name} reads it", name)
        else:
            inputs[name] = from_host(x)
    return inputs


def _on(client: Any, results: list[Value]) -> list[Array]:
    """The client whose method it is computes the results. It must be of the operands' server."""
    for each in results:
        each.device = common_device([client, each.device])
    return [Array(each) for each in results]


def record_op(client: Any, op_call: OpCall) -> Any:
    """Record one of this package's ops. Without a client, the operands decide who computes it."""
    op = OPS[op_call.op]
    attributes = _attributes(op, op_call.attributes)
    inputs = _inputs(op, op_call.tensors, attributes)
    results = _on(client, record_all(op.name, inputs, attributes))
    if (target := op_call.target) is not None:
        routes.check_replaces(target, results[0])
        target._set(results[0]._value)
        return target
    if len(results) == 1:
        return results[0]
    return _Awaitable(results) if client._is_async else tuple(results)


def record_served(client: Any, op: str, fields: Mapping[str, Any]) -> Work[Any]:
    """Record an op that only the server knows, such as one of its operator's own.

    The server is asked which fields are attributes, and then for the shapes of the results.
    """
    operands: dict[str, Operand] = {
        name: to_value(x) for name, x in fields.items() if arguments.is_tensor(x)
    }

    def work() -> Work[Any]:
        names = {each["name"] for each in (yield routes.describe(op))["attributes"]}
        attributes = arguments.attributes({k: x for k, x in fields.items() if k in names})
        inputs = {
            name: operands.get(name) or (float(x) if type(x) in (int, float) else to_value(x))
            for name, x in fields.items()
            if name not in names and x is not None
        }
        shapes = {name: x.spec if isinstance(x, Value) else x for name, x in inputs.items()}
        specs = yield routes.infer_shapes(OpCall(op, shapes, attributes))
        results = _on(client, add_step(op, inputs, attributes, {}, list(specs.values())))
        return routes.arranged(op, dict(zip(specs, results, strict=True)))

    return work()  # the arrays were captured already, though an AsyncClient starts the work later
