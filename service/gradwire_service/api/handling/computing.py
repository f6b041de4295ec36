"""Compiling a program, waiting for its room, running it, and keeping the results that stay."""

import time
from typing import Any

from starlette.requests import ClientDisconnect

from gradwire._core import UnavailableError
from gradwire._wire import KeptDescription

from ...backends import DeviceLost
from ...runtime.reading.programs import BoundProgram
from ...runtime.scheduling.admission import SMALL_BYTES
from ...runtime.store.idempotency import new_ids
from ..telemetry.record import Phase
from .context import RequestContext
from .replies import Header


async def compute(
    context: RequestContext, program: BoundProgram, encoded_bytes: int = 0
) -> tuple[dict[str, Any], Header]:
    """The results, fetched or kept, and Server-Timing. The reply takes `encoded_bytes` more."""
    if not (program.keep or program.kept_inputs):
        return await _run(context, program, encoded_bytes, {})
    store, key = context.service.store, context.idempotency_key
    if key and program.keep:
        key.bind(context.fingerprint)
    ids = new_ids(store.id_prefix, key, len(program.keep))
    kept = {
        name: KeptDescription(id, spec)
        for (name, spec), id in zip(program.keep.items(), ids, strict=True)
    }
    with store.reading(program.kept_inputs), store.making(kept.values()):
        return await _run(context, program, encoded_bytes, kept)


async def _run(
    context: RequestContext,
    program: BoundProgram,
    encoded_bytes: int,
    kept: dict[str, KeptDescription],
) -> tuple[dict[str, Any], Header]:
    service, record = context.service, context.record
    arrived = time.perf_counter()
    record.begin(Phase.COMPILE)
    await service.engine.compile(program.plan, context.gone)

    record.begin(Phase.QUEUE)
    plan, replies = program.plan, program.fetched_bytes
    if service.engine.backend.on_host:
        scratch, device = max(plan.peak_bytes - replies, 0), 0
    else:
        scratch, device = 0, program.input_bytes + plan.peak_bytes
    large = max(plan.traffic_bytes, replies) > SMALL_BYTES
    await context.ticket.admit_work(replies + scratch + encoded_bytes, device, large, context.gone)
    record.queue_seconds += time.perf_counter() - arrived

    record.begin(Phase.COMPUTE)
    service.health.check_healthy()
    try:
        results, queued, computed = await service.engine.run(program, context.gone)
    except DeviceLost as error:
        service.health.fail(str(error))
        raise UnavailableError(f"{error}. The server is stopping") from None
    record.delay_phase(queued)  # the wait for a thread is queueing

    record.begin(Phase.ENCODE)
    if kept:
        if context.connection and context.connection.transport.is_closing():
            raise ClientDisconnect  # nobody would learn the ids
        made = ((tensor, results.kept.pop(name)) for name, tensor in kept.items())
        service.store.add(context.owner, context.idempotency_key, made)
    context.ticket.end_work(scratch)
    milliseconds = 1e3 * (record.queue_seconds + queued), 1e3 * computed
    timing = b"server-timing", b"queue;dur=%.3f, compute;dur=%.3f" % milliseconds
    return results.fetched | kept, timing
