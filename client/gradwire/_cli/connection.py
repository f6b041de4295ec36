"""The connection that the commands share, with progress bars on long transfers."""

import argparse
from collections.abc import Iterator
from typing import Any

import httpx
from tqdm import tqdm

from .._client.sync_client import Client


def parser(command: str, description: str, epilog: str | None = None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(
        f"gradwire {command}", description=description, epilog=epilog, allow_abbrev=False
    )
    arguments.add_argument("--url", help="the server (default: GRADWIRE_URL or 127.0.0.1:8000)")
    return arguments


class _Progress(httpx.SyncByteStream):
    def __init__(self, stream: Any, label: str, total: int) -> None:
        self._stream, self._label, self._total = stream, label, total

    def __iter__(self) -> Iterator[bytes]:
        # Shown only on a terminal, and only once the transfer has taken half a second.
        style: dict[str, Any] = {"unit": "B", "unit_scale": True, "delay": 0.5, "disable": None}
        with tqdm(desc=self._label, total=self._total, leave=False, **style) as bar:
            for chunk in self._stream:
                yield chunk
                bar.update(len(chunk))

    def close(self) -> None:
        self._stream.close()


def _show_progress(message: httpx.Request | httpx.Response) -> None:
    message.extensions.pop("direct", None)  # read through the stream, where the bar can count
    label = "sending" if isinstance(message, httpx.Request) else "receiving"
    message.stream = _Progress(message.stream, label, int(message.headers.get("content-length", 0)))


def connect(options: argparse.Namespace) -> Client:
    client = Client(options.url)
    client._http.event_hooks = {"request": [_show_progress], "response": [_show_progress]}
    return client
