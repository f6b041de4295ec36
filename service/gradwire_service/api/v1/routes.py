"""The routes that compute. One handler serves every op; openapi/ types each."""

from collections.abc import Awaitable, Callable
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from gradwire._core import (
    GRADIENTS,
    JVPS,
    InvalidArgumentError,
    Op,
    Tensor,
    brief,
    find_derived,
    find_op,
)

from ...runtime.reading import calls
from ...runtime.reading.arguments import Arguments
from ...runtime.reading.documents import read_run
from ...runtime.reading.meter import Meter
from ...runtime.reading.programs import BoundProgram
from ...runtime.store.stored_programs import OwnPrograms
from .. import bodies
from ..context import RequestContext
from ..replies import VARY, Reply, Stream, check_fits, description_bytes, json_bytes, server_timing
from ..transport import formats
from ..transport.formats import Format
from . import status
from .listing import list_tensors

_FLAGS = {"true": True, "1": True, "": True, "false": False, "0": False}


def _flag(request: Request, known: str | None = None) -> bool:
    """The one query parameter that the route takes."""
    value: bool | None = False
    for name, text in request.query_params.multi_items() if request.scope["query_string"] else ():
        if name != known:
            detail = f"unknown query parameter {brief(name)}; tensors and attributes go in the body"
            raise InvalidArgumentError(detail, name[:60])
        if (value := _FLAGS.get(text.lower())) is None:
            raise InvalidArgumentError(f"{name} is {brief(text)}; expected true or false", name)
    return bool(value)


def _tell_idle_seconds(context: RequestContext, response: Response) -> None:
    """From this a client knows how often to renew its tensors."""
    seconds = context.service.settings.tensor_idle_seconds
    response.raw_headers.append((b"x-tensor-idle-seconds", f"{seconds:g}".encode()))


async def _answer(
    request: Request, program: BoundProgram, arrange: Callable[[dict[str, Any]], Any] = dict
) -> Reply:
    context = RequestContext.of(request)
    format = formats.of_reply(context.headers)
    fetched, keep = program.fetch, program.keep
    check_fits(fetched.values(), format, context.service.settings, keep.values())
    size = description_bytes(fetched | keep)
    if format is Format.JSON:
        size += json_bytes(fetched.values())
    outcome, kept = await context.compute(program, size)
    document = arrange(outcome.results.fetched | kept)
    reply = await context.convert(lambda: Reply(document, format, server_timing(outcome)), size)
    if kept:
        _tell_idle_seconds(context, reply)
    return reply


async def _apply(request: Request, op: Op) -> Response:
    context = RequestContext.of(request)
    context.op, keep = op.name, _flag(request, "keep")
    body, repeats = await bodies.receive(request), context.service.repeats
    both = formats.of_request(context.headers), formats.of_reply(context.headers)
    may_repeat = not keep and Format.JSON not in both and repeats.suit(body)
    if may_repeat and (repeat := repeats.find(op.name, body)):
        outcome, _ = await context.compute(repeat.bind(body))
        parts = repeat.reply(outcome.results.fetched.values())
        return Stream(parts, Format.MSGPACK.value, VARY, server_timing(outcome))

    def prepare(document: Any, meter: Meter) -> tuple[Arguments, BoundProgram]:
        arguments = Arguments(context.find, meter)
        return arguments, calls.prepare(op, document, arguments, keep=keep)

    arguments, program = await bodies.parsed(context, body, prepare, views=may_repeat)
    reply = await _answer(request, program)
    if may_repeat:
        repeats.add(op.name, body, arguments, program, reply.parts)
    return reply


async def forward(request: Request) -> Response:
    return await _apply(request, find_op(request.path_params["op"]))


async def grad(request: Request) -> Response:
    return await _apply(request, find_derived(GRADIENTS, request.path_params["op"]))


async def jvp(request: Request) -> Response:
    return await _apply(request, find_derived(JVPS, request.path_params["op"]))


async def shape(request: Request) -> Response:
    op, context = find_op(request.path_params["op"]), RequestContext.of(request)
    _flag(request)
    specs = await bodies.read(
        request,
        lambda body, meter: calls.infer(
            op, body, Arguments(context.find, meter, unknown_sizes=True)
        ),
    )
    format, size = formats.of_reply(context.headers), description_bytes(specs)
    check_fits((), format, context.service.settings, specs.values())
    await context.reserve(size)
    document = {name: Tensor(spec) for name, spec in specs.items()}
    return await context.convert(lambda: Reply(document, format), size)


async def run(request: Request) -> Response:
    context = RequestContext.of(request)
    context.op = "run"
    _flag(request)
    stored = OwnPrograms(context.service.programs, context.owner)
    program, reply = await bodies.read(
        request, lambda body, meter: read_run(body, Arguments(context.find, meter), stored)
    )
    if program is None:
        await context.reserve(8 * len(reply["explanation"]))
        return Reply(reply, formats.of_reply(context.headers))
    return await _answer(request, program, lambda outputs: {"outputs": outputs, **reply})


async def _delete_by_key(context: RequestContext) -> Response:
    if not (header := context.headers.get("idempotency-key")):
        raise InvalidArgumentError(
            "give the Idempotency-Key whose tensors to delete, or ids as in /v1/tensors/{id}"
        )
    store = context.service.store
    await store.delete(context.owner, store.keys.delete(context.owner, header))
    return Response(status_code=204)


async def tensors(request: Request) -> Response:
    if request.method in ("GET", "HEAD"):
        return await list_tensors(request)
    context = RequestContext.of(request)
    _flag(request)
    if request.method == "DELETE":
        return await _delete_by_key(context)
    context.op = "put"
    program = await bodies.read(
        request,
        lambda body, meter: calls.prepare_move(body, "tensor", Arguments(None, meter), keep=True),
        any_value=True,
    )
    return await _answer(request, program, lambda outputs: outputs[""])


async def tensor(request: Request) -> Response:
    context, id = RequestContext.of(request), request.path_params["id"]
    if request.method == "DELETE":
        await context.service.store.delete(context.owner, id.split(","))
        return Response(status_code=204)
    context.op = "fetch"
    context.service.check_serving()
    program = calls.prepare_move({"id": id}, "id", Arguments(context.find), keep=False)
    return await _answer(request, program, lambda outputs: outputs[""])


async def renew(request: Request) -> Response:
    context, response = RequestContext.of(request), Response(status_code=204)
    await context.service.store.renew(context.owner, request.path_params["id"].split(","))
    _tell_idle_seconds(context, response)
    return response


class _Endpoint:
    """Starlette would wrap a plain function in error handling, which is the middleware's job."""

    def __init__(self, handle: Callable[[Request], Awaitable[Response]]) -> None:
        self._handle = handle

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._handle(Request(scope, receive))
        await response(scope, receive, send)


ROUTES = [
    Route("/v1/ops/{op}/forward", _Endpoint(forward), methods=["POST"]),
    Route("/v1/ops/{op}/grad", _Endpoint(grad), methods=["POST"]),
    Route("/v1/run", _Endpoint(run), methods=["POST"]),
    Route("/v1/ops/{op}/jvp", _Endpoint(jvp), methods=["POST"]),
    Route("/v1/ops/{op}/shape", _Endpoint(shape), methods=["POST"]),
    Route("/v1/tensors", _Endpoint(tensors), methods=["GET", "POST", "DELETE"]),
    Route("/v1/tensors/{id}", _Endpoint(tensor), methods=["GET", "DELETE"]),
    Route("/v1/tensors/{id}/renew", _Endpoint(renew), methods=["POST"]),
    *status.ROUTES,
]
