"""Running a plan on its arguments."""

from typing import NamedTuple

from gradwire._core import OverloadedError, Tensor

from ..backends import Backend, Buffer, Prepared
from ..backends.cancellation import NEVER, Cancellation
from ..backends.faults import BadIndex
from ..ir.views import CONSTANTS
from .reading.programs import DATA, BoundProgram
from .reading.weights import Weight
from .store.cache import Kept


class Results(NamedTuple):
    fetched: dict[str, Tensor]
    kept: dict[str, Buffer]


def _run(
    backend: Backend, program: BoundProgram, prepared: Prepared, buffers: dict[int, Buffer]
) -> Results:
    """`buffers` has the weights so far."""
    plan = program.plan
    for number, value in program.values.items():
        if number in buffers:
            continue
        buffer = value.buffer if isinstance(value, Kept) else backend.upload(value)
        assert buffer, "a kept tensor is brought back before the call runs"
        buffers[number] = buffer
    if plan.constants.size:
        buffers[CONSTANTS] = backend.upload(plan.constants)
    prepared.run(buffers)
    made = (buffers[view.buffer] if view.size else backend.allocate(0) for view in plan.results)
    results = dict(zip([*program.program.fetch, *program.keep], made, strict=True))
    fetched = {
        name: Tensor(x, backend.download(results[name.removesuffix(DATA)], x.dtype, x.shape))
        for name, x in program.fetch.items()
    }
    return Results(fetched, {name: results[name] for name in program.keep})


def execute(backend: Backend, program: BoundProgram, cancellation: Cancellation = NEVER) -> Results:
    """On the event loop this raises NotCompiled before it runs anything, if a kernel is missing."""
    try:
        weights = {k: x.on(backend) for k, x in program.values.items() if type(x) is Weight}
        with backend.session(cancellation):
            return _run(
                backend, program, program.plan.prepare(backend, cancellation.check), weights
            )
    except BadIndex as fault:
        raise program.plan.checks[fault.check - 1].error(fault.index) from None
    except MemoryError:
        raise OverloadedError(f"{backend.device} has no memory left for this call") from None
