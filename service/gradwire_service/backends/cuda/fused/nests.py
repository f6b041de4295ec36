"""A stage as loops over rows, lines and steps, and how a block's threads share those.

A block takes a *tile* of consecutive rows. The rows need not be those that the compiler chose: any
count will do at which each row reads, of the values that stages pass on, only what that row wrote.
"""

import itertools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ....formulas.composition import Size, size_of_map
from ....formulas.elements import ADDRESS
from ....ir.kernels import Reduce, Scan, Stage
from ....ir.views import Axis, View, coalesce, row_major
from ..driver import THREADS
from ..structs import WARP, distance, divide_up, power_of_two

RUN = 4  # the consecutive elements that a thread takes of a line that is scanned
TILE = 0  # as the size of an axis: it is that of the tile's rows
_STEPS_EACH = 4  # the fewest that a member of a team is worth
_ONE_WARP = 256  # the longest line for which more warps do not repay their barriers
# The instructions that an element takes besides its recipe's: with a scan or a peak, and without.
_PLAIN_CODE, _COSTLY_CODE = 10, 80


class Teams(NamedTuple):
    """A team shares each line. A warp's lanes lie across `width` lines, and then along them."""

    lines: int  # in a tile
    steps: int
    width: int
    team: int

    @property
    def turns(self) -> int:
        """How many lines each thread takes part in."""
        return divide_up(self.lines * self.team, THREADS)


class Nest(NamedTuple):
    """An axis has a stride for each input and then each output. The outermost comes first."""

    stage: Stage
    rows: list[Axis]
    lines: list[Axis]  # none if the stage only maps. One of these, or of the steps, is the TILE.
    steps: list[Axis]
    main: int  # the view whose order in memory the threads follow
    own: frozenset[int]  # the buffers of which each row touches only its own part

    @property
    def views(self) -> tuple[View, ...]:
        return *self.stage.inputs, *self.stage.outputs

    @property
    def crosses_rows(self) -> bool:
        return bool(self.stage.then) and any(axis.size == TILE for axis in self.steps)

    @property
    def row_work(self) -> int:
        return size_of((*self.lines, *self.steps), 1)

    @property
    def code(self) -> Size:
        """About what each element takes, in instructions."""
        then = self.stage.then
        size = size_of_map(self.stage.recipe, tuple(view.dtype for view in self.stage.inputs))
        is_costly = isinstance(then, Scan) or (then and then.recipe().running_max)
        more = _COSTLY_CODE if is_costly else _PLAIN_CODE
        return Size(size.usual + more, size.total + more)

    def teams(self, tile: int) -> Teams:
        lines, steps = size_of(self.lines, tile), size_of(self.steps, tile)
        if self.stage.then is None:
            return Teams(lines, steps, 1, THREADS)
        if isinstance(self.stage.then, Scan):
            return Teams(lines, steps, 1, power_of_two(divide_up(steps, RUN), THREADS))
        # Lines that lie side by side in memory go to adjacent lanes.
        walked = [axis for axis in self.steps if (axis.size or tile) > 1]
        step = distance(walked[-1].strides[self.main] if walked else 0)
        neighbours = size_of([a for a in self.lines if distance(a.strides[self.main]) < step], tile)
        width = power_of_two(neighbours, WARP)
        team = THREADS // power_of_two(lines, THREADS)  # so that every thread has work
        if self.crosses_rows:
            return Teams(lines, steps, width, power_of_two(steps, team))
        if width == 1 and steps > 2 * _STEPS_EACH:
            team = max(team, WARP)  # so that a warp reads consecutive memory
        most = WARP if width == 1 and steps <= _ONE_WARP else THREADS
        team = power_of_two(divide_up(steps, _STEPS_EACH), min(team, most))
        return Teams(lines, steps, width, team)


def size_of(axes: Sequence[Axis], tile: int) -> int:
    return math.prod(axis.size or tile for axis in axes)


def _coalesced(axes: Sequence[Axis]) -> list[Axis]:
    if not axes:
        return []
    return coalesce([axis.size for axis in axes], *zip(*(a.strides for a in axes), strict=True))


