"""How a Fused kernel is cut into blocks and vectors. A rough count of instructions decides.

A block's local buffers have their rows one after another or, to put the lanes *across* rows, side
by side. Short inner axes need the second, and then arrays are transposed on their way in and out.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ....formulas.elements import ADDRESS, word_layout
from ....ir.kernels import Fused, Reduce, Scan, Stage, SumAt
from ....ir.views import Axis, View, coalesce
from ...llvm.builder import WIDTH
from ...llvm.jit import widest_lanes
from ..table import divide_up, lanes_for

LOCAL = -1  # the buffer of a block's own memory
MOST_SHUFFLED = 4  # the largest stride that is read as whole vectors

_BLOCK_ROWS = 1, 4, 16, 64, 256, 1024
_FEWEST_BLOCKS = 8
_FIRST_CACHE, _SECOND_CACHE = 24 << 10, 384 << 10  # the bytes of each that a block may count on
_LOOP_COST, _PEAK_COST, _SCAN_COST = 8, 30, 30
_LANE_TOTAL_BYTES = 24
CHAIN_LANES = 16  # without AVX-512 two registers, so that one computes while the other waits
_BYTE_LANES = 32


class Nest(NamedTuple):
    """A stage on one block. An axis has a stride for each input and output, and then the row's."""

    stage: Stage
    outer: list[Axis]  # from line to line
    inner: list[Axis]  # within a line that is reduced or scanned
    along: bool  # whether vectors lie along the last inner axis, and not the last outer one
    lanes: int
    cost: float
    kept: int | None = None  # where a logsumexp leaves its terms for its gradient, among the locals
    window: int = 1  # how far along the last outer axis each line is from the one before

    @property
    def lines(self) -> int:
        """How many lines it has, or vectors of them."""
        return _trips(self.outer, 1 if self.along else self.lanes)

    @property
    def steps(self) -> int:
        """How many elements a line has, or vectors of them."""
        return _trips(self.inner, self.lanes if self.along else 1)


def _trips(axes: list[Axis], lanes: int) -> int:
    return math.prod(axis.size for axis in axes[:-1]) * divide_up(axes[-1].size, lanes)


class Transposition(NamedTuple):
    """A copy between consecutive elements of each row, and a local buffer across the rows."""

    view: View  # of shape (rows, elements)
    start: int  # of the local buffer, in bytes
    inward: bool
    lanes: int

    @property
    def cost(self) -> float:
        return self.view.size / self.lanes * (4 + self.lanes / min(self.view.shape[1], 4))


class Scattering(NamedTuple):
    of: SumAt
    terms: View  # local, and of shape (rows, columns)
    lanes: int = WIDTH

    @property
    def cost(self) -> float:
        return self.terms.size * (1 if self.terms.strides[1] == 1 else 3)


class Blocking(NamedTuple):
    rows: int
    steps: list[Nest | Transposition | Scattering]
    local_bytes: int


def _access_cost(view: View, stride: int, lanes: int, stores: bool) -> float:
    if view.dtype is ADDRESS:  # whose stride is in bytes
        return 1 if 0 <= stride <= 8 else 2.5 * lanes
    if stride == 0 or (abs(stride) == 1 and word_layout(view.dtype)[1] == 1):
        return 1
    is_shuffled = stride == 1 if stores else abs(stride) <= MOST_SHUFFLED
    return 3 * abs(stride) if is_shuffled else 2.5 * lanes


