"""The routes under /v1, and the probes. One handler serves every op; openapi.py types each."""

from collections.abc import Callable
from typing import Any, TypeVar

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from gradwire import __version__
from gradwire._errors import InvalidArgumentError, UnavailableError, brief
from gradwire._tensors import Tensor, size_of
from gradwire._wire.tensors import check_size

from .. import ops
from ..ops.record import Op
from ..runtime.calls import Call, prepare
from . import bodies, catalogue, formats
from .formats import Format
from .replies import Reply, check_fits
from .service import Service

T = TypeVar("T")

# Decoding or writing less than this takes less time than handing it to a thread would.
_INLINE_BYTES = 1 << 14
_INLINE_JSON_VALUES = 1 << 9


def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _read_call(request: Request, op: Op, *, shapes_only: bool = False) -> Call:
    service, format = _service(request), formats.of_request(request.headers)
    for name in request.query_params:
        detail = f"unknown query parameter {brief(name)}; tensors and attributes go in the body"
        raise InvalidArgumentError(detail, name[:60])
    body = await bodies.read(request, format, service.settings, service.buffers)

    def parse() -> Call:
        return prepare(op, bodies.decode(body, format, service.settings), shapes_only=shapes_only)

    return await _run(service, parse, inline=len(body) <= _INLINE_BYTES)


async def _run(service: Service, work: Callable[[], T], *, inline: bool) -> T:
    return work() if inline else await service.engine.off_loop(work)


async def _compute(request: Request, op: Op) -> Response:
    service, format = _service(request), formats.of_reply(request.headers)
    call = await _read_call(request, op)
    check_fits(call.result, format, service.settings)
    result, queue, compute = await service.run(call)
    timing = {"server-timing": f"queue;dur={queue * 1e3:.3f}, compute;dur={compute * 1e3:.3f}"}
    quick = format is Format.MSGPACK or size_of(call.result) <= _INLINE_JSON_VALUES
    return await _run(service, lambda: Reply({op.output: result}, format, timing), inline=quick)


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
    device, limits = service.engine.backend.device, service.settings.limits()
    return _reply(request, {"version": __version__, "device": device, "limits": limits})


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
    Route("/healthz", healthz),
    Route("/readyz", readyz),
]
