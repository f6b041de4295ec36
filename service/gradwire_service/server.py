"""`gradwire serve`: the process around the app."""

import asyncio
import logging
import signal
import socket
import sys
import threading
from collections.abc import Sequence

import uvicorn
from pydantic import ValidationError

from .api.app import create_app
from .api.protocol import Protocol
from .api.service import Service
from .backends.cuda.driver import NoDevice
from .settings import Settings

# Longer than clients and gateways keep an idle connection, so that it is they who close it.
_KEEP_ALIVE_SECONDS = 75
# After a failure, how long probes and callers are still told of it.
_LAST_WORDS_SECONDS = 2

logger = logging.getLogger("gradwire")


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
    return listener, f"http://{host}:{listener.getsockname()[1]}"


def _stop_with_parent() -> None:
    sys.stdin.read()
    signal.raise_signal(signal.SIGTERM)


def main(arguments: Sequence[str]) -> int:
    # `gradwire.local()` passes --attached, reads the URL, and holds standard input open.
    attached = "--attached" in arguments
    settings = _read_settings([each for each in arguments if each != "--attached"])
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logger.setLevel(settings.log_level.upper())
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
    )
    logger.info("listening on %s", url)
    if attached:
        print(url, flush=True)
        threading.Thread(target=_stop_with_parent, daemon=True).start()
    server = uvicorn.Server(config)
    service.on_failure = lambda: asyncio.get_running_loop().call_later(
        _LAST_WORDS_SECONDS, setattr, server, "should_exit", True
    )
    server.run([listener])
    return int(service.failure is not None)
