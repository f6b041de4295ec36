"""The connection that the commands share."""

import argparse

from .._client.sync_client import Client


def parser(command: str, description: str, epilog: str | None = None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(
        f"gradwire {command}", description=description, epilog=epilog, allow_abbrev=False
    )
    arguments.add_argument("--url", help="the server (default: GRADWIRE_URL or 127.0.0.1:8000)")
    return arguments


def connect(options: argparse.Namespace) -> Client:
    return Client(options.url)
