"""Sending arrays that are too large for one request.

Each is first tried whole, so only a call that was refused pays for asking the server's limits.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from .._calls import routes
from .._calls.routes import KeptTensor
from .._core import FLOAT32, Tensor, TensorSpec, TooLargeError, bytes_of
from .._http.call import Work
from .._http.progress import PiecesProgress
from .._wire.tensors import read_lod
from .operands import broadcast, concatenate, number, reshape, with_lod_of
from .programs import ProgramWriter, run_call
from .values import Value, record

LEAST_BYTES = 1 << 16  # an array up to this size is not what made a call too large
_MOST_BYTES = 1 << 28
_PIECES_PER_BUDGET = 16  # so that a piece leaves memory for the array, and for other calls


class Limits(NamedTuple):
    """In bytes."""

    sent: int  # the size of a piece that goes to the server
    fetched: int  # and of one that comes from it
    memory: int


def ask_limits() -> Work[Limits]:
    limits = (yield routes.INFO)["limits"]
    memory = limits["memory_budget_bytes"]
    most = min(_MOST_BYTES, memory // _PIECES_PER_BUDGET)
    sent, fetched = (min(most, limits[f"max_{each}_bytes"] // 2) for each in ("body", "result"))
    return Limits(sent, fetched, memory)


def _send_pieces(client: Any, tensor: Tensor, piece_bytes: int) -> Work[list[Value]]:
    """The flattened tensor, in kept parts. They shrink until a gateway takes them too."""
    assert tensor.data is not None
    rest, parts = tensor.data.reshape(-1), []
    with closing(PiecesProgress("sending", rest.nbytes)) as progress:
        while rest.size:
            piece = rest[: max(piece_bytes // rest.itemsize, 1)]
            call = routes.put(client, Tensor(TensorSpec(piece.dtype, piece.shape), piece))
            try:
                kept = yield call._replace(progress=progress)
            except TooLargeError:
                if piece.nbytes <= LEAST_BYTES:
                    raise
                piece_bytes = piece.nbytes // 2
            else:
                parts.append(Value(kept.spec, kept=kept))
                rest = rest[piece.size :]
    return parts


def _zeros_with_lod(spec: TensorSpec) -> Value:
    """Only a tensor that is sent can have a LoD, so an empty one carries it to the server."""
    empty = np.zeros((spec.shape[0], 0), FLOAT32)
    lod = read_lod(spec.lod, empty.shape, "x")
    column = record("sum", Value(TensorSpec(FLOAT32, empty.shape, lod), empty), axis=1)
    if len(spec.shape) == 1:
        return column
    # broadcast_to would drop the LoD, but this gradient takes that of its out_grad.
    zeros = broadcast(number(0, FLOAT32), spec.shape)
    others = list(range(1, len(spec.shape)))
    return record("logsumexp_grad", zeros, out_grad=column, axis=others)


def _join(client: Any, parts: Sequence[Value], spec: TensorSpec) -> Work[KeptTensor]:
    whole = reshape(concatenate(parts, 0), spec.shape)
    if spec.lod:
        whole = with_lod_of(_zeros_with_lod(spec), whole)
    program = ProgramWriter([whole])
    fields = {"steps": program.steps, "fetch": [], "keep": [program.name(whole)]}
    inputs = {name: each for each, name in program.inputs.items()}
    (kept,) = (yield run_call(client, fields, inputs, keeps=True))["outputs"].values()
    return kept  # type: ignore[no-any-return]


def upload_in_pieces(client: Any, tensor: Tensor) -> Work[KeptTensor]:
    size, limits = bytes_of(tensor.spec), (yield from ask_limits())
    if 2 * size > limits.memory:
        raise TooLargeError(
            f"the array has {size} bytes, and joining its pieces takes twice that; the limit is "
            f"{limits.memory} (GRADWIRE_MEMORY_BUDGET_BYTES)"
        )
    parts = yield from _send_pieces(client, tensor, min(limits.sent, size // 2))
    return (yield from _join(client, parts, tensor.spec))


def upload(client: Any, x: Any) -> Work[KeptTensor]:
    """Have the server keep an array that is in this process."""
    tensor = routes.to_tensor(x)
    try:
        return (yield routes.put(client, tensor))  # type: ignore[no-any-return]
    except TooLargeError:
        if bytes_of(tensor.spec) <= LEAST_BYTES:
            raise
    return (yield from upload_in_pieces(client, tensor))


def large_unsent(values: Iterable[Value], least: int = LEAST_BYTES) -> list[Value]:
    """Those whose data a call would carry, and that have over `least` bytes."""
    unsent = (each for each in values if each.data is not None and each.kept is None)
    return [each for each in unsent if bytes_of(each.spec) > least]


def send_ahead(client: Any, values: Iterable[Value]) -> Work[None]:
    """Upload a call's inputs, so that it need only name them. Uses of one array share a tensor."""
    uses = defaultdict(list)
    for each in values:
        uses[id(each.data), each.spec].append(each)
    for same in uses.values():
        kept = yield from upload(client, same[0].host_array())
        for each in same:
            each.kept = kept
