"""uvicorn's server, extended to accept through `Connections` and to drain before it stops."""

import asyncio
import logging
import signal
import socket
from collections.abc import Awaitable, Callable

import uvicorn
from starlette.types import ASGIApp

from ...settings import Settings
from ..health import Health
from .connections import Connections
from .protocol import HttpProtocol

# Longer than clients and gateways keep an idle connection, so that it is they who close it.
_KEEP_ALIVE_SECONDS = 75
_FLUSH_SECONDS = 5

logger = logging.getLogger("gradwire")


class HttpServer(uvicorn.Server):
    """Goes on listening while calls drain, so that probes can see that it is not ready."""

    connections: Connections

    def __init__(
        self,
        app: ASGIApp,
        settings: Settings,
        health: Health,
        listener: socket.socket,
        before_stopping: Callable[[], Awaitable[None]],
    ) -> None:
        """Raises SSLError if the certificate and its key cannot be used."""
        config = uvicorn.Config(
            app,
            loop="uvloop",
            http="httptools",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_FLUSH_SECONDS,
            ssl_certfile=settings.ssl_certfile,
            ssl_keyfile=settings.ssl_keyfile,
        )
        config.load()
        super().__init__(config)
        self._health, self._listener = health, listener
        self._signalled, self._before_stopping = False, before_stopping

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self.connections = Connections(
            self._listener, self.config.ssl, lambda: HttpProtocol(self, self.connections)
        )

    def handle_exit(self, sig: int, frame: object) -> None:
        self.should_exit |= self._signalled and sig == signal.SIGINT
        self._signalled = True
        stopping = self._stop(drain=sig == signal.SIGTERM)
        self._stopping = asyncio.run_coroutine_threadsafe(stopping, asyncio.get_running_loop())

    async def _stop(self, drain: bool) -> None:
        await self._before_stopping()
        self._health.stop(drain)

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._health.has_stopped

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.connections.stop_accepting()
        # Left to uvicorn, these would get a 500, which callers do not retry.
        if self._health.in_flight:
            logger.warning("stopping with %d calls unfinished", self._health.in_flight)
            for connection in list(self.server_state.connections):
                if isinstance(connection, HttpProtocol):
                    connection.cut_call()
        await super().shutdown(sockets)
