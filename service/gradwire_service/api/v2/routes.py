"""The routes. Each op is a model, with one version."""

from functools import partial

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from gradwire import __version__
from gradwire._core import InvalidArgumentError, NotFoundError, Op, brief, find_op

from ...runtime.reading import calls
from ...runtime.reading.arguments import Arguments
from ...runtime.reading.meter import Meter
from ...runtime.reading.programs import BoundProgram
from ..context import RequestContext
from ..replies import server_timing
from . import framing, models, requests, responses
from .models import VERSION


def _model(request: Request) -> Op:
    op = find_op(request.path_params["model"])
    if (version := request.path_params.get("version", VERSION)) != VERSION:
        raise NotFoundError(f"{op.name} has no version {brief(version)}, only {VERSION}")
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
    fields = {"model_name": op.name, "model_version": VERSION, "id": id}
    results, timing = outcome.results.fetched, server_timing(outcome)
    return await context.convert(lambda: responses.write(fields, results, wanted, timing), text)


async def model_metadata(request: Request) -> Response:
    work = partial(models.metadata, _model(request))
    return JSONResponse(await RequestContext.of(request).parse(work, 0))


async def model_configuration(request: Request) -> Response:
    work = partial(models.configuration, _model(request))
    return JSONResponse(await RequestContext.of(request).parse(work, 0))


async def repository_index(request: Request) -> Response:
    context = RequestContext.of(request)
    service, text = context.service, (await framing.read(request)).text
    only_ready = await context.parse(
        lambda _: requests.read_index(text, service.settings), len(text)
    )
    names, reason = await context.parse(models.names, 0), service.not_ready or ""
    state = {"version": VERSION, "state": "UNAVAILABLE" if reason else "READY", "reason": reason}
    return JSONResponse([] if reason and only_ready else [{"name": n, **state} for n in names])


async def server_metadata(request: Request) -> Response:
    # Not model_repository, which would promise loading and unloading too.
    extensions = ["binary_tensor_data", "model_configuration"]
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
    *(Route(f"{model}/config", model_configuration) for model in _MODELS),
    *(Route(model, model_metadata) for model in _MODELS),
    Route("/v2/repository/index", repository_index, methods=["POST"]),
    Route("/v2", server_metadata),
    Route("/v2/health/live", live),
    Route("/v2/health/ready", ready),
]
