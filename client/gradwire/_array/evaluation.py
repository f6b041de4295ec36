"""Computing values. The work is written once, as a generator of calls, for both kinds of client."""

from collections.abc import Generator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._calls import routes
from .._core import (
    CallError,
    GradwireError,
    InvalidArgumentError,
    StoreFullError,
    TooLargeError,
    UnknownTensorError,
    bytes_of,
)
from .._core.errors import TracingError
from .._core.tensors import LoDTensor
from .._http.call import Call
from . import keeping, unread
from .devices import common_device, fallback_device
from .programs import ProgramWriter, forget_kept, is_small, run_call
from .values import Step, Value, innermost_trace, lineage

T = TypeVar("T")
# Yields calls, and is sent each one's result or thrown its error.
Work: TypeAlias = Generator[Call[Any], Any, T]

_MAX_STEPS = 10_000  # in one of the server's programs
_MAX_REPEATED_VALUES = 64  # past this, the other unread values would probably repeat them too
_MAX_FAILURES = 24  # enough to single out a faulty value or two among thousands


def device_of(values: Sequence[Value]) -> Any:
    remembered = next((each.default_device for each in values if each.default_device), None)
    return common_device(each.device for each in values) or fallback_device(remembered)


def _making_room(client: Any, work: Work[T]) -> Work[T]:
    """`work`, with unread values computed where they keep too much alive on the server."""
    has_called = False
    try:
        call = next(work)
        while True:
            has_called = True
            try:
                try:
                    reply = yield call
                except StoreFullError:
                    if not (values := unread.review(client, urgent=True)):
                        raise
                    yield from compute_ahead(client, values)
                    reply = yield call
            except (CallError, StoreFullError) as error:
                call = work.throw(error)
            else:
                call = work.send(reply)
    except StopIteration as end:
        result: T = end.value
    if has_called and unread.is_review_due():
        yield from compute_ahead(client, unread.review(client))
    return result


def finish(client: Any, work: Work[T]) -> T:
    work = _making_room(client, work)
    try:
        call = next(work)
        if client._is_async:
            raise InvalidArgumentError("an AsyncClient's array is read with `await array.numpy()`")
        while True:
            try:
                reply = client._send(call)
            except (CallError, StoreFullError) as error:
                call = work.throw(error)
            else:
                call = work.send(reply)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    except GradwireError as error:
        raise error.with_traceback(None) from None  # the frames below say nothing about the fault


async def finish_async(client: Any, work: Work[T]) -> T:
    work = _making_room(client, work)
    try:
        call = next(work)
        while True:
            try:
                reply = await client._send(call)
            except (CallError, StoreFullError) as error:
                call = work.throw(error)
            else:
                call = work.send(reply)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    except GradwireError as error:
        raise error.with_traceback(None) from None


def carry_out(client: Any, work: Work[Any]) -> Any:
    """The work's result, or with an AsyncClient a coroutine of it."""
    return (finish_async if client._is_async else finish)(client, work)


def check_concrete(values: Sequence[Value]) -> None:
    if innermost_trace(values):
        raise TracingError(
            "a traced array has no values yet: jit, grad and the loops run a function only to "
            "record its ops. Use xp.where in place of an if or a mask, and gradwire.while_loop or "
            "scan in place of a loop that depends on values"
        )


def settle(value: Value, client: Any, result: Any) -> None:
    if isinstance(result, np.ndarray):
        value.data = np.asarray(result)
    else:
        keeping.keep_on(client, value, result)
    value.step, value.since = None, float("inf")


def _run(
    client: Any, program: ProgramWriter, values: Sequence[Value], read: Value | None
) -> Work[NDArray[Any] | None]:
    """Fetch `read` and the small ones among `values`, and keep the others."""
    names = {each: program.name(each) for each in values}
    keep = {name: each for each, name in names.items() if not is_small(each) and each.kept is None}
    fetch = {name: each for each, name in names.items() if is_small(each)}
    steps = program.steps
    if read is not None:
        fetch[name := program.name(read)] = read
        if name in keep:  # a name is either fetched or kept
            steps = [*steps, {"op": "stop_gradient", "inputs": {"x": name}, "out": "kept"}]
            keep["kept"] = keep.pop(name)
    fields = {"steps": steps, "fetch": list(fetch), "keep": list(keep)}
    inputs = {name: each for each, name in program.inputs.items()}
    outputs = (yield run_call(client, fields, inputs, bool(keep)))["outputs"]
    for name, each in (fetch | keep).items():
        if name in keep or is_small(each):
            settle(each, client, outputs[name])
    for step in filter(None, program.origins.values()):
        step.has_run = True
    unread.count_bytes(sum(bytes_of(each.spec) for each in keep.values()))
    return None if read is None else outputs[program.name(read)]


