"""Middleware for Ray's HTTP proxies.

It imports nothing of the app's, since Ray kills a proxy that is slow to start.
"""

import asyncio
from weakref import WeakValueDictionary

from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Twice ray.yaml's max_ongoing_requests, and a quarter of its max_queued_requests.
_CALLS_PER_SESSION = 32


class _Proxy:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._places: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # This gives the replica the caller's address, and makes one with no keys refuse the call.
        caller = scope["client"][0] if scope.get("client") else "unknown"
        scope["headers"] = [*scope["headers"], (b"x-forwarded-for", caller.encode())]
        if session := Headers(scope=scope).get("x-session-id"):
            # A session's further calls wait here: Ray refuses everyone once its queue is full.
            async with self._places.setdefault(session, asyncio.Semaphore(_CALLS_PER_SESSION)):
                await self._forward(scope, receive, send)
        else:
            await self._forward(scope, receive, send)

    async def _forward(self, scope: Scope, receive: Receive, send: Send) -> None:
        answered = False

        async def watched_send(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered, headers = True, message["headers"]
                # Ray adds a request id after the replica's, which is the one in our log.
                ids = [each for each in headers if each[0] == b"x-request-id"]
                message["headers"] = [each for each in headers if each not in ids] + ids[:1]
            await send(message)

        await self._app(scope, receive, watched_send)
        # Ray sends nothing when a replica dies. That would become a 500, which is not retried.
        if scope["type"] == "http" and not answered:
            lost = PlainTextResponse("the replica was lost before it answered", 503)
            await lost(scope, receive, send)


def middleware() -> list[Middleware]:
    return [Middleware(_Proxy)]
