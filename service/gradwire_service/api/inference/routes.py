"""The routes. Each op is a model, with one version."""

from dataclasses import replace
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from gradwire import __version__
from gradwire._core import (
    FLOAT64,
    InvalidArgumentError,
    NotFoundError,
    Op,
    TensorSpec,
    brief,
    find_op,
)

from ...runtime import calls
from ...runtime.arguments import Arguments
from ...runtime.meter import Meter
from ...runtime.programs import BoundProgram
from ..context import RequestContext
from ..replies import server_timing
from . import framing, requests, responses

_VERSION = "1"
_VECTOR = TensorSpec(FLOAT64, (-1,))  # for an op with no example


def _model(request: Request) -> Op:
    op = find_op(request.path_params["model"])
    if (version := request.path_params.get("version", _VERSION)) != _VERSION:
        raise NotFoundError(f"{op.name} has no version {brief(version)}, only {_VERSION}")
    return op


async def infer(request: Request) -> Response:
    context, op = RequestContext.of(request), _model(request)
    context.op, settings = op.name, context.service.settings
    for name in request.query_params:
        detail = f"unknown query parameter {brief(name)}; attributes go in the body's parameters"
        raise InvalidArgumentError(detail)
    body = await framing.read(request)

    def parse(meter: Meter) -> tuple[BoundProgram, dict[str, bool], str]:
        inference = requests.read(op, framing.decode(body.text, settings), body.binary)
        program = calls.prepare(op, inference.fields, Arguments(None, meter))
        id = context.id if inference.id is None else inference.id
        return program, requests.wanted(inference, program.fetch), id

    program, wanted, id = await context.parse(parse, len(body.text))
    text = responses.check(program.fetch, wanted, settings)
    outcome, _ = await context.compute(program, text)
    fields = {"model_name": op.name, "model_version": _VERSION, "id": id}
    results, timing = outcome.results.fetched, server_timing(outcome)
    return await context.convert(lambda: responses.write(fields, results, wanted, timing), text)


def _any_size(name: str, spec: TensorSpec) -> dict[str, Any]:
    return responses.describe(name, replace(spec, shape=(-1,) * len(spec.shape)))


async def model_metadata(request: Request) -> Response:
    # The protocol has room for one datatype and rank, so those of the op's example stand for all.
    op = _model(request)
    inputs, outputs = (
        dict.fromkeys(each, _VECTOR) for each in ((i.name for i in op.inputs), op.outputs)
    )
    if op.example:

        def of_example() -> tuple[dict[str, TensorSpec], dict[str, TensorSpec]]:
            given = Arguments()
            results = calls.infer(op, op.example, given)
            return {each.field: each.spec for each in given}, results

        inputs, outputs = await RequestContext.of(request).service.engine.off_loop(of_example)
    return JSONResponse(
        {
            "name": op.name,
            "versions": [_VERSION],
            "platform": "gradwire",
            "inputs": [_any_size(name, spec) for name, spec in inputs.items()],
            "outputs": [_any_size(name, spec) for name, spec in outputs.items()],
        }
    )


async def server_metadata(request: Request) -> Response:
    extensions = ["binary_tensor_data"]
    return JSONResponse({"name": "gradwire", "version": __version__, "extensions": extensions})


async def live(request: Request) -> Response:
    RequestContext.of(request).service.check_healthy()
    return JSONResponse({"live": True})


async def ready(request: Request) -> Response:
    RequestContext.of(request).service.check_ready()
    return JSONResponse({"live": True, "ready": True})


async def model_ready(request: Request) -> Response:
    op = _model(request)
    RequestContext.of(request).service.check_ready()
    return JSONResponse({"name": op.name, "ready": True})


_MODELS = ("/v2/models/{model}", "/v2/models/{model}/versions/{version}")

ROUTES = [
    *(Route(f"{model}/infer", infer, methods=["POST"]) for model in _MODELS),
    *(Route(f"{model}/ready", model_ready) for model in _MODELS),
    *(Route(model, model_metadata) for model in _MODELS),
    Route("/v2", server_metadata),
    Route("/v2/health/live", live),
    Route("/v2/health/ready", ready),
]
