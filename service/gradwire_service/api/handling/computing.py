"""Computing a request's program, and keeping the results that stay."""

from typing import Any

from starlette.requests import ClientDisconnect

from gradwire._core import UnavailableError
from gradwire._wire import KeptDescription

from ...backends import DeviceLost
from ...runtime.engine import Outcome
from ...runtime.reading.programs import BoundProgram
from ...runtime.store.cache import Kept
from ...runtime.store.idempotency import new_ids
from .context import RequestContext
from .merging import run_in_line


async def compute(
    context: RequestContext, program: BoundProgram, encoded_bytes: int = 0
) -> dict[str, Any]:
    """The results, fetched or kept. The reply takes `encoded_bytes` more."""
    kept: dict[str, KeptDescription] = {}
    try:
        if program.keep:
            outcome, kept = await _run_and_keep(context, program, encoded_bytes)
        else:
            outcome = await run_in_line(context, program, encoded_bytes)
    except DeviceLost as error:
        context.service.health.fail(str(error))
        raise UnavailableError(f"{error}. The server is stopping") from None
    results, queued, computed = outcome
    milliseconds = 1e3 * (context.record.queue_seconds + queued), 1e3 * computed
    context.reply_headers[b"server-timing"] = b"queue;dur=%.3f, compute;dur=%.3f" % milliseconds
    return results.fetched | kept


async def _run_and_keep(
    context: RequestContext, program: BoundProgram, encoded_bytes: int
) -> tuple[Outcome, dict[str, KeptDescription]]:
    store, key, owner = context.service.store, context.idempotency_key, context.owner
    if key:
        key.bind(context.fingerprint)
    ids = new_ids(store.id_prefix, key, len(program.keep))
    tensors = [
        Kept(id, owner, x, key=key) for id, x in zip(ids, program.keep.values(), strict=True)
    ]
    with store.making(owner, tensors):
        outcome = await context.run(program, encoded_bytes)
        if context.connection and context.connection.transport.is_closing():
            raise ClientDisconnect  # nobody would learn the ids
        described = {}
        for name, tensor in zip(program.keep, tensors, strict=True):
            tensor.buffer = outcome.results.kept.pop(name)
            described[name] = KeptDescription(tensor.id, tensor.spec)
        tensors = store.add(owner, key, tensors)
    context.end_work()
    await store.secure(owner, tensors)
    context.tell_idle_seconds()
    return outcome, described
