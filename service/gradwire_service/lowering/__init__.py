"""Each primitive op as a view, or as kernels: the one form from which the backends make code."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from gradwire._core import PARAMETER, Graph, Node, needed

from . import calls, layout, reductions, scans  # noqa: F401
from .builder import CONSTANTS, RULES, Builder, Instruction
from .maps import lower_elementwise
from .views import View


class Lowered(NamedTuple):
    instructions: list[Instruction]
    sizes: list[int]  # of each buffer, in bytes
    constants: bytes
    arguments: dict[int, int]  # for the buffer of each parameter that is read, its position
    results: list[View]  # each is the whole of a buffer


def _lower_node(builder: Builder, node: Node, views: dict[Node, View]) -> View:
    if node.op is PARAMETER or 0 in node.shape:
        return builder.new(node.spec)
    read = node.read
    inputs = {k: views[each] if k in read else each.spec for k, each in node.inputs.items()}
    builder.origin = node.digest
    rule = RULES.get(node.op.name) or functools.partial(lower_elementwise, node.op)
    view = rule(builder, node.spec, **inputs, **node.attributes)
    assert (view.dtype, view.shape) == (node.dtype, node.shape), node.op.name
    return view


def lower(graph: Graph, kept: int, progress: Callable[[], None]) -> Lowered:
    """The last `kept` results outlive the call, so they may not be in an argument's memory."""
    builder, wanted = Builder(), needed(graph.results)
    views: dict[Node, View] = {}
    for node in filter(wanted.__contains__, graph.nodes):
        progress()
        views[node] = _lower_node(builder, node, views)
    parameters = enumerate(graph.parameters.values())
    arguments = {views[node].buffer: position for position, node in parameters if node in views}

    @functools.cache
    def whole(view: View, is_kept: bool) -> View:
        borrowed = view.buffer == CONSTANTS or (is_kept and view.buffer in arguments)
        if view.is_contiguous and view.nbytes == builder.sizes[view.buffer] and not borrowed:
            return view
        return builder.copy(view) if view.size else builder.new(view)

    first_kept = len(graph.results) - kept
    results = [whole(views[node], k >= first_kept) for k, node in enumerate(graph.results)]
    return Lowered(
        builder.instructions, builder.sizes, bytes(builder.constants), arguments, results
    )
