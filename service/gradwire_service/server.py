"""`gradwire serve`: the process around the app."""

import gc
import logging
import signal
import socket
import ssl
import sys
import threading
from collections.abc import Sequence

import uvicorn
from pydantic import ValidationError

from . import logs
from .api.app import create_app
from .api.protocol import Protocol
from .api.service import Service
from .backends.cuda.driver import NoDevice
from .settings import Settings

# Longer than clients and gateways keep an idle connection, so that it is they who close it.
_KEEP_ALIVE_SECONDS = 75
_FLUSH_SECONDS = 5

logger = logging.getLogger("gradwire")


class _Server(uvicorn.Server):
    """Goes on listening while calls drain, so that probes can see that it is not ready."""

    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service = service
        self._signalled = False

    def handle_exit(self, sig: int, frame: object) -> None:
        self.should_exit |= self._signalled and sig == signal.SIGINT
        self._signalled = True
        self._service.stop()

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._service.has_stopped

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Left to uvicorn, these would get a 500, which callers do not retry.
        if self._service.in_flight:
            logger.warning("stopping with %d calls unfinished", self._service.in_flight)
            for connection in list(self.server_state.connections):
                if isinstance(connection, Protocol):
                    connection.cut_call()
        await super().shutdown(sockets)


def _read_settings(arguments: list[str]) -> Settings:
    try:
        return Settings(_cli_parse_args=arguments)  # type: ignore[call-arg]
    except ValidationError as invalid:
        problems = []
        for error in invalid.errors():
            name = str(error["loc"][0]).replace("-", "_")
            flag, variable = name.replace("_", "-"), name.upper()
            problems.append(f"--{flag} (GRADWIRE_{variable}) is {error['input']!r}: {error['msg']}")
        sys.exit("gradwire serve: " + "; ".join(problems))


def _listen(settings: Settings) -> tuple[socket.socket, str]:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        place = f"{settings.host} port {settings.port}"
        sys.exit(
            f"gradwire serve: cannot listen on {place}: {error.strerror}. See --host and --port"
        )
    host = f"[{settings.host}]" if family == socket.AF_INET6 else settings.host
    scheme = "https" if settings.ssl_certfile else "http"
    return listener, f"{scheme}://{host}:{listener.getsockname()[1]}"


def _stop_with_parent() -> None:
    sys.stdin.read()
    signal.raise_signal(signal.SIGTERM)


def main(arguments: Sequence[str]) -> int:
    # `gradwire.local()` passes --attached, reads the URL, and holds standard input open.
    attached = "--attached" in arguments
    settings = _read_settings([each for each in arguments if each != "--attached"])
    logs.configure(settings)
    if settings.ssl_keyfile and not settings.ssl_certfile:
        sys.exit("gradwire serve: --ssl-keyfile needs --ssl-certfile")
    if settings.leaves_open(settings.host):
        sys.exit(
            f"gradwire serve: anyone who can reach {settings.host} could call this server. "
            "Set GRADWIRE_API_KEYS, or pass --no-auth if that is what you want"
        )
    listener, url = _listen(settings)
    # Freeing one large block raises glibc's thresholds. Otherwise it returns each chunk of a
    # request to the system, and the next chunk pays for fresh pages.
    bytes(4 << 20)

    try:
        service = Service(settings)
    except NoDevice as cause:
        sys.exit(f"gradwire serve: cannot use {settings.device}: {cause}")
    config = uvicorn.Config(
        create_app(service),
        loop="uvloop",
        http=Protocol,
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
    try:
        config.load()
    except ssl.SSLError as error:
        sys.exit(f"gradwire serve: --ssl-certfile and --ssl-keyfile are not a PEM pair: {error}")
    gc.freeze()  # a full collection would search all of Numba's objects, and stall calls meanwhile
    logger.info("listening on %s", url)
    if attached:
        print(url, flush=True)
        threading.Thread(target=_stop_with_parent, daemon=True).start()
    _Server(config, service).run([listener])
    return int(service.failure is not None)
