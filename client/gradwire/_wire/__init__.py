"""The wire formats, shared by the client and the server.

A document is a tree of maps, lists and scalars. On the way out, its maps may also hold `Tensor`s.
"""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

Buffer: TypeAlias = bytes | memoryview

# Larger writes make httpx copy the unsent tail again and again.
CHUNK_BYTES = 1 << 20
_JOIN_BELOW = 1 << 16


def chunks(parts: Iterable[Buffer]) -> Iterator[Buffer]:
    """The same bytes in pieces of a good size to send: small parts joined, large ones cut."""
    small: list[Buffer] = []
    for part in parts:
        if len(part) < _JOIN_BELOW:
            small.append(part)
            continue
        if small:
            yield b"".join(small)
            small.clear()
        view = memoryview(part)
        yield from (view[at : at + CHUNK_BYTES] for at in range(0, len(view), CHUNK_BYTES))
    if small:
        yield b"".join(small)
