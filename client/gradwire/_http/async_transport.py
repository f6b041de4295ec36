"""The direct transport for asyncio, whose sockets can do without a copy only without TLS."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import httpx

from .http1 import CONNECTING, READ_BYTES, TRANSFERRING, writes
from .pool import Link, Pool

T = TypeVar("T")

_MOST_CONNECTIONS = 100  # as in httpx's own transport


async def _connect_to(family: int, address: Any) -> Link:
    connection = socket.socket(family)
    try:
        connection.setblocking(False)
        await asyncio.get_running_loop().sock_connect(connection, address)
        return Link.over(connection)
    except BaseException:
        connection.close()
        raise


async def _connect(request: httpx.Request) -> Link:
    """As `socket.create_connection` does: to the first of the host's addresses that answers."""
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


class _Stream(httpx.AsyncByteStream):
    def __init__(self, link: Link, seconds: float | None, release: Callable[[Link], None]) -> None:
        self._link, self._seconds, self._release = link, seconds, release
        self._loop = asyncio.get_running_loop()

    async def _in_time(self, transfer: Awaitable[T]) -> T:
        with TRANSFERRING:
            async with asyncio.timeout(self._seconds):
                return await transfer

    async def _receive(self) -> None:
        connection, reply = self._link
        reply.feed(await self._in_time(self._loop.sock_recv(connection, READ_BYTES)))

    async def exchange_heads(self, request: httpx.Request) -> httpx.Response:
        connection, reply = self._link
        # A server that refuses early may stop reading; its reply says why.
        with suppress(httpx.ReadError):
            for data in writes(request):
                await self._in_time(self._loop.sock_sendall(connection, data))
                await asyncio.sleep(0)  # a socket that is always ready would starve other tasks
        while not reply.status:
            await self._receive()
        return reply.response(self)

    async def readinto(self, body: memoryview) -> int:
        """`body` has the size that Content-Length gives."""
        connection, reply = self._link
        rest = reply.fill(body)
        while rest:
            if not (size := await self._in_time(self._loop.sock_recv_into(connection, rest))):
                raise httpx.ReadError("the reply was cut short")
            rest = rest[size:]
            await asyncio.sleep(0)
        reply.end_filled()
        return len(body)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        reply = self._link.reply
        while reply.chunks or not reply.complete:
            if reply.chunks:
                yield reply.chunks.popleft()
            else:
                await self._receive()

    async def aclose(self) -> None:
        self._release(self._link)


class AsyncDirectTransport(httpx.AsyncBaseTransport):
    """Plain connections to one server, without a proxy."""

    def __init__(self) -> None:
        self._pool, self._turns = Pool(), asyncio.Semaphore(_MOST_CONNECTIONS)

    def _release(self, used: Link | None) -> None:
        if used:
            self._pool.give_back(used)
        self._turns.release()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        await self._turns.acquire()
        used = self._pool.take()
        try:
            used = used or await _connect(request)
            stream = _Stream(used, request.extensions["timeout"]["read"], self._release)
            return await stream.exchange_heads(request)
        except BaseException:
            self._release(used)
            raise

    async def aclose(self) -> None:
        self._pool.close()
