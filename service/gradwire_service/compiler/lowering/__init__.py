"""Each primitive as a view, or as kernels: the one form from which the backends make code."""

from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from typing import Any

from gradwire._core import (
    CHECKPOINT,
    NO_REVERSE_MODE,
    PARAMETER,
    RESULT,
    WHILE_TRANSPOSED,
    Graph,
    InvalidArgumentError,
    Kind,
    Node,
    label_of,
    origins,
)

from ...ir.views import CONSTANTS, View
from ..instructions import Lowered
from ..job import Job
from . import indexing, joins, layout, products, reductions, routines, scans  # noqa: F401
from .builder import RULES, Builder
from .liveness import Liveness
from .loops import lower_loop
from .maps import lower_elementwise

__all__ = ["lower"]


def _labels(node: Node) -> dict[str, str]:
    return next(({"label": text} for text in map(label_of, node.checked) if text), {})


def _lower_node(builder: Builder, node: Node, views: Mapping[Node, View]) -> dict[int, View]:
    if all(0 in spec.shape for spec in node.specs):
        return dict(enumerate(map(builder.new, node.specs)))
    if node.op.kind is Kind.IDENTITY:
        return {0: views[node["x"]]}
    fields: dict[str, Any] = {name: views[each] for name, each in node.inputs.items()}
    fields |= {**node.attributes, **_labels(node)}
    rule: Callable[..., Any] = RULES.get(node.op.name) or partial(lower_elementwise, node.op)
    several = len(node.specs) > 1
    found = rule(builder, node.specs, **fields) if several else [rule(builder, node.spec, **fields)]
    for view, spec in zip(found, node.specs, strict=True):
        assert (view.dtype, view.shape) == (spec.dtype, spec.shape), node.op.name
    return dict(enumerate(found))


def _lower_graph(
    liveness: Liveness,
    builder: Builder,
    graph: Graph,
    results: Collection[int],
    arguments: Mapping[str, View],
) -> dict[int, View]:
    """The views of these results. Nothing else is computed."""
    used, names = liveness.of_graph(graph, results), origins().names
    views = {graph.parameters[name]: view for name, view in arguments.items()}
    several: dict[Node, dict[int, View]] = {}
    for node in graph.nodes:
        if node not in used or node.op is PARAMETER:
            continue
        liveness.progress()
        builder.op = names.get(node.digest) or node.op.name.lstrip("_")
        if node.op is RESULT:
            found = {0: several[node["x"]][node.attributes["index"]]}
        elif node.op.kind is not Kind.CONTROL:
            found = _lower_node(builder, node, views)
        elif node.op is WHILE_TRANSPOSED:
            raise InvalidArgumentError(NO_REVERSE_MODE)
        else:
            wanted, needed = liveness.of_body(node, used[node])
            inputs, body = {name: views[node[name]] for name in needed}, node.attributes["body"]

            def lower_body(inner: Builder, given: Mapping[str, View]) -> dict[int, View]:
                return _lower_graph(liveness, inner, body, wanted, given)  # noqa: B023

            if node.op is CHECKPOINT:
                found = lower_body(builder, inputs)
            else:
                found = lower_loop(builder, node, wanted, inputs, lower_body)
        if len(node.specs) == 1:
            views[node] = found[0]
        else:
            several[node] = found
    return {k: views[graph.results[k]] for k in results}


def lower(graph: Graph, job: Job) -> Lowered:
    builder, liveness, every = Builder(), Liveness(job.progress), range(len(graph.results))
    used = liveness.of_graph(graph, every)
    given = {
        name: builder.new(node.spec) for name, node in graph.parameters.items() if node in used
    }
    arguments = {
        given[name].buffer: at for at, name in enumerate(graph.parameters) if name in given
    }
    views, names = _lower_graph(liveness, builder, graph, every, given), origins().names

    @cache
    def whole(view: View, is_kept: bool) -> View:
        """A kept result outlives the call, so it may not be in an argument's memory."""
        borrowed = view.buffer == CONSTANTS or (is_kept and view.buffer in arguments)
        if builder.is_whole(view) and not borrowed:
            return view
        return builder.copy(view) if view.size else builder.new(view)

    results = []
    for k, node in enumerate(graph.results):
        builder.op = names.get(node.digest) or "copy"
        results.append(whole(views[k], k >= len(every) - job.kept))
    return builder.finish(arguments, results)
