"""vmap: a pass that gives each node of a body an axis of lanes. batching.py has most rules.

Lanes may disagree about a branch or a loop. It then runs while any lane needs it, and the idle
lanes' results are dropped. Where it could fail, they first take the inputs of a lane that is not
idle, so they cause no error of their own, and no endless loop.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence

from ..dtypes import BOOL, FLOAT64, INT64
from ..errors import InvalidArgumentError, InvalidShapeError, brief
from ..graph import PARAMETER, RESULT, Graph, Node, apply, build, constant, full, needed, parameter
from ..masks import any_over, masked, summed
from ..naming import origins
from ..primitives.indexing import take
from ..primitives.layout import positions
from ..record import Kind, Role
from ..tensors import TensorSpec
from .autodiff import DIFFERENTIABLE
from .batching import Batch, Lanes, mapped_results, moved, unmapped
from .bodies import Function, can_fail, closed, dependent_carries, plain
from .cond import branch_from
from .scan import scan
from .while_loop import loop

_NOTHING_TO_MAP = "a number has no axis to map. Leave it unmapped, or join the numbers in one array"


def _batched(body: Graph, batch: Batch) -> list[Lanes]:
    """The body's results, for these values of its parameters."""
    found = {node: [batch.inputs[name]] for name, node in body.parameters.items()}
    for node, ((given, is_mapped),) in found.items():
        found[node] = [Lanes(given if is_mapped else given.described(node.spec), is_mapped)]
    naming, outer = origins(), origins().current
    for node in body.nodes:
        if node.op is RESULT:
            found[node] = [found[node["x"]][node.attributes["index"]]]
        elif node.op is not PARAMETER:
            naming.take_from(node.digest)
            own = Batch(batch.size, {name: found[x][0] for name, x in node.inputs.items()})
            if not any(map(own.maps, node.read)):
                found[node] = [Lanes(x, False) for x in node.with_inputs(own.nodes).results]
            elif node.op.kind is Kind.CONTROL:
                found[node] = _RULES[node.op.name](node, own)
            else:
                found[node] = mapped_results(node, own)
    naming.current = outer
    return [found[each][0] for each in body.results]


def _mapped_carries(node: Node, batch: Batch) -> list[bool]:
    return dependent_carries(node.attributes["body"], filter(batch.maps, node.inputs))


def _carried(values: Sequence[Lanes], mapped: Sequence[bool], size: int) -> list[Node]:
    pairs = zip(values, mapped, strict=False)
    return [each.repeated(size) if is_mapped else each.node for each, is_mapped in pairs]


def _scan(node: Node, batch: Batch) -> list[Lanes]:
    """The axis of steps stays in front of the lanes, so that a step reads adjacent memory."""
    mapped, size = _mapped_carries(node, batch), batch.size
    carries, sliced = (role.among(batch.inputs) for role in (Role.CARRY, Role.SLICE))
    flags, ys = [*mapped, *(each.is_mapped for each in sliced.values())], []

    def step(arguments: list[Node]) -> list[Node]:
        own = zip([*carries, *sliced], map(Lanes, arguments, flags), strict=True)
        results = _batched(node.attributes["body"], Batch(size, {**batch.inputs, **dict(own)}))
        ys.extend(results[len(mapped) :])
        return [*_carried(results, mapped, size), *(each.node for each in ys)]

    init = _carried(list(carries.values()), mapped, size)
    xs = [moved(x, 0, 1) if is_mapped else x for x, is_mapped in sliced.values()]
    found = scan(step, init, xs, node.attributes["length"], node.attributes["reverse"])
    stacked = zip(found[len(mapped) :], ys, strict=True)
    return [
        *map(Lanes, found, mapped),
        *(Lanes(moved(x, 1, 0) if y.is_mapped else x, y.is_mapped) for x, y in stacked),
    ]


def _chosen(active: Node, x: Node, otherwise: Node) -> Node:
    return apply("where", Lanes(active, True).of_rank(len(x.shape) - 1), x, otherwise)


def _any(active: Node) -> Node:
    return any_over(active, 1, [0]).reshape(()).astype(BOOL)


