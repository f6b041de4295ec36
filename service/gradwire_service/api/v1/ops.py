"""The routes that apply ops: one under /v1/ops/{op}/, or a program of them at /v1/run."""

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
from .replies import VARY, DocumentReply, answer


async def _apply(context: RequestContext, op: Op) -> Response:
    context.note_version(op)
    context.record.op, keep = op.name, requests.read_query(context, "keep")
    name = op.name + context.record.op_version
    body, earlier = await requests.receive(context), context.service.repeats
    both = formats.of_request(context.headers), formats.of_reply(context.headers)
    may_repeat = not keep and Format.JSON not in both and repeats.suit(body)
    if may_repeat and (repeat := repeats.find(earlier, name, body)):
        outputs, timing = await compute(context, repeat.bind(body))
        return StreamedReply(repeat.reply(outputs.values()), Format.MSGPACK.value, VARY, timing)

    def prepare(document: Any, meter: Meter) -> tuple[Arguments, BoundProgram]:
        arguments = Arguments(context.find, meter)
        return arguments, calls.prepare(*derivatives.with_wrt(op, document), arguments, keep=keep)

    arguments, program = await requests.parsed(context, body, prepare, views=may_repeat)
    reply = await answer(context, program)
    if may_repeat:
        repeats.add(earlier, name, body, arguments, program, reply.parts)
    return reply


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

    specs = await requests.read(context, infer)
    size = description_bytes(specs)
    check_fits((), formats.of_reply(context.headers), context.settings, specs.values())
    await context.reserve(size)
    document = {name: Tensor(spec) for name, spec in specs.items()}
    return await context.convert(lambda: DocumentReply(context, document), size)


async def run(context: RequestContext) -> Response:
    context.record.op = "run"
    stored = OwnPrograms(context.service.programs, context.owner)
    program, reply = await requests.read(
        context, lambda body, meter: read_run(body, Arguments(context.find, meter), stored)
    )
    if "explanation" in reply:
        await context.reserve(8 * len(reply["explanation"]))
    if program is None:
        return DocumentReply(context, reply)
    context.record.op_version = program.version
    if isinstance(plan := program.plan, TimedPlan):  # which has its times only once it has run
        return await answer(context, program, lambda _: reply | {"explanation": explain(plan)})
    return await answer(context, program, lambda outputs: {"outputs": outputs, **reply})
