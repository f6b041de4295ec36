"""The routes that describe the server: catalogue, info, metrics and probes."""

from prometheus_client.exposition import choose_encoder
from starlette.responses import JSONResponse, Response

from gradwire import __version__
from gradwire._core import FORWARD_OPS, find_op

from ..handling.context import RequestContext
from . import catalogue
from .replies import DocumentReply


async def list_ops(context: RequestContext) -> Response:
    return DocumentReply(context, {"ops": [catalogue.entry(op) for op in FORWARD_OPS]})


async def describe_op(context: RequestContext) -> Response:
    return DocumentReply(context, catalogue.entry(find_op(context.request.path_params["op"])))


async def info(context: RequestContext) -> Response:
    admission, device = context.service.admission, context.service.engine.backend.device
    limits = {name: int(value) for name, value in context.settings if name.startswith("max_")}
    limits["memory_budget_bytes"] = int(admission.host)
    if admission.device:
        limits["device_budget_bytes"] = int(admission.device)
    return DocumentReply(context, {"version": __version__, "device": device, "limits": limits})


async def metrics(context: RequestContext) -> Response:
    encode, media_type = choose_encoder(context.headers.get("accept", ""))
    return Response(encode(context.service.metrics.registry), media_type=media_type)


async def healthz(context: RequestContext) -> Response:
    context.service.health.check_healthy()
    return JSONResponse({"status": "ok"})


async def readyz(context: RequestContext) -> Response:
    context.service.health.check_ready()
    return JSONResponse({"status": "ready"})
