"""uvicorn's HTTP protocol, extended. There is one for each connection.

The protocol receives a large body straight into its buffer, where ASGI messages would copy each
byte five times. The app finds the protocol in its scope, and works without it.

It also bounds what a connection may take outside its running call, which admission never sees.
"""

import asyncio
import re
from collections.abc import Callable
from typing import Any

import httptools
import uvicorn
from starlette.requests import ClientDisconnect
from starlette.responses import PlainTextResponse
from starlette.types import Scope
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from .connections import Connections

_SCOPE_KEY = "gradwire.protocol"
_FAULT_KEY = "gradwire.fault"
_HOST = re.compile(rb"(\[[\w:.%~-]+\]|[\w.~%!$&'()*+,;=-]*)(:[0-9]*)?[ \t]*")  # RFC 3986, 3.2.2
_MAX_HEAD_BYTES = 1 << 16
# A parsed request takes up to a hundred times its size, so pipelined ones wait as bytes. Reading
# goes on up to this much, so that a caller who leaves is noticed.
_MAX_UNPARSED_BYTES = 1 << 16
_PARSE_BYTES = 1 << 10
_LINGER_SECONDS = 5


class _Intake(asyncio.BufferedProtocol):
    """Stands in for the HTTP protocol until the rest of a body has arrived."""

    def __init__(self, http: "HttpProtocol", target: memoryview, progress: Callable[[int], None]):
        self._http, self._progress, self._left = http, progress, len(target)
        self.target: memoryview | None = target
        self.done = asyncio.get_running_loop().create_future()

    def get_buffer(self, sizehint: int) -> Any:
        if self.target is None:  # the call has been given up
            return bytearray(min(self._left, 1 << 16))
        return self.target[-self._left :]

    def buffer_updated(self, nbytes: int) -> None:
        self._left -= nbytes
        self._http.mark_active()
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


class _DeferredClose:
    """Stands in for a call's transport, to have `close` do something else."""

    def __init__(self, transport: asyncio.Transport, close: Callable[[], None]) -> None:
        self._transport, self.close = transport, close

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class _FlowControl(FlowControl):
    """uvicorn resumes reading at each `receive` and each reply, however many requests wait."""

    unparsed = b""

    def resume_reading(self) -> None:
        if self.read_paused and len(self.unparsed) <= _MAX_UNPARSED_BYTES:
            super().resume_reading()


