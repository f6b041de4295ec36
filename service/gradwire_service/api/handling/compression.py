"""Inflating a body in steps, so that the limit and the memory budget stop it as it grows."""

import zlib
from collections.abc import Mapping
from functools import partial

from gradwire._core import MalformedBodyError, TooLargeError, brief

from .context import RequestContext

# zlib picks the container by the window's bits. HTTP's "deflate" is the zlib container.
_WINDOWS = {"gzip": 16 + zlib.MAX_WBITS, "x-gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_FIRST_STEP, _LARGEST_STEP = 1 << 14, 1 << 20


def encoding_of(headers: Mapping[str, str]) -> str | None:
    encoding = headers.get("content-encoding", "identity").lower()
    if encoding == "identity":
        return None
    if encoding not in _WINDOWS:
        detail = f"Content-Encoding is {brief(encoding)}; expected gzip, deflate or identity"
        raise MalformedBodyError(detail)
    return encoding


async def inflate(
    context: RequestContext, packed: memoryview, encoding: str, limit: int, advice: str
) -> memoryview:
    stream, body, at = zlib.decompressobj(_WINDOWS[encoding]), bytearray(), 0
    while not stream.eof:
        # A step is reserved only once its size is known, so it is no larger than what is held.
        step = min(max(len(body), _FIRST_STEP), _LARGEST_STEP)
        source = packed[at : at + step]
        work = partial(stream.decompress, source, step)
        try:
            piece = await context.convert(work, max(len(packed), step))
        except zlib.error as error:
            raise MalformedBodyError(f"the body is not valid {encoding}: {error}") from None
        if not (source or piece or stream.eof):
            raise MalformedBodyError(f"the body ends in the middle of its {encoding} stream")
        at += len(source) - len(stream.unused_data if stream.eof else stream.unconsumed_tail)
        if len(body) + len(piece) > limit:
            raise TooLargeError(f"the body inflates past the limit of {limit:d} bytes {advice}")
        context.ticket.grow_body(len(piece))
        body += piece
    if at < len(packed):
        raise MalformedBodyError(f"the body goes on after the end of its {encoding} stream")
    return memoryview(body)
