"""The connection that the commands share, with progress bars on long transfers."""

import argparse
from typing import Any

from tqdm import tqdm

from .._client.sync_client import Client


def parser(command: str, description: str, epilog: str | None = None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(
        f"gradwire {command}", description=description, epilog=epilog, allow_abbrev=False
    )
    arguments.add_argument("--url", help="the server (default: GRADWIRE_URL or 127.0.0.1:8000)")
    return arguments


class _Bars:
    """One for each body, on a terminal, once its transfer has taken half a second."""

    def __init__(self) -> None:
        self._bar: Any = None

    def __call__(self, label: str, size: int, total: int) -> None:
        if self._bar is None or self._bar.disable or self._bar.desc != label:
            style: dict[str, Any] = {"unit": "B", "unit_scale": True, "delay": 0.5, "disable": None}
            self._bar = tqdm(desc=label, total=total, leave=False, **style)
        self._bar.update(size)
        if self._bar.n >= total:
            self._bar.close()
            self._bar = None


def connect(options: argparse.Namespace) -> Client:
    client = Client(options.url)
    client._sender.progress = _Bars()
    return client