def _in_memory_order(axes: Sequence[Axis], view: int) -> list[Axis]:
    ordered = sorted(axes, key=lambda axis: -distance(axis.strides[view]))
    runs = itertools.groupby(ordered, lambda axis: axis.size == TILE)
    return [axis for _, run in runs for axis in _coalesced(list(run))]


def _orders(stage: Stage) -> list[list[tuple[Axis, bool]]]:
    """The orders in which rows may be taken off its axes. Each axis says if lines run along it."""
    views, then = (*stage.inputs, *stage.outputs), stage.then
    along = then.axes if isinstance(then, Reduce) else (2,) if then else ()
    axes = [
        (Axis(size, tuple(view.strides[k] for view in views)), k in along)
        for k, size in enumerate(views[0].shape)
        if size > 1
    ]
    kept_first = sorted(axes, key=operator.itemgetter(1))
    along_first = sorted(axes, key=operator.itemgetter(1), reverse=True)
    return [axes, kept_first, along_first] if then else [axes]


def row_counts(stage: Stage) -> set[int]:
    """Those that take whole axes."""
    sizes = ([axis.size for axis, _ in order] for order in _orders(stage))
    return {n for each in sizes for n in itertools.accumulate(each, operator.mul, initial=1)}


def _stays_in_row(view: View, k: int, size: int, rows: list[Axis], others: list[Axis]) -> bool:
    """Whether row r touches only part r of a buffer of `size` bytes. `k` is the view's number."""
    if not rows:
        return True
    pitch, left = divmod(size, size_of(rows, 1) * view.dtype.itemsize)
    strides = tuple(pitch * stride for stride in row_major(tuple(axis.size for axis in rows)))
    if left or view.dtype is ADDRESS or tuple(axis.strides[k] for axis in rows) != strides:
        return False
    first = view.offset // view.dtype.itemsize
    reaches = [(axis.size - 1) * axis.strides[k] for axis in others]
    before, after = sum(n for n in reaches if n < 0), sum(n for n in reaches if n > 0)
    return first + before >= 0 and first + after < pitch


def _take_rows(order: list[tuple[Axis, bool]], count: int) -> tuple[list[Axis], bool] | None:
    """Removes the axes of that many rows from `order`. Also gives whether lines run along them."""
    rows, kinds = [], set()
    while count > 1 and order:
        (size, strides), is_along = order.pop(0)
        if count % size and size % count:
            return None
        if size > count:
            order.insert(0, (Axis(size // count, strides), is_along))
            size, strides = count, tuple(stride * (size // count) for stride in strides)
        rows.append(Axis(size, strides))
        kinds.add(is_along)
        count //= size
    return (rows, True in kinds) if count == 1 and len(kinds) < 2 else None


def nests_of(stage: Stage, count: int, sizes: Mapping[int, int]) -> Iterator[Nest]:
    """The ways to cut it into that many rows. `sizes` has the bytes of the values passed on."""
    views, then = (*stage.inputs, *stage.outputs), stage.then
    may_cross = isinstance(then, Reduce) and not then.recipe().running_max
    ranks = [
        (v.distinct.size, v.buffer >= 0, v.dtype is not ADDRESS, k) for k, v in enumerate(views)
    ]
    main = max(ranks)[-1]
    for order in _orders(stage):
        if not (taken := _take_rows(order, count)) or (taken[1] and not may_cross):
            continue
        (rows, crosses), others = taken, [axis for axis, _ in order]
        strays = {
            view.buffer
            for k, view in enumerate(views)
            if view.buffer in sizes and not _stays_in_row(view, k, sizes[view.buffer], rows, others)
        }
        lines = [axis for axis, is_along in order if then and not is_along]
        steps = [axis for axis, is_along in order if is_along or not then]
        tile = Axis(TILE, rows[-1].strides if rows else (0,) * len(views))
        (steps if crosses or not then else lines).insert(0, tile)
        lines, steps = _in_memory_order(lines, main), _in_memory_order(steps, main)
        own = frozenset(view.buffer for view in views) - strays
        yield Nest(stage, _coalesced(rows), lines, steps, main, own)
