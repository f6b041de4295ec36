"""The body of a loop or of a transform: a function, as a closed graph.

Its parameters are named by their roles: carries, slices of a scan, and values that it captured.
The inputs of the node that holds it have the same names.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from ..dtypes import DType
from ..errors import InvalidArgumentError
from ..graph import (
    CONSTANT,
    Graph,
    Node,
    ancestry,
    next_level,
    parameter,
    placeholder,
    postorder,
    substitute,
)
from ..masks import Gradient, nodes_of, rebuilt, substituted, unused
from ..pairwise import pairwise_among
from ..record import Kind, Primitive, Role, Slot
from ..tensors import TensorSpec, size_of
from .autodiff import check_like, passes_gradients, pull_back, push_forward

Function: TypeAlias = Callable[[list[Node]], Sequence[Node]]

_HUGE = 1 << 24  # elements


class Typed(Protocol):
    @property
    def dtype(self) -> DType: ...

    @property
    def shape(self) -> tuple[int, ...]: ...


def plain(value: Typed) -> TensorSpec:
    return TensorSpec(value.dtype, value.shape)


def can_fail(node: Node) -> bool:
    """Whether it may raise, or never end, for some values."""
    return node.op.kind is Kind.CONTROL or bool(node.checked)


def check_carries(before: Sequence[Typed], after: Sequence[Typed]) -> None:
    if len(after) < len(before):
        raise InvalidArgumentError(f"the body takes {len(before)} carries, but gives {len(after)}")
    for k, (old, new) in enumerate(zip(before, after, strict=False)):
        check_like(plain(old), "the one that enters", plain(new), f"the body's carry {k}")


class Trace:
    """A function's results on placeholders.

    The nodes in `held` stay in the body in any case. `given` has the whole of some arguments.
    """

    def __init__(
        self,
        f: Function,
        specs: Mapping[str, TensorSpec],
        held: Container[Node] = (),
        given: Mapping[str, Node] = {},
    ) -> None:
        self._level, self._held, self._pairwise = next_level(), held, set[Node]()
        self.placeholders = {
            name: placeholder(spec, name in given and given[name].positive)
            for name, spec in specs.items()
        }
        self.results = list(f(list(self.placeholders.values())))

    def is_inside(self, node: Node) -> bool:
        """What no placeholder changes is computed once, outside, unless it takes no computing."""
        if node.level > self._level or node.op.free or node in self._held or node in self._pairwise:
            return True
        if node.op.name != "_convert":
            return False
        return node["x"].op is CONSTANT or node["x"].shape != node.shape

    def nodes(self) -> list[Node]:
        """Those of the body, and those that it captures."""
        return postorder(self.results, lambda n: n.inputs.values() if self.is_inside(n) else ())

    def hold_pairwise(self) -> None:
        """Have each step compute a huge pairwise value again, so that it can be tiled.

        If it were captured, it and its gradient would be stored whole. A product is costly to
        repeat, so it must be larger still.
        """
        huge = [x for x in self.nodes() if not self.is_inside(x) and size_of(x.spec) > _HUGE]
        nodes = ancestry(huge)
        stored = {x for x in nodes if x.op.kind is Kind.PRODUCT and size_of(x.spec) <= 16 * _HUGE}
        self._pairwise = pairwise_among(nodes, stored)

    def close(self, role: Role = Role.CAPTURED) -> tuple[Graph, dict[str, Node]]:
        """The body, and the values that it captures."""
        captured = role.slots(node for node in self.nodes() if not self.is_inside(node))
        given = self.placeholders | captured
        parameters = {name: parameter(name, x.spec, x.positive) for name, x in given.items()}
        results = substitute(self.results, {given[name]: parameters[name] for name in given})
        return Graph.of(parameters, results), captured


def closed(
    f: Function, arguments: Sequence[Node], specs: Iterable[TensorSpec] = ()
) -> tuple[Graph, dict[str, Node]]:
    """f as a body, and the value of each of its parameters. f sees `specs`, if there are any."""
    values = Role.CARRY.slots(arguments)
    seen = Role.CARRY.slots(specs) or {name: each.spec for name, each in values.items()}
    body, captured = Trace(f, seen, given=values).close()
    return body, values | captured


def holds(body: Graph, op: Primitive, hidden_by: Primitive | None = None) -> bool:
    """Whether the op is in the body or in those that it holds, but for those of `hidden_by`."""

    def inner(graph: Graph) -> list[Graph]:
        holders = (n for n in graph.nodes if n.op.kind is Kind.CONTROL and n.op is not hidden_by)
        return [node.attributes["body"] for node in holders]

    return any(node.op is op for graph in postorder([body], inner) for node in graph.nodes)


def stand_ins(gradients: Iterable[Gradient]) -> list[Gradient]:
    """Placeholders for these, since a name in a body may mean something else outside it."""
    gradients = list(gradients)
    return rebuilt(gradients, [placeholder(plain(node)) for node in nodes_of(gradients)])


def _in_place_of(stand_ins: Iterable[Gradient], real: Iterable[Gradient]) -> dict[Node, Node]:
    return dict(zip(nodes_of(stand_ins), nodes_of(real), strict=True))


def pulled_back(
    body: Graph,
    out_grads: Mapping[int, Gradient],
    names: Iterable[str],
    given: Mapping[Node, Node],
    keeps_masks: bool = True,
) -> list[Gradient]:
    """The gradients of a body's parameters, with `given` in place of some of its nodes."""
    seeds = stand_ins(out_grads.values())
    pairs = zip([body.results[k] for k in out_grads], seeds, strict=True)
    wanted = [body.parameters[name] for name in names]
    pulled = pull_back(body.nodes, pairs, wanted, keeps_masks=keeps_masks)
    return substituted(pulled, {**given, **_in_place_of(seeds, out_grads.values())})


