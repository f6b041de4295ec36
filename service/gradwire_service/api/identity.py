"""The ids on every reply, and the last resort for a bug."""

import logging
import secrets

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gradwire._errors import ServerError

from . import problems

logger = logging.getLogger("gradwire")


class Identify:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._replica = secrets.token_hex(4).encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request_id = secrets.token_hex(8)
        started = False

        async def send_with_ids(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                ids = (b"x-request-id", request_id.encode()), (b"x-replica", self._replica)
                message["headers"] = [*message["headers"], *ids]
            await send(message)

        try:
            return await self._app(scope, receive, send_with_ids)
        except Exception:
            logger.exception("request %s failed", request_id)
            if started:
                raise
        bug = ServerError(f"a bug in gradwire; the server's log has it under {request_id}")
        return await problems.respond(bug)(scope, receive, send_with_ids)
