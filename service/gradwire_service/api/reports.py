"""The metrics and log line of each request that has ended."""

import asyncio
import time
from typing import Any

from starlette.types import Scope

from ..logs import RequestLog
from .context import RequestContext
from .service import Service


class Reports:
    """They wait for the event loop's next turn, so that the replies of this one go out first."""

    def __init__(self, service: Service) -> None:
        self._metrics, self._log = service.metrics, RequestLog(service.settings)
        self._behind_gateway = bool(service.settings.gateways)
        self._pending: list[tuple[str, float, dict[str, Any]]] = []

    def add(self, scope: Scope, context: RequestContext) -> None:
        seconds = time.perf_counter() - context.started
        fields = {
            "request_id": context.id,
            "method": scope["method"],
            "path": scope["path"][:200],
            "status": context.status,
            "code": context.error_code,
            "ms": round(seconds * 1e3, 2),
            "received": context.received,
            "sent": context.sent,
        }
        if context.caller:
            fields["caller"] = context.caller
        if self._behind_gateway and scope.get("client"):
            fields["client"] = scope["client"][0]
        if not self._pending:
            asyncio.get_running_loop().call_soon(self._flush)
        self._pending.append((context.op, seconds, fields))

    def _flush(self) -> None:
        ended, self._pending = self._pending, []
        received = sent = 0
        for op, seconds, fields in ended:
            self._metrics.count_call(op, fields["code"], seconds)
            received, sent = received + fields["received"], sent + fields["sent"]
        self._metrics.count_bytes(received, sent)
        self._log.write(fields for _, _, fields in ended)
