"""POST /v1/run."""

from starlette.responses import Response

from ...runtime.reading.arguments import Arguments
from ...runtime.reading.documents import read_run
from ...runtime.store.stored_programs import OwnPrograms
from ..handling.context import RequestContext
from . import requests
from .replies import DocumentReply, answer


async def run(context: RequestContext) -> Response:
    context.record.op = "run"
    stored = OwnPrograms(context.service.programs, context.owner)
    program, reply = await requests.read(
        context, lambda body, meter: read_run(body, Arguments(context.find, meter), stored)
    )
    if program is None:
        await context.reserve(8 * len(reply["explanation"]))
        return DocumentReply(context, reply)
    return await answer(context, program, lambda outputs: {"outputs": outputs, **reply})
