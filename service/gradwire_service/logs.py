"""Logs as one JSON object a line, or as text for a terminal."""

import atexit
import functools
import json
import logging
import os
import select
import sys
import threading
import time
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from prometheus_client import Counter

from .settings import Settings

_MAX_PENDING_BYTES = 1 << 20
_FLUSH_SECONDS = 2
_BATCH_SECONDS = 0.02  # each time that the writer wakes, it takes the GIL from the event loop

DROPPED_LINES = Counter(
    "gradwire_dropped_log_lines", "Lines that standard error did not take.", registry=None
)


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


class _Writer:
    """Writes to standard error from a thread, so that a reader who stops holds nothing up.

    Lines past _MAX_PENDING_BYTES are dropped, and so are those whose write fails. Once writing
    works again, a line says how many they were.
    """

    def __init__(self, log_format: str) -> None:
        # Not through sys.stderr, whose lock a blocked write would hold at exit.
        self._fd = sys.__stderr__.fileno() if sys.__stderr__ else os.open(os.devnull, os.O_WRONLY)
        self.as_text = log_format == "text" or (log_format == "auto" and os.isatty(self._fd))
        self._changed = threading.Condition()
        self._pending = bytearray()
        self._writing = False
        self._unreported = 0
        threading.Thread(target=self._run, name="gradwire-log", daemon=True).start()
        atexit.register(self._wait_until_written)

    def write(self, text: str) -> None:
        data = text.encode(errors="backslashreplace")
        with self._changed:
            if len(self._pending) < _MAX_PENDING_BYTES:
                self._pending += data
                self._changed.notify_all()
            else:
                self._drop(data)

    def _drop(self, data: bytes) -> None:
        lines = data.count(b"\n")
        DROPPED_LINES.inc(lines)
        with self._changed:
            self._unreported += lines

    def _send(self, data: bytes) -> bytes:
        """Gives the part that could not be written."""
        while data:
            try:
                data = data[os.write(self._fd, data) :]
            except BlockingIOError:  # whoever shares the file has made it non-blocking
                select.select([], [self._fd], [])
            except OSError:  # the reader has gone, or the disk is full
                break
        return data

    def _run(self) -> None:
        while True:
            with self._changed:
                self._writing = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._pending)
                data, self._pending = self._pending, bytearray()
                self._writing, dropped = True, self._unreported
            if rest := self._send(bytes(data)):
                self._drop(rest)
            elif dropped:
                head = _head(time.time(), "warning", "standard error did not take some lines")
                if not self._send(f"{_line(self.as_text, head, {'dropped': dropped})}\n".encode()):
                    with self._changed:
                        self._unreported -= dropped
            time.sleep(_BATCH_SECONDS)

    def _wait_until_written(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not (self._pending or self._writing), _FLUSH_SECONDS)


_writer = functools.cache(_Writer)


def log_requests(settings: Settings, requests: Iterable[Mapping[str, Any]]) -> None:
    """The line for each request. Through `logging`, it would be a tenth of a small call."""
    if settings.log_level in ("debug", "info"):
        writer, head = _writer(settings.log_format), _head(time.time(), "info", "request")
        lines = [_line(writer.as_text, head, fields) for fields in requests]
        writer.write("\n".join(lines) + "\n")


def configure(settings: Settings) -> None:
    writer = _writer(settings.log_format)
    handler = logging.StreamHandler(writer)
    handler.setFormatter(_Formatter(writer.as_text))
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("gradwire").setLevel(settings.log_level.upper())
