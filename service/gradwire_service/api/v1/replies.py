"""The replies of /v1, in JSON or msgpack as the request asks."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from starlette.responses import Response

from gradwire._wire import Buffer, json_format, msgpack_format

from ...runtime.reading.programs import BoundProgram
from ..handling.computing import compute
from ..handling.context import RequestContext
from ..handling.replies import StreamedReply
from ..handling.reply_sizes import check_fits, description_bytes, json_bytes
from ..transport.formats import Format, of_reply


def encoded_reply(context: RequestContext, parts: Iterable[Buffer]) -> Response:
    context.reply_headers[b"vary"] = b"accept"
    return StreamedReply(parts, of_reply(context.headers).value)


async def reply(
    context: RequestContext,
    document: Any,
    size: int = 0,
    remember: Callable[[list[Buffer]], None] = lambda parts: None,
) -> Response:
    """Encoding the document takes about `size` bytes, which the caller has reserved."""
    codec = json_format if of_reply(context.headers) is Format.JSON else msgpack_format

    def encode() -> Response:
        remember(parts := codec.encode(document))
        return encoded_reply(context, parts)

    return await context.convert(encode, size)


async def answer(
    context: RequestContext,
    program: BoundProgram,
    arrange: Callable[[dict[str, Any]], Any] = lambda outputs: outputs[""],
    remember: Callable[[Iterable[Any], list[Buffer]], None] = lambda outputs, parts: None,
) -> Response:
    """Run the program, and reply with what `arrange` makes of its named results.

    `remember` is given those results, and the parts of the reply.
    """
    format, fetched, keep = of_reply(context.headers), program.fetch, program.keep
    check_fits(fetched.values(), format, context.settings, keep.values())
    size = description_bytes(fetched | keep)
    if format is Format.JSON:
        size += json_bytes(fetched.values())
    outputs = await compute(context, program, size)
    return await reply(context, arrange(outputs), size, partial(remember, outputs.values()))
