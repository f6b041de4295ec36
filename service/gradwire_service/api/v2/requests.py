"""The protocol's requests. An inference is rewritten as the fields of a call to /v1.

A body is JSON, then the bytes of its binary tensors. A header says where the JSON ends.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

from gradwire._core import (
    BOOLEAN,
    Attribute,
    InvalidArgumentError,
    MalformedBodyError,
    Op,
    TooLargeError,
    brief,
    nearest,
    unknown_field,
    whole,
)
from gradwire._wire import json_format

from ...runtime.reading import calls
from ...runtime.reading.arguments import Arguments
from ...runtime.reading.meter import Meter
from ...runtime.reading.programs import BoundProgram
from ...settings import Settings
from ..handling import bodies, decoding
from ..handling.context import RequestContext
from ..transport.formats import Format
from . import datatypes

JSON_LENGTH = "Inference-Header-Content-Length"
_JSON_ADVICE = "(GRADWIRE_MAX_JSON_BYTES); send tensors as binary data"
# The extension's own example repeats the model's name in the body.
_FIELDS = ("id", "parameters", "inputs", "outputs", "model_name")
_INPUT_FIELDS = ("name", "shape", "datatype", "parameters", "data")
# Parameters that change no result: hints to Triton's schedulers, the headers that it and MLServer
# forward, and the Python type that MLServer would decode a tensor into.
_IGNORED = re.compile(r"priority|timeout|sequence_(id|start|end)|triton_.*|headers|content_type")
_ALL_BINARY = Attribute("binary_data_output", BOOLEAN, False, "Reply with binary tensors.")
_BINARY = Attribute("binary_data", BOOLEAN, None, "Reply with this tensor in binary.")
_READY = Attribute("ready", BOOLEAN, False, "List only the models that are ready.")
_INTEGER = re.compile(r" *-?[0-9]{1,20} *")
_MAX_CHARACTERS = 1024


def _json_length(headers: Mapping[str, str], limit: int) -> int | None:
    if (header := headers.get(JSON_LENGTH.lower())) is None:
        return None
    if not re.fullmatch(r"[0-9]{1,19}", header) or not (length := int(header)):
        detail = f"{JSON_LENGTH} is {brief(header)}; expected the JSON's length in bytes, from 1 up"
        raise MalformedBodyError(detail)
    if length > limit:
        raise TooLargeError(f"the JSON has {length} bytes; the limit is {limit:d} {_JSON_ADVICE}")
    return length


async def receive(context: RequestContext) -> tuple[memoryview, memoryview]:
    """The body's JSON, and its binary data."""
    length = _json_length(context.headers, context.settings.max_json_bytes)
    body = await bodies.receive(context, length is None, _JSON_ADVICE)
    if length is None:
        length = len(body)
    if length > len(body):
        raise MalformedBodyError(f"{JSON_LENGTH} is {length}, but the body has {len(body)} bytes")
    return body[:length], body[length:]


def _decode(text: memoryview, settings: Settings) -> dict[str, Any]:
    try:
        document: dict[str, Any] = decoding.decode(text, Format.JSON, settings)
        return document
    except (MalformedBodyError, TooLargeError) as error:
        fact = str(error).rsplit("; ", 1)[0]  # the advice that follows is for /v1
        form = f'{{"inputs": [...]}}, then any binary data, with the JSON\'s size in {JSON_LENGTH}'
        raise type(error)(f"{fact}; send {form}") from None


def _map(value: Any, place: str, known: Collection[str]) -> dict[str, Any]:
    """Its entries, less the nulls that generated clients write for what they leave out."""
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise InvalidArgumentError(f"{place} is {brief(value)}; expected a map")
    for name in value:
        if name not in known:
            raise unknown_field(name, known, place)
    return {name: item for name, item in value.items() if item is not None}


def _parameters(value: Any, place: str, known: Collection[str]) -> dict[str, Any]:
    """As `_map`, less those that are meant for other servers."""
    if isinstance(value, dict):
        value = {name: item for name, item in value.items() if not _IGNORED.fullmatch(name)}
    return _map(value, place, known)


def _by_name(
    value: Any, place: str, names: Collection[str], known: Collection[str]
) -> dict[str, dict[str, Any]]:
    if not isinstance(value, list):
        raise InvalidArgumentError(f"{place} is {brief(value)}; expected a list of tensors")
    entries: dict[str, dict[str, Any]] = {}
    for number, item in enumerate(value):
        entry = _map(item, f"{place}[{number}]", known)
        name = entry.get("name")
        if not isinstance(name, str) or name not in names:
            detail = f"{place}[{number}].name is {brief(name)}"
            raise InvalidArgumentError(f"{detail}. {nearest(brief(name), names)}")
        if name in entries:
            raise InvalidArgumentError(f"{place} names {name} more than once")
        entries[name] = entry
    return entries


