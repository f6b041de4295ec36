"""The routes that keep, fetch, renew and delete tensors."""

from starlette.responses import Response

from gradwire._core import InvalidArgumentError

from ...runtime.reading import calls
from ...runtime.reading.arguments import Arguments
from ..handling.context import RequestContext
from . import requests
from .replies import answer, tell_idle_seconds


async def put(context: RequestContext) -> Response:
    context.record.op = "put"
    program = await requests.read(
        context,
        lambda body, meter: calls.prepare_move(body, "tensor", Arguments(None, meter), keep=True),
        any_value=True,
    )
    return await answer(context, program, lambda outputs: outputs[""])


async def fetch(context: RequestContext) -> Response:
    context.record.op, id = "fetch", context.request.path_params["id"]
    context.service.health.check_serving()
    program = calls.prepare_move({"id": id}, "id", Arguments(context.find), keep=False)
    return await answer(context, program, lambda outputs: outputs[""])


async def renew(context: RequestContext) -> Response:
    await context.service.store.renew(context.owner, context.request.path_params["id"].split(","))
    response = Response(status_code=204)
    tell_idle_seconds(context, response)
    return response


async def delete(context: RequestContext) -> Response:
    await context.service.store.delete(context.owner, context.request.path_params["id"].split(","))
    return Response(status_code=204)


async def delete_by_key(context: RequestContext) -> Response:
    requests.read_query(context)
    if not (header := context.headers.get("idempotency-key")):
        raise InvalidArgumentError(
            "give the Idempotency-Key whose tensors to delete, or ids as in /v1/tensors/{id}"
        )
    store = context.service.store
    await store.delete(context.owner, store.idempotency_keys.delete(context.owner, header))
    return Response(status_code=204)
