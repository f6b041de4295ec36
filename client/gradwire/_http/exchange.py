"""Reading a call's reply, and deciding when to retry."""

import email.utils
import random
import time
from typing import Any, Generic, TypeVar

import httpx
import numpy as np

from .._core.errors import AccessError, CallError, ServerError, TimedOutError, TransientError
from .._wire import msgpack_format
from . import failures
from .call import Call
from .reply_buffers import ReplyBufferPool

T = TypeVar("T")

_FIRST_DELAY, _MAX_DELAY, _MAX_RETRY_AFTER = 0.1, 5.0, 60.0


class ReplyBody:
    """Collects a body in one writable buffer, which the result arrays then view."""

    def __init__(self, response: httpx.Response, buffers: ReplyBufferPool) -> None:
        self._buffer = buffers.take(int(response.headers.get("content-length", 0)))
        self._response, self._size = response, 0

    def _direct(self) -> Any:
        """A direct transport's stream, if the body has a known length and is not compressed."""
        plain = self._buffer and "content-encoding" not in self._response.headers
        return self._response.extensions.get("direct") if plain else None

    def read(self) -> None:
        if direct := self._direct():
            self._size = direct.readinto(self._buffer)
        else:
            for chunk in self._response.iter_bytes():
                self._add(chunk)

    async def aread(self) -> None:
        if direct := self._direct():
            self._size = await direct.readinto(self._buffer)
        else:
            async for chunk in self._response.aiter_bytes():
                self._add(chunk)

    def _add(self, chunk: bytes) -> None:
        start, self._size = self._size, self._size + len(chunk)
        if self._size > len(self._buffer):  # a gateway may have chunked or compressed the reply
            grown = np.empty(2 * self._size, np.uint8).data
            grown[:start] = self._buffer[:start]
            self._buffer = grown
        self._buffer[start : self._size] = chunk

    @property
    def view(self) -> memoryview:
        return self._buffer[: self._size]


def _retry_after(header: str) -> float:
    if header.isdecimal():
        return float(header)
    date = email.utils.parsedate_tz(header)
    return email.utils.mktime_tz(date) - time.time() if date else 0.0


class Exchange(Generic[T]):
    """One call and its retries. Ops are pure, so any call may be sent again."""

    def __init__(self, call: Call[T], url: str, retries: int) -> None:
        self._call, self._url, self._retries = call, url, retries
        self._attempts = 0
        self._retry_after = 0.0

    def result(self, response: httpx.Response, body: memoryview) -> T:
        if response.status_code == httpx.codes.NO_CONTENT:
            return self._call.finish(None)
        media_type = response.headers.get("content-type", "").partition(";")[0]
        if response.is_success and media_type == msgpack_format.MEDIA_TYPE:
            try:
                document = msgpack_format.load(body)
            except CallError as cause:
                raise ServerError(f"the reply from {self._url} is corrupt: {cause}") from None
            return self._call.finish(document)
        self._retry_after = _retry_after(response.headers.get("retry-after", ""))
        error = failures.from_reply(self._url, response, media_type, body)
        error.status, error.request_id = response.status_code, response.headers.get("x-request-id")
        if error.request_id:
            error.add_note(f"The server's log has this as request {error.request_id}.")
        try:
            raise error
        finally:
            del error  # or a cycle through this frame would keep the call's tensors alive

    def delay(self, cause: httpx.RequestError | TransientError) -> float:
        """How long to wait before trying again. Raises when the call should be given up."""
        error = (
            cause
            if isinstance(cause, TransientError)
            else failures.from_transport(self._url, cause)
        )
        asked, self._retry_after = self._retry_after, 0.0
        final = isinstance(error, AccessError | TimedOutError) or asked > _MAX_RETRY_AFTER
        if final or self._attempts >= self._retries:
            raise error from None
        backoff = min(_FIRST_DELAY * 2 ** min(self._attempts, 10), _MAX_DELAY)
        self._attempts += 1
        return max(asked, 0) + backoff * random.uniform(0.5, 1)