class HttpProtocol(HttpToolsProtocol):
    flow: _FlowControl
    _head_bytes = 0  # received since the parser last finished a head or gave some of a body
    _body_left = 0  # of the Content-Length of the request being parsed
    _running: RequestResponseCycle | None = None
    _valid_host = b""  # the last one, since a connection's requests seldom differ in it
    _lingering = False  # the last reply has been sent, and whatever arrives is discarded

    def __init__(self, server: uvicorn.Server, connections: Connections) -> None:
        super().__init__(server.config, server.server_state, server.lifespan.state)
        self._connections = connections

    @staticmethod
    def of(scope: Scope) -> "HttpProtocol | None":
        """None under another server."""
        return scope.get(_SCOPE_KEY)

    @property
    def has_whole_body(self) -> bool:
        return self._running is not None and not self._running.more_body

    @property
    def waits_for_caller(self) -> bool:
        if (call := self._running) is None:
            return False
        held_back = self.flow.read_paused or call.waiting_for_100_continue
        uploading = call.more_body and not (call.response_complete or held_back)
        return uploading or self.transport.get_write_buffer_size() > 0

    def mark_active(self) -> None:
        self._connections.mark_active(self)

    def cork(self) -> None:
        """A reply with a body follows. In two writes it would wake the caller twice."""
        call = self._running
        if call is not None and not call.more_body and call.scope["method"] != "HEAD":
            call.transport = _Cork(call)  # type: ignore[assignment]

    def start_reply(self, stopping: bool) -> None:
        """Decide whether the reply will say `Connection: close`.

        Closing a socket with data still to come resets it, and the caller may lose the reply.
        """
        if (call := self._running) is None:
            return
        if call.more_body:
            # A caller that waits for 100 Continue may now send either its body or a new request.
            if call.waiting_for_100_continue and not call.body:
                call.keep_alive = False
            call.transport = _DeferredClose(self.transport, self._linger)  # type: ignore[assignment]
        elif stopping and self.scope is call.scope and not self.flow.unparsed:  # none is pipelined
            call.keep_alive = False

    def _linger(self) -> None:
        """Close in stages, as in RFC 9112, 9.6: stop writing, and read until the caller stops."""
        self._lingering, self.flow.unparsed = True, b""
        self.pipeline.clear()
        if self.transport.can_write_eof() and not self.transport.is_closing():
            self.transport.write_eof()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        self._connections.mark_busy(self)
        cycle.scope[_SCOPE_KEY] = self  # type: ignore[literal-required]
        if _FAULT_KEY in cycle.scope:
            app = PlainTextResponse(cycle.scope[_FAULT_KEY], 400)  # type: ignore[literal-required]
            cycle.keep_alive = False
            self.start_reply(stopping=False)
        super()._start_asgi_task(cycle, app)

    def _close_when_idle(self) -> None:
        self._connections.mark_idle(self)
        self._unset_keepalive_if_required()
        seconds = _LINGER_SECONDS if self._lingering else self.timeout_keep_alive
        self.timeout_keep_alive_task = self.loop.call_later(
            seconds, self.timeout_keep_alive_handler
        )

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _FlowControl(transport)
        self._close_when_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        # uvicorn tells only the last request received, though an earlier one may be running.
        if self._running is not None and not self._running.response_complete:
            self._running.disconnected = True
            self._running.message_event.set()
        self._unset_keepalive_if_required()
        self._connections.forget(self)
        self.pipeline.clear()
        self.flow.unparsed = b""

    def pause_writing(self) -> None:
        self.mark_active()
        super().pause_writing()

    def resume_writing(self) -> None:
        self.mark_active()
        super().resume_writing()

    def on_response_complete(self) -> None:
        self._connections.mark_idle(self)
        super().on_response_complete()
        if self._lingering:
            self._close_when_idle()
        elif self.flow.unparsed:
            self._parse()

    def on_headers_complete(self) -> None:
        self._head_bytes, fields = 0, dict(self.headers)
        self._body_left = int(fields.get(b"content-length", 0))
        if fields.get(b"host") != self._valid_host or len(fields) < len(self.headers):
            self._check_host()
        if self.expect_100_continue and self.parser.get_http_version() == "1.0":
            self.expect_100_continue = False  # that version has no 1xx replies
        self._unset_keepalive_if_required()
        super().on_headers_complete()

    def _check_host(self) -> None:
        """RFC 9112, 3.2. The refusal waits for its turn among pipelined requests."""
        hosts = [value for name, value in self.headers if name == b"host"]
        if len(hosts) == 1 and _HOST.fullmatch(hosts[0]):
            self._valid_host = hosts[0]
        elif hosts or self.parser.get_http_version() != "1.0":
            fault = "A request needs exactly one Host header, such as Host: example.com:8000."
            self.scope[_FAULT_KEY] = fault  # type: ignore[literal-required]

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        self._body_left = max(self._body_left - len(body), 0)
        if self.cycle.response_complete:  # refused early, and the caller is still uploading
            self._close_when_idle()
        super().on_body(body)

    def cut_call(self) -> None:
        if self.cycle is not None and not self.cycle.response_complete:
            self.transport.abort()

    def restart_parser(self) -> None:
        self.parser, self._body_left = httptools.HttpRequestParser(self), 0

    async def receive_into(self, target: memoryview, progress: Callable[[int], None]) -> None:
        """Fill `target` with all that is left of the body, straight after an ASGI `receive`."""
        intake = _Intake(self, target, progress)
        self.transport.set_protocol(intake)
        self.flow.resume_reading()
        try:
            await intake.done
        finally:
            intake.target = None

    def data_received(self, data: bytes) -> None:
        if self._lingering:
            self._close_when_idle()
            return
        self.mark_active()
        self.flow.unparsed += data
        self._parse()

    def _parse(self) -> None:
        """Parse a piece at a time, until some request has to wait for the one that is running."""
        data, start = self.flow.unparsed, 0
        while start < len(data) and not (self.pipeline or self.transport.is_closing()):
            piece = memoryview(data)[start : self._end_of_piece(data, start)]
            self._head_bytes += len(piece)
            try:
                self.parser.feed_data(piece)
                start += len(piece)
                if self._head_bytes > _MAX_HEAD_BYTES:
                    self.send_400_response(f"The URL and headers are past {_MAX_HEAD_BYTES} bytes.")
            except httptools.HttpParserError:
                self.send_400_response("Invalid HTTP request received.")
            except httptools.HttpParserUpgrade as offer:
                start += offer.args[0]
                if self._should_upgrade():
                    data, start = self._head_without_upgrade() + data[start:], 0
                    self.restart_parser()
        self.flow.unparsed = data[start:]
        if len(self.flow.unparsed) > _MAX_UNPARSED_BYTES:
            self.flow.pause_reading()
        elif self.pipeline:
            self.flow.resume_reading()

    def _end_of_piece(self, data: bytes, start: int) -> int:
        """A piece holds any amount of one body, but few heads."""
        end = start + self._body_left + _PARSE_BYTES
        if not self._body_left and self.cycle is not None and self.cycle.more_body:
            # A chunked body ends with an empty line.
            found = data.find(b"\r\n\r\n", end)
            return len(data) if found < 0 else found
        return end

    # Java's HttpClient and `curl --http2` offer an upgrade, on which httptools skips the body.
    # Such a request is held back, and parsed again without the offer.

    def _should_upgrade(self) -> bool:
        return self.parser.get_method() != b"CONNECT"

    def _head_without_upgrade(self) -> bytes:
        version = self.parser.get_http_version().encode()
        lines = [b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)]
        lines += [b"%s: %s" % pair for pair in self.headers if pair[0] != b"upgrade"]
        return b"\r\n".join([*lines, b"", b""])