def _tensors(op: Op, inputs: Any, binary: memoryview) -> dict[str, Any]:
    entries = inputs if isinstance(inputs, list) else []
    op = calls.with_fields(op, (str(x.get("name")) for x in entries if isinstance(x, dict)))
    names = [name for each in op.inputs for name in (each.name, *each.aliases)]
    tensors: dict[str, Any] = {}
    for name, entry in _by_name(inputs, "inputs", names, _INPUT_FIELDS).items():
        if "shape" not in entry:
            raise InvalidArgumentError(f"{name} needs a shape")
        dtype = datatypes.read(entry.get("datatype"), name)
        tensors[name] = tensor = {"dtype": dtype.name, "shape": entry["shape"]}
        parameters = _parameters(
            entry.get("parameters"), f"{name}.parameters", ["binary_data_size"]
        )
        if parameters and "data" in entry:
            raise InvalidArgumentError(f"{name} has both data and binary_data_size; give only one")
        if "data" in entry:
            tensor["data"] = entry["data"]
        elif parameters:
            size = whole(claimed := parameters["binary_data_size"])
            if size is None or not 0 <= size <= len(binary):
                raise MalformedBodyError(
                    f"{name}'s binary_data_size is {brief(claimed)}, but {len(binary)} bytes are "
                    f"left after the JSON, whose length is in {JSON_LENGTH}"
                )
            tensor["data"], binary = binary[:size], binary[size:]
    if binary:
        raise MalformedBodyError(f"the last {len(binary)} bytes are in no input's binary_data_size")
    return tensors


def _attribute(value: Any) -> Any:
    """Parameters are scalars in the protocol, so "0,2" stands for [0, 2], and "" for []."""
    if not isinstance(value, str) or len(value) > _MAX_CHARACTERS:
        return value
    if _INTEGER.fullmatch(value):
        return int(value)
    items = value.removesuffix(",").split(",") if value else []
    return list(map(int, items)) if all(map(_INTEGER.fullmatch, items)) else value


def _asked_for(outputs: Any) -> list[str]:
    """The names in `outputs`, so that no other is computed. `_wanted` checks the rest of it."""
    entries = outputs if isinstance(outputs, list) else []
    names = (each.get("name") for each in entries if isinstance(each, dict))
    return list(dict.fromkeys(name for name in names if isinstance(name, str)))


def _wanted(outputs: Any, names: Collection[str], all_binary: bool) -> dict[str, bool]:
    """Which of the results `names` to send, in order, and whether each goes as binary data."""
    entries = _by_name(outputs, "outputs", names, ("name", "parameters"))
    wanted = {}
    for name in entries or names:
        given = entries.get(name, {}).get("parameters")
        parameters = _parameters(given, f"{name}.parameters", [_BINARY.name])
        binary = _BINARY.read(parameters.get(_BINARY.name))
        wanted[name] = all_binary if binary is None else binary
    return wanted


def read_inference(
    op: Op, text: memoryview, binary: memoryview, settings: Settings, meter: Meter
) -> tuple[BoundProgram, dict[str, bool], str | None]:
    """The program, the outputs that are wanted, and the request's id if it has one."""
    request = _map(_decode(text, settings), "the request", _FIELDS)
    id = request.get("id")
    if id is not None and not (isinstance(id, str) and len(id) <= _MAX_CHARACTERS):
        detail = f"id is {brief(id)}; expected a string of up to {_MAX_CHARACTERS} characters"
        raise InvalidArgumentError(detail)
    names = [name for each in op.attributes for name in (each.name, *each.aliases)]
    given = request.get("parameters", {})
    parameters = _parameters(given, "parameters", [*names, _ALL_BINARY.name])
    # A null attribute is passed on, since it may be a NaN that JavaScript has lost.
    texts = {each.name for each in op.attributes if each.type.annotation == "str"}
    attributes = {k: given[k] if k in texts else _attribute(given[k]) for k in names if k in given}
    fields = _tensors(op, request.get("inputs"), binary) | attributes
    all_binary = _ALL_BINARY.read(parameters.get(_ALL_BINARY.name))
    outputs = request.get("outputs", [])
    program = calls.prepare(op, fields, Arguments(None, meter), only=_asked_for(outputs))
    return program, _wanted(outputs, program.fetch, all_binary), id


def read_index(text: memoryview, settings: Settings) -> bool:
    """Whether a request for the repository's index asks only for the models that are ready."""
    body = json_format.decode(text, settings.max_json_values) if text else None
    ready: bool = _READY.read(_map(body, "the request", [_READY.name]).get(_READY.name))
    return ready
