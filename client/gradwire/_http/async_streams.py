"""A socket's bytes under asyncio, plain or with TLS.

asyncio's own TLS drops what it has not read once a write fails, and so loses the reply of a gateway
that refuses an upload and hangs up.
"""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from .._wire import Buffer
from .http1 import READ_BYTES

T = TypeVar("T")


class Stream:
    """One task may send while another receives."""

    def __init__(self, sock: socket.socket) -> None:
        self._sock = sock

    async def send(self, data: Buffer) -> None:
        await asyncio.get_running_loop().sock_sendall(self._sock, data)

    async def receive(self) -> bytes:
        return await asyncio.get_running_loop().sock_recv(self._sock, READ_BYTES)

    async def receive_into(self, room: memoryview) -> int:
        return await asyncio.get_running_loop().sock_recv_into(self._sock, room)


class TlsStream(Stream):
    def __init__(self, sock: socket.socket, context: ssl.SSLContext, host: str) -> None:
        super().__init__(sock)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)

    async def _fill(self) -> None:
        if data := await super().receive():
            self._incoming.write(data)
        else:
            self._incoming.write_eof()

    async def handshake(self) -> None:
        """Its last message goes out with the first request."""
        while True:
            with suppress(ssl.SSLWantReadError):
                return self._tls.do_handshake()
            await super().send(self._outgoing.read())
            await self._fill()

    async def _decrypt(self, read: Callable[[], T], at_end: T) -> T:
        while True:
            try:
                return read()
            except ssl.SSLWantReadError:
                pass
            except (ssl.SSLEOFError, ssl.SSLZeroReturnError):
                return at_end
            await self._fill()

    async def send(self, data: Buffer) -> None:
        unsent = memoryview(data)
        while unsent:
            unsent = unsent[self._tls.write(unsent) :]
        await super().send(self._outgoing.read())

    async def receive(self) -> bytes:
        return await self._decrypt(lambda: self._tls.read(READ_BYTES), b"")

    async def receive_into(self, room: memoryview) -> int:
        # Given a buffer, `read` returns a count, which its stub does not say.
        return await self._decrypt(lambda: self._tls.read(len(room), room), 0)  # type: ignore[arg-type,return-value]
