"""Replies that stream their tensors from where they were computed."""

from collections.abc import Iterable

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from gradwire._core import RequestTimeoutError
from gradwire._wire import Buffer, chunks

from ..transport.rate_deadline import RateDeadline
from .context import SCOPE_KEY, RequestContext

_TAIL_BYTES = 1 << 17


class StreamedReply(Response):
    def __init__(self, parts: Iterable[Buffer], media_type: str) -> None:
        self._chunks = list(chunks(parts))
        length = b"content-length", b"%d" % sum(map(len, self._chunks))
        self.raw_headers = [length, (b"content-type", media_type.encode())]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        context: RequestContext = scope[SCOPE_KEY]
        if context.connection:
            context.connection.cork()
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        if len(self._chunks) == 1 and len(self._chunks[0]) <= _TAIL_BYTES:
            await send({"type": "http.response.body", "body": bytes(self._chunks[0])})
            return
        # Each send waits for the one before to drain. With the tail sent as a copy, the transport
        # holds no view of the result by the time that its memory is counted as free.
        last = self._chunks.pop()
        try:
            async with RateDeadline(context.settings) as deadline:
                for chunk in (*self._chunks, last[:-_TAIL_BYTES], bytes(last[-_TAIL_BYTES:])):
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
                    deadline.moved(len(chunk))
                await send({"type": "http.response.body"})
        except RequestTimeoutError as error:
            context.record.error_code = error.code
            if context.connection:
                context.connection.transport.abort()
                await receive()  # returns once the server has seen the connection end
