"""The routes that describe the server: catalogue, info, metrics and probes."""

from prometheus_client.exposition import choose_encoder
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from gradwire import __version__
from gradwire._core import FORWARD_OPS, find_op

from ..context import RequestContext
from ..replies import reply
from . import catalogue


async def list_ops(request: Request) -> Response:
    return reply(request, {"ops": [catalogue.entry(op) for op in FORWARD_OPS]})


async def describe_op(request: Request) -> Response:
    return reply(request, catalogue.entry(find_op(request.path_params["op"])))


async def info(request: Request) -> Response:
    service = RequestContext.of(request).service
    device, limits = service.engine.backend.device, service.limits()
    return reply(request, {"version": __version__, "device": device, "limits": limits})


async def metrics(request: Request) -> Response:
    encode, media_type = choose_encoder(request.headers.get("accept", ""))
    return Response(
        encode(RequestContext.of(request).service.metrics.registry), media_type=media_type
    )


async def healthz(request: Request) -> Response:
    RequestContext.of(request).service.check_healthy()
    return JSONResponse({"status": "ok"})


async def readyz(request: Request) -> Response:
    RequestContext.of(request).service.check_ready()
    return JSONResponse({"status": "ready"})


ROUTES = [
    Route("/v1/ops", list_ops),
    Route("/v1/ops/{op}", describe_op),
    Route("/v1/info", info),
    Route("/metrics", metrics),
    Route("/healthz", healthz),
    Route("/readyz", readyz),
]
