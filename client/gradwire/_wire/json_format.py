"""JSON documents."""

import json
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from .._core.errors import GradwireError, MalformedBodyError, TooLargeError
from .._core.fields import MAX_FIELDS, map_of_pairs, too_many_fields
from .._core.tensors import Tensor, TensorSpec
from .chunks import BLOCK, Buffer
from .tensors import KeptTensor, describe, is_listing

MEDIA_TYPE = "application/json"
BINARY_ADVICE = "send tensor data as binary: a msgpack bin, or base64"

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
    elif isinstance(value, KeptTensor):
        yield f'{{"id":{_dumps(value.id)},{"".join(_write_spec(value.spec))}}}'
    elif is_listing(value):
        for number, item in enumerate(value):
            yield "," if number else "["
            yield from _write(item)
        yield "]"
    else:
        yield _dumps(value)


def encode(document: dict[str, Any] | Tensor | KeptTensor) -> list[Buffer]:
    return [piece.encode() for piece in _write(document)]


def _integer(digits: str) -> float:
    # Go and others write a negative zero as -0. No integer dtype needs more than 20 digits.
    return float(digits) if digits == "-0" or len(digits) > 20 else int(digits)


def decode(body: Buffer, value_limit: int | None = None) -> Any:
    text = bytes(body)
    if value_limit and 1 + sum(map(text.count, (b",", b"[", b"{"))) > value_limit:
        raise TooLargeError(
            f"the body has more than {value_limit} values and lists "
            f"(GRADWIRE_MAX_JSON_VALUES); {BINARY_ADVICE}"
        )
    if text.count(b":") > MAX_FIELDS:
        raise too_many_fields()
    try:
        return json.loads(text, parse_int=_integer, object_pairs_hook=map_of_pairs)
    except GradwireError:
        raise
    except RecursionError:
        raise MalformedBodyError("the JSON body is nested too deeply") from None
    except json.JSONDecodeError as error:
        raise MalformedBodyError(f"the body is not valid JSON: {error}") from None
    except UnicodeDecodeError:
        advice = "for msgpack, set Content-Type: application/msgpack"
        raise MalformedBodyError(f"the body is not JSON in UTF-8; {advice}") from None
