"""Reading and decoding a request's body, within the limits."""

import gc
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from starlette.requests import Request

from gradwire._core import MalformedBodyError, TooLargeError, brief
from gradwire._wire import json_format, msgpack_format

from ..runtime.engine import INLINE_BYTES
from ..runtime.reading.meter import Meter
from ..settings import Settings
from . import compression
from .context import RequestContext
from .transport.formats import Format, of_request

T = TypeVar("T")

_JSON_ADVICE = "(GRADWIRE_MAX_JSON_BYTES); send binary data, in msgpack"


def limit(settings: Settings, all_json: bool, json_advice: str) -> tuple[int, str]:
    """The most bytes that a body may have, and what a refusal says after that number."""
    if all_json and settings.max_json_bytes < settings.max_body_bytes:
        return settings.max_json_bytes, json_advice
    return settings.max_body_bytes, "(GRADWIRE_MAX_BODY_BYTES)"


async def receive(request: Request) -> memoryview:
    """The body, inflated."""
    context = RequestContext.of(request)
    format = of_request(context.headers)
    settings, encoding = context.service.settings, compression.encoding_of(context.headers)
    most, advice = limit(settings, format is Format.JSON, _JSON_ADVICE)
    context.hold_key()
    body = await context.read(request, most, advice)
    if encoding:
        body = await compression.inflate(context, body, encoding, most, advice)
    await context.take_fingerprint(body)
    return body


async def read(request: Request, parse: Callable[[Any, Meter], T], *, any_value: bool = False) -> T:
    """What `parse` makes of the decoded body."""
    return await parsed(RequestContext.of(request), await receive(request), parse, any_value)


async def parsed(
    context: RequestContext,
    body: memoryview,
    parse: Callable[[Any, Meter], T],
    any_value: bool = False,
    views: bool = False,
) -> T:
    """With `views`, even a small body's bins are views of it."""
    format, settings = of_request(context.headers), context.service.settings
    freed = len(body) if format is Format.JSON else 0  # no tensor is a view of JSON
    if len(body) <= INLINE_BYTES or format is Format.MSGPACK:
        # Bins take no time to decode, so a large body that is nearly all bins needs no thread.
        try:
            document = decode(body, format, settings, any_value, INLINE_BYTES, views)
        except TooLargeError:
            pass
        else:
            return await context.parse(lambda meter: parse(document, meter), 0, freed)
    return await context.parse(
        lambda meter: parse(decode(body, format, settings, any_value), meter), len(body), freed
    )


def decode(
    body: memoryview,
    format: Format,
    settings: Settings,
    any_value: bool = False,
    envelope_limit: int = sys.maxsize,
    views: bool = False,
) -> Any:
    """The document, which must be a map unless `any_value`."""
    if not body:
        raise MalformedBodyError('the body is empty; expected a map such as {"x": [1, 2, 3]}')
    gc.disable()  # a parsed body has no cycles, and searching millions of lists for one is slow
    try:
        if format is Format.JSON:
            document = json_format.decode(body, settings.max_json_values)
        else:
            load = msgpack_format.decode if views else msgpack_format.load
            document = load(body, min(settings.max_envelope_bytes, envelope_limit), "steps")
    finally:
        gc.enable()
    if not (any_value or isinstance(document, dict)):
        detail = f'the body is {brief(document)}; expected a map such as {{"x": [1, 2, 3]}}'
        raise MalformedBodyError(detail)
    return document
