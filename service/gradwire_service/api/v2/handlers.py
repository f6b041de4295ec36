"""The routes of /v2. Each op is a model, with one version."""

from functools import partial

from starlette.responses import JSONResponse, Response

from gradwire import __version__
from gradwire._core import InvalidArgumentError, NotFoundError, Op, brief, find_op

from ...runtime.reading import calls
from ...runtime.reading.arguments import Arguments
from ...runtime.reading.meter import Meter
from ...runtime.reading.programs import BoundProgram
from ..handling.computing import compute
from ..handling.context import RequestContext
from ..handling.replies import server_timing
from . import framing, models, requests, responses
from .models import VERSION


def _model(context: RequestContext) -> Op:
    op = find_op(context.request.path_params["model"])
    if (version := context.request.path_params.get("version", VERSION)) != VERSION:
        raise NotFoundError(f"{op.name} has no version {brief(version)}, only {VERSION}")
    return op


async def infer(context: RequestContext) -> Response:
    op, settings = _model(context), context.settings
    context.record.op = op.name
    for name in context.request.query_params:
        detail = f"unknown query parameter {brief(name)}; attributes go in the body's parameters"
        raise InvalidArgumentError(detail)
    body = await framing.read(context)

    def parse(meter: Meter) -> tuple[BoundProgram, dict[str, bool], str]:
        inference = requests.read(op, framing.decode(body.text, settings), body.binary)
        program = calls.prepare(op, inference.fields, Arguments(None, meter))
        id = context.record.id if inference.id is None else inference.id
        return program, requests.wanted(inference, program.fetch), id

    program, wanted, id = await context.parse(parse, len(body.text))
    text = responses.check(program.fetch, wanted, settings)
    outcome, _ = await compute(context, program, text)
    fields = {"model_name": op.name, "model_version": VERSION, "id": id}
    results, timing = outcome.results.fetched, server_timing(outcome)
    return await context.convert(lambda: responses.write(fields, results, wanted, timing), text)


async def model_metadata(context: RequestContext) -> Response:
    work = partial(models.metadata, _model(context))
    return JSONResponse(await context.parse(work, 0))


async def model_configuration(context: RequestContext) -> Response:
    work = partial(models.configuration, _model(context))
    return JSONResponse(await context.parse(work, 0))


async def repository_index(context: RequestContext) -> Response:
    service, text = context.service, (await framing.read(context)).text
    only_ready = await context.parse(
        lambda _: requests.read_index(text, service.settings), len(text)
    )
    names, reason = await context.parse(models.names, 0), service.health.not_ready or ""
    state = {"version": VERSION, "state": "UNAVAILABLE" if reason else "READY", "reason": reason}
    return JSONResponse([] if reason and only_ready else [{"name": n, **state} for n in names])


async def server_metadata(context: RequestContext) -> Response:
    # Not model_repository, which would promise loading and unloading too.
    extensions = ["binary_tensor_data", "model_configuration"]
    return JSONResponse({"name": "gradwire", "version": __version__, "extensions": extensions})


async def live(context: RequestContext) -> Response:
    context.service.health.check_healthy()
    return JSONResponse({"live": True})


async def ready(context: RequestContext) -> Response:
    context.service.health.check_ready()
    return JSONResponse({"live": True, "ready": True})


async def model_ready(context: RequestContext) -> Response:
    op = _model(context)
    context.service.health.check_ready()
    return JSONResponse({"name": op.name, "ready": True})
