"""Running a planned program on a backend."""

from typing import Any, NamedTuple

from gradwire._core import CallError, OverloadedError, Tensor

from ..backends import Backend
from ..backends.array import Array
from ..backends.cancellation import NEVER, Cancellation
from ..ops.graph import Node
from .plan import Program
from .store import Kept


class Results(NamedTuple):
    fetched: dict[str, Tensor]
    kept: dict[str, Array]


def _execute(backend: Backend, program: Program, cancellation: Cancellation) -> Results:
    roots = program.roots
    buffers = {
        node: node.value.array if isinstance(node.value, Kept) else backend.upload(node.value)
        for node in program.sources
    }

    def array(node: Node) -> Array:
        return buffers[node] if node in buffers else buffers[roots[node]].reshape(node.shape)

    for node, read, overwrites, frees in program.steps:
        cancellation.check()
        spec = node.spec
        result = (
            buffers[overwrites].reshape(spec.shape)
            if overwrites
            else backend.empty(spec.dtype, spec.shape)
        )
        if 0 not in spec.shape:
            inputs: dict[str, Any] = {
                name: array(each) if name in read else each.spec
                for name, each in node.inputs.items()
            }
            try:
                node.op.kernel(backend, result, **inputs, **node.attributes)  # type: ignore[union-attr, misc]
            except CallError as error:
                raise (
                    type(error)(f"{node.label}: {error}", node.label) if node.label else error
                ) from None
            del inputs
        buffers[node] = result
        for root in frees:
            del buffers[root]
        del result

    return Results(
        {
            name: Tensor(node.spec, backend.download(array(node)))
            for name, node in program.fetch.items()
        },
        {name: array(node) for name, node in program.keep.items()},
    )


def execute(backend: Backend, program: Program, cancellation: Cancellation = NEVER) -> Results:
    try:
        with backend.session(cancellation):
            return _execute(backend, program, cancellation)
    except MemoryError:
        raise OverloadedError(f"{backend.device} has no memory left for this call") from None
