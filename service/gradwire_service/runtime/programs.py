"""A program is a plan whose results have names. With its arguments, it is ready to run."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from gradwire._core import Graph, InvalidArgumentError, Level, Node, TensorSpec, bytes_of
from gradwire._wire import check_size

from ..compiler.cache import plan_of
from ..compiler.fusion import Budget
from ..compiler.plan import Plan
from .arguments import Arguments
from .store import Kept

_NAME_BYTES = 256  # besides its text


class Program(NamedTuple):
    plan: Plan
    fetch: dict[str, TensorSpec]
    keep: dict[str, TensorSpec]
    levels: list[Level]  # of LoDs, whose offsets are the arguments that follow the call's own

    @property
    def size_bytes(self) -> int:
        names = [*self.fetch, *self.keep]
        return self.plan.size_bytes + sum(_NAME_BYTES + 4 * len(name) for name in names)


def compile_program(
    arguments: Arguments,
    fetch: Mapping[str, Node],
    keep: Mapping[str, Node],
    order: Iterable[Node] = (),
    budget: Budget | None = None,
) -> Program:
    """Only what `fetch` and `keep` need is planned."""
    parameters = {str(each.position): each.parameter for each in arguments}
    graph = Graph.of(parameters, [*fetch.values(), *keep.values()], order)
    offsets = {
        node.attributes["offsets"]: node for node in graph.nodes if "offsets" in node.attributes
    }
    graph = replace(graph, parameters=parameters | {str(k): node for k, node in offsets.items()})
    for node in graph.nodes:
        if 0 in node.shape:  # any other oversized result is refused for its bytes
            check_size(node.shape, "the result")
    donated = [] if keep else arguments.donated()  # a kept result must not pin the request's body
    checks = arguments.meter.cancellation.check, arguments.meter.expect_slow_work
    plan = plan_of(graph, len(keep), donated, budget, *checks)
    fetched, kept = ({name: node.spec for name, node in each.items()} for each in (fetch, keep))
    return Program(plan, fetched, kept, list(offsets))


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
            else:
                value, field = arguments.offsets(program.levels[position - len(arguments)]), "lod"
            if value is None:
                raise InvalidArgumentError(f"{field} has no data, and it is needed", field)
            self.values[buffer] = value
            if isinstance(value, Kept):
                self.kept_inputs.append(value)
            else:
                self.input_bytes += value.nbytes
