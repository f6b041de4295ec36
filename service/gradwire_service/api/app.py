"""The ASGI app."""

import asyncio
import functools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from . import docs, inference, openapi
from .middleware import Middleware
from .routes import ROUTES
from .service import Service


class _Cors(CORSMiddleware):
    """Answers listed origins' preflights, and leaves the others for the middleware to refuse."""

    def __init__(self, app: ASGIApp, origins: list[str]) -> None:
        exposed = ["Retry-After", "Server-Timing", "X-Replica", "X-Request-Id"]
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

    routes: list[BaseRoute] = [*ROUTES, *inference.ROUTES, *docs.ROUTES]
    app = FastAPI(title="gradwire", routes=routes, lifespan=lifespan, docs_url=None, redoc_url=None)
    app.openapi = functools.cache(openapi.document)  # type: ignore[method-assign]
    # Ours handles every error, so the five middlewares of FastAPI would only slow each call.
    middleware, origins = Middleware(app.router, service), service.settings.origins
    return _Cors(middleware, origins) if origins else middleware
