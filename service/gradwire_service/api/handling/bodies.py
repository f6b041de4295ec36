"""Receiving a request's body, once there is room for it, and inflating it."""

import time
import zlib
from functools import partial

from starlette.requests import ClientDisconnect

from gradwire._core import MalformedBodyError, TooLargeError, brief

from ..telemetry.record import Phase
from ..transport.rate_deadline import RateDeadline
from .context import OVERHEAD_BYTES, RequestContext

# With more than this still to come, the socket is read straight into the buffer.
_DIRECT_BYTES = 1 << 18
# zlib picks the container by the window's bits. HTTP's "deflate" is the zlib container.
_WINDOWS = {"gzip": 16 + zlib.MAX_WBITS, "x-gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_FIRST_STEP, _LARGEST_STEP = 1 << 14, 1 << 20


async def receive(context: RequestContext, all_json: bool, json_advice: str) -> memoryview:
    """The body, inflated. `json_advice` follows the limit in a refusal of too much JSON."""
    settings, record = context.settings, context.record
    encoding = context.headers.get("content-encoding", "identity").lower()
    if encoding != "identity" and encoding not in _WINDOWS:
        detail = f"Content-Encoding is {brief(encoding)}; expected gzip, deflate or identity"
        raise MalformedBodyError(detail)
    limit, advice = settings.max_body_bytes, "(GRADWIRE_MAX_BODY_BYTES)"
    if all_json and settings.max_json_bytes < limit:
        limit, advice = settings.max_json_bytes, json_advice
    context.service.health.check_serving()
    header = context.headers.get("content-length")
    declared = None if header is None else int(header)
    if declared is not None and declared > limit:
        raise TooLargeError(f"the body has {declared} bytes; the limit is {limit:d} {advice}")

    record.begin(Phase.QUEUE)
    await context.ticket.admit_body((declared or 0) + OVERHEAD_BYTES)
    record.queue_seconds = time.perf_counter() - record.started

    record.begin(Phase.RECEIVE)
    if declared is None:
        body = await _collect_chunks(context, limit, advice)
    elif declared and context.connection and context.connection.has_whole_body:
        message = await context.request.receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        body, record.received = memoryview(message["body"]), declared
    else:
        body = await _collect(context, declared)

    record.begin(Phase.PARSE)
    return await _inflate(context, body, encoding, limit, advice) if encoding in _WINDOWS else body


async def _collect_chunks(context: RequestContext, limit: int, advice: str) -> memoryview:
    body = bytearray()
    async with RateDeadline(context.settings).enforced() as deadline:
        async for chunk in context.request.stream():
            context.record.received += len(chunk)
            if context.record.received > limit:
                raise TooLargeError(f"the body is past the limit of {limit:d} bytes {advice}")
            context.ticket.grow_body(len(chunk))
            body += chunk
            deadline.reached(len(body))
    return memoryview(body)


async def _collect(context: RequestContext, declared: int) -> memoryview:
    buffer = context.service.buffers.take(declared).data
    record, connection = context.record, context.connection

    def arrived(size: int) -> None:
        record.received += size
        deadline.reached(record.received)

    async with RateDeadline(context.settings).enforced() as deadline:
        async for chunk in context.request.stream():
            buffer[record.received : record.received + len(chunk)] = chunk
            arrived(len(chunk))
            if not (left := declared - record.received):
                break
            if left > _DIRECT_BYTES and connection and connection.scheme == "http":
                await connection.receive_into(buffer[record.received :], arrived)
                break
    return buffer[: record.received]


async def _inflate(
    context: RequestContext, packed: memoryview, encoding: str, limit: int, advice: str
) -> memoryview:
    """It goes in steps, so that the limit and the memory budget stop the body as it grows."""
    stream, body, at = zlib.decompressobj(_WINDOWS[encoding]), bytearray(), 0
    while not stream.eof:
        # A step is reserved only once its size is known, so it is no larger than what is held.
        step = min(max(len(body), _FIRST_STEP), _LARGEST_STEP)
        source = packed[at : at + step]
        work = partial(stream.decompress, source, step)
        try:
            piece = await context.convert(work, max(len(packed), step))
        except zlib.error as error:
            raise MalformedBodyError(f"the body is not valid {encoding}: {error}") from None
        if not (source or piece or stream.eof):
            raise MalformedBodyError(f"the body ends in the middle of its {encoding} stream")
        at += len(source) - len(stream.unused_data if stream.eof else stream.unconsumed_tail)
        if len(body) + len(piece) > limit:
            raise TooLargeError(f"the body inflates past the limit of {limit:d} bytes {advice}")
        context.ticket.grow_body(len(piece))
        body += piece
    if at < len(packed):
        raise MalformedBodyError(f"the body goes on after the end of its {encoding} stream")
    return memoryview(body)