def _cost(stage: Stage, outer: list[Axis], inner: list[Axis], along: bool, lanes: int) -> float:
    size, strides = (inner if along else outer)[-1]
    vectors = divide_up(size, lanes) / size
    lines = math.prod(axis.size for axis in outer) * (1 if along else vectors)
    steps = math.prod(axis.size for axis in (*outer, *inner)) * vectors
    each = 1.0 + stage.size.usual
    each_line = 0.0
    if any(view.dtype is ADDRESS for view in stage.inputs):  # indices that differ make a gather
        pairs = zip(stage.inputs, strides, strict=False)
        each += 2 * lanes * any(view.dtype.kind in "iu" and stride for view, stride in pairs)
    for k, view in enumerate((*stage.inputs, *stage.outputs)):
        cost = _access_cost(view, strides[k], lanes, k >= len(stage.inputs))
        if inner and not any(axis.strides[k] for axis in inner):
            each_line += cost
        else:
            jumps = inner and not along and view.buffer != LOCAL and abs(inner[-1].strides[k]) > 256
            each += cost + 4 * bool(jumps)
    if isinstance(stage.then, Reduce):
        term = _PEAK_COST if stage.then.recipe().running_max else 4
        merges = along * 10 * math.log2(lanes) * (not stage.crosses_rows)
        each, each_line = each + term, each_line + _LOOP_COST + term + merges
    elif stage.then:
        each += _SCAN_COST * len(stage.then.inputs)
    return _LOOP_COST + lines * each_line + steps * each


def _nests(stage: Stage, most_lanes: int, most_summing_lanes: int) -> Iterator[Nest]:
    """One for each axis that the vectors could lie along."""
    views, shape = (*stage.inputs, *stage.outputs), stage.inputs[0].shape
    within = stage.then.axes if isinstance(stage.then, Reduce) else (2,) if stage.then else ()
    row = int(stage.crosses_rows), *[0] * (len(shape) - 1)

    def axes(chosen: list[int]) -> list[Axis]:
        columns = shape, *(view.strides for view in views), row
        return coalesce(*([column[k] for k in chosen] for column in columns))

    # The axis with the shortest stride in the first output goes innermost.
    order = sorted(range(len(shape)), key=lambda k: -abs(stage.outputs[0].strides[k]))
    outer = axes([k for k in order if k not in within])
    inner = axes([k for k in order if k in within]) if stage.then else []
    for k, axis in enumerate(outer):
        found = [*outer[:k], *outer[k + 1 :], axis], inner, False, lanes_for(axis.size, most_lanes)
        yield Nest(stage, *found, _cost(stage, *found))
    for k, axis in enumerate(() if isinstance(stage.then, Scan) else inner):
        lanes = lanes_for(axis.size, most_summing_lanes if stage.crosses_rows else most_lanes)
        found = outer, [*inner[:k], *inner[k + 1 :], axis], True, lanes
        yield Nest(stage, *found, _cost(stage, *found))


def _span(view: View) -> View:
    """The consecutive elements of each row among which the view's lie."""
    reaches = [(n - 1) * stride for n, stride in zip(view.shape[1:], view.strides[1:], strict=True)]
    shape = view.shape[0], sum(map(abs, reaches)) + 1
    return view.strided(shape, (view.strides[0], 1), sum(min(each, 0) for each in reaches))


class _Layout:
    """Turns the views of a kernel into those of one block."""

    def __init__(self, kernel: Fused, rows: int, across: bool) -> None:
        self._rows, self._across, self.row_bytes = rows, across, kernel.row_bytes
        self._copies: dict[View, int] = {}  # where each starts, in a row's bytes
        self.transpositions: list[Transposition] = []

    def _local(self, view: View, start: int, offset: int) -> View:
        rows, strides = self._rows, view.strides
        if self._across:
            offset, strides = offset * rows, (1, *(stride * rows for stride in strides[1:]))
        return View(LOCAL, start * rows + offset, view.dtype, view.shape, strides)

    def place(self, view: View, inward: bool) -> View:
        view = view._replace(shape=(self._rows, *view.shape[1:]))
        if view.buffer < 0:
            return self._local(view, ~view.buffer, view.offset)
        span, strided = _span(view), view.strides[0] not in (0, 1)
        dense = span.size <= view.distinct.size * (MOST_SHUFFLED if inward else 1)
        is_one_word = view.dtype is not ADDRESS and word_layout(view.dtype)[1] == 1
        if not (self._across and strided and dense and is_one_word):
            return view
        if span not in self._copies:
            self._copies[span] = start = self.row_bytes
            self.row_bytes += divide_up(span.nbytes, 4 * self._rows) * 4
            lanes = lanes_for(self._rows, widest_lanes())
            self.transpositions.append(Transposition(span, start * self._rows, inward, lanes))
        return self._local(view, self._copies[span], view.offset - span.offset)


