"""The direct transport for asyncio. It has no TLS, with which asyncio always copies a body."""

import asyncio
import socket
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, TypeVar

import httpx

from .http1 import CONNECTING, READ_BYTES, TRANSFERRING, request_chunks
from .messages import Reply, Request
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


async def _connect(url: httpx.URL, seconds: float | None) -> Connection:
    """Connect to the first of the host's addresses that answers."""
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


class AsyncDirectTransport:
    """Plain connections to one server, without a proxy."""

    def __init__(self, timeout: httpx.Timeout) -> None:
        self._timeout = timeout
        self._pool, self._slots = ConnectionPool(), asyncio.Semaphore(_MAX_CONNECTIONS)

    async def _with_timeout(self, transfer: Awaitable[T]) -> T:
        with TRANSFERRING:
            async with asyncio.timeout(self._timeout.read):
                return await transfer

    async def _exchange(self, connection: Connection, request: Request, reply: Reply) -> None:
        (sock, parser), loop = connection, asyncio.get_running_loop()
        # A server that refuses the call early may stop reading. Its reply then says why.
        with suppress(httpx.ReadError):
            for data in request_chunks(request):
                await self._with_timeout(loop.sock_sendall(sock, data))
                await asyncio.sleep(0)  # a socket that is always ready would starve other tasks
        while not parser.complete:
            if parser.status and (room := reply.room):
                await asyncio.sleep(0)
                parser.count(await self._with_timeout(loop.sock_recv_into(sock, room)), reply)
            else:
                parser.feed(await self._with_timeout(loop.sock_recv(sock, READ_BYTES)), reply)

    async def send(self, request: Request, reply: Reply) -> None:
        async with self._slots:
            connection = self._pool.take() or await _connect(request.url, self._timeout.connect)
            try:
                await self._exchange(connection, request, reply)
            finally:
                self._pool.release(connection)
        reply.decompress()

    async def aclose(self) -> None:
        self._pool.close()
