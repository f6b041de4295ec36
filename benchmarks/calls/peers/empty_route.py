"""A route that does nothing, on one of two stacks. Takes its port, and the stack's name.

`fastapi`, the default, is a plain FastAPI app on uvicorn, as a user would write one. `gradwire` is
gradwire's own protocol and bare router, without FastAPI's middlewares or its handling of
parameters and replies. Neither writes a log.
"""

import asyncio
import socket
import sys

import uvicorn
from fastapi import FastAPI
from starlette.responses import Response
from starlette.routing import Route

HOST = "127.0.0.1"


def on_fastapi(port):
    app = FastAPI(openapi_url=None)

    @app.post("/")
    async def nothing():
        pass

    uvicorn.run(
        app,
        host=HOST,
        port=port,
        loop="uvloop",
        http="httptools",
        ws="none",
        access_log=False,
        server_header=False,
        proxy_headers=False,
    )


def on_gradwire(port):
    # Imported here, so that the other stack does not carry them.
    from gradwire_service.api.health import Health
    from gradwire_service.api.transport.http_server import HttpServer
    from gradwire_service.settings import Settings

    app = FastAPI(routes=[Route("/", Response(), methods=["POST"])], openapi_url=None)
    settings, listener = Settings(), socket.create_server((HOST, port))
    HttpServer(app.router, settings, Health(settings), listener, lambda: asyncio.sleep(0)).run()


if __name__ == "__main__":
    port, stack = [*sys.argv[1:], "fastapi"][:2]
    {"fastapi": on_fastapi, "gradwire": on_gradwire}[stack](int(port))
