"""`gradwire serve`: the process around the app."""

import gc
import logging
import os
import signal
import socket
import ssl
import sys
import threading
from collections.abc import Sequence

from . import heap, logs
from .api.access.keys import BadKeysFile
from .api.app import create_app
from .api.service import Service
from .api.transport.connections import raise_file_limit
from .api.transport.http_server import HttpServer
from .backends.cuda.driver import NoDevice
from .command_line import read_settings
from .runtime.own_ops import BadOps
from .settings import Settings

# At Python's 700, a crowd of connections or a long graph is searched for cycles again and again.
_OBJECTS_PER_COLLECTION = 20_000
# A private server does not inherit these from a machine that is set up for a shared one.
_SHARED_SERVER_VARIABLES = "GRADWIRE_API_KEYS_FILE", "GRADWIRE_DRAIN_SECONDS", "GRADWIRE_ROOT_PATH"

logger = logging.getLogger("gradwire")


def _listen(settings: Settings) -> tuple[socket.socket, str]:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    both = family == socket.AF_INET6 and socket.has_dualstack_ipv6()  # so "::" takes IPv4 too
    address = settings.host, settings.port
    try:
        listener = socket.create_server(address, family=family, backlog=4096, dualstack_ipv6=both)
    except OSError as error:
        place = f"{settings.host} port {settings.port}"
        sys.exit(
            f"gradwire serve: cannot listen on {place}: {error.strerror}. See --host and --port"
        )
    host = f"[{settings.host}]" if family == socket.AF_INET6 else settings.host
    scheme = "https" if settings.ssl_certfile else "http"
    return listener, f"{scheme}://{host}:{listener.getsockname()[1]}"


def _announce(service: Service, url: str, pipe: int) -> None:
    service.health.takes_calls.wait()
    os.write(pipe, f"{url}\n".encode())


def _stop_with_parent() -> None:
    sys.stdin.read()
    signal.raise_signal(signal.SIGTERM)


def main(arguments: Sequence[str]) -> int:
    # `gradwire.local()` passes --attached, reads the URL, and holds standard input open.
    attached = "--attached" in arguments
    if attached:  # what an operator's op prints goes to the log, and not before the URL
        pipe = os.dup(sys.stdout.fileno())
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        for name in _SHARED_SERVER_VARIABLES:
            os.environ.pop(name, None)
    settings = read_settings([each for each in arguments if each != "--attached"])
    logs.configure(settings)
    if settings.ssl_keyfile and not settings.ssl_certfile:
        sys.exit("gradwire serve: --ssl-keyfile needs --ssl-certfile")
    if settings.leaves_open(settings.host):
        sys.exit(
            f"gradwire serve: anyone who can reach {settings.host} could call this server. "
            "Set GRADWIRE_API_KEYS or --api-keys-file, or pass --no-auth if that is what you want"
        )
    raise_file_limit()
    listener, url = _listen(settings)
    heap.fix_thresholds()

    # A full collection would search all that has been imported, and stall calls meanwhile. This
    # comes before the operator's ops, which must be collected when they are replaced.
    gc.freeze()
    if settings.op_sources:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        service = Service(settings, is_private=attached)
    except NoDevice as cause:
        sys.exit(f"gradwire serve: cannot use {settings.device}: {cause}")
    except BadKeysFile as cause:
        sys.exit(f"gradwire serve: cannot use the keys in {settings.api_keys_file}: {cause}")
    except BadOps as cause:
        sys.exit(f"gradwire serve: {cause}")
    try:
        server = HttpServer(
            create_app(service), settings, service.health, listener, service.hand_over
        )
    except ssl.SSLError as error:
        sys.exit(f"gradwire serve: --ssl-certfile and --ssl-keyfile are not a PEM pair: {error}")
    if settings.op_sources:
        signal.signal(signal.SIGHUP, lambda *_: service.own_ops.ask_for_reload())
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    logger.info("listening on %s", url)
    if attached:
        threading.Thread(target=_announce, args=(service, url, pipe), daemon=True).start()
        threading.Thread(target=_stop_with_parent, daemon=True).start()
    server.run()
    return int(service.health.failure is not None)
