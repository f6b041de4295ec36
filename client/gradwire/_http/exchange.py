"""Reading a call's reply, and deciding when to retry."""

import email.utils
import random
import time
from typing import Generic, TypeVar

import httpx

from .._core.errors import AccessError, CallError, ServerError, TimedOutError, TransientError
from .._wire import msgpack_format
from . import failures
from .call import Call
from .messages import Reply

T = TypeVar("T")

_FIRST_DELAY, _MAX_DELAY, _MAX_RETRY_AFTER = 0.1, 5.0, 60.0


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

    def result(self, reply: Reply) -> T:
        if reply.status == httpx.codes.NO_CONTENT:
            return self._call.finish(None)
        media_type = reply.headers.get(b"content-type", b"").partition(b";")[0].decode("latin-1")
        if reply.status // 100 == 2 and media_type == msgpack_format.MEDIA_TYPE:
            try:
                document = msgpack_format.load(reply.body)
            except CallError as cause:
                raise ServerError(f"the reply from {self._url} is corrupt: {cause}") from None
            return self._call.finish(document)
        response = reply.head_for_httpx()
        self._retry_after = _retry_after(response.headers.get("retry-after", ""))
        error = failures.from_reply(self._url, response, media_type, reply.body)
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
