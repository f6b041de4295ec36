"""An httpx transport that can receive a body straight into its buffer.

httpx's own transport copies a body four times, 64 kB at a time, and parses heads in Python. On a
fast link that takes longer than all the rest of a call.
"""

import socket
import ssl
from collections.abc import Iterator
from contextlib import suppress

import httpx

from .http1 import CONNECTING, READ_BYTES, TRANSFERRING, writes
from .pool import Link, Pool


class _Stream(httpx.SyncByteStream):
    def __init__(self, link: Link, pool: Pool) -> None:
        self._link: Link | None = link  # until it is given back
        self._pool = pool

    def readinto(self, body: memoryview) -> int:
        """`body` has the size that Content-Length gives."""
        assert self._link
        connection, reply = self._link
        rest = reply.fill(body)
        while rest:
            with TRANSFERRING:
                size = connection.recv_into(rest)
            if not size:
                raise httpx.ReadError("the reply was cut short")
            rest = rest[size:]
        reply.end_filled()
        return len(body)

    def __iter__(self) -> Iterator[bytes]:
        assert self._link
        connection, reply = self._link
        while reply.chunks or not reply.complete:
            if reply.chunks:
                yield reply.chunks.popleft()
            else:
                with TRANSFERRING:
                    reply.feed(connection.recv(READ_BYTES))

    def close(self) -> None:
        """This may be called twice. A connection whose reply is not all in is hung up."""
        link, self._link = self._link, None
        if link:
            self._pool.give_back(link)


class DirectTransport(httpx.BaseTransport):
    """Connections to one server, without a proxy."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._tls, self._pool = tls, Pool()

    def _connect(self, request: httpx.Request) -> Link:
        host, timeouts = request.url.raw_host.decode(), request.extensions["timeout"]
        port = request.url.port or (443 if self._tls else 80)
        with CONNECTING:
            connection = socket.create_connection((host, port), timeouts["connect"])
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_hostname=host)
            connection.settimeout(timeouts["read"])
            return Link.over(connection)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        """On any failure, here or later, the caller must close `request.extensions["direct"]`."""
        connection, reply = used = self._pool.take() or self._connect(request)
        stream = request.extensions["direct"] = _Stream(used, self._pool)
        with TRANSFERRING:
            # A server that refuses early may stop reading; its reply says why.
            with suppress(BrokenPipeError, ConnectionResetError):
                for data in writes(request):
                    connection.sendall(data)
            while not reply.status:
                reply.feed(connection.recv(READ_BYTES))
        return reply.response(stream)

    def close(self) -> None:
        self._pool.close()
