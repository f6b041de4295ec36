"""The replies of /v1, in JSON or msgpack as the request asks."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from starlette.responses import Response

from gradwire._core import Tensor
from gradwire._wire import Buffer, KeptDescription, json_format, msgpack_format

from ...runtime.reading.programs import BoundProgram
from ..handling.computing import compute
from ..handling.context import RequestContext
from ..handling.replies import Header, StreamedReply
from ..handling.reply_sizes import check_fits, description_bytes, json_bytes
from ..transport.formats import Format, of_reply

Document: TypeAlias = dict[str, Any] | Tensor | KeptDescription

VARY = b"vary", b"accept"


class DocumentReply(StreamedReply):
    def __init__(self, context: RequestContext, document: Document, *headers: Header) -> None:
        codec = json_format if of_reply(context.headers) is Format.JSON else msgpack_format
        self.parts = codec.encode(document)
        super().__init__(self.parts, codec.MEDIA_TYPE, VARY, *headers)


def kept_headers(context: RequestContext) -> list[Header]:
    """From this a client knows how often to renew its tensors."""
    return [(b"x-tensor-idle-seconds", b"%g" % context.settings.tensor_idle_seconds)]


async def answer(
    context: RequestContext,
    program: BoundProgram,
    arrange: Callable[[dict[str, Any]], Any] = lambda outputs: outputs[""],
    remember: Callable[[Iterable[Any], list[Buffer]], None] | None = None,
) -> Response:
    """Run the program, and reply with what `arrange` makes of its named results.

    `remember` is given those results, and the parts of the reply.
    """
    format, fetched, keep = of_reply(context.headers), program.fetch, program.keep
    check_fits(fetched.values(), format, context.settings, keep.values())
    size = description_bytes(fetched | keep)
    if format is Format.JSON:
        size += json_bytes(fetched.values())
    outputs, timing = await compute(context, program, size)
    headers = timing, *(kept_headers(context) if keep else ())
    reply = await context.convert(lambda: DocumentReply(context, arrange(outputs), *headers), size)
    if remember:
        remember(outputs.values(), reply.parts)
    return reply
