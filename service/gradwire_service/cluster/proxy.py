"""Middleware for Ray's HTTP proxies.

It imports nothing of the app's, since Ray kills a proxy that is slow to start.
"""

from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class _Mending:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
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
    return [Middleware(_Mending)]
