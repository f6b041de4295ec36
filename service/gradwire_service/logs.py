"""Logs as one JSON object a line, or as text for a terminal."""

import json
import logging
import sys
from datetime import UTC, datetime

from .settings import Settings


class _Formatter(logging.Formatter):
    """A record's own fields are passed as `extra={"fields": {...}}`."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        head = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
        fields = getattr(record, "fields", {})
        trace = {"exception": self.formatException(record.exc_info)} if record.exc_info else {}
        if self._as_json:
            return json.dumps(head | fields | trace)
        pairs = (f"{name}={json.dumps(value)}" for name, value in fields.items())
        return "\n".join([" ".join([*head.values(), *pairs]), *trace.values()])


def configure(settings: Settings) -> None:
    handler = logging.StreamHandler()
    text = settings.log_format == "text" or (settings.log_format == "auto" and sys.stderr.isatty())
    handler.setFormatter(_Formatter(as_json=not text))
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("gradwire").setLevel(settings.log_level.upper())
