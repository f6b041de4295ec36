"""Writing and parsing HTTP/1.1. There is no I/O here, so both direct transports share it."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import httptools
import httpx

from .._wire import Buffer

READ_BYTES = 1 << 16
_MAX_HEAD_BYTES = 1 << 20


@dataclass(frozen=True)
class _MapErrors:
    """A context manager that turns a socket's errors into httpx's."""

    timeout: type[httpx.RequestError]
    other: type[httpx.RequestError]

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, OSError):
            failure = self.timeout if isinstance(error, TimeoutError) else self.other
            raise failure(str(error)) from error


CONNECTING = _MapErrors(httpx.ConnectTimeout, httpx.ConnectError)
TRANSFERRING = _MapErrors(httpx.ReadTimeout, httpx.ReadError)


def request_chunks(request: httpx.Request) -> Iterator[Buffer]:
    """The bytes to send. A small request is one write, so that it wakes the server once."""
    start = b"%s %s HTTP/1.1" % (request.method.encode(), request.url.raw_path)
    head = b"\r\n".join([start, *map(b": ".join, request.headers.raw), b"\r\n"])
    assert isinstance(request.stream, httpx.SyncByteStream)
    body = iter(request.stream)
    yield head + next(body, b"")
    yield from body


class ReplyParser:
    """Parses the replies on one connection. httptools calls the `on_` methods."""

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self.begin()

    def begin(self) -> None:
        self.status = 0  # 0 until all the headers have arrived
        self.chunks: deque[bytes] = deque()  # the parts of the body that have arrived
        self.complete = self._keep_alive = False
        self._headers: list[tuple[bytes, bytes]] = []
        self._head_bytes = 0

    @property
    def reusable(self) -> bool:
        return self.complete and self._keep_alive

    def feed(self, data: bytes) -> None:
        """Parse received bytes. Empty `data` means that the server closed the connection."""
        if not data:
            names = {name.lower() for name, _ in self._headers}
            if not self.status or names & {b"content-length", b"transfer-encoding"}:
                raise httpx.ReadError("the reply was cut short")
            self.complete = True
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._keep_alive = False
            # httptools wraps whatever an `on_` method raises, even a KeyboardInterrupt.
            cause = error.__context__
            if isinstance(error, httptools.HttpParserCallbackError) and cause:
                raise cause from None
            raise httpx.RemoteProtocolError(f"the reply is not HTTP/1.1: {error}") from None
        self._head_bytes = 0 if self.chunks else self._head_bytes + len(data)
        if self._head_bytes > _MAX_HEAD_BYTES:
            raise httpx.RemoteProtocolError(f"the reply's head is past {_MAX_HEAD_BYTES} bytes")

    def response(self, stream: Any) -> httpx.Response:
        extensions = {"direct": stream}
        response = httpx.Response(
            self.status, headers=self._headers, stream=stream, extensions=extensions
        )
        response.headers.encoding = "latin-1"
        return response

    def fill(self, body: memoryview) -> memoryview:
        """Copy what has arrived to the start of `body`, and give a view of the unfilled rest."""
        arrived = b"".join(self.chunks)
        body[: len(arrived)] = arrived
        return body[:0] if self.complete else body[len(arrived) :]

    def mark_complete(self) -> None:
        """Reset the parser after the rest of the body was received without it."""
        if not self.complete:
            self._parser, self.complete = httptools.HttpResponseParser(self), True

    def on_message_begin(self) -> None:
        if self.complete:
            raise httpx.RemoteProtocolError("a second reply came to one request")
        self._headers.clear()

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # trailers are ignored
            self._headers.append((name, value.rstrip()))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= httpx.codes.OK:
            self.status, self._keep_alive = status, self._parser.should_keep_alive()

    def on_body(self, chunk: bytes) -> None:
        self.chunks.append(chunk)

    def on_message_complete(self) -> None:
        self.complete = bool(self.status)
