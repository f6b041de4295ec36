"""A client's I/O: sending calls with retries, and looking after its kept tensors and buffers.

A client has one sender in each process, because processes must not share what a sender holds:
connections, locks, buffers, a background thread and the queue of tensors to delete.
"""

import asyncio
import email.utils
import random
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from queue import SimpleQueue
from typing import Generic, Self, TypeAlias, TypeVar

import httpx

from .._core.errors import (
    AccessError,
    CallError,
    GradwireError,
    InvalidDTypeError,
    InvalidShapeError,
    ServerError,
    StoreFullError,
    TimedOutError,
    TransientError,
)
from .._wire import msgpack_format
from . import failures
from .call import Call
from .deletions import DeletionQueue
from .endpoint import Endpoint
from .httpx_transports import HttpxTransport, LoopTransport
from .messages import Reply, Request, RequestBody
from .progress import Progress
from .reply_buffers import ReplyBufferPool
from .requests import RequestBuilder
from .transport import DirectTransport
from .upkeep import Upkeep

T = TypeVar("T")
BlockingTransport: TypeAlias = DirectTransport | HttpxTransport | LoopTransport

_REFUSALS = AccessError, CallError, StoreFullError  # after these, the server has kept nothing
_FIRST_DELAY, _MAX_DELAY, _MAX_RETRY_AFTER = 0.1, 5.0, 60.0


def _retry_after(reply: Reply) -> float:
    header = reply.headers.get(b"retry-after", b"").decode("latin-1")
    if header.isdecimal():
        return float(header)
    date = email.utils.parsedate_tz(header)
    return email.utils.mktime_tz(date) - time.time() if date else 0.0


class _Exchange(Generic[T]):
    """One call and its retries, but for the I/O. Ops are pure, so any call may be sent again."""

    def __init__(self, sender: "BaseSender", call: Call[T], retries: int) -> None:
        self._sender, self._call, self._retries, self._attempts = sender, call, retries, 0
        self._body = RequestBody(call.body, call.progress or Progress())
        self._riders = sender.deletions.riders(call)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Queue the deletion of any result that the server kept for a call that failed here."""
        if error is not None and self._body.started and not isinstance(error, _REFUSALS):
            self._sender.deletions.abandon(self._call)
        self._body.progress.end_call()

    def attempt(self) -> tuple[Request, Reply]:
        """What a transport is to send, and to fill in."""
        if self._sender.is_closed:
            raise RuntimeError("Cannot send a request, as the client has been closed.")
        self._reply = Reply(self._sender.buffers, self._body.progress)
        self._request = self._sender.requests.build(self._call, self._body)
        if self._riders:
            ids = [each.value[1] for each in self._riders]
            self._request.headers["x-delete-tensors"] = ",".join(ids)
        return self._request, self._reply

    def result(self) -> T:
        sender, reply = self._sender, self._reply
        sender.requests.keep_cookies(self._request, reply)
        if idle_seconds := reply.headers.get(b"x-tensor-idle-seconds"):
            sender.upkeep.renew_within(float(idle_seconds))
        if self._riders and b"x-deleted-tensors" in reply.headers:  # a gateway may drop the header
            sender.deletions.note_deleted(self._riders)
        if reply.status == 204:
            return self._call.finish(None)
        if reply.status // 100 != 2 or reply.media_type != msgpack_format.MEDIA_TYPE:
            raise failures.from_reply(sender.endpoint.url, reply)
        try:
            return self._call.finish(msgpack_format.load(reply.body))
        except (LookupError, TypeError, ValueError) as cause:
            if isinstance(cause, InvalidShapeError | InvalidDTypeError):  # of an in-place method
                raise
            detail = f"the reply from {sender.endpoint.url} is corrupt: {cause}"
            raise ServerError(detail) from None

    def delay(self, cause: httpx.RequestError | TransientError) -> float:
        """How long to wait before trying again. Raises when the call should be given up."""
        url, reply = self._sender.endpoint.url, self._reply
        is_answered = isinstance(cause, TransientError) or failures.is_refusal(reply.status)
        asked = _retry_after(reply) if is_answered else 0
        if isinstance(cause, TransientError):
            error: GradwireError = cause
        elif is_answered:
            self._sender.requests.keep_cookies(self._request, reply)
            error = failures.from_reply(url, reply)
        else:
            error = failures.from_transport(url, cause)
        is_final = not isinstance(error, TransientError) or isinstance(error, TimedOutError)
        if is_final or asked > _MAX_RETRY_AFTER or self._attempts >= self._retries:
            raise error from None
        backoff = min(_FIRST_DELAY * 2 ** min(self._attempts, 10), _MAX_DELAY)
        self._attempts += 1
        return max(asked, 0) + backoff * random.uniform(0.5, 1)


class BaseSender(ABC):
    """It outlives its `client` for as long as it takes to free that one's tensors."""

    def __init__(self, client: object, endpoint: Endpoint) -> None:
        self.endpoint, self.requests = endpoint, RequestBuilder(endpoint.base, endpoint.headers)
        self.has_sent = self.is_closed = False
        self._upkeep_retries = min(endpoint.retries, 1)
        self._wake = wake = SimpleQueue[object]()
        self.deletions, self.buffers = DeletionQueue(wake), ReplyBufferPool(wake)
        self.upkeep = Upkeep(client, wake, self._tidy, self._renew, self._free_all)
        self.upkeep.start()

    def _tidy(self) -> None:
        self.buffers.trim()
        were_carried, self.deletions.were_carried = self.deletions.were_carried, False
        if self.deletions.pending:
            if were_carried:  # the next run will probably take these too, so look again later
                self._wake.put(None)
            else:
                self._free_from_thread()

    def _renew(self) -> None:
        self._send_from_thread(self.deletions.renewals())

    def _free_all(self) -> None:
        self._send_from_thread(self.deletions.last_calls())

    def _send_from_thread(self, calls: list[Call[None]]) -> None:
        if calls:
            with self._blocking_transport() as transport:
                for call in calls:
                    self._exchange_over(transport, call, self._upkeep_retries)

    @abstractmethod
    def _blocking_transport(self) -> AbstractContextManager[BlockingTransport]: ...

    @abstractmethod
    def _free_from_thread(self) -> None: ...

    def _exchange_over(self, transport: BlockingTransport, call: Call[T], retries: int) -> T:
        with _Exchange(self, call, retries) as exchange:
            while True:
                try:
                    transport.send(*exchange.attempt())
                    return exchange.result()
                except (httpx.RequestError, TransientError) as error:
                    time.sleep(exchange.delay(error))

    def _stop(self) -> None:
        self.is_closed = True
        self.buffers.clear()
        self.upkeep.stop()


