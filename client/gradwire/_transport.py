"""An httpx transport over http.client, which can receive a body straight into its buffer.

httpx's own transport copies a body four times, 64 kB at a time. On a fast link that takes longer
than all the rest of a large call.
"""

import http.client
import select
import socket
import ssl
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import httpx

from ._wire import CHUNK_BYTES


@contextmanager
def _failing_as(
    timeout: type[httpx.RequestError], other: type[httpx.RequestError]
) -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise timeout(str(error)) from error
    except (OSError, http.client.HTTPException) as error:
        raise other(str(error)) from error


class DirectStream(httpx.SyncByteStream):
    def __init__(self, connection: http.client.HTTPConnection, idle: deque[Any]) -> None:
        self._connection, self._idle = connection, idle
        self.reply = connection.getresponse()
        self._complete = False
        # http.client takes the end of the connection for the end of the headers.
        if self.reply.length is None and not self.reply.chunked and not self.reply.peek(1):
            self.reply.close()
            raise httpx.ReadError("the reply was cut short")

    def readinto(self, buffer: memoryview) -> int:
        with _failing_as(httpx.ReadTimeout, httpx.ReadError):
            size = self.reply.readinto(buffer)
        if self.reply.length and size < len(buffer):
            raise httpx.ReadError("the reply was cut short")
        self._complete = self.reply.isclosed()
        return size

    def __iter__(self) -> Iterator[bytes]:
        buffer = memoryview(bytearray(min(self.reply.length or CHUNK_BYTES, CHUNK_BYTES)))
        while size := self.readinto(buffer):
            yield bytes(buffer[:size])

    def close(self) -> None:
        self.reply.close()
        if self._complete and not self.reply.will_close:
            self._idle.append(self._connection)
        else:
            self._connection.close()


class DirectTransport(httpx.BaseTransport):
    """Connections to one server, without a proxy."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._tls = tls
        self._idle: deque[http.client.HTTPConnection] = deque()

    def _connection(self, url: httpx.URL, timeout: float | None) -> http.client.HTTPConnection:
        with suppress(IndexError):
            while connection := self._idle.pop():
                if not _readable(connection.sock):
                    return connection
                connection.close()  # the server has hung up
        host = url.raw_host.decode()
        if self._tls:
            connection = http.client.HTTPSConnection(
                host, url.port or 443, timeout=timeout, context=self._tls
            )
        else:
            connection = http.client.HTTPConnection(host, url.port or 80, timeout=timeout)
        with _failing_as(httpx.ConnectTimeout, httpx.ConnectError):
            connection.connect()
        return connection

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        timeouts = request.extensions["timeout"]
        connection = self._connection(request.url, timeouts["connect"])
        try:
            with _failing_as(httpx.ReadTimeout, httpx.ReadError):
                connection.sock.settimeout(timeouts["read"])
                # A server that refuses early may stop reading; its reply says why.
                with suppress(BrokenPipeError, ConnectionResetError):
                    body: Any = request.stream if "content-length" in request.headers else None
                    connection.request(
                        request.method, request.url.raw_path.decode(), body, request.headers
                    )
                stream = DirectStream(connection, self._idle)
        except BaseException:
            connection.close()
            raise
        reply = stream.reply
        return httpx.Response(
            reply.status, headers=reply.getheaders(), stream=stream, extensions={"direct": stream}
        )

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


def _readable(connection: socket.socket) -> bool:
    if not hasattr(select, "poll"):  # Windows
        return bool(select.select([connection], [], [], 0)[0])
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(0))
