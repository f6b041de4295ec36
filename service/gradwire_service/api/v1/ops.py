"""The routes that apply ops: one under /v1/ops/{op}/, or a program of them at /v1/run."""

from collections.abc import Callable, Iterable
from typing import Any

from starlette.responses import Response

from gradwire._core import GRADIENTS, Op, Tensor, TensorSpec, find_derived
from gradwire._wire import Buffer

from ...compiler.explain import explain
from ...compiler.profiling import TimedPlan
from ...runtime.reading import calls, derivatives
from ...runtime.reading.documents import read_run
from ...runtime.reading.meter import Meter
from ...runtime.reading.programs import BoundProgram
from ...runtime.store.stored_programs import OwnPrograms
from ..handling.computing import compute
from ..handling.context import RequestContext
from ..handling.reply_sizes import check_fits, description_bytes
from ..transport.formats import Format, of_reply, of_request
from . import repeats, requests
from .replies import answer, encoded_reply, reply


class _Call:
    """A call whose body has arrived. `meaning` is all else that a repeat must have in common."""

    def __init__(self, context: RequestContext, body: memoryview, *meaning: object) -> None:
        self._context, self.body, self._route = context, body, (context.owner, *meaning)
        formats = of_request(context.headers), of_reply(context.headers)
        self._may_repeat = Format.JSON not in formats

    async def as_repeat(self) -> Response | None:
        """The reply, if it is the repeat of an earlier call."""
        context, service = self._context, self._context.service
        repeat = self._may_repeat and repeats.find(service.repeats, self._route, self.body)
        if repeat and (program := repeat.bind(self.body, service.store, context.owner)):
            context.note_version(*program.program.versions)
            return encoded_reply(context, repeat.reply((await compute(context, program)).values()))
        return None

    async def answer(self, program: BoundProgram, arrange: Callable[..., Any]) -> Response:
        def remember(outputs: Iterable[Any], parts: list[Buffer]) -> None:
            if self._may_repeat:
                cache = self._context.service.repeats
                repeats.add(cache, self._route, self.body, program, outputs, parts)

        return await answer(self._context, program, arrange, remember)


async def _apply(context: RequestContext, op: Op) -> Response:
    context.note_version(calls.version_of(op))
    context.record.op, keep = op.name, requests.read_flag(context, "keep")
    call = _Call(context, await requests.receive(context), op.name, calls.version_of(op), keep)

    def prepare(document: Any, meter: Meter) -> BoundProgram:
        arguments = context.arguments(meter)
        return calls.prepare(*derivatives.with_wrt(op, document), arguments, keep=keep)

    if repeated := await call.as_repeat():
        return repeated
    return await call.answer(await requests.parsed(context, call.body, prepare), dict)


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
    context.note_version(calls.version_of(op))

    def infer(document: Any, meter: Meter) -> dict[str, TensorSpec]:
        return calls.infer(op, document, context.arguments(meter, unknown_sizes=True))

    requests.read_query(context)
    specs = await requests.parsed(context, await requests.receive(context), infer)
    size = description_bytes(specs)
    check_fits((), of_reply(context.headers), context.settings, specs.values())
    await context.reserve(size)
    return await reply(context, {name: Tensor(spec) for name, spec in specs.items()}, size)


async def run(context: RequestContext) -> Response:
    context.record.op = "run"
    requests.read_query(context)
    if unwanted := context.headers.get("x-delete-tensors"):
        await context.service.store.delete(context.owner, unwanted.replace(",", " ").split())
        context.reply_headers[b"x-deleted-tensors"] = b"true"  # a gateway may drop the header
    call = _Call(context, await requests.receive(context))
    if repeated := await call.as_repeat():
        return repeated
    stored = OwnPrograms(context.service.programs, context.owner)
    program, fields = await requests.parsed(
        context, call.body, lambda body, meter: read_run(body, context.arguments(meter), stored)
    )
    if "explanation" in fields:
        await context.reserve(8 * len(fields["explanation"]))
    if program is None:
        return await reply(context, fields)
    context.note_version(*program.program.versions)
    if isinstance(plan := program.plan, TimedPlan):  # which has its times only once it has run
        return await answer(context, program, lambda _: fields | {"explanation": explain(plan)})
    if fields:
        return await answer(context, program, lambda outputs: {"outputs": outputs, **fields})
    return await call.answer(program, lambda outputs: {"outputs": outputs})
