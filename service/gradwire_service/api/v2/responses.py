"""An inference response. `wanted` names its outputs, and says whether each is binary."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradwire._core import Tensor, TensorSpec, TooLargeError, size_of
from gradwire._wire import Buffer, write_values

from ...settings import Settings
from ..handling.replies import StreamedReply
from ..handling.reply_sizes import check_fits, json_bytes
from ..transport.formats import Format
from . import datatypes
from .requests import JSON_LENGTH

_dumps = json.JSONEncoder(separators=(",", ":")).encode


def check(specs: Mapping[str, TensorSpec], wanted: Mapping[str, bool], settings: Settings) -> int:
    """Raise unless the results can be sent. Gives the most bytes that their JSON may take."""
    for spec in specs.values():
        check_fits([spec], Format.MSGPACK, settings)
    for name in wanted:
        datatypes.name(specs[name].dtype, name)
    as_json = [specs[name] for name, binary in wanted.items() if not binary]
    if (values := sum(map(size_of, as_json))) > settings.max_json_values:
        raise TooLargeError(
            f"the outputs would have {values} values; the limit in JSON is "
            f"{settings.max_json_values} (GRADWIRE_MAX_JSON_VALUES). Ask for binary data with the "
            "parameter binary_data_output"
        )
    return json_bytes(as_json)


def _data(result: Tensor) -> NDArray[Any]:
    assert result.data is not None
    return result.data.reshape(-1)


def _text(
    fields: Mapping[str, str], results: Mapping[str, Tensor], wanted: Mapping[str, bool]
) -> Iterator[str]:
    yield _dumps(fields)[:-1] + ',"outputs":['
    for number, (name, binary) in enumerate(wanted.items()):
        result, spec = results[name], results[name].spec
        head = {"name": name, "datatype": datatypes.name(spec.dtype, name), "shape": spec.shape}
        yield ("," if number else "") + _dumps(head)[:-1]
        if binary:
            yield f',"parameters":{{"binary_data_size":{_data(result).nbytes}}}}}'
        else:
            yield ',"data":['
            yield from write_values(_data(result))
            yield "]}"
    yield "]}"


def write(
    fields: Mapping[str, str], results: Mapping[str, Tensor], wanted: Mapping[str, bool]
) -> StreamedReply:
    text: list[Buffer] = [piece.encode() for piece in _text(fields, results, wanted)]
    tensors = [_data(results[name]).view(np.uint8).data for name in wanted if wanted[name]]
    if not tensors:
        return StreamedReply(text, Format.JSON.value)
    text.append(b" " * (-sum(map(len, text)) % 8))  # so that a reader can view the data in place
    reply = StreamedReply([*text, *tensors], "application/octet-stream")
    reply.headers[JSON_LENGTH] = str(sum(map(len, text)))
    return reply
