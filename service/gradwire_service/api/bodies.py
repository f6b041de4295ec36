"""Reading and decoding a request's body, within the limits."""

import gc
from typing import Any

from starlette.requests import Request

from gradwire._buffers import BufferPool, map_pages
from gradwire._errors import MalformedBodyError, TooLargeError, brief
from gradwire._wire import json_format, msgpack_format

from ..settings import Settings
from .formats import Format
from .protocol import RECEIVE_INTO

_DIRECT_BYTES = 1 << 18


def _limit(settings: Settings, format: Format) -> tuple[int, str]:
    if format is Format.JSON and settings.max_json_bytes < settings.max_body_bytes:
        return settings.max_json_bytes, "GRADWIRE_MAX_JSON_BYTES); send binary data, in msgpack"
    return settings.max_body_bytes, "GRADWIRE_MAX_BODY_BYTES)"


async def read(
    request: Request, format: Format, settings: Settings, pool: BufferPool
) -> memoryview:
    encoding = request.headers.get("content-encoding", "identity")
    if encoding.lower() != "identity":
        raise MalformedBodyError(f"Content-Encoding is {brief(encoding)}; send it uncompressed")
    limit, advice = _limit(settings, format)
    declared = request.headers.get("content-length")
    if declared is not None and int(declared) > limit:
        raise TooLargeError(f"the body has {int(declared)} bytes; the limit is {limit} ({advice}")
    # Without a length, room for the largest body costs only the pages that get written.
    buffer = memoryview(map_pages(limit)) if declared is None else pool.take(int(declared)).data
    size = 0
    direct = request.scope.get("extensions", {}).get(RECEIVE_INTO) if declared else None
    async for chunk in request.stream():
        start, size = size, size + len(chunk)
        if size > limit:
            raise TooLargeError(f"the body is past the limit of {limit} bytes ({advice}")
        buffer[start:size] = chunk
        if direct and len(buffer) - size > _DIRECT_BYTES:
            await direct["call"](buffer[size:], lambda _: None)
            return buffer
    return buffer[:size]


def decode(body: memoryview, format: Format, settings: Settings) -> dict[str, Any]:
    if not body:
        raise MalformedBodyError('the body is empty; expected a map such as {"x": [1, 2, 3]}')
    gc.disable()  # a parsed body has no cycles, and searching millions of lists for one is slow
    try:
        if format is Format.JSON:
            document = json_format.decode(body, settings.max_json_values)
        else:
            document = msgpack_format.decode(body, settings.max_envelope_bytes)
    finally:
        gc.enable()
    if not isinstance(document, dict):
        detail = f'the body is {brief(document)}; expected a map such as {{"x": [1, 2, 3]}}'
        raise MalformedBodyError(detail)
    return document
