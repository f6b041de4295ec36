"""The ASGI app."""

import asyncio
import functools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from . import openapi, problems
from .identity import Identify
from .routes import ROUTES
from .service import Service


def create_app(service: Service) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        warming = asyncio.create_task(service.warm_up())
        yield
        warming.cancel()
        service.engine.close()

    app = FastAPI(title="gradwire", routes=list(ROUTES), lifespan=lifespan, redoc_url=None)
    app.state.service = service
    app.openapi = functools.cache(openapi.document)  # type: ignore[method-assign]
    app.add_middleware(Identify)
    problems.install(app)
    return app
