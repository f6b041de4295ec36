"""Small msgpack calls that differ from an earlier one only in their tensors' data.

The bytes around the data settle what decoding, validation and planning give, and the bytes around
the results' data too. So a repeat skips all of that. A client's 64-byte call is about 1.2 times as
fast as it is to a server whose `suit` is always false.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from gradwire._core import Tensor, TensorSpec, bytes_of
from gradwire._wire import Buffer

from ...compiler.cache import Cache
from ...runtime.engine import INLINE_BYTES
from ...runtime.reading.arguments import Arguments
from ...runtime.reading.programs import BoundProgram
from ...runtime.reading.versions import any_retired

_ENTRY_BYTES = 1 << 10
_PARSED_BYTES = 48  # the most that a byte of a body comes to, as a LoD offset

# Where each tensor's data starts and ends in a body, in order.
_Spans: TypeAlias = tuple[tuple[int, int], ...]


class Repeat(NamedTuple):
    program: BoundProgram  # of the first call
    inputs: dict[int, tuple[TensorSpec, int]]  # by their buffers in the plan, with their starts
    reply_parts: list[bytes | None]  # None stands for a result's data

    def bind(self, body: memoryview) -> BoundProgram:
        return self.program.with_values(
            {
                number: np.ndarray(spec.shape, spec.dtype, body, start)
                for number, (spec, start) in self.inputs.items()
            }
        )

    def reply(self, results: Iterable[Tensor]) -> list[Buffer]:
        data = (np.ravel(each.data).view(np.uint8).data for each in results)  # type: ignore[arg-type]
        return [part or next(data) for part in self.reply_parts]


def _envelope(body: memoryview, spans: _Spans) -> bytes:
    parts, done = [], 0
    for start, end in spans:
        parts.append(body[done:start])
        done = end
    return b"".join([*parts, body[done:]])


def suit(body: memoryview) -> bool:
    """The plan for a writable body may write results over it."""
    return len(body) <= INLINE_BYTES and body.readonly


def find(cache: Cache, op: str, body: memoryview) -> Repeat | None:
    spans: _Spans | None = cache.get((op, len(body)))
    return cache.get((op, spans, _envelope(body, spans))) if spans else None


def add(
    cache: Cache,
    op: str,
    body: memoryview,
    arguments: Arguments,
    program: BoundProgram,
    reply: Sequence[Buffer],
) -> None:
    """Remember the call, unless some tensor of it is kept, or is written as text or a list."""
    if program.weights_bytes > INLINE_BYTES:  # which this would keep from being evicted
        return
    if any_retired(program.program.versions):
        return
    address, starts = np.frombuffer(body, np.uint8).ctypes.data, {}
    for position, _, _, value, _ in arguments:
        if value is not None:
            start = value.ctypes.data - address if isinstance(value, np.ndarray) else 0
            if not 0 < start < len(body):
                return
            starts[position] = start
    spans = tuple(sorted((at, at + bytes_of(arguments[k].spec)) for k, at in starts.items()))
    buffers = program.plan.arguments.items()
    inputs = {number: (arguments[k].spec, starts[k]) for number, k in buffers if k in starts}
    parts = [part if isinstance(part, bytes) else None for part in reply]
    size = program.plan.size_bytes + program.input_bytes + program.weights_bytes
    size += _PARSED_BYTES * len(body)
    cache.put((op, len(body)), spans, _ENTRY_BYTES)
    key = op, spans, _envelope(body, spans)
    cache.put(key, Repeat(program, inputs, parts), size + _ENTRY_BYTES)
