"""A body is JSON, then the bytes of its binary tensors. A header says where the JSON ends."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from gradwire._core import MalformedBodyError, TooLargeError, brief

from ...settings import Settings
from ..handling import bodies, decoding
from ..handling.context import RequestContext
from ..transport.formats import Format

JSON_LENGTH = "Inference-Header-Content-Length"
_JSON_ADVICE = "(GRADWIRE_MAX_JSON_BYTES); send tensors as binary data"


class FramedBody(NamedTuple):
    text: memoryview
    binary: memoryview


def _json_length(headers: Mapping[str, str], limit: int) -> int | None:
    if (header := headers.get(JSON_LENGTH.lower())) is None:
        return None
    if not re.fullmatch(r"[0-9]{1,19}", header) or not (length := int(header)):
        detail = f"{JSON_LENGTH} is {brief(header)}; expected the JSON's length in bytes, from 1 up"
        raise MalformedBodyError(detail)
    if length > limit:
        raise TooLargeError(f"the JSON has {length} bytes; the limit is {limit:d} {_JSON_ADVICE}")
    return length


async def read(context: RequestContext) -> FramedBody:
    length = _json_length(context.headers, context.settings.max_json_bytes)
    body = await bodies.receive(context, length is None, _JSON_ADVICE)
    if length is None:
        length = len(body)
    if length > len(body):
        raise MalformedBodyError(f"{JSON_LENGTH} is {length}, but the body has {len(body)} bytes")
    return FramedBody(body[:length], body[length:])


def decode(text: memoryview, settings: Settings) -> dict[str, Any]:
    try:
        document: dict[str, Any] = decoding.decode(text, Format.JSON, settings)
        return document
    except (MalformedBodyError, TooLargeError) as error:
        fact = str(error).rsplit("; ", 1)[0]  # the advice that follows is for /v1
        form = f'{{"inputs": [...]}}, then any binary data, with the JSON\'s size in {JSON_LENGTH}'
        raise type(error)(f"{fact}; send {form}") from None
