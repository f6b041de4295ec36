"""Several calls of one program as a single call of its vmap.

The tensors that came in the requests are stacked. Kept ones, and an op's weights, are shared.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from gradwire._core import (
    BRANCH,
    VIEW,
    WEAK_SCALAR,
    WHILE,
    Graph,
    Node,
    Tensor,
    TensorSpec,
    full,
    holds,
    over_first_axis,
    substitute,
    tracking_origins,
)

from ..store.cache import Kept
from .arguments import Arguments
from .meter import Meter
from .programs import BoundProgram, Program, compile_program


def can_merge(graph: Graph) -> bool:
    """With a while_loop or a cond, every call would pay for the slowest one's path."""
    # A bare number takes the dtype of what it meets, which a vector of them would not.
    bare = {each for each in graph.parameters.values() if each.spec == WEAK_SCALAR}
    meets = any(not bare.isdisjoint(n.inputs.values()) for n in graph.nodes if n.op is not VIEW)
    return not (meets or holds(graph, WHILE) or holds(graph, BRANCH))


def _inputs(call: BoundProgram, graph: Graph) -> dict[Node, int]:
    """The parameters that the call's own tensors are read for, each with its buffer."""
    parameters = list(graph.parameters.values())
    read = {parameters[position]: buffer for buffer, position in call.plan.arguments.items()}
    return {node: buffer for node, buffer in read.items() if "source" not in node.attributes}


def sent_bytes(call: BoundProgram, graph: Graph) -> int:
    values = map(call.values.__getitem__, _inputs(call, graph).values())
    return sum(each.nbytes for each in values if not isinstance(each, Kept))


def _stacked_spec(node: Node, size: int) -> TensorSpec:
    return TensorSpec(node.dtype, (size, *node.shape))


def compile_merged(call: BoundProgram, graph: Graph, size: int, meter: Meter) -> Program:
    """The program for `size` calls like this one."""
    arguments, shared, stacked = Arguments(meter=meter), {}, {}
    for node, buffer in _inputs(call, graph).items():
        if isinstance(call.values[buffer], Kept):
            shared[node] = arguments.add(TensorSpec(node.dtype, node.shape), None, "").parameter
        else:
            stacked[node] = arguments.add(_stacked_spec(node, size), None, "").parameter

    def one(rows: list[Node]) -> Sequence[Node]:
        given = shared | dict(zip(stacked, rows, strict=True))
        unread = {x: full(x, 0) for x in graph.parameters.values() if "source" not in x.attributes}
        return substitute(graph.results, unread | given)

    with tracking_origins():
        results = over_first_axis(one, list(stacked.values()))
        return compile_program(arguments, dict(zip(call.fetch, results, strict=True)), {})


def stacked(
    merged: Program, graph: Graph, calls: Sequence[BoundProgram], size: int
) -> BoundProgram:
    """The first call fills the spare places."""
    arguments, padded = Arguments(), [*calls, *[calls[0]] * (size - len(calls))]
    for node, buffer in _inputs(calls[0], graph).items():
        if isinstance(kept := calls[0].values[buffer], Kept):
            arguments.add(TensorSpec(node.dtype, node.shape), kept, "")
        else:
            rows = np.stack([each.values[buffer] for each in padded])
            arguments.add(_stacked_spec(node, size), rows, "")
    return BoundProgram(merged, arguments)


def row_of(results: Mapping[str, Tensor], call: BoundProgram, row: int) -> dict[str, Tensor]:
    """One call's results. They are copies, so a slow reader holds none of the others'."""
    rows = {name: np.asarray(each.data)[row] for name, each in results.items()}
    return {name: Tensor(spec, np.array(rows[name])) for name, spec in call.fetch.items()}
