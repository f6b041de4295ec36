"""Reading a request to /v1: its query, its Idempotency-Key and its body."""

from collections.abc import Callable
from typing import Any, TypeVar

import xxhash

from gradwire._core import InvalidArgumentError, TooLargeError, brief

from ...runtime.engine import INLINE_BYTES
from ...runtime.reading.meter import Meter
from ..handling import bodies
from ..handling.context import RequestContext
from ..handling.decoding import decode
from ..transport.formats import Format, of_request

T = TypeVar("T")

_FLAGS = {"true": True, "1": True, "": True, "false": False, "0": False}
_JSON_ADVICE = "(GRADWIRE_MAX_JSON_BYTES); send binary data, in msgpack"
_INLINE_HASH_BYTES = 1 << 22


def read_query(context: RequestContext, *known: str) -> list[str | None]:
    """The text of each of these query parameters, or None. Any other is refused."""
    if not context.request.scope["query_string"]:
        return [None] * len(known)
    given = context.request.query_params
    for name in given:
        if name not in known:
            advice = f"this route takes {' and '.join(known) or 'none'}"
            if context.request.method == "POST":
                advice += ", and tensors and attributes go in the body"
            raise InvalidArgumentError(
                f"unknown query parameter {brief(name)}; {advice}", name[:60]
            )
        if len(set(given.getlist(name))) > 1:
            raise InvalidArgumentError(f"the query must give {name} one value", name)
    return [given.get(name) for name in known]


def read_flag(context: RequestContext, name: str) -> bool:
    """For a route with that one query parameter."""
    (text,) = read_query(context, name)
    if (value := text is not None and _FLAGS.get(text.lower())) is None:
        raise InvalidArgumentError(f"{name} is {brief(text)}; expected true or false", name)
    return value


async def receive(context: RequestContext) -> memoryview:
    """The body. From here on, deleting by the Idempotency-Key stops the call keeping anything."""
    if header := context.headers.get("idempotency-key"):
        context.idempotency_key = context.service.store.idempotency_keys.hold(context.owner, header)
    body = await bodies.receive(context, of_request(context.headers) is Format.JSON, _JSON_ADVICE)
    if header:
        if len(body) <= _INLINE_HASH_BYTES:
            digest = xxhash.xxh3_128_digest(body)
        else:
            digest = await context.service.engine.off_loop(xxhash.xxh3_128_digest, body)
        context.fingerprint = digest + context.record.op.encode()
    return body


async def parsed(
    context: RequestContext,
    body: memoryview,
    parse: Callable[[Any, Meter], T],
    any_value: bool = False,
) -> T:
    """What `parse` makes of `body`."""
    format, settings = of_request(context.headers), context.settings
    freed = len(body) if format is Format.JSON else 0  # no tensor is a view of JSON
    if len(body) <= INLINE_BYTES or format is Format.MSGPACK:
        # Bins take no time to decode, so a large body that is nearly all bins needs no thread.
        try:
            document = decode(body, format, settings, any_value, INLINE_BYTES)
        except TooLargeError:
            pass
        else:
            return await context.parse(lambda meter: parse(document, meter), 0, freed)
    return await context.parse(
        lambda meter: parse(decode(body, format, settings, any_value), meter), len(body), freed
    )
