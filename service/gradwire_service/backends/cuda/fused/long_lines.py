"""A stage with a peak, whose lines are too few and too long for a block to take each.

Blocks cannot share such a line within a fused kernel, since no term is known before the peak. So
its operands are stored, and the reduction runs as it would alone, in pieces.
"""

from collections.abc import Callable, Iterator, Mapping

from ....formulas.composition import composed
from ....formulas.elements import Words
from ....ir.kernels import Recipe, Reduce, Stage
from ....ir.views import View
from ..driver import Card
from ..interpreter import Word
from ..recorder import Recorder, Table
from ..reduce import record_reduce
from .parts import COPY, leaves_idle, new_local


def _per_line(view: View, axes: tuple[int, ...]) -> View:
    return view._replace(shape=tuple(1 if k in axes else n for k, n in enumerate(view.shape)))


def has_long_lines(stage: Stage, card: Card) -> bool:
    if not (isinstance(then := stage.then, Reduce) and then.recipe().running_max):
        return False
    lines = _per_line(stage.inputs[0], then.axes).size
    return leaves_idle(card, lines, stage.inputs[0].size // lines)


def _operand(recipe: Recipe, k: int) -> Callable[..., tuple[Words]]:
    return lambda *elements: (recipe()(*elements)[k],)


def with_stored_operands(stage: Stage, sizes: dict[int, int], card: Card) -> Iterator[Stage]:
    """The same work, in which a reduction of long lines has only contiguous local values."""
    if not has_long_lines(stage, card):
        yield stage
        return
    then, (out,), operands = stage.then, stage.outputs, []
    assert isinstance(then, Reduce)

    def local(like: View) -> View:
        return View.of(new_local(sizes, like.nbytes), like.dtype, like.shape)

    for k, like in enumerate(then.inputs):  # a second has an element for each line
        inputs = tuple(_per_line(view, then.axes if k else ()) for view in stage.inputs)
        operands.append(local(inputs[0]._replace(dtype=like.dtype)))
        yield Stage(Recipe(_operand, (stage.recipe, k)), inputs, (operands[-1],), None)
    result = local(out.distinct)
    inputs = tuple(view.broadcast(out.shape) for view in operands)
    as_they_are = Recipe(composed, ((), tuple(range(len(inputs)))))
    yield Stage(as_they_are, inputs, (result.broadcast(out.shape),), then)
    yield Stage(COPY, (result,), (out.distinct,), None)


def record_long_lines(recorder: Recorder, stage: Stage, arrays: Mapping[int, Word]) -> None:
    assert isinstance(stage.then, Reduce)
    views = *stage.inputs, *stage.outputs
    table = Table(recorder.slots(len(views)))
    recorder.set(table.first, *(arrays[view.buffer] for view in views))
    *inputs, out = (view.distinct._replace(buffer=k) for k, view in enumerate(views))
    record_reduce(recorder, table, stage.then._replace(inputs=tuple(inputs), outputs=(out,)))
