"""A body as a document, within the limits."""

import gc
import sys
from typing import Any

from gradwire._core import MalformedBodyError, brief
from gradwire._wire import json_format, msgpack_format

from ...settings import Settings
from ..transport.formats import Format


def decode(
    body: memoryview,
    format: Format,
    settings: Settings,
    any_value: bool = False,
    envelope_limit: int = sys.maxsize,
) -> Any:
    """The document, which must be a map unless `any_value`."""
    if not body:
        raise MalformedBodyError('the body is empty; expected a map such as {"x": [1, 2, 3]}')
    gc.disable()  # a parsed body has no cycles, and searching millions of lists for one is slow
    try:
        if format is Format.JSON:
            document = json_format.decode(body, settings.max_json_values)
        else:
            limit = min(settings.max_envelope_bytes, envelope_limit)
            document = msgpack_format.decode(body, limit, "steps")
    finally:
        gc.enable()
    if not (any_value or isinstance(document, dict)):
        detail = f'the body is {brief(document)}; expected a map such as {{"x": [1, 2, 3]}}'
        raise MalformedBodyError(detail)
    return document
