"""The ASGI app."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from starlette.types import ASGIApp

from .access.checks import with_cors
from .middleware import Middleware
from .routes import ROUTES
from .routing import for_router, no_route
from .service import Service
from .transport import gateway
from .upkeep import upkeep


def create_app(service: Service) -> ASGIApp:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        background = asyncio.create_task(upkeep(service))
        yield
        background.cancel()
        await service.hand_over()
        service.engine.close()
        service.folder.close()

    routes = for_router(ROUTES)
    app = FastAPI(routes=[*routes], lifespan=lifespan, openapi_url=None)
    settings, prefix = service.settings, service.settings.root_path
    app.router.redirect_slashes, app.router.default = False, no_route
    # Ours handles every error, so the five middlewares of FastAPI would only slow each call.
    wrapped: ASGIApp = Middleware(app.router, service)
    if settings.origins:
        wrapped = with_cors(wrapped, settings.origins)
    # With a prefix such as /v1, a path that starts with it may have been stripped already.
    if prefix and not any(route.path.split("/")[1] == prefix.split("/")[1] for route in routes):
        wrapped = gateway.OptionalPrefix(wrapped, prefix)
    if settings.gateways:
        wrapped = gateway.ForwardedHeaders(wrapped, settings.gateways)
    return wrapped
