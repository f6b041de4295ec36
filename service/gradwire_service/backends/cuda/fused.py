"""Fused kernels, as launches that take a block of rows through the stages.

A block's local buffers are small enough to stay in the card's cache. A stage's elementwise steps
are one generated kernel. Its reduction or scan is the one that would run alone.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gradwire._core import DType

from ...formulas.composition import composed
from ...formulas.elements import Words
from ...formulas.reductions import Reduction
from ...formulas.symbolic import constant
from ...ir.kernels import Fused, Kernel, Map, Recipe, Reduce, Scan, Stage
from ...ir.views import View
from .driver import LOAD_BYTES
from .recorder import Recorder, Table
from .steps import Record
from .structs import divide_up

_SCRATCH = 0  # the slot of the kernel's own memory
_TOTAL: DType = np.dtype((np.float64, 4))


def _unfinished(recipe: Recipe) -> Reduction:
    """The same sum, whose result is its total."""
    formulas: Reduction = recipe()
    return replace(formulas, finish=lambda _, total: (*total, constant(0)))


def _merging(recipe: Recipe) -> Callable[[Words, Words], tuple[Words]]:
    return lambda a, b: ((*recipe().merge(a[:3], b[:3]), a[3]),)


def _finishing(recipe: Recipe) -> Callable[[Words], tuple[Words]]:
    return lambda total: (recipe().finish(constant(0), total[:3]),)


def _rounded(size: int) -> int:
    return divide_up(size, LOAD_BYTES) * LOAD_BYTES


class _Blocks:
    """Writes the kernels for a block. Their buffers are slots, which move on with the rows."""

    def __init__(self, kernel: Fused, cache_bytes: int) -> None:
        row = kernel.row_bytes + kernel.operand_bytes
        room = max(min(kernel.block_room, cache_bytes // 2), row)
        rows = min(kernel.rows, room // row) if row else kernel.rows
        self.rows = rows if rows in (kernel.rows, rows % LOAD_BYTES) else rows - rows % LOAD_BYTES
        self._kernel, self._operands = kernel, self.rows * kernel.row_bytes
        self._totals = _rounded(self.rows * row)
        self.totals_start = self.scratch_bytes = self._totals
        self.slots: dict[tuple[int, int], int] = {}  # by the view's number and its bytes for a row
        self.last: list[Kernel] = []  # that finish the sums across rows

    def _place(self, view: View, rows: int) -> View:
        view = view._replace(shape=(rows, *view.shape[1:]))
        if view.buffer < 0:
            return view._replace(buffer=_SCRATCH, offset=~view.buffer * self.rows + view.offset)
        key = view.buffer, view.strides[0] * view.dtype.itemsize
        return view._replace(buffer=self.slots.setdefault(key, len(self.slots) + 1))

    def _operand(self, stage: Stage, k: int, like: View, start: int) -> tuple[list[Kernel], View]:
        """The kernel that stores the operand at `start`, in the shape and direction of `like`."""
        assert stage.then
        steps, results = stage.recipe.arguments
        view = View.of(_SCRATCH, stage.then.inputs[k].dtype, like.shape)._replace(offset=start)
        if isinstance(stage.then, Scan) and like.strides[2] < 0:
            view = view.slice(2, slice(None, None, -1))
        inputs = tuple(each._replace(shape=like.shape) for each in stage.inputs)
        recipe = Recipe(composed, (steps, (results[k],)))  # type: ignore[index]
        return [Map(recipe, inputs, (view,))], view

    def _across_rows(self, kernel: Reduce) -> list[Kernel]:
        out = kernel.outputs[0]
        part = View.of(_SCRATCH, _TOTAL, out.shape)._replace(offset=self._totals)
        total = part._replace(offset=part.offset + part.nbytes)
        self._totals += 2 * part.nbytes
        self.scratch_bytes = max(self.scratch_bytes, self._totals)
        self.last.append(Map(Recipe(_finishing, (kernel.recipe,)), (total,), (out,)))
        return [
            kernel._replace(recipe=Recipe(_unfinished, (kernel.recipe,)), outputs=(part,)),
            Map(Recipe(_merging, (kernel.recipe,)), (total, part), (total,)),
        ]

    def _stage(self, stage: Stage) -> list[Kernel]:
        if stage.then is None:
            return [Map(stage.recipe, stage.inputs, stage.outputs)]
        then, (out,), operands, start = stage.then, stage.outputs, [], self._operands
        kernels: list[Kernel] = []
        if isinstance(then, Reduce) and len(then.inputs) == 1 and not stage.recipe.arguments[0]:
            operands = list(stage.inputs)  # which a reduction can read as it is
        for k in range(len(operands), len(then.inputs)):
            shape = out.shape
            if k and isinstance(then, Reduce):  # one for each line
                shape = tuple(1 if axis in then.axes else n for axis, n in enumerate(shape))
            more, view = self._operand(stage, k, out._replace(shape=shape), start)
            kernels, start = kernels + more, start + _rounded(view.nbytes)
            operands.append(view)
        if isinstance(then, Scan):
            rows, outer, n, inner = out.shape
            strides = n * inner, -inner if out.strides[2] < 0 else inner, 1
            *operands, out = (
                v.strided((rows * outer, n, inner), strides) for v in (*operands, out)
            )
            return [*kernels, then._replace(inputs=tuple(operands), outputs=(out,))]
        reduce = then._replace(inputs=tuple(operands), outputs=(out.distinct,))
        in_parts = stage.crosses_rows and self.rows < self._kernel.rows
        return kernels + (self._across_rows(reduce) if in_parts else [reduce])

    def kernels(self, rows: int) -> list[Kernel]:
        self._totals, self.last, found = self.totals_start, [], []
        for stage in self._kernel.stages:
            inputs = tuple(self._place(view, rows) for view in stage.inputs)
            outputs = tuple(self._place(view, rows) for view in stage.outputs)
            found += self._stage(stage._replace(inputs=inputs, outputs=outputs))
        return found


def record_fused(recorder: Recorder, outer: Table, kernel: Fused, record: Record) -> None:
    blocks = _Blocks(kernel, recorder.driver.card.cache_bytes)
    count, rest = divmod(kernel.rows, blocks.rows)
    whole, partial = blocks.kernels(blocks.rows), blocks.kernels(rest) if rest else []
    views, moved = (*kernel.inputs, *kernel.outputs), blocks.rows * (blocks.rows < kernel.rows)
    slots = [(slot, views[k], move * moved) for (k, move), slot in blocks.slots.items()]
    unaligned = {
        slot
        for slot, view, move in slots
        if not outer.aligns(view) or (view.offset | move) % LOAD_BYTES
    }
    table = Table(recorder.slots(len(slots) + 1), unaligned)
    with recorder.scratch(blocks.scratch_bytes) as (scratch,):
        recorder.set(table.first + _SCRATCH, scratch)
        for slot, view, _ in slots:
            recorder.set(table.first + slot, outer.address(view))
        if blocks.last:
            start = blocks.totals_start
            recorder.zero(scratch.plus(start), blocks.scratch_bytes - start)
        with recorder.repeat(count):
            for each in whole:
                record(recorder, table, each)
            for slot, _, move in slots:
                recorder.move(table.first + slot, move)
        for each in partial + blocks.last:
            record(recorder, table, each)
