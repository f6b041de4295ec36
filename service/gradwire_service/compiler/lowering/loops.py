"""scan and while_loop, as a loop whose body is lowered like any other graph."""

from collections.abc import Callable, Mapping

from gradwire._core import Node, Role

from ...ir.views import CONSTANTS, View
from ..instructions import LoweredLoop
from .builder import Builder


def _first_slice(view: View, reverse: bool) -> tuple[View, int]:
    """The slice for the first step, and the bytes from it to the next."""
    view = view.slice(0, slice(None, None, -1 if reverse else 1))
    return view.strided(view.shape[1:], view.strides[1:]), view.strides[0] * view.dtype.itemsize


def lower_loop(
    outer: Builder,
    node: Node,
    wanted: list[int],
    given: Mapping[str, View],
    lower_body: Callable[[Builder, Mapping[str, View]], dict[int, View]],
) -> dict[int, View]:
    """The views of the `wanted` results, from those of the inputs that they need."""
    carries, length = node.attributes["carries"], node.attributes.get("length")
    reverse = node.attributes.get("reverse", False)
    found = {k: outer.new(node.specs[k]) for k in wanted}
    if not (computed := [k for k in wanted if found[k].size]):
        return found

    inner, moves = Builder(outer), []
    inputs: list[View] = []
    parameters: dict[str, View] = {}
    arguments: dict[int, int] = {}
    for name, view in given.items():  # the carries come first
        view = outer.in_memory(view) if view.size else view
        view, move = _first_slice(view, reverse) if Role.SLICE.holds(name) else (view, 0)
        parameters[name] = inner.new(view)
        if view.size:
            view = outer.contiguous(view) if Role.CARRY.holds(name) else view
            parameters[name] = parameters[name].strided(view.shape, view.strides)
            if not view.is_contiguous:  # so that no view of it is taken for the whole buffer
                inner.sizes[parameters[name].buffer] += 1
            arguments[parameters[name].buffer] = len(inputs)
            inputs.append(view)
            moves.append(move)

    views, taken, results = lower_body(inner, parameters), {CONSTANTS, *arguments}, []
    inner.op = "copy"
    for at, view in enumerate(map(views.__getitem__, computed)):
        if computed[at] < carries and arguments.get(view.buffer) == at:  # it is handed on as it is
            view = inner.defensive_copy(view, inner.new(view))
        elif not inner.is_whole(view) or view.buffer in taken:
            view = inner.copy(view)
        results.append(view)
        taken.add(view.buffer)

    last = [found[k] for k in computed if k < carries]
    stacked = [_first_slice(found[k], reverse) for k in computed if k >= carries]
    outputs = *last, *(view for view, _ in stacked)
    moves += [0] * len(last) + [move for _, move in stacked]
    body = inner.finish(arguments, results)
    outer.add(LoweredLoop(body, tuple(inputs), outputs, len(last), tuple(moves), length))
    return found