class Sender(BaseSender):
    def __init__(self, client: object, endpoint: Endpoint) -> None:
        self.transport, self._freeing = endpoint.connect(), threading.Lock()
        super().__init__(client, endpoint)

    def _blocking_transport(self) -> AbstractContextManager[BlockingTransport]:
        return nullcontext(self.transport)

    def _free(self, pauses: Callable[[], bool] = lambda: False) -> None:
        # If one deletion cannot get through, the rest stay queued for later.
        with self._freeing, suppress(TransientError):
            while not (self.is_closed or pauses()) and (call := self.deletions.first_call()):
                with suppress(*_REFUSALS, ServerError), self.deletions.sending_first():
                    self._exchange_over(self.transport, call, self._upkeep_retries)

    def _free_from_thread(self) -> None:
        """A steady stream of deletions must not hold up the renewals."""
        if self._freeing.locked():
            self._wake.put(None)
        else:
            self._free(pauses=self.upkeep.is_renewal_due)

    def send(self, call: Call[T]) -> T:
        self.has_sent = True
        try:
            if call.urgent:
                with suppress(StoreFullError):
                    return self._exchange_over(self.transport, call, self.endpoint.retries)
            if call.urgent or self.deletions.pending:
                self._free()  # this call may need the memory that they hold
            return self._exchange_over(self.transport, call, self.endpoint.retries)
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


class AsyncSender(BaseSender):
    def __init__(self, client: object, endpoint: Endpoint) -> None:
        self.transport = endpoint.connect_async()
        self._loop: asyncio.AbstractEventLoop | None = None
        super().__init__(client, endpoint)

    def _follow_loop(self) -> None:
        """A client may outlast an event loop, but a lock and a task serve only one."""
        if (loop := asyncio.get_running_loop()) is not self._loop:
            self._freeing = asyncio.Lock()
            self._background: asyncio.Task[None] | None = None
            self._loop = loop

    def _blocking_transport(self) -> AbstractContextManager[BlockingTransport]:
        """One of the thread's own if that is possible, since the loop may be busy or gone."""
        if self.endpoint.given is None:
            return closing(self.endpoint.connect())
        return nullcontext(LoopTransport(self.transport.send, self._loop))

    async def _exchange(self, call: Call[T], retries: int) -> T:
        with _Exchange(self, call, retries) as exchange:
            while True:
                try:
                    await self.transport.send(*exchange.attempt())
                    return exchange.result()
                except (httpx.RequestError, TransientError) as error:
                    await asyncio.sleep(exchange.delay(error))

    async def _free(self) -> None:
        async with self._freeing:
            with suppress(TransientError):
                while not self.is_closed and (call := self.deletions.first_call()):
                    with suppress(*_REFUSALS, ServerError), self.deletions.sending_first():
                        await self._exchange(call, self._upkeep_retries)

    def _free_from_thread(self) -> None:
        def start() -> None:
            if self.deletions.pending and (not self._background or self._background.done()):
                self._background = asyncio.create_task(self._free())

        if self._loop:
            with suppress(RuntimeError):  # the loop is closed, so the next call frees them
                self._loop.call_soon_threadsafe(start)

    async def send(self, call: Call[T]) -> T:
        self.has_sent = True
        self._follow_loop()
        if self.deletions.pending:
            await self._free()  # this call may need the memory that they hold
        try:
            return await self._exchange(call, self.endpoint.retries)
        except GradwireError as error:
            error.__traceback__ = None  # the frames below here say nothing about the fault
            raise

    async def aclose(self) -> None:
        try:
            self._follow_loop()
            self.deletions.drop_all()
            await self._free()
        finally:
            self._stop()
            await self.transport.aclose()
