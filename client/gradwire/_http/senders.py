"""A client's I/O: sending calls with retries, and freeing dropped tensors and buffers.

A client has one sender in each process, because processes must not share what a sender holds:
connections, locks, buffers, a background thread and the queue of tensors to delete.
"""

import asyncio
import threading
import time
import weakref
from abc import ABC, abstractmethod
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

import httpx

from .._core.errors import AccessError, CallError, ServerError, StoreFullError, TransientError
from .async_transport import AsyncDirectTransport
from .call import Call
from .deletions import DeletionQueue
from .exchange import Exchange
from .failures import is_refusal
from .httpx_transports import AsyncHttpxTransport, HttpxTransport
from .messages import Progress, Reply, Request, RequestBody
from .reply_buffers import ReplyBufferPool
from .requests import RequestBuilder
from .transport import DirectTransport

T = TypeVar("T")
Transport = TypeVar("Transport")

_REFUSALS = AccessError, CallError, StoreFullError  # after these, the server has kept nothing
_PAUSE_SECONDS = 0.05


class BaseSender(ABC, Generic[Transport]):
    def __init__(
        self, transport: Transport, requests: RequestBuilder, url: str, session: str, retries: int
    ) -> None:
        self.transport, self.requests = transport, requests
        self.has_sent = self._is_closed = False
        self.progress: Progress | None = None
        self._url, self._retries = url, retries
        self._wake = SimpleQueue[object]()
        self.deletions, self._buffers = (
            DeletionQueue(session, self._wake),
            ReplyBufferPool(self._wake),
        )
        arguments = weakref.ref(self, self._wake.put), self._wake
        threading.Thread(
            target=self._free_in_background, name="gradwire", args=arguments, daemon=True
        ).start()

    @staticmethod
    def _free_in_background(
        reference: "weakref.ref[BaseSender[Transport]]", wake: SimpleQueue[object]
    ) -> None:
        """Free what is dropped between calls, until the sender is closed or collected."""
        pause = threading.Event()
        while True:
            wake.get()
            while not wake.empty():
                wake.get()
            if not (sender := reference()) or sender._is_closed:
                return
            sender._buffers.trim()
            if sender.deletions.pending:
                sender._free_from_thread()
            del sender
            pause.wait(_PAUSE_SECONDS)  # waking for every result would slow a busy caller

    @abstractmethod
    def _free_from_thread(self) -> None: ...

    def _start(self, call: Call[Any], body: RequestBody) -> tuple[Request, Reply]:
        if self._is_closed:
            raise RuntimeError("Cannot send a request, as the client has been closed.")
        return self.requests.build(call, body), Reply(self._buffers, self.progress)

    def _give_up(self, call: Call[Any], body: RequestBody, error: BaseException) -> None:
        """Queue the deletion of any result that the server kept for a call that failed here."""
        if call.method == "POST" and body.started and not isinstance(error, _REFUSALS):
            self.deletions.abandon(call)

    def _stop(self) -> None:
        self._is_closed = True
        self._buffers.clear()
        self._wake.put(None)


class Sender(BaseSender[DirectTransport | HttpxTransport]):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._freeing = threading.Lock()

    def _attempt(self, call: Call[T], body: RequestBody, exchange: Exchange[T]) -> T:
        request, reply = self._start(call, body)
        try:
            self.transport.send(request, reply)
        except httpx.RequestError:
            if not is_refusal(reply.status):
                raise
        self.requests.keep_cookies(request, reply)
        return exchange.result(reply)

    def _exchange(self, call: Call[T], retries: int) -> T:
        exchange, body = Exchange(call, self._url, retries), RequestBody(call.body, self.progress)
        try:
            while True:
                try:
                    return self._attempt(call, body, exchange)
                except (httpx.RequestError, TransientError) as error:
                    time.sleep(exchange.delay(error))
        except BaseException as error:
            self._give_up(call, body, error)
            raise

    def _free(self) -> None:
        # If one deletion cannot get through, the rest stay queued for later.
        with self._freeing, suppress(TransientError):
            while self.deletions.pending and not self._is_closed:
                with suppress(*_REFUSALS, ServerError), self.deletions.next_call() as call:
                    self._exchange(call, min(self._retries, 1))

    def _free_from_thread(self) -> None:
        with suppress(RuntimeError):  # the client has been closed meanwhile
            self._free()

    def send(self, call: Call[T]) -> T:
        self.has_sent = True
        if call.urgent:
            with suppress(StoreFullError):
                return self._exchange(call, self._retries)
        if call.urgent or self.deletions.pending:
            self._free()  # this call may need the memory that they hold
        return self._exchange(call, self._retries)

    def close(self) -> None:
        try:
            self.deletions.drop_all()
            self._free()
        finally:
            self._stop()
            self.transport.close()


class AsyncSender(BaseSender[AsyncDirectTransport | AsyncHttpxTransport]):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._freeing = asyncio.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._background: asyncio.Task[None] | None = None

    async def _attempt(self, call: Call[T], body: RequestBody, exchange: Exchange[T]) -> T:
        request, reply = self._start(call, body)
        try:
            await self.transport.send(request, reply)
        except httpx.RequestError:
            if not is_refusal(reply.status):
                raise
        self.requests.keep_cookies(request, reply)
        return exchange.result(reply)

    async def _exchange(self, call: Call[T], retries: int) -> T:
        exchange, body = Exchange(call, self._url, retries), RequestBody(call.body, self.progress)
        try:
            while True:
                try:
                    return await self._attempt(call, body, exchange)
                except (httpx.RequestError, TransientError) as error:
                    await asyncio.sleep(exchange.delay(error))
        except BaseException as error:
            self._give_up(call, body, error)
            raise

    async def _free(self) -> None:
        async with self._freeing:
            with suppress(TransientError):
                while self.deletions.pending and not self._is_closed:
                    with suppress(*_REFUSALS, ServerError), self.deletions.next_call() as call:
                        await self._exchange(call, min(self._retries, 1))

    def _free_from_thread(self) -> None:
        def start() -> None:
            if self.deletions.pending and (not self._background or self._background.done()):
                self._background = asyncio.create_task(self._free())

        if self._loop:
            with suppress(RuntimeError):  # the loop is closed, so the next call frees them
                self._loop.call_soon_threadsafe(start)

    async def send(self, call: Call[T]) -> T:
        self.has_sent, self._loop = True, asyncio.get_running_loop()
        if self.deletions.pending:
            await self._free()  # this call may need the memory that they hold
        return await self._exchange(call, self._retries)

    async def aclose(self) -> None:
        try:
            self.deletions.drop_all()
            await self._free()
        finally:
            self._stop()
            await self.transport.aclose()
