"""Reading and decoding a request's body, within the limits."""

import gc
from typing import Any

from starlette.requests import Request

from gradwire._errors import MalformedBodyError, brief
from gradwire._wire import json_format, msgpack_format

from ..settings import Settings
from .formats import Format
from .visit import Visit


async def read(request: Request, format: Format) -> memoryview:
    encoding = request.headers.get("content-encoding", "identity")
    if encoding.lower() != "identity":
        raise MalformedBodyError(f"Content-Encoding is {brief(encoding)}; send it uncompressed")
    visit = Visit.of(request)
    settings = visit.service.settings
    if format is Format.JSON and settings.max_json_bytes < settings.max_body_bytes:
        advice = "(GRADWIRE_MAX_JSON_BYTES); send binary data, in msgpack"
        return await visit.read(request, settings.max_json_bytes, advice)
    return await visit.read(request, settings.max_body_bytes, "(GRADWIRE_MAX_BODY_BYTES)")


def decode(body: memoryview, format: Format, settings: Settings, any_value: bool = False) -> Any:
    """The document, which must be a map unless `any_value`."""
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
    if not (any_value or isinstance(document, dict)):
        detail = f'the body is {brief(document)}; expected a map such as {{"x": [1, 2, 3]}}'
        raise MalformedBodyError(detail)
    return document