def pushed_forward(
    body: Graph,
    directions: Mapping[str, Gradient],
    results: Iterable[int],
    given: Mapping[Node, Node],
) -> list[Gradient]:
    """The tangents of a body's results, with `given` in place of some of its nodes."""
    seeds = stand_ins(directions.values())
    pairs = list(zip([body.parameters[name] for name in directions], seeds, strict=True))
    wanted = [body.results[k] for k in results]
    pushed = push_forward(body.nodes, pairs, wanted) if pairs else list(map(unused, wanted))
    return substituted(pushed, {**given, **_in_place_of(seeds, directions.values())})


def bound(body: Graph, arguments: Mapping[str, Node]) -> dict[Node, Node]:
    return {body.parameters[name]: node for name, node in arguments.items()}


def dependent_carries(
    body: Graph, names: Iterable[str], follows: Callable[[Node], bool] = lambda node: True
) -> list[bool]:
    """Which of a loop's carries come to depend on these inputs, after any number of steps.

    Only the nodes that `follows` accepts depend on what they read.
    """
    users = defaultdict(list)
    for node in filter(follows, body.nodes):
        for read in node.read.values():
            users[read].append(node)
    carries = Role.CARRY.among(body.parameters).values()
    for result, following in zip(body.results, carries, strict=False):
        users[result].append(following)
    reached = set(postorder((body.parameters[name] for name in names), users.__getitem__))
    return [each in reached for each in carries]


def moving_carries(body: Graph, names: Iterable[str]) -> list[int]:
    """The positions of the carries through which a gradient can reach these inputs."""
    return [k for k, moves in enumerate(dependent_carries(body, names, passes_gradients)) if moves]


def carry(position: int) -> str:
    return Slot(Role.CARRY, position)


def _infer_results(body: Graph, **_: Any) -> tuple[TensorSpec, ...]:
    return tuple(map(plain, body.results))


def control(
    name: str, pullback: Callable[..., Any], infer: Callable[..., Any] = _infer_results
) -> Primitive:
    """A primitive that holds a body. By default its results have the specs of the body's."""
    return Primitive(name=name, kind=Kind.CONTROL, inputs=(), infer=infer, pullback=pullback)
