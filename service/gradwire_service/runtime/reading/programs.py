"""A program is a plan whose results have names. With its arguments, it is ready to run."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from gradwire._core import (
    PARAMETER,
    Graph,
    InvalidArgumentError,
    Level,
    Node,
    TensorSpec,
    build,
    bytes_of,
    digest_of,
)
from gradwire._wire import check_size

from ...compiler.pipeline import compile
from ...compiler.plan import Plan
from ..store.cache import Kept
from .arguments import Arguments

_NAME_BYTES = 256  # besides its text


class Embedded:
    """An array that an op holds. Graphs and plans hold no data, so it is a further argument."""

    def __init__(self, data: NDArray[Any]) -> None:
        self.data, self._digest = data, digest_of(data.tobytes())

    def __repr__(self) -> str:
        return f"Embedded({self._digest.hex()})"


def embed(data: NDArray[Any]) -> Node:
    return build(
        PARAMETER, {}, {"spec": TensorSpec(data.dtype, data.shape), "source": Embedded(data)}
    )


class Program(NamedTuple):
    plan: Plan
    fetch: dict[str, TensorSpec]
    keep: dict[str, TensorSpec]
    # The arguments that follow the call's own. A level of a LoD stands for its offsets.
    sources: list[Level | Embedded]

    @property
    def size_bytes(self) -> int:
        names = [*self.fetch, *self.keep]
        held = sum(each.data.nbytes for each in self.sources if isinstance(each, Embedded))
        return self.plan.size_bytes + held + sum(_NAME_BYTES + 4 * len(name) for name in names)


def compile_program(
    arguments: Arguments,
    fetch: Mapping[str, Node],
    keep: Mapping[str, Node],
    order: Iterable[Node] = (),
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
    plan = compile(graph, len(keep), donated, *checks)
    fetched, kept = ({name: node.spec for name, node in each.items()} for each in (fetch, keep))
    return Program(plan, fetched, kept, [node.attributes["source"] for node in further])


class BoundProgram:
    def __init__(self, program: Program, arguments: Arguments) -> None:
        self.plan = program.plan
        self.fetch = {name: arguments.with_lod(spec) for name, spec in program.fetch.items()}
        self.keep = {name: arguments.with_lod(spec) for name, spec in program.keep.items()}
        self.fetched_bytes = sum(map(bytes_of, self.fetch.values()))
        self.values = {}  # by their buffers in the plan
        self.kept_inputs: list[Kept] = []
        self.input_bytes = 0  # of the arguments that came in the request
        for buffer, position in self.plan.arguments.items():
            if position < len(arguments):
                *_, value, field = arguments[position]
            elif isinstance(source := program.sources[position - len(arguments)], Embedded):
                value, field = source.data, "a constant"
            else:
                value, field = arguments.offsets(source), "lod"
            if value is None:
                raise InvalidArgumentError(f"{field} has no data, and it is needed", field)
            self.values[buffer] = value
            if isinstance(value, Kept):
                self.kept_inputs.append(value)
            else:
                self.input_bytes += value.nbytes

    def with_values(self, values: Mapping[int, NDArray[Any]]) -> "BoundProgram":
        """The same call, with other data of the same sizes in these buffers."""
        other = object.__new__(BoundProgram)
        vars(other).update(vars(self), values={**self.values, **values})
        return other
