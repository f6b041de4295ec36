"""The routes that describe the server: catalogue, info, metrics and probes."""

from typing import Any

from prometheus_client.exposition import choose_encoder
from starlette.responses import JSONResponse, Response

from gradwire import __version__
from gradwire._core import FORWARD_OPS, GRADIENTS, REQUIRED, Attribute, Input, Op

from ...runtime.reading.calls import version_of
from ...runtime.reading.derivatives import find_record
from ..handling.context import RequestContext
from ..telemetry.metrics import WithCallers
from .replies import reply
from .usage import usage_of


def _input(each: Input) -> dict[str, Any]:
    return {
        "name": each.name,
        "aliases": each.aliases,
        "description": each.description,
        "required": each.required,
        "reads": "shape" if each.shape_only else "data",
        **({"unless": each.unless} if each.unless else {}),
    }


def _attribute(each: Attribute) -> dict[str, Any]:
    return {
        "name": each.name,
        "aliases": each.aliases,
        "description": each.description,
        "accepts": each.type.accepts,
        "required": each.default is REQUIRED,
        "default": None if each.default is REQUIRED else each.default,
    }


def _entry(op: Op) -> dict[str, Any]:
    """The op as the catalogue shows it."""
    return {
        "name": op.name,
        "aliases": op.aliases,
        "group": (op.derived_from or op).group,
        "summary": op.summary,
        "formula": op.formula,
        "inputs": [_input(each) for each in op.inputs],
        "attributes": [_attribute(each) for each in op.attributes],
        "outputs": op.outputs,
        "dtypes": [dtype.name for dtype in op.dtypes],
        "in_place": op.in_place,
        "example": op.example,
        "version": version.digest if (version := version_of(op)) else None,
        "grad": _entry(GRADIENTS[op]) if op in GRADIENTS else None,
    }


async def list_ops(context: RequestContext) -> Response:
    return await reply(context, {"ops": [_entry(op) for op in FORWARD_OPS]})


async def describe_op(context: RequestContext) -> Response:
    return await reply(context, _entry(find_record(context.request.path_params["op"])))


async def info(context: RequestContext) -> Response:
    admission, device = context.service.admission, context.service.engine.backend.device
    limits = {name: int(value) for name, value in context.settings if name.startswith("max_")}
    limits["memory_budget_bytes"] = int(admission.host)
    if admission.device:
        limits["device_budget_bytes"] = int(admission.device)
    return await reply(context, {"version": __version__, "device": device, "limits": limits})


async def metrics(context: RequestContext) -> Response:
    encode, media_type = choose_encoder(context.headers.get("accept", ""))
    service, registry = context.service, context.service.metrics.registry
    shown = WithCallers(registry, usage_of(service)) if context.role else registry
    return Response(encode(shown), media_type=media_type)


async def healthz(context: RequestContext) -> Response:
    context.service.health.check_healthy()
    return JSONResponse({"status": "ok"})


async def readyz(context: RequestContext) -> Response:
    context.service.health.check_ready()
    return JSONResponse({"status": "ready"})
