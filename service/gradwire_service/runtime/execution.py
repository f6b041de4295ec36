"""Running a plan on its arguments."""

from typing import NamedTuple

from gradwire._core import OverloadedError, Tensor

from ..backends import Backend, Buffer, Prepared
from ..backends.cancellation import NEVER, Cancellation
from ..backends.faults import BadIndex
from ..ir.views import CONSTANTS
from .reading.programs import DATA, BoundProgram
from .store.cache import Kept


class Results(NamedTuple):
    fetched: dict[str, Tensor]
    kept: dict[str, Buffer]


def _run(
    backend: Backend, program: BoundProgram, prepared: Prepared, buffers: dict[int, Buffer]
) -> Results:
    """`buffers` has the weights so far."""
    plan, places, fetched, kept = program.plan, program.program.places, {}, {}
    for number, value in program.values.items():
        buffer = value.buffer if type(value) is Kept else backend.upload(value)
        assert buffer, "a kept tensor is brought back before the call runs"
        buffers[number] = buffer
    if plan.constants.size:
        buffers[CONSTANTS] = backend.upload(plan.constants)
    prepared.run(buffers)
    results = [backend.allocate(0) if 0 in x.shape else buffers[x.buffer] for x in plan.results]
    for name, spec in program.fetch.items():
        result = results[places[name.removesuffix(DATA)]]
        fetched[name] = Tensor(spec, backend.download(result, spec.dtype, spec.shape))
    for name in program.keep:
        kept[name] = results[places[name]]
    return Results(fetched, kept)


def execute(backend: Backend, program: BoundProgram, cancellation: Cancellation = NEVER) -> Results:
    """On the event loop this raises NotCompiled if a kernel is missing."""
    try:
        weights = {k: x.on(backend) for k, x in program.weights.items()} if program.weights else {}
        with backend.session(cancellation):
            prepared = program.plan.prepare(backend, cancellation.check)
            return _run(backend, program, prepared, weights)
    except BadIndex as fault:
        raise program.plan.checks[fault.check - 1].error(fault.index) from None
    except MemoryError:
        raise OverloadedError(f"{backend.device} has no memory left for this call") from None
