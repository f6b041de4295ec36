"""uvicorn's HTTP protocol, extended to receive a large body straight into its buffer.

Through ASGI messages each byte is copied five times. The app finds the protocol in its scope
where that can be avoided, and works without it.

It also bounds what a connection may take while it has no call, which admission never sees.
"""

import asyncio
from collections.abc import Callable
from typing import Any

import httptools
from starlette.requests import ClientDisconnect
from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

_SCOPE_KEY = "gradwire.protocol"
_MAX_HEAD_BYTES = 1 << 16


class _Intake(asyncio.BufferedProtocol):
    """Stands in for the HTTP protocol until the rest of a body has arrived."""

    def __init__(self, http: "Protocol", target: memoryview, progress: Callable[[int], None]):
        self._http, self._progress, self._left = http, progress, len(target)
        self.target: memoryview | None = target
        self.done = asyncio.get_running_loop().create_future()

    def get_buffer(self, sizehint: int) -> Any:
        if self.target is None:  # the call has been given up
            return bytearray(min(self._left, 1 << 16))
        return self.target[-self._left :]

    def buffer_updated(self, nbytes: int) -> None:
        self._left -= nbytes
        if self.target is not None:
            self._progress(nbytes)
        if not self._left:
            self._http.transport.set_protocol(self._http)
            self._http.restart_parser()
            self._http.on_message_complete()
            if not self.done.done():
                self.done.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._http.connection_lost(exc)
        if not self.done.done():
            self.done.set_exception(ClientDisconnect())

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()


class _Cork:
    """Stands in for a call's transport, to send the reply's head with the start of its body."""

    def __init__(self, cycle: RequestResponseCycle) -> None:
        self._cycle, self._transport, self._head = cycle, cycle.transport, b""

    def write(self, data: bytes) -> None:
        if self._head:
            self._cycle.transport = self._transport
            self._transport.write(self._head + data)
        else:
            self._head = data

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class Protocol(HttpToolsProtocol):
    _head_bytes = 0  # received since the parser last finished a head or gave some of a body
    _running: RequestResponseCycle | None = None

    @staticmethod
    def of(scope: Scope) -> "Protocol | None":
        """None under another server."""
        return scope.get(_SCOPE_KEY)

    @property
    def has_whole_body(self) -> bool:
        return self._running is not None and not self._running.more_body

    def cork(self) -> None:
        """A reply with a body follows. In two writes it would wake the caller twice."""
        if self._running is not None and self._running.scope["method"] != "HEAD":
            self._running.transport = _Cork(self._running)  # type: ignore[assignment]

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        cycle.scope[_SCOPE_KEY] = self  # type: ignore[literal-required]
        super()._start_asgi_task(cycle, app)

    def _close_when_idle(self) -> None:
        self._unset_keepalive_if_required()
        self.timeout_keep_alive_task = self.loop.call_later(
            self.timeout_keep_alive, self.timeout_keep_alive_handler
        )

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._close_when_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        # uvicorn tells only the last request received, though an earlier one may be running.
        if self._running is not None and not self._running.response_complete:
            self._running.disconnected = True
            self._running.message_event.set()
        self._unset_keepalive_if_required()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        self._unset_keepalive_if_required()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if self.cycle.response_complete:  # refused early, and the caller is still uploading
            self._close_when_idle()
        super().on_body(body)

    def cut_call(self) -> None:
        if self.cycle is not None and not self.cycle.response_complete:
            self.transport.abort()

    def restart_parser(self) -> None:
        self.parser = httptools.HttpRequestParser(self)

    async def receive_into(self, target: memoryview, progress: Callable[[int], None]) -> None:
        """Fill `target` with all that is left of the body, straight after an ASGI `receive`."""
        intake = _Intake(self, target, progress)
        self.transport.set_protocol(intake)
        self.flow.resume_reading()
        try:
            await intake.done
        finally:
            intake.target = None

    # Java's HttpClient and `curl --http2` offer an upgrade, on which httptools skips the body.
    # Such a request is held back, and parsed again without the offer.

    def _should_upgrade(self) -> bool:
        return self.parser.get_method() != b"CONNECT"

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        try:
            self.parser.feed_data(data)
            if self._head_bytes > _MAX_HEAD_BYTES:
                self.send_400_response(f"The URL and headers are past {_MAX_HEAD_BYTES} bytes.")
        except httptools.HttpParserError:
            self.send_400_response("Invalid HTTP request received.")
        except httptools.HttpParserUpgrade as offer:
            if self._should_upgrade():
                lines = [b"%s %s HTTP/1.1" % (self.parser.get_method(), self.url)]
                lines += [b"%s: %s" % pair for pair in self.headers if pair[0] != b"upgrade"]
                self.restart_parser()
                self.data_received(b"\r\n".join([*lines, b"", data[offer.args[0] :]]))
