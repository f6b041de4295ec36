"""A request and a reply, as every transport takes and gives them.

httpx's own classes would be a third of the client's time in a small call.
"""

from collections.abc import AsyncIterator, Collection, Iterable, Iterator
from typing import Any, NamedTuple

import httpx
import numpy as np

from .._wire import Buffer, chunks
from .progress import Progress
from .reply_buffers import ReplyBufferPool


class RequestBody(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, parts: Collection[Buffer], progress: Progress) -> None:
        self._parts, self.progress, self.size = parts, progress, sum(map(len, parts))
        self.started = False  # while False, the server cannot have seen the call

    def __iter__(self) -> Iterator[Any]:
        self.started = True
        self.progress.begin("sending", self.size)
        for chunk in chunks(self._parts):
            yield chunk
            self.progress.advance("sending", len(chunk))

    async def __aiter__(self) -> AsyncIterator[Any]:
        for chunk in self:
            yield chunk


class Request(NamedTuple):
    method: str
    base: httpx.URL
    target: str  # the whole path, and any query
    headers: dict[str, str]  # by their names in lower case
    body: RequestBody

    @property
    def url(self) -> httpx.URL:
        """Slow to make, so a direct transport does without it."""
        return self.base.copy_with(raw_path=self.target.encode())

    def for_httpx(self, **extensions: Any) -> httpx.Request:
        return httpx.Request(
            self.method, self.url, headers=self.headers, stream=self.body, extensions=extensions
        )


class Reply:
    """A transport fills it in. The body is one writable buffer, which the results then view."""

    status = 0  # until the head has arrived

    def __init__(self, buffers: ReplyBufferPool, progress: Progress) -> None:
        self._buffers, self._progress, self._size = buffers, progress, 0

    def begin(self, status: int, fields: Iterable[tuple[bytes, bytes]]) -> None:
        self.status, self._fields = status, list(fields)
        self.headers = {name.lower(): value for name, value in self._fields}
        self._declared = int(self.headers.get(b"content-length", 0))
        self._buffer = self._buffers.take(self._declared)
        self._progress.begin("receiving", self._declared)

    @property
    def body(self) -> memoryview:
        return self._buffer[: self._size]

    @property
    def media_type(self) -> str:
        return self.headers.get(b"content-type", b"").partition(b";")[0].decode("latin-1")

    @property
    def room(self) -> memoryview:
        """For the rest of the bytes that Content-Length promises. `received` counts them in."""
        return self._buffer[self._size : self._declared]

    def received(self, size: int) -> None:
        self._size += size
        self._progress.advance("receiving", size)

    def add(self, chunk: bytes) -> None:
        end = self._size + len(chunk)
        if end > len(self._buffer):  # a gateway may have chunked or compressed the reply
            grown = np.empty(2 * end, np.uint8).data
            grown[: self._size] = self.body
            self._buffer = grown
        self._buffer[self._size : end] = chunk
        self.received(len(chunk))

    def decompress(self) -> None:
        if b"content-encoding" in self.headers:
            response = httpx.Response(self.status, headers=self._fields, content=bytes(self.body))
            self._size = 0
            self.add(response.content)

    def head_for_httpx(self) -> httpx.Response:
        response = httpx.Response(self.status, headers=self._fields, stream=httpx.ByteStream(b""))
        response.headers.encoding = "latin-1"
        return response
