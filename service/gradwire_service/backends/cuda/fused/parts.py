"""Which stages a block runs together, on how many rows, and where it keeps their values.

A *part* is a list of stages with common rows. A fused kernel is usually one part. If it does not
fit a block, or has too few rows to fill the card, it is split into parts that do. Parts that need
nothing from each other share a launch, in blocks of their own.
"""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ....formulas.composition import composed
from ....ir.kernels import Recipe, Reduce, Stage
from ....ir.views import View, row_major
from ..driver import LOAD_BYTES, THREADS, Card, Driver
from ..structs import divide_up, power_of_two
from ..totals import Record, merging, record_of
from .nests import Nest, nests_of, row_counts

# A kernel may declare 48 KiB. The rest is for the totals and states that warps exchange.
SHARED_BYTES = 36 << 10
SUM_BYTES = 320  # of a thread's registers, for its totals of the sums across rows
BLOCK_WORK = 1 << 14  # elements that one block takes in about the time of a launch
_LEAST_TILE, _MOST_TILE = 1 << 9, 1 << 14  # elements, in the widest stage
_SECTOR_ROWS = 8  # which a tile may always have, in case the rows are adjacent in memory
_PARTIALS_BYTES = 4 << 20  # past which more blocks cost more than they gain
_ROOM_SHARE = 16  # a kernel's scratch takes about this part of the card's memory, at most
# Under a fifth of a second. A launch cannot be stopped, so more take several.
LAUNCH_CYCLES = 1 << 28
_LEAST_CYCLES = 8  # for a block to go through one instruction
_BUSY_BLOCKS = 2  # for each multiprocessor. The registers of a fused kernel allow no fewer.

COPY = Recipe(composed, ((), (0,)))


def room_of(driver: Driver) -> int:
    return driver.memory_limit // _ROOM_SHARE


def leaves_idle(card: Card, rows: int, row_work: int) -> bool:
    """Whether a block for each row would leave much of the card idle, for longer than a launch."""
    return rows < _BUSY_BLOCKS * card.multiprocessors and row_work > BLOCK_WORK


def new_local(sizes: dict[int, int], size: int) -> int:
    """Adds a buffer of that many bytes."""
    buffer = -1 - len(sizes)
    sizes[buffer] = size
    return buffer


class Place(NamedTuple):
    """Where a block keeps a local value, in bytes."""

    is_shared: bool  # or else it is in the block's own scratch memory
    start: int
    stop: int
    pitch: int  # from one row to the next


def _place(nests: Sequence[Nest], sizes: Mapping[int, int], tile: int) -> dict[int, Place]:
    """`sizes` are those of one row. Room is reused once a value is dead."""
    uses = [(k, v) for k, nest in enumerate(nests) for v in nest.views if v.buffer in sizes]
    last_use, places = {view.buffer: k for k, view in uses}, dict[int, Place]()
    widest = dict(sorted((view.buffer, view.dtype.itemsize) for _, view in uses))

    def first_gap(size: int, is_shared: bool, now: int) -> int:
        start = 0
        for each in sorted(p for b, p in places.items() if last_use[b] >= now):
            if each.is_shared == is_shared and each.start < start + size:
                start = each.stop
        return start

    for k, view in uses:
        if (buffer := view.buffer) not in places:
            pitch, word = sizes[buffer], widest[buffer]
            if tile > 1 and pitch // word % 2 == 0:
                pitch += word  # so that adjacent rows start in different banks
            size = divide_up(tile * pitch, LOAD_BYTES) * LOAD_BYTES
            is_shared = first_gap(size, True, k) + size <= SHARED_BYTES
            start = first_gap(size, is_shared, k)
            places[buffer] = Place(is_shared, start, start + size, pitch)
    return places


class Sum(NamedTuple):
    """A stage that sums across rows."""

    record: Record
    lines: int
    in_registers: int  # the totals that each thread holds, or 0 if they are too many

    @property
    def nbytes(self) -> int:
        """Of one block's partial sums."""
        return self.lines * self.record.dtype.itemsize


class Flaws(NamedTuple):
    """What may be wrong with a part, the worst first. It still gives the right results."""

    leaves_idle: bool
    overflows_shared_memory: bool
    overflows_registers: bool


