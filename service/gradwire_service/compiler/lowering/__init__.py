"""Each primitive op as a view, or as kernels: the one form from which the backends make code."""

import functools
from collections.abc import Callable, Collection, Mapping

from gradwire._core import LABEL, PARAMETER, RESULT, Graph, InvalidArgumentError, Node, control

from ...ir.views import CONSTANTS, View
from . import indexing, layout, products, reductions, routines, scans  # noqa: F401
from .builder import RULES, Builder, Lowered
from .liveness import Liveness
from .loops import lower_loop
from .maps import lower_elementwise

__all__ = ["Lowered", "lower"]


def _lower_node(builder: Builder, node: Node, views: dict[Node, View]) -> View:
    if 0 in node.shape:
        return builder.new(node.spec)
    read = node.read
    inputs = {k: views[each] if k in read else each.spec for k, each in node.inputs.items()}
    checked = (node[each.name] for each in node.op.inputs if each.checked)
    texts = [each.attributes["text"] for each in checked if each.op is LABEL]
    labels = {"label": texts[0]} if texts else {}
    rule = RULES.get(node.op.name) or functools.partial(lower_elementwise, node.op)
    view = rule(builder, node.spec, **inputs, **node.attributes, **labels)
    assert (view.dtype, view.shape) == (node.dtype, node.shape), node.op.name
    return view


def _lower_graph(
    liveness: Liveness,
    builder: Builder,
    graph: Graph,
    results: Collection[int],
    arguments: Mapping[str, View],
) -> dict[int, View]:
    """The views of these results. Nothing else is computed."""
    used = liveness.of_graph(graph, results)
    views = {graph.parameters[name]: view for name, view in arguments.items()}
    several: dict[Node, dict[int, View]] = {}
    for node in graph.nodes:
        if node not in used or node.op is PARAMETER:
            continue
        liveness.progress()
        builder.op = node.op.name.lstrip("_")
        if node.op is RESULT:
            views[node] = several[node["x"]][node.attributes["index"]]
        elif node.op is control.WHILE_TRANSPOSED:
            raise InvalidArgumentError(control.NO_REVERSE_MODE)
        elif node.op.pullback:
            wanted, names = liveness.of_body(node, used[node])
            inputs, body = {name: views[node[name]] for name in names}, node.attributes["body"]

            def lower_body(inner: Builder, given: Mapping[str, View]) -> dict[int, View]:
                return _lower_graph(liveness, inner, body, wanted, given)  # noqa: B023

            if node.op is control.CHECKPOINT:
                several[node] = lower_body(builder, inputs)
            else:
                several[node] = lower_loop(builder, node, wanted, inputs, lower_body)
            if len(node.specs) == 1:
                views[node] = several[node][0]
        else:
            views[node] = _lower_node(builder, node, views)
    return {k: views[graph.results[k]] for k in results}


def lower(graph: Graph, kept: int, progress: Callable[[], None]) -> Lowered:
    """The last `kept` results outlive the call, so they may not be in an argument's memory."""
    builder, liveness, every = Builder(), Liveness(progress), range(len(graph.results))
    used = liveness.of_graph(graph, every)
    given = {
        name: builder.new(node.spec) for name, node in graph.parameters.items() if node in used
    }
    arguments = {
        given[name].buffer: at for at, name in enumerate(graph.parameters) if name in given
    }
    views = _lower_graph(liveness, builder, graph, every, given)
    builder.op = "copy"

    @functools.cache
    def whole(view: View, is_kept: bool) -> View:
        borrowed = view.buffer == CONSTANTS or (is_kept and view.buffer in arguments)
        if builder.is_whole(view) and not borrowed:
            return view
        return builder.copy(view) if view.size else builder.new(view)

    return builder.finish(arguments, [whole(views[k], k >= len(every) - kept) for k in every])
