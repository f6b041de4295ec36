"""A transport that receives a body straight into its buffer.

httpx's own transport copies a body four times, 64 kB at a time, and parses heads in Python. On a
fast connection that takes longer than all the rest of a call.
"""

import socket
import ssl
from contextlib import suppress

import httpx

from .http1 import (
    CONNECTING,
    READ_BYTES,
    REFUSAL_SECONDS,
    TRANSFERRING,
    UNBLOCKED_BYTES,
    request_chunks,
)
from .messages import Reply, Request
from .pool import Connection, ConnectionPool
from .sockets import wait_to_send

_WOULD_BLOCK = BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError


class DirectTransport:
    """Connections to one server, without a proxy."""

    def __init__(self, tls: ssl.SSLContext | None, timeout: httpx.Timeout) -> None:
        self._tls, self._timeout, self._pool = tls, timeout, ConnectionPool()

    def _connect(self, url: httpx.URL) -> Connection:
        host, port = url.raw_host.decode(), url.port or (443 if self._tls else 80)
        with CONNECTING:
            sock = socket.create_connection((host, port), self._timeout.connect)
            if self._tls:
                sock = self._tls.wrap_socket(sock, server_hostname=host)
            sock.settimeout(self._timeout.read)
            return Connection.over(sock)

    def _upload(self, connection: Connection, request: Request, reply: Reply) -> bool:
        """Send the request, unless a reply comes first. Gives whether all of it was sent."""
        sock, parser, _ = connection
        if request.body.size <= UNBLOCKED_BYTES:
            for data in request_chunks(request):
                sock.sendall(data)
            return True
        sock.setblocking(False)
        try:
            for data in request_chunks(request):
                unsent = memoryview(data)
                while unsent:
                    if wait_to_send(sock, self._timeout.write):
                        with suppress(*_WOULD_BLOCK):
                            parser.feed(sock.recv(READ_BYTES), reply)
                        if parser.status:
                            return False
                    with suppress(*_WOULD_BLOCK):
                        unsent = unsent[sock.send(unsent) :]
        finally:
            sock.settimeout(REFUSAL_SECONDS if parser.status else self._timeout.read)
        return True

    def send(self, request: Request, reply: Reply) -> None:
        sock, parser, _ = connection = self._pool.take() or self._connect(request.base)
        try:
            with TRANSFERRING:
                # A server that refuses the call early may hang up. Its reply then says why.
                with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                    parser.request_sent = self._upload(connection, request, reply)
                while not parser.complete:
                    if parser.status and (room := reply.room):
                        parser.count(sock.recv_into(room), reply)
                    else:
                        parser.feed(sock.recv(READ_BYTES), reply)
        finally:
            self._pool.release(connection)
        reply.decompress()

    def close(self) -> None:
        self._pool.close()