@dataclass
class Part:
    nests: list[Nest]
    rows: int
    tile: int
    places: dict[int, Place]  # by buffer
    card: Card
    room: int  # the most scratch memory that its blocks should take

    @property
    def tiles(self) -> int:
        return divide_up(self.rows, self.tile)

    @property
    def row_work(self) -> int:
        return sum(nest.row_work for nest in self.nests)

    def local_bytes(self, is_shared: bool) -> int:
        return max((p.stop for p in self.places.values() if p.is_shared == is_shared), default=0)

    @functools.cached_property
    def sums(self) -> dict[int, Sum]:
        """By the stage's place."""
        found, left = {}, SUM_BYTES
        for k, nest in enumerate(self.nests):
            if isinstance(then := nest.stage.then, Reduce) and nest.crosses_rows:
                teams = nest.teams(self.tile)
                record = record_of(then.recipe, then.inputs[0].dtype, then.inputs[-1].dtype)
                held = teams.turns if teams.turns * record.dtype.itemsize <= left else 0
                found[k], left = Sum(record, teams.lines, held), left - held * record.dtype.itemsize
        return found

    @property
    def blocks(self) -> int:
        """A block takes every so-manyth tile. The order of the sums depends on this alone."""
        busy = _BUSY_BLOCKS * self.card.multiprocessors
        most = min(self.tiles, self.card.resident_blocks)
        if each := self.local_bytes(False) + sum(each.nbytes for each in self.sums.values()):
            wanted = 2 * busy if 2 * busy * each <= _PARTIALS_BYTES else busy  # in whole waves
            most = min(most, wanted, self.room // each or 1)
        return most

    @property
    def cycles(self) -> int:
        """About the most that a multiprocessor could take for its share of the rows."""
        each = sum(n.code.usual * divide_up(self.tile * n.row_work, THREADS) for n in self.nests)
        tiles = divide_up(self.tiles, min(self.blocks, self.card.multiprocessors))
        return each * tiles * max(2 * self.card.float64_cost, _LEAST_CYCLES)

    @property
    def flaws(self) -> Flaws:
        return Flaws(
            leaves_idle(self.card, self.rows, self.row_work),
            self.local_bytes(False) > 0,
            not all(each.in_registers for each in self.sums.values()),
        )

    @property
    def rank(self) -> tuple[object, ...]:
        """Of several ways to run the same stages, the lowest is the best."""
        plenty = self.card.resident_blocks
        return *self.flaws, len(self.sums), -min(self.rows, plenty), self.rows


class _Task:
    """A stage that is waiting for a part."""

    def __init__(self, stage: Stage, sizes: Mapping[int, int]) -> None:
        self.stage, self.counts = stage, row_counts(stage)
        self.writes = {view.buffer for view in stage.outputs if view.buffer in sizes}
        self.touches = self.writes | {view.buffer for view in stage.inputs if view.buffer in sizes}
        self.nests = functools.cache(lambda count: list(nests_of(stage, count, sizes)))

    def follows(self, earlier: Sequence["_Task"]) -> bool:
        return any(self.touches & each.writes for each in earlier)


class Planner:
    """`sizes` has the bytes of each buffer that passes values between stages, and gains more.

    A negative buffer is a local value. It goes to scratch memory if it passes between parts.
    With `repeats` the stages are a loop's body, so each also passes values to its own next step.
    """

    def __init__(
        self, stages: Sequence[Stage], sizes: dict[int, int], driver: Driver, repeats: bool = False
    ) -> None:
        self._sizes, self._repeats = sizes, repeats
        self._card, self._room = driver.card, room_of(driver)
        self._tasks = [_Task(stage, sizes) for stage in stages]
        self._users = Counter(buffer for task in self._tasks for buffer in task.touches)

    def _part(self, tasks: Sequence[_Task], rows: int, users: Counter[int]) -> Part | None:
        linked = {buffer for buffer, count in users.items() if count > 1 or self._repeats}
        nests = []
        for task in tasks:
            fitting = (
                nest
                for nest in task.nests(rows)
                if linked & task.touches <= nest.own
                and not (nest.crosses_rows and linked & task.writes)
            )
            if not (nest := next(fitting, None)):
                return None
            nests.append(nest)
        kept = {b: self._sizes[b] // rows for b in linked if b < 0 and users[b] == self._users[b]}
        widest = max(nest.row_work for nest in nests)
        busy = _BUSY_BLOCKS * self._card.multiprocessors
        most = min(rows // busy, max(_MOST_TILE // widest, _SECTOR_ROWS))
        tile = power_of_two(rows, 1 << max(most, _LEAST_TILE // widest, 1).bit_length() - 1)
        while True:
            part = Part(nests, rows, tile, _place(nests, kept, tile), self._card, self._room)
            if tile == 1 or not part.local_bytes(False):
                return part
            tile //= 2

    def _best(self, tasks: Sequence[_Task]) -> Part:
        """There is always one, since all of it may be a single row."""
        counts = set.union(*(task.counts for task in tasks))
        users = Counter(buffer for task in tasks for buffer in task.touches)
        parts = (self._part(tasks, rows, users) for rows in counts)
        return min(filter(None, parts), key=lambda part: part.rank)

    def _merges(self, part: Part) -> Iterator[_Task]:
        """Sends its sums across rows to new buffers, and gives the stages that merge those."""
        for k, (record, lines, _) in part.sums.items():
            nest = part.nests[k]
            (out,), then = nest.stage.outputs, nest.stage.then
            assert then
            buffer = new_local(self._sizes, part.blocks * lines * record.dtype.itemsize)
            # With the blocks as its last axis, the merge does not sum across rows in its turn.
            kept = tuple(axis.size for axis in nest.lines)
            strides = *row_major(kept), lines
            partials = View(buffer, 0, record.dtype, (*kept, part.blocks), strides)
            out = out.strided(partials.shape, (*(axis.strides[-1] for axis in nest.lines), 0))
            part.nests[k] = nest._replace(stage=nest.stage._replace(outputs=(partials,)))
            recipe = Recipe(merging, (then.recipe, record))
            merge = Reduce(recipe, (partials,), (out,), (len(kept),))
            yield _Task(Stage(COPY, (partials,), (out,), merge), self._sizes)

    def _first_launch(self, tasks: Sequence[_Task]) -> tuple[list[Part], list[_Task]]:
        """Each stage joins those that it reads from, or else waits for a later launch."""
        groups: list[list[_Task]] = []
        later: list[_Task] = []
        for task in tasks:
            joined = [group for group in groups if task.follows(group)]
            members = [each for group in joined for each in group] + [task]
            if task.follows(later) or (joined and any(self._best(members).flaws)):
                later.append(task)
            else:
                groups = [group for group in groups if group not in joined] + [members]
        return list(map(self._best, groups)), later

    def whole(self) -> Part:
        return self._best(self._tasks)

    def launches(self, whole: Part | None) -> list[list[Part]]:
        """With `whole` as the first, or else with the stages split."""
        found = []
        parts, waiting = ([whole], []) if whole else self._first_launch(self._tasks)
        while parts:
            found.append(parts)
            merges = [task for part in parts for task in self._merges(part)]
            parts, waiting = self._first_launch(merges + waiting)
        return found
