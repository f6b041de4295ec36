"""What surrounds every request: ids, access, errors, and its report."""

import asyncio
import logging
import secrets
from functools import partial

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gradwire._errors import OverloadedError, RequestTimeoutError, ServerError

from . import problems
from .access import PROBES, Access
from .reports import Reports
from .service import Service
from .visit import SCOPE_KEY, Visit

logger = logging.getLogger("gradwire")


class Gate:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service
        self._access, self._reports = Access(service.settings), Reports(service)
        self._replica = b"x-replica", secrets.token_hex(4).encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = self  # with none, the router answers for itself where it would raise
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        scope[SCOPE_KEY] = visit = Visit(self._service, scope, receive)
        send = partial(self._send, visit, send)
        counted = scope["path"] not in PROBES
        self._service.in_flight += counted
        try:
            visit.owner = self._access.check(scope["path"], visit.headers)
            await self._app(scope, receive, send)
        except Exception as error:
            problems.drop_locals(error)
            if isinstance(error, MemoryError):
                error = OverloadedError("the system has no memory left for this call")
            elif not isinstance(error, problems.EXPECTED):
                logger.exception("a bug", extra={"fields": {"request_id": visit.id}})
                error = ServerError(f"a bug in gradwire; the server's log has it under {visit.id}")
            response, visit.error_code = problems.explain(error, scope)
            if not visit.status:
                await response(scope, receive, send)
        finally:
            visit.close()
            self._service.in_flight -= counted
            if counted:
                self._reports.add(scope, visit)

    async def _send(self, visit: Visit, send: Send, message: Message) -> None:
        connection = visit.connection
        if message["type"] == "http.response.start":
            visit.status = message["status"]
            ids = (b"x-request-id", visit.id.encode()), self._replica
            message["headers"] = [*message["headers"], *ids]
        elif size := len(message.get("body", b"")):
            if connection and connection.transport.is_closing():
                visit.error_code = visit.error_code or "disconnected"
            else:
                visit.sent += size
        if not (connection and connection.flow.write_paused) or message.get("more_body"):
            await send(message)
            return

        # A streamed body has its own deadline. This is for a caller that reads no reply at all.
        def give_up() -> None:
            visit.error_code = RequestTimeoutError.code
            connection.transport.abort()

        seconds = self._service.settings.stall_seconds
        deadline = asyncio.get_running_loop().call_later(seconds, give_up)
        try:
            await send(message)
        finally:
            deadline.cancel()
