"""Logs as one JSON object a line, or as text for a terminal."""

import json
import logging
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from .settings import Settings


def _is_text(settings: Settings) -> bool:
    return settings.log_format == "text" or (settings.log_format == "auto" and sys.stderr.isatty())


def _head(created: float, level: str, message: str) -> dict[str, str]:
    when = datetime.fromtimestamp(created, UTC).isoformat(timespec="milliseconds")
    return {"time": when, "level": level, "message": message}


def _line(
    as_text: bool, head: Mapping[str, str], fields: Mapping[str, Any], trace: str = ""
) -> str:
    if not as_text:
        return json.dumps({**head, **fields, "exception": trace} if trace else {**head, **fields})
    pairs = (f"{name}={json.dumps(value)}" for name, value in fields.items())
    return " ".join([*head.values(), *pairs]) + (trace and f"\n{trace}")


class _Formatter(logging.Formatter):
    """A record's own fields are passed as `extra={"fields": {...}}`."""

    def __init__(self, as_text: bool) -> None:
        super().__init__()
        self._as_text = as_text

    def format(self, record: logging.LogRecord) -> str:
        head = _head(record.created, record.levelname.lower(), record.getMessage())
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        return _line(self._as_text, head, getattr(record, "fields", {}), trace)


class RequestLog:
    """The line for each request. Through `logging`, it would be a tenth of a small call."""

    def __init__(self, settings: Settings) -> None:
        self._as_text, self._enabled = _is_text(settings), settings.log_level in ("debug", "info")

    def write(self, requests: Iterable[Mapping[str, Any]]) -> None:
        if self._enabled:
            head = _head(time.time(), "info", "request")
            lines = [_line(self._as_text, head, fields) for fields in requests]
            with suppress(OSError):  # a full disk must not stop calls
                sys.stderr.write("\n".join(lines) + "\n")


def configure(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(_is_text(settings)))
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("gradwire").setLevel(settings.log_level.upper())
