"""A program is a plan whose results have names. With its arguments, it is ready to run."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from gradwire._core import (
    PARAMETER,
    DType,
    Graph,
    InvalidArgumentError,
    Level,
    Node,
    TensorSpec,
    brief,
    bytes_of,
    parameter,
    substitute,
)
from gradwire._wire import check_size

from ...compiler.pipeline import compile
from ...compiler.plan import Plan
from ..scheduling.admission import SMALL_BYTES
from ..store.cache import Kept
from .arguments import Arguments
from .versions import Version
from .weights import Weight

DATA = "@DATA"  # after the name of a kept result, for its values
_NAME_BYTES = 256  # besides its text
_NODE_BYTES = 1024


class Program(NamedTuple):
    plan: Plan
    fetch: dict[str, TensorSpec]
    keep: dict[str, TensorSpec]
    # The arguments that follow the call's own. A level of a LoD stands for its offsets.
    sources: list[Level | Weight]
    versions: frozenset[Version] = frozenset()  # of the operator's ops that it applies
    rereads: tuple[tuple[str, DType], ...] = ()  # as a Scope lists them
    graph: Graph | None = None  # if calls of it that wait may be merged

    @property
    def weights(self) -> list[Weight]:
        return [each for each in self.sources if isinstance(each, Weight)]

    @property
    def size_bytes(self) -> int:
        names = [*self.fetch, *self.keep, *(name for name, _ in self.rereads)]
        graph_bytes = _NODE_BYTES * len(self.graph.nodes) if self.graph else 0
        return (
            self.plan.size_bytes + graph_bytes + sum(_NAME_BYTES + 4 * len(name) for name in names)
        )


def _without_sources(graph: Graph, further: list[Node]) -> Graph:
    """With these parameters known only by their places, so that new weights need no new plan."""
    if not further:
        return graph
    numbered = {x: parameter(f"+{k}", x.spec) for k, x in enumerate(further)}
    new = dict(zip(graph.nodes, substitute(graph.nodes, numbered), strict=True))
    parameters = {name: numbered.get(x, x) for name, x in graph.parameters.items()}
    return Graph.of(parameters, [new[x] for x in graph.results], new.values())


def compile_program(
    arguments: Arguments,
    fetch: Mapping[str, Node],
    keep: Mapping[str, Node],
    order: Iterable[Node] = (),
    merges: bool = False,
) -> Program:
    """Only what `fetch` and `keep` need is planned."""
    parameters = {str(each.position): each.parameter for each in arguments}
    graph = Graph.of(parameters, [*fetch.values(), *keep.values()], order)
    further = [node for node in graph.nodes if node.op is PARAMETER and "source" in node.attributes]
    graph = replace(graph, parameters=parameters | {f"+{k}": x for k, x in enumerate(further)})
    for node in graph.nodes:
        if 0 in node.shape:  # any other oversized result is refused for its bytes
            check_size(node.shape, "the result")
    donated = [] if keep else arguments.donated()  # a kept result must not pin the request's body
    checks = arguments.meter.cancellation.check, arguments.meter.expect_slow_work
    plan = compile(_without_sources(graph, further), len(keep), donated, *checks)
    fetched, kept = ({name: node.spec for name, node in each.items()} for each in (fetch, keep))
    sources = [node.attributes["source"] for node in further]
    versions = frozenset(arguments.meter.versions)
    return Program(plan, fetched, kept, sources, versions, graph=graph if merges else None)


class BoundProgram:
    def __init__(
        self, program: Program, arguments: Arguments, also_fetch: Iterable[Any] = ()
    ) -> None:
        self.program, self.plan = program, program.plan
        self.fetch = {name: arguments.with_lod(spec) for name, spec in program.fetch.items()}
        self.keep = {name: arguments.with_lod(spec) for name, spec in program.keep.items()}
        for name in also_fetch:
            if type(name) is not str or name not in self.keep:
                detail = f"also_fetch contains {brief(name)}; expected names that are in keep"
                raise InvalidArgumentError(detail, "also_fetch")
            self.fetch[name + DATA] = self.keep[name]
        self.fetched_bytes = sum(map(bytes_of, self.fetch.values()))
        self.values: dict[int, Any] = {}  # by their buffers in the plan
        self.kept_inputs: list[Kept] = []
        self.weights: list[Weight] = []
        self.version = ",".join(sorted({each.digest for each in program.versions}))
        self.input_bytes = 0  # of the arguments that came in the request
        for buffer, position in self.plan.arguments.items():
            value: NDArray[Any] | Kept | Weight | None
            if position < len(arguments):
                *_, value, field = arguments[position]
            elif isinstance(source := program.sources[position - len(arguments)], Weight):
                value, source.last_used = source, time.monotonic()
            else:
                value, field = arguments.offsets(source), "lod"
            if value is None:
                raise InvalidArgumentError(f"{field} has no data, and it is needed", field)
            self.values[buffer] = value
            if isinstance(value, Kept):
                self.kept_inputs.append(value)
            elif isinstance(value, Weight):
                self.weights.append(value)
            else:
                self.input_bytes += value.nbytes
        self.weights_bytes = sum(each.nbytes for each in self.weights)

    @property
    def is_small_but_for_weights(self) -> bool:
        """Whether its own tensors are small, so that it is long only for the weights it reads."""
        kept_bytes = sum(bytes_of(each.spec) for each in self.kept_inputs)
        own_bytes = max(self.input_bytes + kept_bytes, self.fetched_bytes)
        return own_bytes <= SMALL_BYTES < self.weights_bytes

    def with_values(self, values: Mapping[int, NDArray[Any]]) -> "BoundProgram":
        """The same call, with other data of the same sizes in these buffers."""
        other = object.__new__(BoundProgram)
        vars(other).update(vars(self), values={**self.values, **values})
        return other
