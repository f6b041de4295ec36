"""The sizes in which a body is encoded and sent."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

Buffer: TypeAlias = bytes | memoryview

# Larger writes make httpx copy the unsent tail again and again.
CHUNK_BYTES = 1 << 20
_JOIN_BELOW = 1 << 16
# Numbers are encoded this many at a time, so that other threads get their turn.
BLOCK = 1 << 14


def chunks(parts: Iterable[Buffer]) -> Iterator[Buffer]:
    """The same bytes in pieces of a good size to send: small parts joined, large ones cut."""
    small: list[Buffer] = []
    pending = 0
    for part in parts:
        size = len(part)
        if small and (size >= _JOIN_BELOW or pending + size > CHUNK_BYTES):
            yield b"".join(small)
            small, pending = [], 0
        if size < _JOIN_BELOW:
            small.append(part)
            pending += size
        else:
            view = memoryview(part)
            yield from (view[at : at + CHUNK_BYTES] for at in range(0, size, CHUNK_BYTES))
    if small:
        yield b"".join(small)
