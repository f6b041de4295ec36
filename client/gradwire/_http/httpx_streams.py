"""Gives httpx's connections TCP keep-alive, and makes them notice a reply during an upload.

httpx reads nothing until it has sent the whole body, so it would wait out its timeout on a gateway
that refuses the call and stops reading. It has no option for this, and drops socket options behind
a proxy. But its `trace` extension shows each new stream, whose `read` and `write` are wrapped here.
"""

import asyncio
import re
import socket
from contextlib import suppress
from typing import Any

import httpcore

from .http1 import READ_BYTES, REFUSAL_SECONDS, UNBLOCKED_BYTES
from .sockets import keep_alive, wait_to_send

_REFUSAL = re.compile(rb"^HTTP/1\.[01] [345]", re.MULTILINE)  # perhaps after a 100 Continue
_GLANCE_SECONDS = 0.001


class _Wrapper:
    def __init__(self, stream: Any) -> None:
        self._sock = stream.get_extra_info("socket")
        self._read, self._write = stream.read, stream.write
        self._early = b""  # what has arrived during the upload
        self._is_refused = False

    def _note(self, data: bytes) -> None:
        """After a WriteError, httpx stops sending and reads the reply."""
        self._early += data
        if not data or len(self._early) > READ_BYTES or _REFUSAL.search(self._early):
            self._is_refused = True
            raise httpcore.WriteError("the upload was refused")

    def _patience(self, timeout: float | None) -> float | None:
        return REFUSAL_SECONDS if self._is_refused else timeout

    def _take_early(self) -> bytes:
        early, self._early = self._early, b""
        return early


class _SyncWrapper(_Wrapper):
    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for at in range(0, len(buffer), UNBLOCKED_BYTES):
            try:
                while wait_to_send(self._sock, timeout):
                    with suppress(httpcore.ReadTimeout):  # it was only a message of TLS itself
                        self._note(self._read(READ_BYTES, _GLANCE_SECONDS))
            except TimeoutError as error:
                raise httpcore.WriteTimeout(error) from None
            self._write(buffer[at : at + UNBLOCKED_BYTES], timeout)

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._take_early() or self._read(max_bytes, self._patience(timeout))


class _AsyncWrapper(_Wrapper):
    async def _listen(self) -> None:
        while True:
            self._note(await self._read(READ_BYTES))

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        if len(buffer) <= UNBLOCKED_BYTES:
            await self._write(buffer, timeout)
            return
        listening = asyncio.create_task(self._listen())
        tasks = listening, asyncio.create_task(self._write(buffer, timeout))
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        (listening if listening in done else done.pop()).result()

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._take_early() or await self._read(max_bytes, self._patience(timeout))


class StreamHook:
    """Its methods are the `trace` extension of one request."""

    _new_stream: Any = None

    def _on_event(self, event: str, info: Any, kind: type[_SyncWrapper | _AsyncWrapper]) -> None:
        if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
            self._new_stream = info["return_value"]
            sock = self._new_stream.get_extra_info("socket")
            if sock and sock.family in (socket.AF_INET, socket.AF_INET6):
                keep_alive(sock)
        elif event == "http11.send_request_headers.started" and self._new_stream:
            stream, self._new_stream = self._new_stream, None
            wrapper = kind(stream)
            stream.read, stream.write = wrapper.read, wrapper.write

    def trace(self, event: str, info: Any) -> None:
        self._on_event(event, info, _SyncWrapper)

    async def async_trace(self, event: str, info: Any) -> None:
        self._on_event(event, info, _AsyncWrapper)
