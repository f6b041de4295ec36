"""The routes under /v1, and the probes. One handler serves every op; openapi.py types each."""

from typing import Any

from prometheus_client.exposition import choose_encoder
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from gradwire import __version__
from gradwire._errors import InvalidArgumentError, UnavailableError, brief
from gradwire._tensors import Tensor
from gradwire._wire.tensors import check_size

from .. import ops
from ..ops.record import Op
from ..runtime.calls import Call, prepare
from . import bodies, catalogue, formats
from .formats import Format
from .replies import Reply, check_fits, json_bytes, server_timing
from .service import Service
from .visit import Visit


def _service(request: Request) -> Service:
    return Visit.of(request).service


async def _read_call(request: Request, op: Op, *, shapes_only: bool = False) -> Call:
    visit, format = Visit.of(request), formats.of_request(request.headers)
    for name in request.query_params:
        detail = f"unknown query parameter {brief(name)}; tensors and attributes go in the body"
        raise InvalidArgumentError(detail, name[:60])
    body = await bodies.read(request, format)

    def parse() -> Call:
        document = bodies.decode(body, format, visit.service.settings)
        return prepare(op, document, shapes_only=shapes_only)

    return await visit.convert(parse, len(body))


async def _compute(request: Request, op: Op) -> Response:
    visit, format = Visit.of(request), formats.of_reply(request.headers)
    visit.op = op.name
    call = await _read_call(request, op)
    check_fits(call.result, format, visit.service.settings)
    text = json_bytes(call.result) if format is Format.JSON else 0
    outcome = await visit.compute(request, call, text)
    return await visit.convert(
        lambda: Reply({op.output: outcome.result}, format, server_timing(outcome)), text
    )


def _reply(request: Request, document: dict[str, Any]) -> Response:
    return Reply(document, formats.of_reply(request.headers))


async def forward(request: Request) -> Response:
    return await _compute(request, ops.find(request.path_params["op"]))


async def grad(request: Request) -> Response:
    return await _compute(request, ops.find_gradient(request.path_params["op"]))


async def shape(request: Request) -> Response:
    call = await _read_call(request, ops.find(request.path_params["op"]), shapes_only=True)
    check_size(call.result.shape, call.op.output)
    return _reply(request, {call.op.output: Tensor(call.result)})


async def list_ops(request: Request) -> Response:
    return _reply(request, {"ops": [catalogue.entry(op) for op in ops.FORWARD_OPS]})


async def describe_op(request: Request) -> Response:
    return _reply(request, catalogue.entry(ops.find(request.path_params["op"])))


async def info(request: Request) -> Response:
    service = _service(request)
    device, limits = service.engine.backend.device, service.limits()
    return _reply(request, {"version": __version__, "device": device, "limits": limits})


async def metrics(request: Request) -> Response:
    encode, media_type = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(_service(request).metrics.registry), media_type=media_type)


async def healthz(request: Request) -> Response:
    if failure := _service(request).failure:
        raise UnavailableError(failure)
    return JSONResponse({"status": "ok"})


async def readyz(request: Request) -> Response:
    if reason := _service(request).not_ready:
        raise UnavailableError(reason)
    return JSONResponse({"status": "ready"})


ROUTES = [
    Route("/v1/ops/{op}/forward", forward, methods=["POST"]),
    Route("/v1/ops/{op}/grad", grad, methods=["POST"]),
    Route("/v1/ops/{op}/shape", shape, methods=["POST"]),
    Route("/v1/ops", list_ops),
    Route("/v1/ops/{op}", describe_op),
    Route("/v1/info", info),
    Route("/metrics", metrics),
    Route("/healthz", healthz),
    Route("/readyz", readyz),
]
