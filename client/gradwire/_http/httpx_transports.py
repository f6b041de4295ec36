"""Sending through an httpx transport: the caller's own, or httpx's for a proxy."""

import asyncio
import concurrent.futures
import ssl
from collections.abc import Callable, Coroutine
from contextlib import aclosing, closing
from typing import TYPE_CHECKING, Any, NamedTuple

import httpx

from .messages import Reply, Request

if TYPE_CHECKING:
    from .httpx_streams import StreamHook


def _new_hook() -> "StreamHook":
    from .httpx_streams import StreamHook  # httpcore would add a tenth to `import gradwire`

    return StreamHook()


class HttpxTransport:
    """A Ctrl-C can leave a broken connection in a transport's pool. `renew` then makes another."""

    def __init__(
        self,
        inner: httpx.BaseTransport,
        timeout: httpx.Timeout,
        renew: Callable[[], httpx.BaseTransport] | None = None,
    ) -> None:
        self._inner, self._timeout = inner, timeout.as_dict()
        self._renew, self._interrupted = renew, False

    def _sound(self) -> httpx.BaseTransport:
        """An interrupted transport is left open: it may be in use, or its lock stuck."""
        if self._interrupted and self._renew:
            self._inner, self._interrupted = self._renew(), False
        return self._inner

    def send(self, request: Request, reply: Reply) -> None:
        sent = request.for_httpx(timeout=self._timeout, trace=_new_hook().trace)
        try:
            with closing(self._sound().handle_request(sent)) as response:
                reply.begin(response.status_code, response.headers.raw)
                for chunk in response.iter_bytes():
                    reply.add(chunk)
        except BaseException as error:
            self._interrupted |= not isinstance(error, Exception)
            raise

    def close(self) -> None:
        self._sound().close()


class AsyncHttpxTransport:
    def __init__(self, inner: httpx.AsyncBaseTransport, timeout: httpx.Timeout) -> None:
        self._inner, self._timeout = inner, timeout.as_dict()

    async def send(self, request: Request, reply: Reply) -> None:
        sent = request.for_httpx(timeout=self._timeout, trace=_new_hook().async_trace)
        try:
            async with aclosing(await self._inner.handle_async_request(sent)) as response:
                reply.begin(response.status_code, response.headers.raw)
                async for chunk in response.aiter_bytes():
                    reply.add(chunk)
        except ssl.SSLError as error:  # which httpx's async transport lets through
            raise httpx.ReadError(str(error)) from error

    async def aclose(self) -> None:
        await self._inner.aclose()


class LoopTransport(NamedTuple):
    """Lets a thread use an async transport, whose connections belong to `loop`."""

    send_async: Callable[[Request, Reply], Coroutine[Any, Any, None]]
    loop: asyncio.AbstractEventLoop | None

    def send(self, request: Request, reply: Reply) -> None:
        if self.loop and not self.loop.is_closed():
            sending = asyncio.run_coroutine_threadsafe(self.send_async(request, reply), self.loop)
            while not concurrent.futures.wait([sending], 1).done:
                if self.loop.is_closed():
                    raise httpx.ReadError("the event loop was closed")
            sending.result()
            return
        request.headers["connection"] = "close"  # or the pool would keep one of a finished loop
        try:
            asyncio.run(self.send_async(request, reply))
        except RuntimeError as error:  # the pool had such a connection, and has now dropped it
            raise httpx.ReadError(str(error)) from error
