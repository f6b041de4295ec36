"""A client's I/O: sending calls with retries, and looking after its kept tensors and buffers.

A client has one sender in each process, because processes must not share what a sender holds:
connections, locks, buffers, a background thread and the queue of tensors to delete.
"""

import asyncio
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from queue import SimpleQueue
from typing import Any, Generic, TypeAlias, TypeVar

import httpx

from .._core.errors import (
    AccessError,
    CallError,
    GradwireError,
    ServerError,
    StoreFullError,
    TransientError,
)
from .async_transport import AsyncDirectTransport
from .call import Call
from .deletions import DeletionQueue
from .exchange import Exchange
from .failures import is_refusal
from .httpx_transports import AsyncHttpxTransport, HttpxTransport, LoopTransport
from .messages import Reply, Request, RequestBody
from .progress import Progress
from .reply_buffers import ReplyBufferPool
from .requests import RequestBuilder
from .transport import DirectTransport
from .upkeep import Upkeep

T = TypeVar("T")
Transport = TypeVar("Transport")
BlockingTransport: TypeAlias = DirectTransport | HttpxTransport | LoopTransport

_REFUSALS = AccessError, CallError, StoreFullError  # after these, the server has kept nothing


class BaseSender(ABC, Generic[Transport]):
    """It outlives its `client` for as long as it takes to free that one's tensors."""

    def __init__(
        self,
        client: object,
        transport: Transport,
        requests: RequestBuilder,
        url: str,
        retries: int,
    ) -> None:
        self.transport, self.requests = transport, requests
        self.has_sent = self._is_closed = False
        self._url, self._retries = url, retries
        self._wake = wake = SimpleQueue[object]()
        self.deletions, self._buffers = DeletionQueue(wake), ReplyBufferPool(wake)
        self._upkeep = Upkeep(client, wake, self._tidy, self._renew, self._free_all)
        self._upkeep.start()

    def _tidy(self) -> None:
        self._buffers.trim()
        if self.deletions.pending:
            self._free_from_thread()

    def _renew(self) -> None:
        self._send_from_thread(self.deletions.renewals())

    def _free_all(self) -> None:
        self._send_from_thread(self.deletions.last_calls())

    def _send_from_thread(self, calls: list[Call[None]]) -> None:
        if calls:
            with self._blocking_transport() as transport:
                for call in calls:
                    self._exchange_over(transport, call, min(self._retries, 1))

    @abstractmethod
    def _blocking_transport(self) -> AbstractContextManager[BlockingTransport]: ...

    @abstractmethod
    def _free_from_thread(self) -> None: ...

    def _start(self, call: Call[Any], body: RequestBody) -> tuple[Request, Reply]:
        if self._is_closed:
            raise RuntimeError("Cannot send a request, as the client has been closed.")
        return self.requests.build(call, body), Reply(self._buffers, body.progress)

    def _give_up(self, call: Call[Any], body: RequestBody, error: BaseException) -> None:
        """Queue the deletion of any result that the server kept for a call that failed here."""
        if call.method == "POST" and body.started and not isinstance(error, _REFUSALS):
            self.deletions.abandon(call)

    def _result(self, request: Request, reply: Reply, exchange: Exchange[T]) -> T:
        self.requests.keep_cookies(request, reply)
        if idle_seconds := reply.headers.get(b"x-tensor-idle-seconds"):
            self._upkeep.renew_within(float(idle_seconds))
        return exchange.result(reply)

    def _attempt_over(
        self, transport: BlockingTransport, call: Call[T], body: RequestBody, exchange: Exchange[T]
    ) -> T:
        request, reply = self._start(call, body)
        try:
            transport.send(request, reply)
        except httpx.RequestError:
            if not is_refusal(reply.status):
                raise
        return self._result(request, reply, exchange)

    def _exchange_over(self, transport: BlockingTransport, call: Call[T], retries: int) -> T:
        exchange = Exchange(call, self._url, retries)
        body = RequestBody(call.body, call.progress or Progress())
        try:
            while True:
                try:
                    return self._attempt_over(transport, call, body, exchange)
                except (httpx.RequestError, TransientError) as error:
                    time.sleep(exchange.delay(error))
        except BaseException as error:
            self._give_up(call, body, error)
            raise
        finally:
            body.progress.end_call()

    def _stop(self) -> None:
        self._is_closed = True
        self._buffers.clear()
        self._upkeep.stop()


