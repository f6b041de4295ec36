"""An httpx transport that can receive a body straight into its buffer.

httpx's own transport copies a body four times, 64 kB at a time, and parses heads in Python. On a
fast connection that takes longer than all the rest of a call.
"""

import socket
import ssl
from collections.abc import Iterator
from contextlib import suppress

import httpx

from .http1 import CONNECTING, READ_BYTES, TRANSFERRING, request_chunks
from .pool import Connection, ConnectionPool


class _ReplyStream(httpx.SyncByteStream):
    def __init__(self, connection: Connection, pool: ConnectionPool) -> None:
        self._connection: Connection | None = connection  # None once it is released
        self._pool = pool

    def readinto(self, body: memoryview) -> int:
        """Receive the whole body. `body` must have the size that Content-Length gives."""
        assert self._connection
        sock, reply = self._connection
        rest = reply.fill(body)
        while rest:
            with TRANSFERRING:
                size = sock.recv_into(rest)
            if not size:
                raise httpx.ReadError("the reply was cut short")
            rest = rest[size:]
        reply.mark_complete()
        return len(body)

    def __iter__(self) -> Iterator[bytes]:
        assert self._connection
        sock, reply = self._connection
        while reply.chunks or not reply.complete:
            if reply.chunks:
                yield reply.chunks.popleft()
            else:
                with TRANSFERRING:
                    reply.feed(sock.recv(READ_BYTES))

    def close(self) -> None:
        """This may be called twice. The connection is closed unless its reply is complete."""
        connection, self._connection = self._connection, None
        if connection:
            self._pool.release(connection)


class DirectTransport(httpx.BaseTransport):
    """Connections to one server, without a proxy."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._tls, self._pool = tls, ConnectionPool()

    def _connect(self, request: httpx.Request) -> Connection:
        host, timeouts = request.url.raw_host.decode(), request.extensions["timeout"]
        port = request.url.port or (443 if self._tls else 80)
        with CONNECTING:
            sock = socket.create_connection((host, port), timeouts["connect"])
            if self._tls:
                sock = self._tls.wrap_socket(sock, server_hostname=host)
            sock.settimeout(timeouts["read"])
            return Connection.over(sock)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        """On any failure, here or later, the caller must close `request.extensions["direct"]`."""
        sock, reply = connection = self._pool.take() or self._connect(request)
        stream = request.extensions["direct"] = _ReplyStream(connection, self._pool)
        with TRANSFERRING:
            # A server that refuses the call early may stop reading. Its reply then says why.
            with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                for data in request_chunks(request):
                    sock.sendall(data)
            while not reply.status:
                reply.feed(sock.recv(READ_BYTES))
        return reply.response(stream)

    def close(self) -> None:
        self._pool.close()
