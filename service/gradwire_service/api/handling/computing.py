"""Compiling a program, waiting for its room, running it, and keeping the results that stay."""

import time

from starlette.requests import ClientDisconnect

from gradwire._core import UnavailableError
from gradwire._wire import KeptDescription

from ...backends import DeviceLost
from ...runtime.engine import Outcome
from ...runtime.reading.programs import BoundProgram
from ...runtime.store.idempotency import new_ids
from ..telemetry.record import Phase
from .context import RequestContext


async def compute(
    context: RequestContext, program: BoundProgram, encoded_bytes: int = 0
) -> tuple[Outcome, dict[str, KeptDescription]]:
    """The outcome and the kept results. The reply will take `encoded_bytes` more."""
    if not (program.keep or program.kept_inputs):
        return await _run(context, program, encoded_bytes, {}), {}
    store, key = context.service.store, context.idempotency_key
    if key and program.keep:
        key.bind(context.fingerprint)
    ids = new_ids(store.id_prefix, key, len(program.keep))
    kept = {
        name: KeptDescription(id, spec)
        for (name, spec), id in zip(program.keep.items(), ids, strict=True)
    }
    with store.reading(program.kept_inputs), store.making(kept.values()):
        return await _run(context, program, encoded_bytes, kept), kept


async def _run(
    context: RequestContext,
    program: BoundProgram,
    encoded_bytes: int,
    kept: dict[str, KeptDescription],
) -> Outcome:
    service, record = context.service, context.record
    needs, arrived = service.engine.needs(program), time.perf_counter()
    record.begin(Phase.COMPILE)
    await service.engine.compile(program.plan, context.gone)

    record.begin(Phase.QUEUE)
    host = needs.replies + needs.scratch + encoded_bytes
    await context.ticket.admit_work(host, needs.device, needs.large, context.gone)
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
    context.ticket.end_work(needs.scratch)
    return Outcome(results, queued + record.queue_seconds, computed)
