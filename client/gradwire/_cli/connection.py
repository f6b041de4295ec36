"""The connection that the commands share."""

import argparse
from collections.abc import Callable
from typing import Any

from .._client.sync_client import Client

_URL_HELP = "the server (default: GRADWIRE_URL or 127.0.0.1:8000)"


def parser(command: str, description: str, epilog: str | None = None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(
        f"gradwire {command}", description=description, epilog=epilog, allow_abbrev=False
    )
    arguments.add_argument("--url", help=_URL_HELP)
    return arguments


def add_action(
    actions: Any, name: str, action: Callable[..., None], summary: str
) -> argparse.ArgumentParser:
    """Add one of a command's actions to its subparsers. --url may come before it or after."""
    added: argparse.ArgumentParser = actions.add_parser(
        name, help=summary, description=summary, allow_abbrev=False
    )
    added.add_argument("--url", default=argparse.SUPPRESS, help=_URL_HELP)
    added.set_defaults(action=action)
    return added


def connect(options: argparse.Namespace) -> Client:
    return Client(options.url)
