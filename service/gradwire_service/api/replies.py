"""Replies that stream their tensors from where they were computed."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeAlias

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from gradwire._core import (
    RequestTimeoutError,
    Tensor,
    TensorSpec,
    TooLargeError,
    brief,
    bytes_of,
    size_of,
)
from gradwire._wire import Buffer, KeptTensor, chunks, count_offsets, json_format, msgpack_format

from ..runtime.engine import Outcome
from ..settings import Settings
from .context import SCOPE_KEY, RequestContext
from .transport.formats import Format, of_reply
from .transport.rate_deadline import RateDeadline

Header: TypeAlias = tuple[bytes, bytes]
Document: TypeAlias = dict[str, Any] | Tensor | KeptTensor

ENTRY_BYTES = 768  # to write one tensor's dtype, shape and id
_CHARACTER_BYTES = 2 * 12  # JSON escapes some characters as two \uXXXX
_TAIL_BYTES = 1 << 17
VARY = b"vary", b"accept"


def _values(specs: Iterable[TensorSpec]) -> int:
    return sum(size_of(spec) * (2 if spec.dtype.kind == "c" else 1) for spec in specs)


def check_fits(
    fetched: Collection[TensorSpec],
    format: Format,
    settings: Settings,
    described: Collection[TensorSpec] = (),
) -> None:
    """The reply has the data of the `fetched` tensors, and the LoD of the `described` ones too."""
    offsets = sum(map(count_offsets, fetched)) + sum(map(count_offsets, described))
    with_lod = f", counting {offsets} LoD offsets" if offsets else ""
    if (size := sum(map(bytes_of, fetched)) + 8 * offsets) > settings.max_result_bytes:
        largest = max(fetched or described, key=bytes_of)
        raise TooLargeError(
            f"the result, with {largest.dtype} of shape {brief(largest.shape)}, would take {size} "
            f"bytes{with_lod}; the limit is {settings.max_result_bytes:d} "
            "(GRADWIRE_MAX_RESULT_BYTES)"
        )
    if format is Format.JSON and (values := _values(fetched) + offsets) > settings.max_json_values:
        raise TooLargeError(
            f"the result would have {values} values{with_lod}; the limit in JSON is "
            f"{settings.max_json_values} (GRADWIRE_MAX_JSON_VALUES). Ask for binary data with "
            f"Accept: {Format.MSGPACK.value}"
        )


def lod_bytes(spec: TensorSpec) -> int:
    """The most that the LoD takes in either format, with the copy made on the way out."""
    return 2 * sum(len(level) * (len(str(level[-1])) + 1) for level in spec.lod)


def description_bytes(specs: Mapping[str, TensorSpec]) -> int:
    """The most that all but the data of these named tensors takes while a reply is written."""
    size = 0
    for name, spec in specs.items():
        size += ENTRY_BYTES + _CHARACTER_BYTES * len(name) + (lod_bytes(spec) if spec.lod else 0)
    return size


def json_bytes(specs: Iterable[TensorSpec]) -> int:
    """The most that the tensors' values take as JSON, with the copy made on the way out."""
    return 2 * 26 * _values(specs)


def server_timing(outcome: Outcome) -> Header:
    queue, compute = outcome.queue_seconds * 1e3, outcome.compute_seconds * 1e3
    return b"server-timing", b"queue;dur=%.3f, compute;dur=%.3f" % (queue, compute)


class Stream(Response):
    def __init__(self, parts: Iterable[Buffer], media_type: str, *headers: Header) -> None:
        self._chunks = list(chunks(parts))
        length = b"content-length", b"%d" % sum(map(len, self._chunks))
        self.raw_headers = [length, *headers, (b"content-type", media_type.encode())]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        context: RequestContext = scope[SCOPE_KEY]
        if context.connection:
            context.connection.cork()
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        if len(self._chunks) == 1 and len(self._chunks[0]) <= _TAIL_BYTES:
            await send({"type": "http.response.body", "body": bytes(self._chunks[0])})
            return
        # Each send waits for the one before to drain. With the tail sent as a copy, the transport
        # holds no view of the result by the time that its memory is counted as free.
        last = self._chunks.pop()
        try:
            async with RateDeadline(context.service.settings) as deadline:
                for chunk in (*self._chunks, last[:-_TAIL_BYTES], bytes(last[-_TAIL_BYTES:])):
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
                    deadline.moved(len(chunk))
                await send({"type": "http.response.body"})
        except RequestTimeoutError as error:
            context.error_code = error.code
            if context.connection:
                context.connection.transport.abort()
                await receive()  # returns once the server has seen the connection end


class Reply(Stream):
    def __init__(self, document: Document, format: Format, *headers: Header) -> None:
        codec = json_format if format is Format.JSON else msgpack_format
        self.parts = codec.encode(document)
        super().__init__(self.parts, codec.MEDIA_TYPE, VARY, *headers)


def reply(request: Request, document: dict[str, Any]) -> Response:
    return Reply(document, of_reply(RequestContext.of(request).headers))