class Sender(BaseSender[DirectTransport | HttpxTransport]):
    def __init__(self, *arguments: Any) -> None:
        self._freeing = threading.Lock()
        super().__init__(*arguments)

    def _blocking_transport(self) -> AbstractContextManager[BlockingTransport]:
        return nullcontext(self.transport)

    def _exchange(self, call: Call[T], retries: int) -> T:
        return self._exchange_over(self.transport, call, retries)

    def _free(self, pauses: Callable[[], bool] = lambda: False) -> None:
        # If one deletion cannot get through, the rest stay queued for later.
        with self._freeing, suppress(TransientError):
            while self.deletions.pending and not (self._is_closed or pauses()):
                with suppress(*_REFUSALS, ServerError), self.deletions.next_call() as call:
                    self._exchange(call, min(self._retries, 1))

    def _free_from_thread(self) -> None:
        """A steady stream of deletions must not hold up the renewals."""
        if self._freeing.locked():
            self._wake.put(None)
        else:
            self._free(pauses=self._upkeep.is_renewal_due)

    def send(self, call: Call[T]) -> T:
        self.has_sent = True
        try:
            if call.urgent:
                with suppress(StoreFullError):
                    return self._exchange(call, self._retries)
            if call.urgent or self.deletions.pending:
                self._free()  # this call may need the memory that they hold
            return self._exchange(call, self._retries)
        except GradwireError as error:
            error.__traceback__ = None  # the frames below here say nothing about the fault
            raise

    def close(self) -> None:
        try:
            self.deletions.drop_all()
            self._free()
        finally:
            self._stop()
            self.transport.close()


class AsyncSender(BaseSender[AsyncDirectTransport | AsyncHttpxTransport]):
    """`connect` makes a transport for the background thread, since the loop may be busy or gone.

    With none, that thread can only use the async one.
    """

    def __init__(
        self, *arguments: Any, connect: Callable[[], DirectTransport | HttpxTransport] | None
    ) -> None:
        self._connect, self._freeing = connect, asyncio.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._background: asyncio.Task[None] | None = None
        super().__init__(*arguments)

    def _blocking_transport(self) -> AbstractContextManager[BlockingTransport]:
        if self._connect:
            return closing(self._connect())
        return nullcontext(LoopTransport(self.transport.send, self._loop))

    async def _attempt(self, call: Call[T], body: RequestBody, exchange: Exchange[T]) -> T:
        request, reply = self._start(call, body)
        try:
            await self.transport.send(request, reply)
        except httpx.RequestError:
            if not is_refusal(reply.status):
                raise
        return self._result(request, reply, exchange)

    async def _exchange(self, call: Call[T], retries: int) -> T:
        exchange = Exchange(call, self._url, retries)
        body = RequestBody(call.body, call.progress or Progress())
        try:
            while True:
                try:
                    return await self._attempt(call, body, exchange)
                except (httpx.RequestError, TransientError) as error:
                    await asyncio.sleep(exchange.delay(error))
        except BaseException as error:
            self._give_up(call, body, error)
            raise
        finally:
            body.progress.end_call()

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
        try:
            return await self._exchange(call, self._retries)
        except GradwireError as error:
            error.__traceback__ = None  # the frames below here say nothing about the fault
            raise

    async def aclose(self) -> None:
        try:
            self.deletions.drop_all()
            await self._free()
        finally:
            self._stop()
            await self.transport.aclose()
