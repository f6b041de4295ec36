"""Writing and parsing HTTP/1.1. There is no I/O here, so both direct transports share it."""

from collections.abc import Iterator
from dataclasses import dataclass

import httptools
import httpx

from .._wire import Buffer
from .messages import Reply, Request

READ_BYTES = 1 << 16
UNBLOCKED_BYTES = 1 << 14  # a socket that has room takes this much without waiting for its peer
REFUSAL_SECONDS = 1  # the wait for the rest of a reply that has cut an upload short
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


def request_chunks(request: Request) -> Iterator[Buffer]:
    """The bytes to send. A small request is one write, so that it wakes the server once."""
    method, _, target, headers, parts = request
    lines = [f"{method} {target} HTTP/1.1", *map(": ".join, headers.items()), "\r\n"]
    body = iter(parts)
    yield "\r\n".join(lines).encode() + next(body, b"")
    yield from body


class ReplyParser:
    """Parses the replies on one connection. httptools calls the `on_` methods."""

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self.begin()

    def begin(self) -> None:
        self.status = 0  # 0 until all the headers have arrived
        self._chunks: list[bytes] = []  # of the body, in the bytes that are being parsed
        self.complete = self._keep_alive = False
        self._headers: list[tuple[bytes, bytes]] = []
        self._head_bytes = 0
        self.request_sent = False  # all of it; a refusal may come sooner

    @property
    def reusable(self) -> bool:
        return self.request_sent and self.complete and self._keep_alive

    def feed(self, data: bytes, reply: Reply) -> None:
        """Parse received bytes into `reply`. None at all means that the server has hung up."""
        if not data:
            names = {name.lower() for name, _ in self._headers}
            if not self.status or names & {b"content-length", b"transfer-encoding"}:
                raise httpx.ReadError("the reply was cut short")
            self.complete = True
            return
        had_head = self.status
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._keep_alive = False
            # httptools wraps whatever an `on_` method raises, even a KeyboardInterrupt.
            cause = error.__context__
            if isinstance(error, httptools.HttpParserCallbackError) and cause:
                raise cause from None
            raise httpx.RemoteProtocolError(f"the reply is not HTTP/1.1: {error}") from None
        self._head_bytes = 0 if self._chunks else self._head_bytes + len(data)
        if self._head_bytes > _MAX_HEAD_BYTES:
            raise httpx.RemoteProtocolError(f"the reply's head is past {_MAX_HEAD_BYTES} bytes")
        if self.status and not had_head:
            reply.begin(self.status, self._headers)
        for chunk in self._chunks:
            reply.add(chunk)
        self._chunks.clear()

    def count(self, size: int, reply: Reply) -> None:
        """Take note of bytes that were received straight into the reply's room."""
        if not size:
            raise httpx.ReadError("the reply was cut short")
        reply.received(size)
        if not reply.room:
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
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        self.complete = bool(self.status)
