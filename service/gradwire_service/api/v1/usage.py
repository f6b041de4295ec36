"""Who uses what, and the stopping of a call."""

import time
from collections import defaultdict
from typing import Any

from starlette.responses import Response

from gradwire._core import NotFoundError, brief

from ..access.keys_file import ADMIN
from ..handling.context import RequestContext
from ..service import Service
from . import requests
from .replies import reply


def _is_running(call: RequestContext) -> bool:
    return call.record.op != "none" and not call.record.status


def usage_of(service: Service, caller: str | None = None) -> list[dict[str, Any]]:
    """That of one caller, or of all that have a key or have used anything."""
    kept, saved, seconds = service.store.sizes, service.saved.sizes, service.engine.turns.seconds()
    running, now = defaultdict(list), time.perf_counter()
    for id, call in service.requests.items():
        if _is_running(call):
            about = {"request_id": id, "op": call.record.op, "seconds": now - call.record.started}
            running[call.owner].append(about)
    everyone = {*service.api_keys.names, *+kept, *+saved, *seconds, *running}
    return [
        {
            "name": name,
            "kept_bytes": kept[name],
            "saved_bytes": saved[name],
            "compute_seconds": seconds.get(name, 0.0),
            "running": running[name],
        }
        for name in ([caller] if caller else sorted(everyone))
    ]


async def usage(context: RequestContext) -> Response:
    requests.read_query(context)
    await context.service.saved.refresh()
    caller = None if context.role == ADMIN else context.owner
    return await reply(context, {"callers": usage_of(context.service, caller)})


async def stop_call(context: RequestContext) -> Response:
    call = context.service.requests.get(id := context.request.path_params["request_id"])
    if not (call and _is_running(call) and (call.owner == context.owner or context.role == ADMIN)):
        raise NotFoundError(f"no call that this key may stop is running as {brief(id)}")
    if not call.stopped.done():
        call.stopped.set_result(None)
    return Response(status_code=204)
