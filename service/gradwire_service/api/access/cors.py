"""CORS, which lets the browser pages of listed origins read replies."""

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send


class Cors(CORSMiddleware):
    """Answers listed origins' preflights, and leaves the others for the middleware to refuse."""

    def __init__(self, app: ASGIApp, origins: list[str]) -> None:
        exposed = [
            "Retry-After",
            "Server-Timing",
            "X-Replica",
            "X-Request-Id",
            "X-Tensor-Idle-Seconds",
        ]
        super().__init__(app, origins, ["*"], ["*"], expose_headers=exposed)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        origin = Headers(scope=scope).get("origin", "") if scope["type"] == "http" else ""
        await (super().__call__ if self.is_allowed_origin(origin) else self.app)(
            scope, receive, send
        )
