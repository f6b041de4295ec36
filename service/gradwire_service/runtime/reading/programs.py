"""A program is a plan whose results have names. With its arguments, it is ready to run."""

import math
import time
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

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

from ...compiler.cache import CACHE
from ...compiler.pipeline import compile
from ...compiler.plan import Plan
from ..scheduling.admission import SMALL_BYTES
from ..store.cache import Kept
from .arguments import Arguments
from .versions import Version, any_retired
from .weights import Weight

DATA = "@DATA"  # after the name of a kept result, for its values
_NAME_BYTES = 256  # besides its text
_NODE_BYTES = 1024


@dataclass(eq=False)
class Program:
    plan: Plan
    fetch: dict[str, TensorSpec]
    keep: dict[str, TensorSpec]
    # The arguments that follow the call's own. A level of a LoD stands for its offsets.
    sources: list[Level | Weight]
    versions: frozenset[Version] = frozenset()  # of the operator's ops that it applies
    graph: Graph | None = None  # if calls of it that wait may be merged
    rereads: tuple[tuple[str, DType], ...] = ()  # as a Scope lists them
    key: Hashable = None  # in the cache
    last_seconds: float = math.inf  # that it took to compute

    def __post_init__(self) -> None:
        self.weights = [each for each in self.sources if isinstance(each, Weight)]
        self.fetched_bytes = sum(map(bytes_of, self.fetch.values()))
        self.has_lod = any(each.lod for each in (*self.fetch.values(), *self.keep.values()))
        self.places = {name: k for k, name in enumerate([*self.fetch, *self.keep])}  # in the plan

    def cache_as(self, key: Hashable) -> None:
        names = [*self.places, *(name for name, _ in self.rereads)]
        size = self.plan.size_bytes + sum(_NAME_BYTES + 4 * len(name) for name in names)
        self.key = key
        CACHE.put(key, self, size + (_NODE_BYTES * len(self.graph.nodes) if self.graph else 0))


def cached_program(key: Hashable) -> Program | None:
    program: Program | None = CACHE.get(key)
    if program is None or (program.versions and any_retired(program.versions)):
        return None
    CACHE.get(program.plan.key)  # a use of the plan too, which the op's next version will want
    return program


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
    return Program(plan, fetched, kept, sources, versions, graph if merges else None)


class BoundProgram:
    def __init__(self, program: Program, arguments: Arguments, also_fetch: Sequence[Any] = ()):
        self.program, self.arguments, self.also_fetch = program, arguments, also_fetch
        self.plan, self.fetch, self.keep = program.plan, program.fetch, program.keep
        self.fetched_bytes = program.fetched_bytes
        if program.has_lod or also_fetch:
            self.fetch = {name: arguments.with_lod(spec) for name, spec in program.fetch.items()}
            self.keep = {name: arguments.with_lod(spec) for name, spec in program.keep.items()}
            for name in also_fetch:
                if type(name) is not str or name not in self.keep:
                    detail = f"also_fetch contains {brief(name)}; expected names that are in keep"
                    raise InvalidArgumentError(detail, "also_fetch")
                self.fetch[name + DATA] = self.keep[name]
            self.fetched_bytes = sum(map(bytes_of, self.fetch.values()))
        # By their buffers in the plan: arrays and kept tensors, and the operator's weights.
        self.values: dict[int, Any] = {}
        self.weights: dict[int, Weight] = {}
        self.kept_inputs: list[Kept] = []
        for buffer, position in self.plan.arguments.items():
            if position < len(arguments):
                _, _, _, value, field = arguments[position]
                if value is None:
                    raise InvalidArgumentError(f"{field} has no data, and it is needed", field)
                self.values[buffer] = value
                if type(value) is Kept:
                    self.kept_inputs.append(value)
            elif isinstance(source := program.sources[position - len(arguments)], Weight):
                self.weights[buffer], source.last_used = source, time.monotonic()
            else:
                self.values[buffer] = arguments.offsets(source)

    @property
    def input_bytes(self) -> int:
        """Those of the arguments that came in the request."""
        return sum(each.nbytes for each in self.values.values() if type(each) is not Kept)

    @property
    def weights_bytes(self) -> int:
        return sum(each.nbytes for each in self.weights.values())

    @property
    def is_small_but_for_weights(self) -> bool:
        """Whether its own tensors are small, so that it is long only for the weights it reads."""
        kept_bytes = sum(bytes_of(each.spec) for each in self.kept_inputs)
        own_bytes = max(self.input_bytes + kept_bytes, self.fetched_bytes)
        return own_bytes <= SMALL_BYTES < self.weights_bytes
