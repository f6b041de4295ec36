"""The phases of a request, and the trace that it belongs to. Nothing here imports OpenTelemetry."""

import enum
import re

_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}"
)


class Phase(enum.Enum):
    """Each lasts until the next one starts."""

    QUEUE = enum.auto()
    RECEIVE = enum.auto()
    PARSE = enum.auto()
    COMPILE = enum.auto()
    COMPUTE = enum.auto()
    ENCODE = enum.auto()
    TRANSMIT = enum.auto()


def trace_id_of(traceparent: str) -> str | None:
    """From a W3C Trace Context header. None if that is not valid."""
    match = _TRACEPARENT.match(traceparent)
    return match[1] if match else None
