"""The metrics and log line of each request that has ended."""

import asyncio
import time
from typing import Any

from starlette.types import Scope

from ..logs import RequestLog
from .service import Service
from .visit import Visit


class Reports:
    """They wait for the event loop's next turn, so that the replies of this one go out first."""

    def __init__(self, service: Service) -> None:
        self._metrics, self._log = service.metrics, RequestLog(service.settings)
        self._pending: list[tuple[str, float, dict[str, Any]]] = []

    def add(self, scope: Scope, visit: Visit) -> None:
        seconds = time.perf_counter() - visit.started
        fields = {
            "request_id": visit.id,
            "method": scope["method"],
            "path": scope["path"][:200],
            "status": visit.status,
            "code": visit.error_code,
            "ms": round(seconds * 1e3, 2),
            "received": visit.received,
            "sent": visit.sent,
        }
        if not self._pending:
            asyncio.get_running_loop().call_soon(self._flush)
        self._pending.append((visit.op, seconds, fields))

    def _flush(self) -> None:
        ended, self._pending = self._pending, []
        received = sent = 0
        for op, seconds, fields in ended:
            self._metrics.count_call(op, fields["code"], seconds)
            received, sent = received + fields["received"], sent + fields["sent"]
        self._metrics.count_bytes(received, sent)
        self._log.write(fields for _, _, fields in ended)
