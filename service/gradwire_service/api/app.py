"""The ASGI app."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from . import v2
from .middleware import Middleware
from .openapi import docs
from .service import Service
from .transport import gateway
from .v1.routes import ROUTES


class _Cors(CORSMiddleware):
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


def create_app(service: Service) -> ASGIApp:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        upkeep = asyncio.create_task(service.upkeep())
        yield
        upkeep.cancel()
        service.engine.close()

    routes: list[Route] = [*ROUTES, *v2.ROUTES, *docs.ROUTES]
    app = FastAPI(routes=[*routes], lifespan=lifespan, openapi_url=None)
    settings, prefix = service.settings, service.settings.root_path
    app.router.redirect_slashes = False
    app.router.default = gateway.redirect_slashes(app.routes, prefix)
    # Ours handles every error, so the five middlewares of FastAPI would only slow each call.
    wrapped: ASGIApp = Middleware(app.router, service)
    if settings.origins:
        wrapped = _Cors(wrapped, settings.origins)
    # With a prefix such as /v1, a path that starts with it may have been stripped already.
    if prefix and not any(route.path.split("/")[1] == prefix.split("/")[1] for route in routes):
        wrapped = gateway.OptionalPrefix(wrapped, prefix)
    if settings.gateways:
        wrapped = gateway.ForwardedHeaders(wrapped, settings.gateways)
    return wrapped
