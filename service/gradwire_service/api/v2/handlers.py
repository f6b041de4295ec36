"""The routes of /v2. Each op is a model, with one version."""

from functools import partial

from starlette.responses import JSONResponse, Response

from gradwire import __version__
from gradwire._core import InvalidArgumentError, NotFoundError, Op, brief, find_op

from ...runtime.reading.calls import version_of
from ..handling.computing import compute
from ..handling.context import RequestContext
from . import models, requests, responses
from .models import VERSION


def _model(context: RequestContext) -> Op:
    op = find_op(context.request.path_params["model"])
    context.note_version(version_of(op))
    if (version := context.request.path_params.get("version", VERSION)) != VERSION:
        raise NotFoundError(f"{op.name} has no version {brief(version)}, only {VERSION}")
    return op


async def infer(context: RequestContext) -> Response:
    op, settings = _model(context), context.settings
    context.record.op = op.name
    for name in context.request.query_params:
        detail = f"unknown query parameter {brief(name)}; attributes go in the body's parameters"
        raise InvalidArgumentError(detail)
    text, binary = await requests.receive(context)
    read = partial(requests.read_inference, op, text, binary, settings)
    program, wanted, id = await context.parse(read, len(text))
    size = responses.check(program.fetch, wanted, settings)
    results = await compute(context, program, size)
    id = context.record.id if id is None else id
    fields = {"model_name": op.name, "model_version": VERSION, "id": id}
    return await context.convert(lambda: responses.write(fields, results, wanted), size)


async def model_metadata(context: RequestContext) -> Response:
    work = partial(models.metadata, _model(context))
    return JSONResponse(await context.parse(work, 0))


async def model_configuration(context: RequestContext) -> Response:
    work = partial(models.configuration, _model(context))
    return JSONResponse(await context.parse(work, 0))


async def repository_index(context: RequestContext) -> Response:
    (text, _), settings = await requests.receive(context), context.settings
    only_ready = await context.convert(lambda: requests.read_index(text, settings), len(text))
    names, reason = await context.parse(models.names, 0), context.service.health.not_ready or ""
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
