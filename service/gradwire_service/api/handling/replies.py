"""Replies that stream their tensors from where they were computed."""

from collections.abc import Iterable

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from gradwire._wire import Buffer, chunks

from .context import SCOPE_KEY

_TAIL_BYTES = 1 << 17


class StreamedReply(Response):
    def __init__(self, parts: Iterable[Buffer], media_type: str) -> None:
        self._chunks = list(chunks(parts))
        length = b"content-length", b"%d" % sum(map(len, self._chunks))
        self.raw_headers = [length, (b"content-type", media_type.encode())]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if connection := scope[SCOPE_KEY].connection:
            connection.cork()
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        pieces, tail = self._chunks, b""
        while pieces and (wanted := _TAIL_BYTES - len(tail)):
            if len(last := pieces.pop()) > wanted:
                pieces.append(last[:-wanted])
            tail = bytes(last[-wanted:]) + tail
        # Each send waits for the one before to drain. With the tail sent as a copy, the transport
        # holds no view of the result by the time that its memory is counted as free.
        for piece in (*pieces, tail) if pieces else ():
            await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body", "body": b"" if pieces else tail})
