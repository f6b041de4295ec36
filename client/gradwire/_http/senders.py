"""A client's I/O: sending calls with retries, and freeing dropped tensors and buffers.

A client has one sender in each process, because processes must not share what a sender holds:
connections, locks, buffers, a background thread and the queue of tensors to delete.
"""

import asyncio
import ssl
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import aclosing, closing, suppress
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

import httpx

from .._core.errors import AccessError, CallError, ServerError, StoreFullError, TransientError
from .call import Call
from .deletions import DeletionQueue
from .exchange import Exchange, ReplyBody
from .reply_buffers import ReplyBufferPool
from .requests import AsyncHttpClient, HttpClient, RequestBody, RequestBuilder

T = TypeVar("T")
Http = TypeVar("Http", HttpClient, AsyncHttpClient)

_REFUSALS = AccessError, CallError, StoreFullError  # after these, the server has kept nothing
_PAUSE_SECONDS = 0.05


class BaseSender(ABC, Generic[Http]):
    def __init__(self, http: Http, url: str, session: str, retries: int) -> None:
        self.http: Http = http
        self.has_sent = False
        self._url, self._retries, self._requests = url, retries, RequestBuilder(http)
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
        reference: "weakref.ref[BaseSender[Http]]", wake: SimpleQueue[object]
    ) -> None:
        """Free what is dropped between calls, until the sender is closed or collected."""
        pause = threading.Event()
        while True:
            wake.get()
            while not wake.empty():
                wake.get()
            if not (sender := reference()) or sender.http.is_closed:
                return
            sender._buffers.trim()
            if sender.deletions.pending:
                sender._free_from_thread()
            del sender
            pause.wait(_PAUSE_SECONDS)  # waking for every result would slow a busy caller

    @abstractmethod
    def _free_from_thread(self) -> None: ...

    def _give_up(self, call: Call[Any], body: RequestBody, error: BaseException) -> None:
        """Queue the deletion of any result that the server kept for a call that failed here."""
        if call.method == "POST" and body.started and not isinstance(error, _REFUSALS):
            self.deletions.abandon(call)

    def _stop(self) -> None:
        self._buffers.clear()
        self._wake.put(None)


class Sender(BaseSender[HttpClient]):
    """The sync sender. If `renew` is given, it makes a replacement for `http` after a Ctrl-C."""

    def __init__(
        self,
        http: HttpClient,
        url: str,
        session: str,
        retries: int,
        renew: Callable[[], HttpClient] | None,
    ) -> None:
        super().__init__(http, url, session, retries)
        self._freeing = threading.Lock()
        self._renew, self._interrupted = renew, False

    def _recover(self) -> None:
        """Replace an interrupted client. Leave it open: it may be in use, or its lock stuck."""
        if self._interrupted and self._renew and not self.http.is_closed:
            http = self._renew()
            requests = RequestBuilder(http)
            http.cookies.update(self.http.cookies)
            self.http, self._requests, self._interrupted = http, requests, False

    def _attempt(self, request: httpx.Request, exchange: Exchange[T]) -> T:
        try:
            with closing(self.http.send(request, stream=True)) as response:
                body = ReplyBody(response, self._buffers)
                body.read()
        except BaseException as error:
            self._interrupted |= not isinstance(error, Exception)
            # A Ctrl-C can come after a connection is taken and before there is a response to close.
            if stream := request.extensions.get("direct"):
                stream.close()
            raise
        return exchange.result(response, body.view)

    def _exchange(self, call: Call[T], retries: int) -> T:
        self._recover()
        exchange, body = Exchange(call, self._url, retries), RequestBody(call.body)
        try:
            while True:
                try:
                    return self._attempt(self._requests.build(call, body), exchange)
                except (httpx.RequestError, TransientError) as error:
                    time.sleep(exchange.delay(error))
        except BaseException as error:
            self._give_up(call, body, error)
            raise

    def _free(self) -> None:
        # If one deletion cannot get through, the rest stay queued for later.
        with self._freeing, suppress(TransientError):
            while self.deletions.pending and not self.http.is_closed:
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
            self._recover()
            self.http.close()
            self._stop()


class AsyncSender(BaseSender[AsyncHttpClient]):
    def __init__(self, http: AsyncHttpClient, url: str, session: str, retries: int) -> None:
        super().__init__(http, url, session, retries)
        self._freeing = asyncio.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._background: asyncio.Task[None] | None = None

    async def _attempt(self, request: httpx.Request, exchange: Exchange[T]) -> T:
        try:
            async with aclosing(await self.http.send(request, stream=True)) as response:
                body = ReplyBody(response, self._buffers)
                await body.aread()
        except ssl.SSLError as error:  # which httpx's async transport lets through
            raise httpx.ReadError(str(error)) from error
        return exchange.result(response, body.view)

    async def _exchange(self, call: Call[T], retries: int) -> T:
        exchange, body = Exchange(call, self._url, retries), RequestBody(call.body)
        try:
            while True:
                try:
                    return await self._attempt(self._requests.build(call, body), exchange)
                except (httpx.RequestError, TransientError) as error:
                    await asyncio.sleep(exchange.delay(error))
        except BaseException as error:
            self._give_up(call, body, error)
            raise

    async def _free(self) -> None:
        async with self._freeing:
            with suppress(TransientError):
                while self.deletions.pending and not self.http.is_closed:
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
            await self.http.aclose()
            self._stop()