def _has_long_chain(stage: Stage) -> bool:
    """Whether its loop mostly waits for earlier results, as in a scan or a sum of exponentials."""
    if isinstance(stage.then, Reduce):
        return stage.then.recipe().running_max is not None
    return isinstance(stage.then, Scan)


def _blocking(kernel: Fused, terms: Sequence[View], rows: int, across: bool) -> Blocking:
    layout, widest = _Layout(kernel, rows, across), widest_lanes()
    totals = sum(each.outputs[0].distinct.size for each in kernel.stages if each.crosses_rows)
    room = kernel.totals_room // (4 * _LANE_TOTAL_BYTES * max(totals, 1))
    steps: list[Nest | Transposition | Scattering] = []
    for stage in kernel.stages:
        inputs = tuple(layout.place(view, True) for view in stage.inputs)
        outputs = tuple(layout.place(view, False) for view in stage.outputs)
        placed = stage._replace(inputs=inputs, outputs=outputs)
        lanes = CHAIN_LANES if _has_long_chain(stage) else widest
        if not stage.then and all(view.dtype.itemsize == 1 for view in (*inputs, *outputs)):
            lanes = _BYTE_LANES
        nest = min(_nests(placed, lanes, lanes_for(max(room, 1), widest)), key=lambda n: n.cost)
        copies, layout.transpositions = layout.transpositions, []
        steps += [*(c for c in copies if c.inward), nest, *(c for c in copies if not c.inward)]
    steps += map(Scattering, kernel.sums_at, (layout.place(view, True) for view in terms))
    return Blocking(rows, steps, divide_up(layout.row_bytes * rows, 64) * 64)


def _total_cost(kernel: Fused, blocking: Blocking) -> float:
    each = sum(step.cost for step in blocking.steps) + 4 * _LOOP_COST
    # What does not stay in a cache costs more for each of its lines.
    # The second cache also has the block's rows of the arrays, and those of the next block.
    arrays = {v.buffer: v for stage in kernel.stages for v in stage.inputs if v.buffer >= 0}
    passing = 2 * sum(v.distinct.nbytes // kernel.rows for v in arrays.values() if v.strides[0] > 1)
    second = _SECOND_CACHE - passing * blocking.rows
    for room, cost in ((_FIRST_CACHE, 3), (second, 6), (3 * _SECOND_CACHE, 18)):
        each += cost * blocking.local_bytes / 64 * (blocking.local_bytes > room)
    blocks = kernel.rows / blocking.rows
    return each * (blocks if blocks >= _FEWEST_BLOCKS else 1.25 * math.ceil(blocks))


def choose_blocking(kernel: Fused, terms: Sequence[View], block_room: int) -> Blocking:
    """`terms` are those of its sums at indices, and `block_room` is what was reserved for it."""
    fewest = max([_FEWEST_BLOCKS, *(each.tables.shape[0] for each in kernel.sums_at)])
    sizes = [rows for rows in _BLOCK_ROWS if rows <= max(kernel.rows // fewest, 1)]
    if kernel.rows > 1:
        sizes = sorted({*sizes, lanes_for(kernel.rows, widest_lanes())})
    ways = [(rows, False) for rows in sizes] + [(rows, True) for rows in sizes if rows > 4]
    found = [_blocking(kernel, terms, *way) for way in ways]
    room = max(block_room // 2, _SECOND_CACHE)
    fitting = [each for each in found if each.rows == 1 or each.local_bytes <= room]
    return min(fitting, key=functools.partial(_total_cost, kernel))
