"""The metrics, log line and spans of each request that has ended."""

import asyncio
import logging
import os
import re
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from starlette.types import Scope

from ...logs import log_requests
from ...settings import Settings
from .metrics import Metrics
from .record import RequestRecord

if TYPE_CHECKING:
    from .spans import Spans

# A valid header of W3C Trace Context. The group is the trace's id.
_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}"
)

logger = logging.getLogger("gradwire")


def _open_spans() -> "Spans | None":
    """None unless OpenTelemetry's variables say where to send spans."""
    endpoints = "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"
    names = os.getenv("OTEL_TRACES_EXPORTER") or ("otlp" if any(map(os.getenv, endpoints)) else "")
    exporters = {name.strip() for name in names.lower().split(",")} - {"", "none"}
    if not exporters or os.getenv("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return None
    try:
        from .spans import Spans

        return Spans(exporters)
    except (ImportError, ValueError) as error:  # platforms set these variables for every process
        logger.warning("not tracing: %s. Check OTEL_*, and install gradwire's otel extra", error)
        return None


class Reports:
    """They wait for the event loop's next turn, so that the replies of this one go out first."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        self.spans = _open_spans()
        self._behind_gateway = bool(settings.gateways)
        self._pending: list[tuple[str, float, dict[str, Any]]] = []

    def add(self, scope: Scope, headers: Mapping[str, str], record: RequestRecord) -> None:
        seconds = time.perf_counter() - record.started
        fields = {
            "request_id": record.id,
            "method": scope["method"],
            "path": scope["path"][:200],
            "status": record.status,
            "code": record.error_code,
            "ms": round(seconds * 1e3, 2),
            "received": record.received,
            "sent": record.sent,
        }
        if record.caller:
            fields["caller"] = record.caller
        if self._behind_gateway and scope.get("client"):
            fields["client"] = scope["client"][0]
        if self.spans and scope["path"] != "/metrics":
            fields["trace_id"] = self.spans.add(
                scope, headers, record, record.started + seconds, fields
            )
        elif "traceparent" in headers and (trace := _TRACEPARENT.match(headers["traceparent"])):
            fields["trace_id"] = trace[1]
        if not self._pending:
            asyncio.get_running_loop().call_soon(self._flush)
        self._pending.append((record.op, seconds, fields))

    def _flush(self) -> None:
        ended, self._pending = self._pending, []
        for op, seconds, fields in ended:
            self._metrics.count(op, seconds, fields)
        log_requests(self._settings, (fields for _, _, fields in ended))
