"""gradwire as the server runs it, from validation to the result, without the wire."""

import numpy as np

from gradwire._core import OPS
from gradwire_service.buffers import BufferPool
from gradwire_service.runtime.devices import open_cpu
from gradwire_service.runtime.execution import execute
from gradwire_service.runtime.reading.calls import prepare
from gradwire_service.settings import Settings

SETTINGS = Settings()


def _tensor(array, pool):
    body = pool.take(array.nbytes)
    body[:] = array.reshape(-1).view(np.uint8)
    # Read-only, or the result would be written over it.
    return {"dtype": array.dtype.name, "shape": array.shape, "data": body.data.toreadonly()}


def gradwire(problem, idle_bytes=1 << 32):
    """A call that solves `problem`. Its pool is its own, so no other call evicts its buffers."""
    pool = BufferPool(idle_bytes)
    backend, op = open_cpu(SETTINGS, pool), OPS[problem.name]
    fields = {name: _tensor(array, pool) for name, array in problem.tensors.items()}
    if problem.axis is not None:
        fields["axis"] = problem.axis
    return lambda: execute(backend, prepare(op, fields)).fetched.popitem()[1].data
