"""Replies that stream their tensors from where they were computed."""

from collections.abc import Mapping
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from gradwire._errors import TooLargeError, brief
from gradwire._tensors import TensorSpec, bytes_of, size_of
from gradwire._wire import chunks, json_format, msgpack_format

from ..settings import Settings
from .formats import Format


def check_fits(spec: TensorSpec, format: Format, settings: Settings) -> None:
    values = size_of(spec) * (2 if spec.dtype.kind == "c" else 1)
    if bytes_of(spec) > settings.max_result_bytes:
        raise TooLargeError(
            f"the result, {spec.dtype} of shape {brief(spec.shape)}, would take {bytes_of(spec)} "
            f"bytes; the limit is {settings.max_result_bytes:d} (GRADWIRE_MAX_RESULT_BYTES)"
        )
    if format is Format.JSON and values > settings.max_json_values:
        raise TooLargeError(
            f"the result would have {values} values; the limit in JSON is "
            f"{settings.max_json_values} (GRADWIRE_MAX_JSON_VALUES). Ask for binary data with "
            f"Accept: {Format.MSGPACK.value}"
        )


class Reply(Response):
    def __init__(
        self, document: dict[str, Any], format: Format, headers: Mapping[str, str] | None = None
    ) -> None:
        codec = json_format if format is Format.JSON else msgpack_format
        self._chunks = list(chunks(codec.encode(document)))
        length = str(sum(map(len, self._chunks)))
        headers = {"content-length": length, "vary": "accept", **(headers or {})}
        super().__init__(headers=headers, media_type=format.value)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        for left, chunk in zip(reversed(range(len(self._chunks))), self._chunks, strict=True):
            await send({"type": "http.response.body", "body": chunk, "more_body": left > 0})
