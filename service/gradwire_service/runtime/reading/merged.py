"""Several calls of one program as a single call of its vmap.

The tensors that came in the requests are stacked. Kept ones, and an op's weights, are shared.
"""

from collections.abc import Mapping, Sequence
from typing import Any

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
    bytes_of,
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


class Form:
    """What calls that can be merged have in common. It holds none of their tensors."""

    def __init__(self, call: BoundProgram, graph: Graph) -> None:
        self._graph, self._names, self._versions = graph, list(call.fetch), call.program.versions
        parameters, given = list(graph.parameters.values()), call.arguments
        read = sorted(at for at in call.plan.arguments.values() if at < len(given))
        self._inputs = {at: parameters[at] for at in read}  # by their positions in a call
        self._kept = {at for at in read if type(given[at].value) is Kept}
        self.sent_bytes = sum(bytes_of(given[at].spec) for at in read if at not in self._kept)
        self.key = "merged", graph.digest, *self._names, *self._kept, self._versions

    def _spec(self, position: int, size: int) -> TensorSpec:
        node = self._inputs[position]
        return TensorSpec(node.dtype, node.shape if position in self._kept else (size, *node.shape))

    def compile(self, size: int, meter: Meter) -> Program:
        """The program for `size` such calls."""
        meter.versions |= self._versions  # so that it goes when they do
        arguments, shared, stacked = Arguments(meter=meter), dict[Node, Node](), dict[Node, Node]()
        for position, node in self._inputs.items():
            kind = shared if position in self._kept else stacked
            kind[node] = arguments.add(self._spec(position, size), None, "").parameter

        def one(rows: list[Node]) -> Sequence[Node]:
            own = (x for x in self._graph.parameters.values() if "source" not in x.attributes)
            given = {x: full(x, 0) for x in own} | shared | dict(zip(stacked, rows, strict=True))
            return substitute(self._graph.results, given)

        with tracking_origins():
            results = over_first_axis(one, list(stacked.values()))
            return compile_program(arguments, dict(zip(self._names, results, strict=True)), {})

    def stacked(self, merged: Program, calls: Sequence[BoundProgram], size: int) -> BoundProgram:
        """The first call fills the spare places."""
        arguments, padded = Arguments(), [*calls, *[calls[0]] * (size - len(calls))]
        for position in self._inputs:
            values: list[Any] = [each.arguments[position].value for each in padded]
            value = values[0] if position in self._kept else np.stack(values)
            arguments.add(self._spec(position, size), value, "")
        return BoundProgram(merged, arguments)


def row_of(results: Mapping[str, Tensor], call: BoundProgram, row: int) -> dict[str, Tensor]:
    """One call's results. They are copies, so a slow reader holds none of the others'."""
    rows = {name: np.asarray(each.data)[row] for name, each in results.items()}
    return {name: Tensor(spec, np.array(rows[name])) for name, spec in call.fetch.items()}
