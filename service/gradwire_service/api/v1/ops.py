"""The routes that apply ops: one under /v1/ops/{op}/, or a program of them at /v1/run."""

from collections.abc import Hashable
from functools import partial
from typing import Any

from starlette.responses import Response

from gradwire._core import GRADIENTS, Op, Tensor, TensorSpec, find_derived

from ...compiler.explain import explain
from ...compiler.profiling import TimedPlan
from ...runtime.reading import calls, derivatives
from ...runtime.reading.arguments import Arguments
from ...runtime.reading.documents import read_run
from ...runtime.reading.meter import Meter
from ...runtime.reading.programs import BoundProgram
from ...runtime.store.stored_programs import OwnPrograms
from ..handling.computing import compute
from ..handling.context import RequestContext
from ..handling.replies import StreamedReply
from ..handling.reply_sizes import check_fits, description_bytes
from ..transport import formats
from ..transport.formats import Format
from . import repeats, requests
from .replies import VARY, DocumentReply, answer, kept_headers


def _route(context: RequestContext, *meaning: Hashable) -> Hashable:
    """What a repeat must have in common with the call, besides its body. None if it has none."""
    formats_used = formats.of_request(context.headers), formats.of_reply(context.headers)
    return None if Format.JSON in formats_used else (context.owner, *meaning)


async def _repeat(context: RequestContext, route: Hashable, body: memoryview) -> Response | None:
    """The reply, if the call is a repeat of an earlier one."""
    repeat = repeats.find(context.service.repeats, route, body) if route else None
    if not (repeat and (program := repeat.bind(body, context.service.store, context.owner))):
        return None
    outputs, timing = await compute(context, program)
    headers = VARY, timing, *(kept_headers(context) if program.keep else ())
    return StreamedReply(repeat.reply(outputs.values()), Format.MSGPACK.value, *headers)


async def _apply(context: RequestContext, op: Op) -> Response:
    context.note_version(op)
    context.record.op, keep = op.name, requests.read_query(context, "keep")
    route = _route(context, op.name, context.record.op_version, keep)
    if reply := await _repeat(context, route, body := await requests.receive(context)):
        return reply

    def prepare(document: Any, meter: Meter) -> BoundProgram:
        arguments = Arguments(context.find, meter)
        return calls.prepare(*derivatives.with_wrt(op, document), arguments, keep=keep)

    program = await requests.parsed(context, body, prepare)
    remember = partial(repeats.add, context.service.repeats, route, body, program)
    return await answer(context, program, dict, remember if route else None)


async def forward(context: RequestContext) -> Response:
    return await _apply(context, derivatives.find_record(context.request.path_params["op"]))


async def derivative(records: dict[Op, Op], context: RequestContext) -> Response:
    """`records` has one kind of derivative, such as the gradient, for each op that has it."""
    return await _apply(context, find_derived(records, context.request.path_params["op"]))


async def with_results(route: str, context: RequestContext) -> Response:
    """A derivative whose reply has the op's results too."""
    grad = find_derived(GRADIENTS, context.request.path_params["op"])
    return await _apply(context, derivatives.with_results(route, grad))


async def shape(context: RequestContext) -> Response:
    op = derivatives.find_record(context.request.path_params["op"])
    context.note_version(op)

    def infer(document: Any, meter: Meter) -> dict[str, TensorSpec]:
        return calls.infer(op, document, Arguments(context.find, meter, unknown_sizes=True))

    requests.read_query(context)
    specs = await requests.parsed(context, await requests.receive(context), infer)
    size = description_bytes(specs)
    check_fits((), formats.of_reply(context.headers), context.settings, specs.values())
    await context.reserve(size)
    document = {name: Tensor(spec) for name, spec in specs.items()}
    return await context.convert(lambda: DocumentReply(context, document), size)


async def run(context: RequestContext) -> Response:
    context.record.op, route = "run", _route(context)
    requests.read_query(context)
    if unwanted := context.headers.get("x-delete-tensors"):
        await context.service.store.delete(context.owner, unwanted.replace(",", " ").split())
    if repeated := await _repeat(context, route, body := await requests.receive(context)):
        return repeated
    stored = OwnPrograms(context.service.programs, context.owner)
    program, reply = await requests.parsed(
        context,
        body,
        lambda fields, meter: read_run(fields, Arguments(context.find, meter), stored),
    )
    if "explanation" in reply:
        await context.reserve(8 * len(reply["explanation"]))
    if program is None:
        return DocumentReply(context, reply)
    if isinstance(plan := program.plan, TimedPlan):  # which has its times only once it has run
        return await answer(context, program, lambda _: reply | {"explanation": explain(plan)})
    remember = partial(repeats.add, context.service.repeats, route, body, program)
    return await answer(
        context,
        program,
        lambda x: {"outputs": x, **reply},
        remember if route and not reply else None,
    )
