"""The direct transport for asyncio."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import httpx

from .async_streams import TlsStream
from .http1 import CONNECTING, REFUSAL_SECONDS, TRANSFERRING, UNBLOCKED_BYTES, request_chunks
from .messages import Reply, Request
from .pool import Connection, ConnectionPool

_MAX_CONNECTIONS = 100  # as in httpx's own transport


async def _connect_to(
    family: int, address: Any, tls: ssl.SSLContext | None, host: str
) -> Connection:
    sock = socket.socket(family)
    try:
        sock.setblocking(False)
        await asyncio.get_running_loop().sock_connect(sock, address)
        connection = Connection.over(sock)
        if tls:
            stream = TlsStream(sock, tls, host)
            await stream.handshake()
            return connection._replace(stream=stream)
        return connection
    except BaseException:
        sock.close()
        raise


async def _connect(url: httpx.URL, tls: ssl.SSLContext | None, seconds: float | None) -> Connection:
    """Connect to the first of the host's addresses that answers."""
    resolve = asyncio.get_running_loop().getaddrinfo
    host, port = url.raw_host.decode(), url.port or (443 if tls else 80)
    with CONNECTING:
        async with asyncio.timeout(seconds):
            *others, last = await resolve(url.raw_host, port, type=socket.SOCK_STREAM)
        for family, *_, address in others:
            try:
                async with asyncio.timeout(seconds):
                    return await _connect_to(family, address, tls, host)
            except ssl.SSLError:
                raise
            except OSError:
                continue
        async with asyncio.timeout(seconds):
            return await _connect_to(last[0], last[-1], tls, host)


async def _upload(connection: Connection, request: Request, moved: Callable[[], None]) -> None:
    # A server that refuses the call early may hang up. Its reply then says why.
    with suppress(OSError):
        for count, data in enumerate(request_chunks(request)):
            if count:
                await asyncio.sleep(0)  # a socket that is always ready would starve other tasks
            await connection.stream.send(data)
            moved()
        connection.parser.request_sent = True


async def _download(connection: Connection, reply: Reply, moved: Callable[[], None]) -> None:
    _, parser, stream = connection
    while not parser.complete:
        await asyncio.sleep(0)
        if parser.status and (room := reply.room):
            parser.count(await stream.receive_into(room), reply)
        else:
            parser.feed(await stream.receive(), reply)
        moved()


class AsyncDirectTransport:
    """Connections to one server, without a proxy."""

    def __init__(self, tls: ssl.SSLContext | None, timeout: httpx.Timeout) -> None:
        self._tls, self._timeout, self._pool = tls, timeout, ConnectionPool()
        self._loop: asyncio.AbstractEventLoop | None = None

    async def _exchange(self, connection: Connection, request: Request, reply: Reply) -> None:
        parser, clock = connection.parser, asyncio.get_running_loop().time

        def moved() -> None:
            is_refused = parser.status and not parser.request_sent
            seconds = REFUSAL_SECONDS if is_refused else self._timeout.read
            if seconds is not None and not deadline.expired():
                deadline.reschedule(clock() + seconds)

        async with asyncio.timeout(self._timeout.read) as deadline:
            if request.body.size <= UNBLOCKED_BYTES:
                await _upload(connection, request, moved)
                await _download(connection, reply, moved)
                return
            # A gateway may refuse a large body and stop reading, so listen while sending.
            uploading = asyncio.create_task(_upload(connection, request, moved))
            try:
                await _download(connection, reply, moved)
            finally:
                if uploading.cancel():
                    await asyncio.wait([uploading])

    async def send(self, request: Request, reply: Reply) -> None:
        if (loop := asyncio.get_running_loop()) is not self._loop:  # a semaphore serves only one
            self._loop, self._slots = loop, asyncio.Semaphore(_MAX_CONNECTIONS)
        async with self._slots:
            connection = self._pool.take() or await _connect(
                request.base, self._tls, self._timeout.connect
            )
            try:
                with TRANSFERRING:
                    await self._exchange(connection, request, reply)
            finally:
                self._pool.release(connection)
        reply.decompress()

    async def aclose(self) -> None:
        self._pool.close()
