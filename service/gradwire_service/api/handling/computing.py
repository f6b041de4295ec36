"""Compiling a program, waiting for its room, running it, and keeping the results that stay."""

import time
from typing import Any

from starlette.requests import ClientDisconnect

from gradwire._core import UnavailableError
from gradwire._wire import KeptDescription

from ...backends import DeviceLost
from ...runtime.engine import Outcome, is_large
from ...runtime.reading.programs import BoundProgram
from ...runtime.store.idempotency import new_ids
from ..telemetry.record import Phase
from .context import RequestContext
from .replies import Header


async def compute(
    context: RequestContext, program: BoundProgram, encoded_bytes: int = 0
) -> tuple[dict[str, Any], Header]:
    """The results, fetched or kept, and Server-Timing. The reply takes `encoded_bytes` more."""
    kept: dict[str, KeptDescription] = {}
    try:
        if program.keep:
            outcome, kept = await _run_and_keep(context, program, encoded_bytes)
        else:
            outcome, scratch = await _run(context, program, encoded_bytes)
            context.ticket.end_work(scratch)
    except DeviceLost as error:
        context.service.health.fail(str(error))
        raise UnavailableError(f"{error}. The server is stopping") from None
    results, queued, computed = outcome
    milliseconds = 1e3 * (context.record.queue_seconds + queued), 1e3 * computed
    timing = b"server-timing", b"queue;dur=%.3f, compute;dur=%.3f" % milliseconds
    return results.fetched | kept, timing


async def _run_and_keep(
    context: RequestContext, program: BoundProgram, encoded_bytes: int
) -> tuple[Outcome, dict[str, KeptDescription]]:
    store, key = context.service.store, context.idempotency_key
    if key:
        key.bind(context.fingerprint)
    ids = new_ids(store.id_prefix, key, len(program.keep))
    kept = {
        name: KeptDescription(id, spec)
        for (name, spec), id in zip(program.keep.items(), ids, strict=True)
    }
    with store.making(context.owner, kept.values()):
        outcome, scratch = await _run(context, program, encoded_bytes)
        if context.connection and context.connection.transport.is_closing():
            raise ClientDisconnect  # nobody would learn the ids
        made = ((tensor, outcome.results.kept.pop(name)) for name, tensor in kept.items())
        new = store.add(context.owner, key, made)
    context.ticket.end_work(scratch)
    await store.secure(context.owner, new)
    return outcome, kept


async def _admit(context: RequestContext, program: BoundProgram, encoded_bytes: int) -> int:
    """Wait for the room to run it. Gives the bytes that it will need only while it computes."""
    plan, replies, inputs = program.plan, program.fetched_bytes, program.kept_inputs
    if context.service.engine.backend.on_host:
        scratch, device = max(plan.peak_bytes - replies, 0), 0
    else:
        scratch, device = 0, program.input_bytes + plan.peak_bytes
    cache, ticket = context.service.store.cache, context.ticket
    host = replies + scratch + encoded_bytes
    while True:
        away = cache.room_to_bring_back(inputs)
        taken = await ticket.admit_work(
            host + away.host, device + away.device, is_large(program), context.gone
        )
        now = cache.room_to_bring_back(inputs)
        if now.host <= away.host and now.device <= away.device:
            return scratch
        ticket.give_back(taken)  # more of its inputs have moved out while it waited


async def _run(
    context: RequestContext, program: BoundProgram, encoded_bytes: int
) -> tuple[Outcome, int]:
    """The outcome, and what `_admit` gives."""
    service, record, inputs = context.service, context.record, program.kept_inputs
    arrived, cache = time.perf_counter(), service.store.cache
    cache.hold(inputs)
    try:
        record.begin(Phase.COMPILE)
        await service.engine.compile(program.plan, context)

        record.begin(Phase.QUEUE)
        scratch = await _admit(context, program, encoded_bytes)
        cache.begin_reading(inputs)
        try:
            if inputs:
                await cache.bring_back(inputs, context.ticket)
            record.queue_seconds += time.perf_counter() - arrived

            record.begin(Phase.COMPUTE)
            service.health.check_healthy()
            outcome = await service.engine.run(program, context)
        finally:
            cache.end_reading(inputs)
    finally:
        cache.let_go(inputs)
    record.delay_phase(outcome.queue_seconds)  # the wait for a thread or a turn is queueing
    record.begin(Phase.ENCODE)
    return outcome, scratch
