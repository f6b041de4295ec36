"""A private server that runs for the length of a `with` block."""

import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from .._core.errors import UnavailableError
from .sync_client import Client

_STOP_SECONDS = 15
NO_SERVER_ON_WINDOWS = (
    "gradwire's server does not run on Windows. Run `gradwire serve` in WSL or on another "
    "machine, and call it with gradwire.Client(url)"
)


def _stop(server: subprocess.Popen[str]) -> None:
    server.terminate()
    try:
        server.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        server.kill()


@contextmanager
def local(**settings: object) -> Iterator[Client]:
    """Start a server on loopback, give a client for it, and stop it after.

    It needs the `server` extra. Keywords are `gradwire serve`'s settings, such as `threads=2`
    or `ops="my_ops.py"`.
    Kernels are compiled when first used and cached on disk, so a first call can take seconds.
    """
    if sys.platform == "win32":
        raise UnavailableError(NO_SERVER_ON_WINDOWS)
    settings = {
        "warm_up": False,
        "log_level": "warning",
        **settings,
        "host": "127.0.0.1",
        "port": 0,
    }
    command = [sys.executable, "-P", "-m", "gradwire", "serve", "--attached"]
    for name, value in settings.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            command.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            items = value if isinstance(value, list | tuple) else [value]
            command.append(f"--{flag}={','.join(map(str, items))}")
    key = secrets.token_urlsafe()  # other users of this machine can reach loopback too
    environment = {
        **os.environ,
        "GRADWIRE_API_KEYS": key,
        "GRADWIRE_SSL_CERTFILE": "",
        "GRADWIRE_SSL_KEYFILE": "",
    }
    pipe, parent_pid = subprocess.PIPE, os.getpid()
    with (
        tempfile.TemporaryFile("w+") as log,
        # A separate session keeps a Ctrl-C in a notebook or shell from reaching the server.
        subprocess.Popen(
            command,
            env=environment,
            stdin=pipe,
            stdout=pipe,
            stderr=log,
            text=True,
            start_new_session=True,
        ) as server,
    ):
        try:
            url = server.stdout.readline().strip() if server.stdout else ""
            if not url:
                server.wait()
                log.seek(0)
                raise UnavailableError(f"the local server did not start: {log.read().strip()}")
            with Client(url, api_key=key) as client:
                yield client
        finally:
            if os.getpid() == parent_pid:  # a forked child may leave the block too
                _stop(server)
