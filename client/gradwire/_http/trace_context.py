"""The headers that pass the program's OpenTelemetry trace on to the server."""

import functools
import sys
from importlib import import_module

_module = functools.cache(import_module)


def trace_headers() -> dict[str, str]:
    """A program that has not imported OpenTelemetry has no trace, so it is not imported here."""
    if not (
        "opentelemetry.context" in sys.modules and _module("opentelemetry.context").get_current()
    ):
        return {}
    headers: dict[str, str] = {}
    _module("opentelemetry.propagate").inject(headers)
    return {name.lower(): value for name, value in headers.items()}
