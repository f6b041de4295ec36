"""What surrounds every request: ids, access, errors, and its report."""

import asyncio
import logging
import secrets
from functools import partial

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gradwire._core import (
    GradwireError,
    MalformedBodyError,
    OverloadedError,
    RequestTimeoutError,
    ServerError,
)

from .access.checks import PROBES, Access
from .handling.context import SCOPE_KEY, RequestContext
from .service import Service
from .telemetry.record import Phase
from .telemetry.reports import Reports
from .transport import problems
from .transport.protocol import HttpProtocol

logger = logging.getLogger("gradwire")


def _refusal(error: Exception, request_id: str, path: str) -> tuple[Response, str]:
    """The reply, and the code for the log and the metrics."""
    if isinstance(error, ClientDisconnect):
        closed = MalformedBodyError("the connection closed mid-call")
        return problems.respond(closed, path), "disconnected"
    if isinstance(error, MemoryError):
        error = OverloadedError("the system has no memory left for this call")
    elif not isinstance(error, GradwireError):
        logger.exception("a bug", extra={"fields": {"request_id": request_id}})
        error = ServerError(f"a bug in gradwire; the server's log has it under {request_id}")
    return problems.respond(error, path), error.code


async def _drain(context: RequestContext, connection: HttpProtocol) -> None:
    """Wait for the caller to read what it has been sent. If it stalls or trickles, cut it off."""

    def give_up() -> None:
        context.record.error_code = RequestTimeoutError.code
        connection.transport.abort()

    context.reply_deadline.reached(context.record.sent)
    timer = asyncio.get_running_loop().call_at(context.reply_deadline.due, give_up)
    try:
        await connection.flow.drain()
    finally:
        timer.cancel()


class Middleware:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service, self._health = app, service, service.health
        self._access = Access(service.settings, service.api_keys)
        self._reports = Reports(service.settings, service.metrics)
        self._traced = self._reports.spans is not None
        self._replica = b"x-replica", secrets.token_hex(4).encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        scope[SCOPE_KEY] = context = RequestContext(self._service, scope, receive, self._traced)
        record, send = context.record, partial(self._send, context, send)
        counted = scope["path"] not in PROBES
        self._health.in_flight += counted
        try:
            context.identify(self._access.check(scope["path"], context.headers))
            await self._app(scope, receive, send)
        except Exception as error:
            problems.drop_locals(error)
            response, record.error_code = _refusal(error, record.id, scope["path"])
            if not record.status:
                await response(scope, receive, send)
        finally:
            context.close()
            self._health.in_flight -= counted
            if counted:
                self._reports.add(scope, context.headers, record)

    async def _send(self, context: RequestContext, send: Send, message: Message) -> None:
        connection, record = context.connection, context.record
        if connection and connection.flow.write_paused:
            await _drain(context, connection)
        if message["type"] == "http.response.start":
            record.status = message["status"]
            ids = (b"x-request-id", record.id.encode()), self._replica
            message["headers"] = [*message["headers"], *context.reply_headers.items(), *ids]
            record.begin(Phase.TRANSMIT)
            if connection:
                connection.start_reply(self._health.is_stopping)
        elif size := len(message.get("body", b"")):
            if connection and connection.transport.is_closing():
                record.error_code = record.error_code or "disconnected"
            else:
                record.sent += size
        await send(message)