def _in_active_lanes(body: Graph, batch: Batch, active: Node) -> list[Node]:
    """The body's results, which mean nothing in the idle lanes. Some lane must be active."""
    failing = (n.inputs.values() if n.op.kind is Kind.CONTROL else n.checked for n in body.nodes)
    risky, inputs = needed(x for each in failing for x in each), dict(batch.inputs)
    numbers = apply("where", active, positions(active.shape, 0).astype(FLOAT64), 0)
    last = apply("_max", numbers, axes=(0,)).astype(INT64)
    for name, each in body.parameters.items():
        if each in risky and batch.maps(name):
            borrowed = take(apply("stop_gradient", batch[name]), last, 0)
            inputs[name] = Lanes(_chosen(active, batch[name], borrowed), True)
    return [each.repeated(batch.size) for each in _batched(body, Batch(batch.size, inputs))]


def _while(node: Node, batch: Batch) -> list[Lanes]:
    body, size, mapped = node.attributes["body"], batch.size, _mapped_carries(node, batch)
    init = list(Role.CARRY.among(batch.inputs).values())

    def given(arguments: Sequence[Node], flags: Sequence[bool]) -> Batch:
        return Batch(size, {**batch.inputs, **Role.CARRY.slots(map(Lanes, arguments, flags))})

    def in_step(arguments: list[Node]) -> list[Node]:
        return _carried(_batched(body, given(arguments, mapped)), mapped, size)

    def lane_by_lane(arguments: list[Node]) -> list[Node]:
        *old, _ = arguments
        new = _in_active_lanes(body, given(old, [True] * len(old)), old[-1])
        carries = [_chosen(old[-1], *pair) for pair in zip(new, old, strict=True)]
        return [*carries, _any(carries[-1])]

    if not mapped[-1]:
        return list(map(Lanes, loop(in_step, _carried(init, mapped, size)), mapped))
    first = [each.repeated(size) for each in init]
    return [Lanes(x, True) for x in loop(lane_by_lane, [*first, _any(first[-1])])[:-1]]


def _branch(node: Node, batch: Batch) -> list[Lanes]:
    body, inputs = node.attributes["body"], batch.nodes.values()
    predicate = batch.nodes["predicate"]
    if not batch.maps("predicate"):
        nodes, flags = zip(*_batched(body, batch), strict=True)
        return list(map(Lanes, branch_from(predicate, nodes, inputs), flags))
    found = _in_active_lanes(body, batch, predicate)
    if any(map(can_fail, body.nodes)):
        found = branch_from(_any(predicate), found, inputs)
    return [Lanes(_chosen(predicate, x, full(x, 0)), True) for x in found]


def _with_lanes(body: Graph, mapped: Collection[str], size: int) -> tuple[dict[str, Node], Batch]:
    """New parameters for the body, and the same as a batch."""
    parameters = {
        name: parameter(name, TensorSpec(x.dtype, (size, *x.shape)), x.positive)
        if name in mapped
        else x
        for name, x in body.parameters.items()
    }
    return parameters, Batch(size, {k: Lanes(x, k in mapped) for k, x in parameters.items()})


def _checkpoint(node: Node, batch: Batch) -> list[Lanes]:
    body = node.attributes["body"]
    parameters, own = _with_lanes(body, set(filter(batch.maps, node.inputs)), batch.size)
    nodes, flags = zip(*_batched(body, own), strict=True)
    found = build(node.op, batch.nodes, {"body": Graph.of(parameters, nodes)})
    return list(map(Lanes, found.results, flags))


def of_lanes(mask: Node, like: Node) -> Node:
    """A mask that has the first axes of `like`, in a shape that broadcasts against it."""
    return mask.reshape(mask.shape + (1,) * (len(like.shape) - len(mask.shape)))


def _custom_vjp(node: Node, batch: Batch) -> list[Lanes]:
    """The rule gives each lane's gradient. Those of an argument that the lanes share are added."""
    size, rule = batch.size, node.attributes["backward"]
    mapped = {name for name in rule.parameters if name not in node.inputs}
    mapped.update(filter(batch.maps, node.inputs))
    graphs = {}
    args = [k for k, x in Role.CARRY.among(node.inputs).items() if x.dtype in DIFFERENTIABLE]
    for name, graph in node.attributes.items():
        parameters, own = _with_lanes(graph, mapped, size)
        results = [each.repeated(size) for each in _batched(graph, own)]
        if graph is rule:
            count = len(results) // 2  # the gradients, and then their masks
            for k in (k for k, arg in enumerate(args) if arg not in mapped):
                x, used = results[k], results[count + k]
                results[k] = summed(masked(x, of_lanes(used, x)), [0]).reshape(x.shape[1:])
                results[count + k] = any_over(used, len(used.shape), [0]).reshape(used.shape[1:])
        graphs[name] = Graph.of(parameters, results)
    return [Lanes(x, True) for x in build(node.op, batch.nodes, graphs).results]


