"""Finds each logsumexp whose gradient is a later stage, so that it can keep its terms for that.

The gradient then needs neither the line's peak nor its exponentials again.
"""

from collections.abc import Hashable

from ....formulas import reductions
from ....formulas.composition import symbols_of
from ....formulas.symbolic import Value, ancestry
from ....ir.kernels import Fused
from .blocking import Blocking, Nest

_MOST_BYTES = 1 << 20  # in a block. More would be slower to fetch than to compute.
SUMS = 3  # the float64 words in front of a line's terms: its peak, and their sum's high and low


def line_bytes(nest: Nest) -> int:
    assert nest.stage.then
    formulas: reductions.Reduction = nest.stage.then.recipe()
    return nest.lanes * (8 * SUMS + nest.steps * formulas.working.itemsize)


def _operands(nest: Nest) -> tuple[Hashable, set[int]]:
    """A key that is equal where two nests reduce the same values in the same order.

    With it come the numbers of the inputs that those are made from.
    """
    views, axes = nest.stage.inputs, (*nest.outer, *nest.inner)
    elements = [symbols_of(view.dtype) for view in views]
    sources = {word: (k, at) for k, words in enumerate(elements) for at, word in enumerate(words)}
    numbers: dict[Value, int] = {}
    key: list[Hashable] = [len(nest.outer), nest.along, nest.lanes, *(axis.size for axis in axes)]
    for node in ancestry(nest.stage.recipe()(*elements)[0]):
        numbers[node] = len(numbers)
        key.append((node.op, node.dtype, repr(node.literal), *map(numbers.get, node.args)))
        if node in sources:
            k, word = sources[node]
            strides = views[k].strides[0], *(axis.strides[k] for axis in axes)
            key.append((views[k].buffer, views[k].offset, word, strides))
    return tuple(key), {sources[node][0] for node in numbers if node in sources}


def keeping_terms(kernel: Fused, blocking: Blocking) -> Blocking:
    """With room for the terms among the local buffers, which both stages have as `kept`."""
    steps, size = list(blocking.steps), blocking.local_bytes
    nests = ((k, step) for k, step in enumerate(blocking.steps) if isinstance(step, Nest))
    # By its operands: the place of a logsumexp, and the buffers that it read.
    waiting: dict[Hashable, tuple[int, Nest, set[int]]] = {}
    for (place, nest), stage in zip(nests, kernel.stages, strict=True):
        make = stage.then and stage.then.recipe.make
        if make is reductions.logsumexp and nest.lines * line_bytes(nest) <= _MOST_BYTES:
            key, inputs = _operands(nest)
            waiting[key] = place, nest, {stage.inputs[k].buffer for k in inputs}
        elif make is reductions.logsumexp_grad and (found := waiting.pop(_operands(nest)[0], None)):
            steps[found[0]], steps[place] = (each._replace(kept=size) for each in (found[1], nest))
            size += -(-nest.lines * line_bytes(nest) // 64) * 64
        written = {view.buffer for view in stage.outputs}  # a local buffer's room is reused
        waiting = {key: each for key, each in waiting.items() if written.isdisjoint(each[2])}
    return blocking._replace(steps=steps, local_bytes=size)
