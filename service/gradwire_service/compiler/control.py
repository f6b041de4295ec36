"""Control flow that only the transforms need to see, as the loops that the backends have."""

from collections.abc import Sequence
from functools import cache

from gradwire._core import (
    BRANCH,
    CUSTOM_VJP,
    REPEATS,
    RESULT,
    WHILE,
    Graph,
    Kind,
    Node,
    Role,
    TensorSpec,
    build,
    constant,
    full,
    parameter,
    postorder,
)

from .job import Job
from .simplify import rewritten


def _as_loop(node: Node) -> Sequence[Node]:
    """A branch is a loop that starts from zeros, and takes one step or none."""
    body, predicate = node.attributes["body"], node["predicate"]
    zeros = (constant(0).broadcast(spec.shape, spec.dtype) for spec in node.specs)
    carries = Role.CARRY.slots([*zeros, predicate])
    parameters = {
        name: parameter(name, TensorSpec(x.dtype, x.shape)) for name, x in carries.items()
    }
    step = Graph.of({**parameters, **body.parameters}, [*body.results, full(predicate, 0)])
    inputs = carries | Role.CAPTURED.among(node.inputs)
    return build(WHILE, inputs, {"body": step, "carries": len(carries)}).results


def _repeated(graph: Graph) -> dict[Node, Node]:
    """For each result of a loop that a loop of tangents repeats, the same result of that one."""
    found: dict[Node, Node] = {}
    for note in (node for node in graph.nodes if node.op is REPEATS):
        first, second = (note[k].inputs.get("x") for k in ("first", "second"))
        if first and second and first.op is second.op is WHILE:
            count = len(first.specs)
            if first.specs == second.specs[-count:] and first.results[0] not in found:
                found.update(zip(first.results, second.results[-count:], strict=True))
    return found


def _without_repeats(graph: Graph) -> Graph:
    if not (same := _repeated(graph)):
        return graph

    def sources(node: Node) -> list[Node]:
        if node in same or node.op is REPEATS:
            return [same.get(node) or node["x"]]
        return list(node.inputs.values())

    new: dict[Node, Node] = {}
    for node in postorder(graph.results, sources):
        if not all(each in new for each in sources(node)):  # a tangent needs the loop's own result
            return graph
        if node in same or node.op is REPEATS:
            new[node] = new[sources(node)[0]]
        else:
            new[node] = node.with_inputs({name: new[each] for name, each in node.inputs.items()})
    order = (new[node] for node in graph.nodes if node in new)
    return Graph.of(graph.parameters, map(new.__getitem__, graph.results), order)


def resolve_control(graph: Graph, job: Job) -> Graph:
    @cache
    def results(node: Node) -> Sequence[Node]:
        # In line, a custom function shares the work that its backward rule would do again.
        return _as_loop(node) if node.op is BRANCH else node.attributes["body"](node.inputs)

    def resolved(node: Node, _: object) -> Node:
        holder = node["x"] if node.op is RESULT else node
        if holder.op in (BRANCH, CUSTOM_VJP) and len(node.specs) == 1:
            return results(holder)[int(node.attributes.get("index", 0))]
        return node

    if not any(node.op.kind is Kind.CONTROL for node in graph.nodes):
        return graph
    return rewritten(graph, resolved, job, _without_repeats)
