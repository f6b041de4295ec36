"""msgpack calls that differ from an earlier one only in their tensors' data and ids.

The bytes around those settle what decoding, validation and planning give, and the bytes around the
results' data and ids too. So a repeat skips all of that, which would be a third of the server's
work for a warm call of a jitted function.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from gradwire._core import Tensor, TensorSpec
from gradwire._wire import Buffer, KeptDescription

from ...compiler.cache import Cache
from ...runtime.engine import INLINE_BYTES
from ...runtime.reading.arguments import Argument, Arguments
from ...runtime.reading.programs import BoundProgram, cached_program
from ...runtime.store.cache import Kept
from ...runtime.store.sizes import entry_bytes
from ...runtime.store.tensors import Store

_ENTRY_BYTES = 1 << 10

# Where each tensor's data or id starts and ends in a body.
_Span: TypeAlias = tuple[int, int]
Output: TypeAlias = Tensor | KeptDescription


class _Input(NamedTuple):
    argument: Argument  # without its value
    span: _Span | None  # None if only its shape was sent
    kept: TensorSpec | None  # the spec that it must have, if it is given by its id


class Repeat(NamedTuple):
    """It holds no tensor and no plan, so it keeps neither from being freed."""

    program_key: Hashable
    inputs: list[_Input]
    also_fetch: Sequence[str]
    around_outputs: list[bytes]  # the reply before each output's data or id, and after the last

    def bind(self, body: memoryview, store: Store, owner: str) -> BoundProgram | None:
        """None if the program or a kept tensor has gone, or if that has another spec."""
        if (program := cached_program(self.program_key)) is None:
            return None
        arguments = Arguments()
        for (position, spec, lod, value, field), span, kept in self.inputs:
            if span and kept:
                value = store.find(owner, str(body[span[0] : span[1]], "latin-1"))
                if value is None or (value.spec is not kept and value.spec != kept):
                    return None
            elif span:
                value = np.ndarray(spec.shape, spec.dtype, body, span[0])
            arguments.append(Argument(position, spec, lod, value, field))
        return BoundProgram(program, arguments, self.also_fetch)

    def reply(self, outputs: Iterable[Output]) -> Iterator[Buffer]:
        for before, output in zip(self.around_outputs, outputs, strict=False):
            yield before
            if isinstance(output, Tensor):
                yield np.asarray(output.data).ravel().view(np.uint8).data
            else:
                yield output.id.encode()
        yield self.around_outputs[-1]


def _envelope(body: memoryview, spans: Iterable[_Span]) -> bytes:
    parts, done = [], 0
    for start, end in spans:
        parts.append(body[done:start])
        done = end
    return b"".join([*parts, body[done:]])


def _spans(body: memoryview, arguments: Arguments) -> dict[int, _Span] | None:
    """By the arguments' positions. None unless each is a bin, or an id that the body has once."""
    address, spans = np.frombuffer(body, np.uint8).ctypes.data, {}
    for position, _, _, value, _ in arguments:
        if isinstance(value, np.ndarray):
            start = value.ctypes.data - address
            if not 0 < start <= len(body) - value.nbytes:
                return None
            spans[position] = start, start + value.nbytes
    bins = sorted(spans.values())
    if len(body) - sum(end - start for start, end in bins) > INLINE_BYTES:
        return None
    envelope = _envelope(body, bins)
    for position, _, _, value, _ in arguments:
        if isinstance(value, Kept):
            if value.source or envelope.count(id := value.id.encode()) != 1:
                return None
            at = envelope.index(id)
            for start, end in bins:
                at += end - start if start <= at else 0
            spans[position] = at, at + len(id)
    return spans


def _around_outputs(reply: Iterable[Buffer], outputs: Iterable[Output]) -> list[bytes]:
    """The encoder gives each tensor's data as a view. The kept ones come after those."""
    groups: list[list[bytes]] = [[]]
    for part in reply:
        if isinstance(part, bytes):
            groups[-1].append(part)
        else:
            groups.append([])
    pieces = [b"".join(each) for each in groups]
    for output in outputs:
        if isinstance(output, KeptDescription):
            pieces[-1:] = pieces[-1].split(output.id.encode())
    return pieces


def find(cache: Cache, route: Hashable, body: memoryview) -> Repeat | None:
    """`route` is all besides the body that decides what the call means."""
    # The plan for a writable body may write results over it.
    spans: tuple[_Span, ...] | None = cache.get(kind := (route, len(body), body.readonly))
    return None if spans is None else cache.get((kind, spans, _envelope(body, spans)))


def add(
    cache: Cache,
    route: Hashable,
    body: memoryview,
    program: BoundProgram,
    outputs: Iterable[Output],
    reply: Sequence[Buffer],
) -> None:
    """Remember a call, unless it has a saved tensor or a list, or too much besides its data."""
    if sum(len(part) for part in reply if isinstance(part, bytes)) > INLINE_BYTES:
        return
    if (by_position := _spans(body, program.arguments)) is None:
        return
    inputs, size = [], 0
    for each in program.arguments:
        kept = each.value.spec if isinstance(each.value, Kept) else None
        inputs.append(_Input(each._replace(value=None), by_position.get(each.position), kept))
        size += entry_bytes(TensorSpec(each.spec.dtype, each.spec.shape, each.lod))
    kind, spans = (route, len(body), body.readonly), tuple(sorted(by_position.values()))
    envelope, pieces = _envelope(body, spans), _around_outputs(reply, outputs)
    size += _ENTRY_BYTES + 4 * (len(envelope) + sum(map(len, pieces)))
    repeat = Repeat(program.program.key, inputs, program.also_fetch, pieces)
    cache.put(kind, spans, _ENTRY_BYTES * (1 + len(spans) // 8))
    cache.put((kind, spans, envelope), repeat, size)
