"""A client's I/O: sending calls, and freeing what is dropped.

A sender holds all that processes must not share: connections, locks, buffers, a thread, and the
duty to free the tensors that it has made. So a client has one sender in each process.
"""

import asyncio
import threading
import time
import weakref
from abc import ABC, abstractmethod
from contextlib import suppress
from queue import SimpleQueue
from typing import Generic, TypeVar

import httpx

from ._calls import Call
from ._errors import AccessError, CallError, ServerError, TransientError
from ._exchange import Exchange, ReplyBody
from ._keeper import Keeper
from ._reply_buffers import ReplyBuffers
from ._requests import AsyncHttpClient, HttpClient, Requests

T = TypeVar("T")
Http = TypeVar("Http", HttpClient, AsyncHttpClient)

_REFUSALS = AccessError, CallError, ServerError
_PAUSE_SECONDS = 0.05


class BaseSender(ABC, Generic[Http]):
    def __init__(self, http: Http, url: str, session: str, retries: int) -> None:
        self.http: Http = http
        self.has_sent = False
        self._url, self._retries, self._requests = url, retries, Requests(http)
        self._wake = SimpleQueue[object]()
        self.keeper, self._buffers = Keeper(session, self._wake), ReplyBuffers(self._wake)
        arguments = weakref.ref(self, self._wake.put), self._wake
        threading.Thread(target=self._watch, name="gradwire", args=arguments, daemon=True).start()

    @staticmethod
    def _watch(reference: "weakref.ref[BaseSender[Http]]", wake: SimpleQueue[object]) -> None:
        """Frees what is dropped between calls, until the sender is closed or collected."""
        pause = threading.Event()
        while True:
            wake.get()
            while not wake.empty():
                wake.get()
            if not (sender := reference()) or sender.http.is_closed:
                return
            sender._buffers.trim()
            if sender.keeper.has_deletions:
                sender._free_from_thread()
            del sender
            pause.wait(_PAUSE_SECONDS)  # waking for every result would slow a busy caller

    @abstractmethod
    def _free_from_thread(self) -> None: ...

    def _stop(self) -> None:
        self._buffers.clear()
        self._wake.put(None)


class Sender(BaseSender[HttpClient]):
    def __init__(self, http: HttpClient, url: str, session: str, retries: int) -> None:
        super().__init__(http, url, session, retries)
        self._freeing = threading.Lock()

    def _exchange(self, call: Call[T], retries: int) -> T:
        exchange = Exchange(call, self._url, retries)
        while True:
            try:
                response = self.http.send(self._requests.build(call), stream=True)
                try:
                    body = ReplyBody(response, self._buffers)
                    body.read()
                finally:
                    response.close()
                return exchange.result(response, body.view)
            except (httpx.RequestError, TransientError) as error:
                time.sleep(exchange.delay(error))

    def _free(self) -> None:
        # If one deletion cannot get through, the rest wait for another occasion.
        with self._freeing, suppress(TransientError):
            while self.keeper.has_deletions and not self.http.is_closed:
                with suppress(*_REFUSALS), self.keeper.next_deletion() as call:
                    self._exchange(call, min(self._retries, 1))

    def _free_from_thread(self) -> None:
        with suppress(RuntimeError):  # the client has been closed meanwhile
            self._free()

    def send(self, call: Call[T]) -> T:
        self.has_sent = True
        if self.keeper.has_deletions:
            self._free()  # this call may need their room
        return self._exchange(call, self._retries)

    def close(self) -> None:
        try:
            self.keeper.drop_all()
            self._free()
        finally:
            self.http.close()
            self._stop()


class AsyncSender(BaseSender[AsyncHttpClient]):
    def __init__(self, http: AsyncHttpClient, url: str, session: str, retries: int) -> None:
        super().__init__(http, url, session, retries)
        self._freeing = asyncio.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._background: asyncio.Task[None] | None = None

    async def _exchange(self, call: Call[T], retries: int) -> T:
        exchange = Exchange(call, self._url, retries)
        while True:
            try:
                response = await self.http.send(self._requests.build(call), stream=True)
                try:
                    body = ReplyBody(response, self._buffers)
                    await body.aread()
                finally:
                    await response.aclose()
                return exchange.result(response, body.view)
            except (httpx.RequestError, TransientError) as error:
                await asyncio.sleep(exchange.delay(error))

    async def _free(self) -> None:
        async with self._freeing:
            with suppress(TransientError):
                while self.keeper.has_deletions and not self.http.is_closed:
                    with suppress(*_REFUSALS), self.keeper.next_deletion() as call:
                        await self._exchange(call, min(self._retries, 1))

    def _free_from_thread(self) -> None:
        def start() -> None:
            if self.keeper.has_deletions and (not self._background or self._background.done()):
                self._background = asyncio.create_task(self._free())

        if self._loop:
            with suppress(RuntimeError):  # the loop is closed, so the next call frees them
                self._loop.call_soon_threadsafe(start)

    async def send(self, call: Call[T]) -> T:
        self.has_sent, self._loop = True, asyncio.get_running_loop()
        if self.keeper.has_deletions:
            await self._free()  # this call may need their room
        return await self._exchange(call, self._retries)

    async def aclose(self) -> None:
        try:
            self.keeper.drop_all()
            await self._free()
        finally:
            await self.http.aclose()
            self._stop()
