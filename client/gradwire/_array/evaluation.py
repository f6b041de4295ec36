"""Computing values. The work is written once, as a generator of calls, for both kinds of client."""

from collections.abc import Generator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._core import CallError, InvalidArgumentError, UnknownTensorError, bytes_of
from .._core.errors import TracingError
from .._http.call import Call
from .devices import common_device, fallback_device
from .programs import Program, forget_handles, is_small, run_call
from .values import Value, innermost_trace, lineage

T = TypeVar("T")
# Yields calls, and is sent each one's result or thrown its error.
Work: TypeAlias = Generator[Call[Any], Any, T]

_VIEWS = "reshape", "transpose", "slice", "broadcast_to"  # which cost nothing to do again


def device_of(values: Sequence[Value]) -> Any:
    remembered = next((each.default_device for each in values if each.default_device), None)
    return common_device(each.device for each in values) or fallback_device(remembered)


def finish(client: Any, work: Work[T]) -> T:
    try:
        call = next(work)
        if client._is_async:
            raise InvalidArgumentError("an AsyncClient's array is read with `await array`")
        while True:
            try:
                reply = client._send(call)
            except CallError as error:
                call = work.throw(error)
            else:
                call = work.send(reply)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


async def finish_async(client: Any, work: Work[T]) -> T:
    if not client._is_async:
        return finish(client, work)
    try:
        call = next(work)
        while True:
            try:
                reply = await client._send(call)
            except CallError as error:
                call = work.throw(error)
            else:
                call = work.send(reply)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


def check_concrete(values: Sequence[Value]) -> None:
    if innermost_trace(values):
        raise TracingError(
            "a traced array has no values yet: jit, grad and the loops run a function only to "
            "record its ops. Use xp.where in place of an if or a mask, and gradwire.while_loop or "
            "scan in place of a loop that depends on values"
        )


def _also_wanted(program: Program) -> list[Value]:
    """What other arrays hold, so that it is not computed or sent again.

    A value that is larger than any input is left out, since fusion may never have to store it.
    """
    most = max((bytes_of(each.spec) for each in program.inputs), default=0)
    return [
        value
        for value, step in program.origins.items()
        if value.is_held
        and (
            value.handle is None and not is_small(value)
            if step is None
            else step.op not in _VIEWS or is_small(value)
        )
        and (is_small(value) or bytes_of(value.spec) <= most)
    ]


def settle(value: Value, client: Any, result: Any) -> None:
    if isinstance(result, np.ndarray):
        value.data = np.asarray(result)
    else:
        value.handle, value.device = result, client
    value.step, value.since = None, float("inf")


def evaluate(client: Any, values: Sequence[Value], read: Value | None = None) -> Work[Any]:
    """Compute the values in one round trip. Gives the data of `read`, which is among them."""
    check_concrete(values)
    wanted = [each for each in values if each.step or (each is read and each.data is None)]
    if not wanted:
        return None if read is None else read.data
    # A step with several results gives all that arrays hold, so that it runs only once.
    several = (step for step in lineage(wanted, lambda *_: True)[0] if len(step.results) > 1)
    program = Program([*wanted, *(each for step in several for each in step.held_results())])
    names = {each: program.name(each) for each in (*wanted, *_also_wanted(program))}
    fetch = {name: each for each, name in names.items() if is_small(each) or each is read}
    keep = {
        name: each for each, name in names.items() if not is_small(each) and each.handle is None
    }
    steps = program.steps
    if read is not None and names[read] in keep:  # a name is either fetched or kept
        steps = [*steps, {"op": "stop_gradient", "inputs": {"x": names[read]}, "out": "kept"}]
        keep["kept"] = keep.pop(names[read])
    fields = {"steps": steps, "fetch": list(fetch), "keep": list(keep)}
    inputs = {name: each for each, name in program.inputs.items()}
    try:
        outputs = (yield run_call(client, fields, inputs, bool(keep)))["outputs"]
    except CallError as error:
        if isinstance(error, UnknownTensorError) and forget_handles(program.inputs):
            return (yield from evaluate(client, values, read))
        raise program.located(error) from None
    for name, each in (fetch | keep).items():
        if name in keep or is_small(each):
            settle(each, client, outputs[name])
    return None if read is None else outputs[names[read]]


def reading(client: Any, value: Value) -> Work[NDArray[Any]]:
    """The data, in an array that the caller may change."""
    data = yield from evaluate(client, [value], value)
    return np.asarray(data) if value.data is None else value.data.copy()


def read(value: Value) -> NDArray[Any]:
    if value.data is not None:
        return value.data.copy()
    check_concrete([value])
    client = device_of([value])
    return finish(client, reading(client, value))