def _while_transposed(node: Node, batch: Batch) -> list[Lanes]:
    """Like the node itself, this is refused if anything needs its results."""
    inputs = {name: batch[name] for name in node.inputs}
    found = build(node.op, inputs, {**node.attributes, "mapped": True})
    return [Lanes(x, True) for x in found.results]


_RULES: Mapping[str, Callable[[Node, Batch], list[Lanes]]] = {
    "_scan": _scan,
    "_while": _while,
    "_while_transposed": _while_transposed,
    "_branch": _branch,
    "_checkpoint": _checkpoint,
    "_custom_vjp": _custom_vjp,
}


def over_first_axis(f: Function, args: Sequence[Node]) -> list[Node]:
    """f of each row of the arguments, stacked."""
    size = args[0].shape[0]
    body, inputs = closed(f, args, [TensorSpec(x.dtype, x.shape[1:]) for x in args])
    if not size:
        return [constant(0).broadcast((0, *x.shape), x.dtype) for x in body.results]
    lanes = unmapped(inputs) | Role.CARRY.slots(Lanes(x, True) for x in args)
    return [each.repeated(size) for each in _batched(body, Batch(size, lanes))]


def over_basis(f: Callable[[Node], Sequence[Node]], like: Node) -> list[Node]:
    """f of each tensor of this shape that has a single 1, stacked."""
    side = math.prod(like.shape)
    identity = apply("equal", *(positions((side, side), axis) for axis in (0, 1)))
    basis = identity.astype(like.dtype).reshape((side, *like.shape))
    return over_first_axis(lambda rows: f(*rows), [basis])


def resolve_axes(axes: Sequence[int], ranks: Sequence[int], field: str) -> list[int]:
    """An axis of each value, counted from the front. One axis stands for all of them."""
    if len(axes) not in (1, len(ranks)):
        raise InvalidArgumentError(f"{field} has {len(axes)} axes for {len(ranks)} values", field)
    pairs = list(zip([*axes] * len(ranks) if len(axes) == 1 else axes, ranks, strict=True))
    for axis, rank in pairs:
        if not -rank <= axis < rank:
            advice = f"expected from {-rank} to {rank - 1}" if rank else _NOTHING_TO_MAP
            raise InvalidShapeError(f"{field} has {axis} for rank {rank}; {advice}", field)
    return [axis % rank for axis, rank in pairs]


def count_lanes(shapes: Sequence[tuple[int, ...]], axes: Sequence[int]) -> int:
    sizes = {shape[axis]: (axis, shape) for shape, axis in zip(shapes, axes, strict=True)}
    if not sizes:
        raise InvalidArgumentError("vmap has no argument to map; give in_axes an axis", "in_axes")
    if len(sizes) > 1:
        first, second, *_ = (f"{n} (axis {k} of {brief(shape)})" for n, (k, shape) in sizes.items())
        detail = f"the mapped axes have sizes {first} and {second}; give in_axes axes of one size"
        raise InvalidShapeError(detail, "in_axes")
    return next(iter(sizes))


def vmap(
    f: Function, args: Sequence[Node], in_axes: Sequence[int], out_axes: Sequence[int]
) -> list[Node]:
    axes = resolve_axes(in_axes, [len(x.shape) for x in args], "in_axes")
    count_lanes([x.shape for x in args], axes)
    found = over_first_axis(f, [moved(x, axis, 0) for x, axis in zip(args, axes, strict=True)])
    axes = resolve_axes(out_axes, [len(x.shape) for x in found], "out_axes")
    placed = (moved(x, 0, axis) for x, axis in zip(found, axes, strict=True))
    return [each.described(plain(each)) for each in placed]  # with no LoD, like a loop's