def _in_one_call(
    client: Any, wanted: Sequence[Value], steps: Sequence[Step], read: Value | None
) -> Work[Any]:
    program = ProgramWriter([*wanted, *keeping.other_results(steps)])
    useful = [*keeping.held(program), *keeping.computed_again(program, steps)]
    # Another client's array must not come to depend on this one, which may be closed first.
    chosen = [*wanted, *(v for v in useful if v.device in (client, None) or is_small(v))]
    needed = [each for each in wanted if each is not read or is_small(each)]
    try:
        try:
            return (yield from _run(client, program, chosen, read))
        except (StoreFullError, TooLargeError):
            if all(is_small(each) or each.kept is not None for each in {*chosen} - {*needed}):
                raise
        return (yield from _run(client, program, needed, read))
    except CallError as error:
        if not (isinstance(error, UnknownTensorError) and forget_kept(program.inputs)):
            raise program.located(error) from None
    return (yield from _compute(client, wanted, read))


def _compute(
    client: Any, values: Sequence[Value], read: Value | None = None, *, looks_ahead: bool = False
) -> Work[Any]:
    wanted = [each for each in values if each.step or (each is read and each.data is None)]
    if not wanted:
        return None if read is None else read.data
    steps = lineage(wanted)[0]
    repeated = sum(len(each.results) for each in steps if each.has_run)
    if (
        looks_ahead
        and repeated > _MAX_REPEATED_VALUES
        and (others := unread.slight(client, wanted[0]))
    ):
        yield from compute_ahead(client, others)
        return (yield from _compute(client, values, read))
    if keeping.count_steps(steps) <= _MAX_STEPS or not (first := keeping.halfway(wanted)):
        try:
            return (yield from _in_one_call(client, wanted, steps, read))
        except TooLargeError:
            if not (first := keeping.halfway(wanted)):
                raise
    del steps  # which would keep alive all that the pieces leave on the server
    yield from _compute(client, first)
    del first
    return (yield from _compute(client, values, read))


def evaluate(client: Any, values: Sequence[Value], read: Value | None = None) -> Work[Any]:
    """Compute the values, in one round trip if that is within the server's limits.

    Gives the data of `read`, which is among them.
    """
    check_concrete(values)
    keeping.bring_to(client, values)
    return (yield from _compute(client, values, read, looks_ahead=True))


def compute_ahead(client: Any, values: Sequence[Value]) -> Work[None]:
    """Compute values that nobody has asked for yet. One that fails will raise when it is read."""
    for each in values:
        each.was_tried = True
    keeping.bring_to(client, values)
    batches, failures = [values], 0
    while batches and failures < _MAX_FAILURES:
        try:
            yield from _compute(client, batch := batches.pop())
        except (InvalidArgumentError, UnknownTensorError, TooLargeError):
            failures += 1
            if half := len(batch) // 2:
                batches += batch[half:], batch[:half]
        except (CallError, StoreFullError):
            return


def reading(client: Any, value: Value) -> Work[NDArray[Any]]:
    """The data, in an array that the caller may change. It is a LoDTensor if there is a LoD."""
    if value.kept and value.data is None and value.recipe is None:
        fetched: NDArray[Any] = yield routes.fetch(value.kept)
        return fetched
    data = yield from evaluate(client, [value], value)
    if value.data is not None:
        return value.host_array().copy()
    return LoDTensor(data, value.spec.lod) if value.spec.lod else np.asarray(data)


def keep(client: Any, value: Value) -> Work[routes.KeptTensor]:
    """Compute the value, and have the server keep it however small it is."""
    yield from evaluate(client, [value])
    if value.kept is None:
        value.kept = yield routes.put(client, value.host_array())
    assert value.kept
    return value.kept


def read(value: Value) -> NDArray[Any]:
    if value.data is not None:
        return value.host_array().copy()
    check_concrete([value])
    client = device_of([value])
    return finish(client, reading(client, value))
