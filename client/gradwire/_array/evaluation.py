"""Computing values. The work is written once, as a generator of calls, for both kinds of client."""

import time
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any, TypeVar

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
    size_of,
)
from .._core.errors import TimeLimitError, TracingError
from .._core.tensors import LoDTensor
from .._http.call import Work
from .._http.progress import PiecesProgress
from . import keeping, pieces, unread
from .devices import common_device, fallback_device
from .pace import FIRST_STEPS, Pace
from .programs import ProgramWriter, forget_kept, is_small, run_call
from .values import Step, Value, innermost_trace, lineage, record

T = TypeVar("T")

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
    finally:  # a notebook holds on to a traceback, which must not keep tensors on the server
        work.close()
        reply = None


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
    finally:
        work.close()
        reply = None


def carry_out(client: Any, work: Work[Any]) -> Any:
    """The work's result, or with an AsyncClient a coroutine of it."""
    return (finish_async if client._is_async else finish)(client, work)


def check_concrete(values: Sequence[Value]) -> None:
    if innermost_trace(values):
        raise TracingError(
            "a traced array has no values yet: jit, grad and the loops run a function only to "
            "record its ops. Use xp.where or gradwire.cond in place of an if or a mask, and "
            "gradwire.while_loop or scan in place of a loop that depends on values"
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
    useful = keeping.worth_keeping(program, wanted, steps)
    # Another client's array must not come to depend on this one, which may be closed first.
    useful = [each for each in useful if each.device in (client, None) or is_small(each)]
    needed = [each for each in wanted if each is not read or is_small(each)]
    chosen = [*(wanted if read and read.is_held else needed), *useful]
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
            first, unsent = keeping.halfway(wanted), pieces.large_unsent(lineage(wanted)[1])
            if unsent or (read and bytes_of(read.spec) > pieces.LEAST_BYTES):
                limits = yield from pieces.ask_limits()
                if read and limits.fetched < bytes_of(read.spec) <= limits.memory:
                    return (yield from _read_in_pieces(client, read, limits.fetched))
                if first:  # a cut needs less room on the server, but it cannot split one input
                    unsent = pieces.large_unsent(unsent, limits.sent)
            if unsent:
                yield from pieces.send_ahead(client, unsent)
                first = []
            elif not first:
                raise
    del steps  # which would keep alive all that the pieces leave on the server
    yield from _compute(client, first)
    del first
    return (yield from _compute(client, values, read))


def _with_progress(work: Work[T], progress: PiecesProgress) -> Work[T]:
    try:
        call = next(work)
        while True:
            try:
                reply = yield call._replace(progress=progress)
            except (CallError, StoreFullError) as error:
                call = work.throw(error)
            else:
                call = work.send(reply)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


def _read_in_pieces(client: Any, value: Value, piece_bytes: int) -> Work[NDArray[Any]]:
    with suppress(StoreFullError):  # each piece is then computed by itself
        yield from _compute_in_time(client, [value])
    flat, data = (
        record("reshape", value, shape=[-1]),
        np.empty(size_of(value.spec), value.spec.dtype),
    )
    count = max(piece_bytes // data.itemsize, 1)
    with closing(PiecesProgress("receiving", data.nbytes)) as progress:
        for start in range(0, data.size, count):
            piece = record("slice", flat, axes=[0], starts=[start], ends=[start + count])
            work = _compute(client, [piece], piece)
            data[start : start + count] = yield from _with_progress(work, progress)
    return data.reshape(value.spec.shape)


def _is_worth_cutting(steps: Sequence[Step]) -> bool:
    """For steps that ran out of time. A loop among a few others would only do so again."""
    is_one_loop = len(steps) <= FIRST_STEPS and sum(bool(each.bodies) for each in steps) == 1
    return len(steps) > 1 and not is_one_loop


def _set_pace(values: Sequence[Value], pace: Pace) -> int:
    """Give it to all that is computed for these values. Returns the number of steps."""
    steps, origins = lineage(values)
    for value, step in origins.items():
        if step:
            value.pace = pace
    return len(steps)


def _compute_in_time(
    client: Any, values: Sequence[Value], read: Value | None = None, *, looks_ahead: bool = False
) -> Work[Any]:
    """`_compute`, in as many calls as the server's time limit needs."""
    pace = next((each.pace for each in lineage(values)[1] if each.pace), None)
    lateness = None
    while True:
        piece = keeping.first_steps(values, pace.steps) if pace else []
        count = _set_pace(piece or values, pace) if pace else 0
        started = time.monotonic()
        try:
            if piece:
                yield from _compute(client, piece)
            else:
                result = yield from _compute(client, values, read, looks_ahead=looks_ahead)
        except TimeLimitError as error:
            if (pace and pace.steps == 1) or not _is_worth_cutting(lineage(piece or values)[0]):
                raise
            pace = pace or Pace()
            pace.slow_down(count or len(lineage(values)[0]), time.monotonic() - started)
            lateness = error.with_traceback(None)
            continue
        except (StoreFullError, TooLargeError):
            if not piece:
                raise
            if lateness:
                raise lateness from None
            pace = None  # there is no room for what crosses the cut, and the whole may be quick
            continue
        if pace and count:
            pace.note(count, time.monotonic() - started)
        if not piece:
            return result


def evaluate(client: Any, values: Sequence[Value], read: Value | None = None) -> Work[Any]:
    """Compute the values, in one round trip if that is within the server's limits.

    Gives the data of `read`, which is among them.
    """
    check_concrete(values)
    keeping.bring_to(client, values)
    return (yield from _compute_in_time(client, values, read, looks_ahead=True))


def compute_ahead(client: Any, values: Sequence[Value]) -> Work[None]:
    """Compute values that nobody has asked for yet. One that fails will raise when it is read."""
    for each in values:
        each.was_tried = True
    keeping.bring_to(client, values)
    batches, failures = [values], 0
    while batches and failures < _MAX_FAILURES:
        try:
            yield from _compute_in_time(client, batch := batches.pop())
        except (InvalidArgumentError, UnknownTensorError, TooLargeError):
            failures += 1
            if half := len(batch) // 2:
                batches += batch[half:], batch[:half]
        except (CallError, StoreFullError):
            return


def reading(client: Any, value: Value) -> Work[NDArray[Any]]:
    """The data, in an array that the caller may change. It is a LoDTensor if there is a LoD."""
    if value.habit:
        value.habit.was_read = True
    prefetched, value.prefetched = value.prefetched, None
    if prefetched is not None:
        return prefetched
    if value.kept and value.kept.id and value.data is None and value.recipe is None:
        with suppress(TooLargeError):
            return (yield routes.fetch(value.kept))  # type: ignore[no-any-return]
    data = yield from evaluate(client, [value], value)
    if value.data is not None:
        return value.host_array().copy()
    return LoDTensor(data, value.spec.lod) if value.spec.lod else np.asarray(data)


def keep(client: Any, value: Value) -> Work[routes.KeptTensor]:
    """Compute the value, and have the server keep it however small it is."""
    yield from evaluate(client, [value])
    if value.kept is None:
        value.kept = yield from pieces.upload(client, value.host_array())
    elif isinstance(value.kept, routes.SavedVersion):
        value.kept = yield routes.put(client, value.kept.reference)
    assert value.kept
    return value.kept


def read(value: Value) -> NDArray[Any]:
    if value.data is not None:
        return value.host_array().copy()
    check_concrete([value])
    client = device_of([value])
    return finish(client, reading(client, value))
