"""JSON documents."""

import json
import re
from collections.abc import Iterator
from typing import Any

import jiter
import numpy as np
from numpy.typing import NDArray

from .._core.errors import MalformedBodyError, TooLargeError
from .._core.fields import MAX_FIELDS, repeated_field, too_many_fields
from .._core.tensors import Tensor, TensorSpec
from .chunks import BLOCK, Buffer
from .tensors import KeptDescription, describe, is_listing

MEDIA_TYPE = "application/json"
BINARY_ADVICE = "send tensor data as binary: a msgpack bin, or base64"
_NOT_UTF8 = "the body is not JSON in UTF-8; for msgpack, set Content-Type: application/msgpack"
_COUNTED_AT_ONCE = 1 << 18  # bytes, which stay in the cache
_NEGATIVE_ZERO, _AS_FLOAT = rb"-0(?![.eE\d])(?<![eE]-0)", {b"-0": b"-0.0"}
_STRING = rb'"(?:[^"\\]++|\\.)*+"?'

_dumps = json.JSONEncoder(separators=(",", ":")).encode


def write_values(array: NDArray[Any]) -> Iterator[str]:
    flat = array.reshape(-1)
    if flat.dtype.kind == "c":
        flat = flat.view(flat.real.dtype)
    for start in range(0, flat.size, BLOCK):
        text = _dumps(flat[start : start + BLOCK].tolist())[1:-1]
        text = text.replace("NaN", '"NaN"').replace("Infinity", '"Infinity"')
        yield ("," if start else "") + text.replace('-"', '"-')


def _write_spec(spec: TensorSpec) -> Iterator[str]:
    """Its fields, without the braces."""
    fields = describe(spec)
    lod = fields.pop("lod", ())
    yield _dumps(fields)[1:-1]
    for number, level in enumerate(lod):
        yield "],[" if number else ',"lod":[['
        for start in range(0, len(level), BLOCK):
            yield ("," if start else "") + _dumps(level[start : start + BLOCK])[1:-1]
    if lod:
        yield "]]"


def _write(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield "{"
        for number, (key, item) in enumerate(value.items()):
            yield f"{',' if number else ''}{_dumps(key)}:"
            yield from _write(item)
        yield "}"
    elif isinstance(value, Tensor):
        yield "{"
        yield from _write_spec(value.spec)
        if value.data is not None:
            yield ',"data":['
            yield from write_values(value.data)
        yield "}" if value.data is None else "]}"
    elif isinstance(value, KeptDescription):
        yield f'{{"id":{_dumps(value.id)},{"".join(_write_spec(value.spec))}}}'
    elif is_listing(value):
        for number, item in enumerate(value):
            yield "," if number else "["
            yield from _write(item)
        yield "]"
    else:
        yield _dumps(value)


def encode(document: dict[str, Any] | Tensor | KeptDescription) -> list[Buffer]:
    return [piece.encode() for piece in _write(document)]


def _check_counts(body: Buffer, value_limit: int | None) -> None:
    """Before parsing, since each value takes far more memory than its text."""
    if len(body) < min(value_limit or MAX_FIELDS, MAX_FIELDS):
        return
    text, values, fields = np.frombuffer(body, np.uint8), 1, 0
    for start in range(0, len(text), _COUNTED_AT_ONCE):
        part = text[start : start + _COUNTED_AT_ONCE]
        values += sum(int(np.count_nonzero(part == mark)) for mark in b",[{")
        fields += int(np.count_nonzero(part == ord(":")))
        if value_limit and values > value_limit:
            raise TooLargeError(
                f"the body has more than {value_limit} values and lists "
                f"(GRADWIRE_MAX_JSON_VALUES); {BINARY_ADVICE}"
            )
    if fields > MAX_FIELDS:
        raise too_many_fields()


def _in_utf8(body: Buffer) -> bytes:
    """Windows tools write UTF-16, or a byte order mark."""
    encoding = json.detect_encoding(bytes(body[:4]))
    return bytes(body) if encoding == "utf-8" else str(body, encoding).encode()


def _malformed(reason: str, text: bytes) -> MalformedBodyError:
    if repeated := re.fullmatch(r'Detected duplicate key "(.*)" at line .*', reason, re.DOTALL):
        return repeated_field(repeated[1])
    if reason.startswith("recursion limit"):
        return MalformedBodyError("the JSON body is nested too deeply")
    if reason.startswith("invalid unicode") or not text[:1].isascii():
        return MalformedBodyError(_NOT_UTF8)
    return MalformedBodyError(f"the body is not valid JSON: {reason}")


def decode(body: Buffer, value_limit: int | None = None) -> Any:
    _check_counts(body, value_limit)
    try:
        text = _in_utf8(body)
    except UnicodeError:
        raise MalformedBodyError(_NOT_UTF8) from None
    # Go and others write a negative zero as -0, which the parser would take for an integer.
    if re.search(_NEGATIVE_ZERO, text):
        text = re.sub(_STRING + b"|" + _NEGATIVE_ZERO, lambda m: _AS_FLOAT.get(m[0], m[0]), text)
    try:
        return jiter.from_json(text, catch_duplicate_keys=True, cache_mode="none")
    except ValueError as error:
        raise _malformed(str(error), text) from None
