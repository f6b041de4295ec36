"""Which format a request is in, and which its reply should be in."""

import functools
from collections.abc import Mapping
from enum import Enum

from gradwire._wire import json_format, msgpack_format


class Format(Enum):
    JSON = json_format.MEDIA_TYPE
    MSGPACK = msgpack_format.MEDIA_TYPE


_MEDIA_TYPES = {
    "application/json": Format.JSON,
    "application/msgpack": Format.MSGPACK,
    "application/x-msgpack": Format.MSGPACK,
    "application/vnd.msgpack": Format.MSGPACK,
}


@functools.lru_cache(32)
def _named(content_type: str) -> Format:
    return _MEDIA_TYPES.get(content_type.partition(";")[0].strip().lower(), Format.JSON)


def _quality(parameters: str) -> float:
    try:
        return float(parameters.partition("q=")[2].partition(";")[0] or 1)
    except ValueError:
        return 1.0


@functools.lru_cache(32)
def _preferred(accept: str, content_type: str) -> Format:
    named: dict[Format, float] = {}
    anything = 0.0
    for item in accept.lower().split(","):
        media_type, _, parameters = item.partition(";")
        if media_type.strip() in _MEDIA_TYPES:
            named[_MEDIA_TYPES[media_type.strip()]] = _quality(parameters)
        elif media_type.strip() in ("*/*", "application/*"):
            anything = _quality(parameters)
    own = _named(content_type)
    return max(Format, key=lambda f: (named.get(f, anything), named.get(f, 0) > 0, f is own))


def of_request(headers: Mapping[str, str]) -> Format:
    return _named(headers.get("content-type", ""))


def of_reply(headers: Mapping[str, str]) -> Format:
    """The format that Accept prefers; where it has no preference, the request's."""
    return _preferred(headers.get("accept", ""), headers.get("content-type", ""))
