"""Reading and decoding a request's body, within the limits."""

import gc
from typing import Any

from starlette.requests import Request

from gradwire._errors import MalformedBodyError, brief
from gradwire._wire import json_format, msgpack_format

from ..settings import Settings
from .formats import Format
from .visit import Visit


def limit(settings: Settings, all_json: bool, json_advice: str) -> tuple[int, str]:
    """The most bytes that a body may have, and what a refusal says after that number."""
    if all_json and settings.max_json_bytes < settings.max_body_bytes:
        return settings.max_json_bytes, json_advice
    return settings.max_body_bytes, "(GRADWIRE_MAX_BODY_BYTES)"


async def read(request: Request, format: Format) -> memoryview:
    encoding = request.headers.get("content-encoding", "identity")
    if encoding.lower() != "identity":
        raise MalformedBodyError(f"Content-Encoding is {brief(encoding)}; send it uncompressed")
    visit = Visit.of(request)
    advice = "(GRADWIRE_MAX_JSON_BYTES); send binary data, in msgpack"
    return await visit.read(request, *limit(visit.service.settings, format is Format.JSON, advice))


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
