"""The `gradwire` command."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib.util import find_spec

from .. import __version__
from .._client.local_server import NO_SERVER_ON_WINDOWS
from .._core.errors import GradwireError
from . import call, catalogue, check, credentials, data, usage
from .terminal import printable

_SERVER_PACKAGES = (
    "cachetools",
    "fastapi",
    "fastapi_offline",
    "httptools",
    "llvmlite",
    "platformdirs",
    "prometheus_client",
    "pydantic_settings",
    "uvicorn",
    "uvloop",
)


def _serve(arguments: Sequence[str]) -> int:
    if sys.platform == "win32":
        sys.exit(NO_SERVER_ON_WINDOWS)
    missing = [name for name in _SERVER_PACKAGES if find_spec(name) is None]
    if missing:
        sys.exit(
            f"gradwire serve needs the server extra (missing: {', '.join(missing)}). Install "
            "gradwire[server] from where you got gradwire; in a clone: pip install '.[server]'"
        )
    from gradwire_service.server import main

    return main(arguments)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # formulas have symbols that cp1252 lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser("gradwire", description="Tensor ops and gradients over HTTP.")
    parser.add_argument("--version", action="version", version=f"gradwire {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    # Each command parses its own flags, which may come from the settings or the catalogue.
    handlers = {
        "serve": (_serve, "run a server"),
        "init": (credentials.main, "write API keys and a certificate for a shared server"),
        "ops": (catalogue.main, "list a server's ops, or describe one"),
        "call": (call.main, "apply an op to tensors in files"),
        "data": (data.main, "list, upload, download and remove saved data"),
        "usage": (usage.main, "show who uses a server, stop a call, or free a caller's tensors"),
        "check": (check.main, "check a server's results against known answers"),
    }
    for name, (_, summary) in handlers.items():
        commands.add_parser(name, help=summary, add_help=False)
    arguments = sys.argv[1:] if argv is None else argv
    command = parser.parse_args(arguments[:1]).command
    try:
        return handlers[command][0](arguments[1:])
    except (GradwireError, OSError) as error:
        print(f"gradwire: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
