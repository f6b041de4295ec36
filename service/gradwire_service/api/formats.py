"""Which format a request is in, and which its reply should be in."""

from enum import Enum

from starlette.datastructures import Headers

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


def of_request(headers: Headers) -> Format:
    media_type = headers.get("content-type", "").partition(";")[0]
    return _MEDIA_TYPES.get(media_type.strip().lower(), Format.JSON)


def _quality(parameters: str) -> float:
    try:
        return float(parameters.partition("q=")[2].partition(";")[0] or 1)
    except ValueError:
        return 1.0


def of_reply(headers: Headers) -> Format:
    """The format that Accept prefers; where it has no preference, the request's."""
    named: dict[Format, float] = {}
    anything = 0.0
    for item in headers.get("accept", "").lower().split(","):
        media_type, _, parameters = item.partition(";")
        if media_type.strip() in _MEDIA_TYPES:
            named[_MEDIA_TYPES[media_type.strip()]] = _quality(parameters)
        elif media_type.strip() in ("*/*", "application/*"):
            anything = _quality(parameters)
    own = of_request(headers)
    return max(Format, key=lambda f: (named.get(f, anything), named.get(f, 0) > 0, f is own))
