"""What surrounds every request: ids, access, metrics, the log, and the last resort for a bug."""

import asyncio
import logging
import secrets
import time

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gradwire._errors import GradwireError, RequestTimeoutError, ServerError

from . import problems
from .access import PROBES, Access
from .protocol import extension
from .service import Service
from .visit import SCOPE_KEY, Visit

logger = logging.getLogger("gradwire")


class Gate:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service
        self._access = Access(service.settings)
        self._replica = secrets.token_hex(4).encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        scope[SCOPE_KEY] = visit = Visit(self._service)
        status = sent = 0
        is_closed, is_backed_up = extension(scope, "is_closed"), extension(scope, "is_backed_up")

        def give_up() -> None:
            visit.error_code = RequestTimeoutError.code
            extension(scope, "abort")()

        async def watched_send(message: Message) -> None:
            nonlocal status, sent
            if message["type"] == "http.response.start":
                status = message["status"]
                ids = (b"x-request-id", visit.id.encode()), (b"x-replica", self._replica)
                message["headers"] = [*message["headers"], *ids]
            if size := len(message.get("body", b"")):
                if is_closed and is_closed():
                    visit.error_code = visit.error_code or "disconnected"
                else:
                    sent += size
            if message.get("more_body") or not (is_backed_up and is_backed_up()):
                await send(message)
                return
            # A streamed body has its own deadline. This is for a caller that reads no reply at all.
            seconds = self._service.settings.stall_seconds
            deadline = asyncio.get_running_loop().call_later(seconds, give_up)
            try:
                await send(message)
            finally:
                deadline.cancel()

        counted = scope["path"] not in PROBES
        self._service.in_flight += counted
        try:
            visit.owner = self._access.check(scope["path"], Headers(scope=scope))
            await self._app(scope, receive, watched_send)
        except Exception as error:
            problems.drop_locals(error)
            if not isinstance(error, GradwireError):
                logger.exception("a bug", extra={"fields": {"request_id": visit.id}})
                error = ServerError(f"a bug in gradwire; the server's log has it under {visit.id}")
            visit.error_code = error.code
            if not status:
                await problems.respond(error, scope["path"])(scope, receive, watched_send)
        finally:
            visit.ticket.close()
            self._service.in_flight -= counted
            if counted:
                self._report(scope, visit, status, sent)

    def _report(self, scope: Scope, visit: Visit, status: int, sent: int) -> None:
        seconds = time.perf_counter() - visit.started
        self._service.metrics.record(visit.op, visit.error_code, seconds, visit.received, sent)
        if logger.isEnabledFor(logging.INFO):
            fields = {
                "request_id": visit.id,
                "method": scope["method"],
                "path": scope["path"][:200],
                "status": status,
                "code": visit.error_code,
                "ms": round(seconds * 1e3, 2),
                "received": visit.received,
                "sent": sent,
            }
            logger.info("request", extra={"fields": fields})
