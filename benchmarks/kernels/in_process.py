"""gradwire as the server runs it, from validation to the result, without the wire."""

import numpy as np

from gradwire._array import record_function
from gradwire._core import OPS, TensorSpec
from gradwire_service.buffers import BufferPool
from gradwire_service.runtime.devices import open_cpu
from gradwire_service.runtime.execution import execute
from gradwire_service.runtime.reading.calls import prepare
from gradwire_service.runtime.reading.documents import read_program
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


def traced(function, *arrays):
    """A call that runs the program of `function`, which returns a tuple of arrays."""
    pool, given = BufferPool(1 << 32), {f"a{k}": each for k, each in enumerate(arrays)}
    recording = record_function(
        lambda named: {f"r{k}": each for k, each in enumerate(function(*named.values()))},
        {name: TensorSpec(each.dtype, each.shape) for name, each in given.items()},
        on_step=lambda: None,
        hold=np.array,
    )
    inputs = {name: given[own] for name, own in recording.inputs.items()} | recording.constants
    document = {
        "inputs": {name: _tensor(each, pool) for name, each in inputs.items()},
        "steps": recording.steps,
        "fetch": [name for name, _ in recording.results.values()],
    }
    backend, program = open_cpu(SETTINGS, pool), read_program(document)
    return lambda: [each.data for each in execute(backend, program).fetched.values()]
