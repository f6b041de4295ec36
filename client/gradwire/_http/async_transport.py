"""The direct transport for asyncio. It has no TLS, with which asyncio always copies a body."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import httpx

from .http1 import CONNECTING, READ_BYTES, TRANSFERRING, request_chunks
from .pool import Connection, ConnectionPool

T = TypeVar("T")

_MAX_CONNECTIONS = 100  # as in httpx's own transport


async def _connect_to(family: int, address: Any) -> Connection:
    sock = socket.socket(family)
    try:
        sock.setblocking(False)
        await asyncio.get_running_loop().sock_connect(sock, address)
        return Connection.over(sock)
    except BaseException:
        sock.close()
        raise


async def _connect(request: httpx.Request) -> Connection:
    """Connect to the first of the host's addresses that answers."""
    url, seconds = request.url, request.extensions["timeout"]["connect"]
    resolve = asyncio.get_running_loop().getaddrinfo
    with CONNECTING:
        async with asyncio.timeout(seconds):
            *others, last = await resolve(url.raw_host, url.port or 80, type=socket.SOCK_STREAM)
        for family, *_, address in others:
            with suppress(OSError):
                async with asyncio.timeout(seconds):
                    return await _connect_to(family, address)
        async with asyncio.timeout(seconds):
            return await _connect_to(last[0], last[-1])


class _ReplyStream(httpx.AsyncByteStream):
    def __init__(
        self, connection: Connection, seconds: float | None, release: Callable[[Connection], None]
    ) -> None:
        self._connection, self._seconds, self._release = connection, seconds, release
        self._loop = asyncio.get_running_loop()

    async def _with_timeout(self, transfer: Awaitable[T]) -> T:
        with TRANSFERRING:
            async with asyncio.timeout(self._seconds):
                return await transfer

    async def _receive(self) -> None:
        sock, reply = self._connection
        reply.feed(await self._with_timeout(self._loop.sock_recv(sock, READ_BYTES)))

    async def send(self, request: httpx.Request) -> httpx.Response:
        sock, reply = self._connection
        # A server that refuses the call early may stop reading. Its reply then says why.
        with suppress(httpx.ReadError):
            for data in request_chunks(request):
                await self._with_timeout(self._loop.sock_sendall(sock, data))
                await asyncio.sleep(0)  # a socket that is always ready would starve other tasks
        while not reply.status:
            await self._receive()
        return reply.response(self)

    async def readinto(self, body: memoryview) -> int:
        """Receive the whole body. `body` must have the size that Content-Length gives."""
        sock, reply = self._connection
        rest = reply.fill(body)
        while rest:
            if not (size := await self._with_timeout(self._loop.sock_recv_into(sock, rest))):
                raise httpx.ReadError("the reply was cut short")
            rest = rest[size:]
            await asyncio.sleep(0)
        reply.mark_complete()
        return len(body)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        reply = self._connection.reply
        while reply.chunks or not reply.complete:
            if reply.chunks:
                yield reply.chunks.popleft()
            else:
                await self._receive()

    async def aclose(self) -> None:
        self._release(self._connection)


class AsyncDirectTransport(httpx.AsyncBaseTransport):
    """Plain connections to one server, without a proxy."""

    def __init__(self) -> None:
        self._pool, self._slots = ConnectionPool(), asyncio.Semaphore(_MAX_CONNECTIONS)

    def _release(self, connection: Connection | None) -> None:
        if connection:
            self._pool.release(connection)
        self._slots.release()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        await self._slots.acquire()
        connection = self._pool.take()
        try:
            connection = connection or await _connect(request)
            stream = _ReplyStream(connection, request.extensions["timeout"]["read"], self._release)
            return await stream.send(request)
        except BaseException:
            self._release(connection)
            raise

    async def aclose(self) -> None:
        self._pool.close()
