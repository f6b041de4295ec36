"""Fusion: which kernels run together.

Most of a model works on rows that do not interact until a final sum. A *group* is a set of kernels
that share such an axis of rows, so a block of rows can go through them all while it is in the
cache. Small kernels need no blocks, and are grouped as one row.

A value that is cheap, or far larger than what it is made from, is *recomputed* by each group that
needs it and never stored. That is why N by M pairwise terms take O(N + M) memory.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ...formulas.elements import ADDRESS
from ...ir.kernels import Map, Reduce, Scan
from ...ir.views import NULL, View
from ..instructions import Instruction, Lowered
from ..job import Budget, Job
from . import rows
from .dependencies import Dependencies
from .products import MOST_INSTRUCTIONS
from .rows import Fusible
from .stages import Member, fused_kernel

_LOOK_AHEAD = 400  # instructions
_CHEAP = 6  # instructions for each element
_MOST_RECOMPUTED = 400  # likewise
_EXPANSION = 4
_MIDDLING = 8  # times less than the most work for one row, which is worth cutting among others
_LONGEST_COLUMN = 2048  # elements
_FEW_TOTALS = 256  # elements for each
_SMALL_PART, _FIRST_CACHE = 8, 1 << 14


class _Key(NamedTuple):
    at: int  # the index of the instruction
    axis: int | None  # that the rows are split off


@dataclass
class _Group:
    rows: int
    kernels: dict[_Key, Fusible] = field(default_factory=dict)
    sources: dict[_Key, list[_Key | None]] = field(default_factory=dict)  # of each one's inputs
    needs: set[int] = field(default_factory=set)  # instructions that must run before it
    # Sets of instructions, as bits:
    owned: int = 0  # the members that no other group may compute
    earlier: int = 0  # `needs`, and all that they depend on
    code: int = 0


class _Scheduler:
    def __init__(self, lowered: Lowered, budget: Budget, job: Job, in_loop: bool) -> None:
        self._lowered, self._budget, self._progress = lowered, budget, job.progress
        # A kernel with more work may be cut into rows. A loop's threads share its batch instead.
        self._tiny_work = budget.small_work // (1 if in_loop else _MIDDLING)
        self._results = {view.buffer for view in lowered.results}
        self._order = order = Dependencies(lowered)
        self._fusible = {
            index: rows.in_one_shape(kernel)
            for index, (kernel, *_) in enumerate(lowered.instructions)
            if isinstance(kernel, Map) or (isinstance(kernel, Reduce | Scan) and order.fills(index))
        }
        # By buffer, the kernel that alone gives all its values. Only those need not be stored.
        self._producers = {
            buffer: index
            for index, kernel in self._fusible.items()
            if order.fills(index) and order.writers[buffer := kernel.outputs[0].buffer] == [index]
        }
        self._recomputed = self._find_recomputed()
        self._done: set[int] = set()
        self._waiting = 0  # as bits: the members of groups whose needs are being scheduled

    def _consumers(self, index: int) -> list[int]:
        return self._order.readers[self._fusible[index].outputs[0].buffer]

    def _must_be_stored(self, index: int) -> bool:
        buffer = self._fusible[index].outputs[0].buffer
        in_memory = buffer in self._results or buffer in self._order.addressed
        is_only_a_check = not self._consumers(index)  # which would otherwise be left out
        return in_memory or is_only_a_check or buffer not in self._producers

    def _find_recomputed(self) -> set[int]:
        sizes = self._lowered.sizes
        # For each: the bytes of the stored buffers that it is made from, and its cost from those.
        found: dict[int, tuple[dict[int, int], int]] = {}
        for index, kernel in self._fusible.items():
            buffer = kernel.outputs[0].buffer
            may_wait = not self._must_be_stored(index) and index not in self._order.overtaken
            if not may_wait or not all(k in self._fusible for k in self._consumers(index)):
                continue
            sources, cost = {}, rows.size(kernel).usual
            for view in (view for view in kernel.inputs if view.buffer != NULL):
                size = (kernel.outputs[0] if view.dtype is ADDRESS else view).dtype.itemsize
                own = {view.buffer: view.distinct.size * size}, 0
                stored, earlier = found.get(self._producers.get(view.buffer, -1), own)
                sources.update(stored)
                cost += earlier
            read = sum(sources.values())
            cheap = isinstance(kernel, Map) and cost <= _CHEAP and 4 * read <= 5 * sizes[buffer]
            expands = cost <= _MOST_RECOMPUTED and _EXPANSION * read <= sizes[buffer]
            large = sizes[buffer] > self._budget.small_work * kernel.outputs[0].dtype.itemsize
            if large and (cheap or expands):
                found[index] = sources, cost
        return set(found)

    def _source(self, group: _Group, view: View, pulls: bool) -> tuple[_Key, Fusible] | None:
        """The kernel that could give each row of `view` within the group."""
        index = self._producers.get(view.buffer)
        if index is None or index in self._done:
            return None
        whole, axis = self._fusible[index], None
        # A small part of what is stored anyway is not worth a local copy of the whole.
        is_part = _SMALL_PART * view.distinct.size <= whole.outputs[0].distinct.size
        if is_part and whole.outputs[0].nbytes > _FIRST_CACHE and self._must_be_stored(index):
            return None
        if group.rows > 1:
            axis = rows.axis_with_pitch(whole.outputs[0], group.rows, view.strides[0])
            if axis is None or not view.strides[0]:
                return None
        kernel = group.kernels.get(key := _Key(index, axis))
        if not kernel and (index in self._recomputed or (pulls and not group.owned >> index & 1)):
            kernel = rows.by_rows(whole, axis, group.rows)
        return (key, kernel) if kernel and rows.within_rows(view, kernel.outputs[0]) else None

    def _add(self, group: _Group, key: _Key, pulls: bool) -> list[_Key]:
        """Add a kernel and the recomputed ones that it reads. With `pulls`, any other sources too.

        Gives the new members, or none if the group would then depend on its own results.
        """
        first = rows.by_rows(self._fusible[key.at], key.axis, group.rows)
        if first is None or key in group.kernels or group.owned >> key.at & 1:
            return []
        new, pending = _Group(group.rows, {key: first}, owned=group.owned), [key]
        while pending:
            kernel = new.kernels[each := pending.pop()]
            if each.at not in self._recomputed:
                if new.owned >> each.at & 1:
                    return []
                new.owned |= 1 << each.at
            new.code += rows.size(kernel).total + 4 * len(kernel.inputs)
            new.sources[each] = []
            new.needs |= self._order.overwritten[each.at] - self._done
            for view in kernel.inputs:
                source = self._source(group, view, pulls)
                new.sources[each].append(source and source[0])
                if not source:
                    new.needs.update(self._order.sources[each.at][view.buffer] - self._done)
                elif source[0] not in group.kernels and source[0] not in new.kernels:
                    new.kernels[source[0]] = source[1]
                    pending.append(source[0])
        earlier = group.earlier
        for index in new.needs:
            earlier |= self._order.ancestors[index]
        most_code = min(self._budget.kernel_code, self._budget.plan_code)
        needs_itself = earlier & new.owned
        if needs_itself or self._order.ancestors[key.at] & self._waiting:
            return []
        if group.code + new.code > most_code or (group.rows == 1 and group.kernels and new.needs):
            return []
        group.kernels |= new.kernels
        group.sources |= new.sources
        group.needs |= new.needs
        group.owned, group.earlier, group.code = new.owned, earlier, group.code + new.code
        return list(new.kernels)

    def _neighbours(self, group: _Group, key: _Key) -> Iterator[_Key]:
        """The kernels that read the rows of what this member writes, or of a large input."""
        kernel = group.kernels[key]
        large = (view for view in kernel.inputs if view.distinct.size > self._tiny_work)
        for view in (view for view in (*kernel.outputs, *large) if view.dtype is not ADDRESS):
            for index in self._order.readers[view.buffer] if view.strides[0] else ():
                for read in self._fusible[index].inputs if index in self._fusible else ():
                    axis = rows.axis_with_pitch(read, group.rows, view.strides[0])
                    if read.buffer == view.buffer and axis is not None:
                        yield _Key(index, axis)

    def _grow(self, seed: _Key, count: int) -> _Group:
        group, pending, seen = _Group(count), [seed], {seed}
        if count == 1:
            later = range(seed.at + 1, seed.at + _LOOK_AHEAD)
            most = self._tiny_work if self._is_tiny(seed.at) else self._budget.small_work
            pending += (
                _Key(k, None) for k in later if k in self._fusible and self._work(k) <= most
            )
        while pending:
            self._progress()
            key = heapq.heappop(pending)
            if key.at in self._done or key.at > seed.at + _LOOK_AHEAD:
                continue
            added = count > 1 and self._add(group, key, True)
            for member in added or self._add(group, key, False):
                for each in set(self._neighbours(group, member) if count > 1 else ()) - seen:
                    seen.add(each)
                    heapq.heappush(pending, each)
            if not group.kernels:
                break
        return group

    def _work(self, index: int) -> int:
        return rows.work(self._fusible[index])

    def _is_tiny(self, index: int) -> bool:
        return self._work(index) <= self._tiny_work

    def _has_long_columns(self, kernel: Fusible) -> bool:
        """Whether its rows lie side by side in memory, and so many do not fit a cache together."""
        stored = (
            view.distinct
            for view in (*kernel.inputs, *kernel.outputs)
            if self._producers.get(view.buffer) not in self._recomputed and view.buffer != NULL
        )
        return any(x.strides[0] == 1 and x.size > _LONGEST_COLUMN * x.shape[0] for x in stored)

    def _members(self, group: _Group, seed: int) -> dict[_Key, bool]:
        """In order, those that are of use, and whether each one's result must be stored."""
        inside = {key.at for key in group.kernels}
        stored: set[int] = set()
        for index in sorted(inside, reverse=True):
            elsewhere = (
                k not in self._done and (k not in inside or (k in stored and k in self._recomputed))
                for k in self._consumers(index)
            )
            if any(elsewhere) or self._must_be_stored(index):
                stored.add(index)
        stored -= self._recomputed
        if seed in self._recomputed:  # it is scheduled only because something needs it in memory
            stored.add(seed)
        used, members = set(), {}
        for key in sorted(group.kernels, key=lambda key: key.at, reverse=True):
            stores = key.at in stored or rows.crosses_rows(group.kernels[key])
            if stores or key in used:
                stored.discard(key.at)
                members[key] = stores
                used.update(group.sources[key])
        return dict(reversed(members.items()))

    def _best_group(self, seed: int) -> tuple[_Group, dict[_Key, bool]] | None:
        """Of the axes that the rows could be, the one that takes most work into the group."""
        if seed not in self._fusible:
            return None
        view = self._fusible[seed].inputs[0]
        is_small = self._work(seed) <= self._budget.small_work
        choices: list[tuple[int | None, int]] = [(None, 1)] if is_small else []
        choices += () if self._is_tiny(seed) else enumerate(view.shape)
        best, best_score = None, (False, 0, 0, 0)
        for axis, count in choices:
            if axis is not None and count == 1:
                continue
            group = self._grow(_Key(seed, axis), count)
            members = self._members(group, seed)
            kernels = [group.kernels[key] for key in members]
            crossing = sum(k.outputs[0].distinct.size for k in kernels if rows.crosses_rows(k))
            # A few totals cost less than rows that lie across the order of memory.
            crossing *= _FEW_TOTALS * crossing > view.size
            in_cache = not any(map(self._has_long_columns, group.kernels.values()))
            work = sum(map(rows.work, kernels))
            score = in_cache, work * min(count, 2), -crossing, min(count, 64)
            gains = len(members) > 1 or count == 1 or rows.has_short_runs(self._fusible[seed])
            if is_small and count > 1 and work <= 2 * self._budget.small_work:
                continue
            if members and gains and score > best_score:
                best, best_score = (group, members), score
        return best

    def _instruction(self, group: _Group, members: dict[_Key, bool]) -> Instruction:
        place = {key: k for k, key in enumerate(members)}
        parts = [
            Member(
                group.kernels[key],
                [source and place[source] for source in group.sources[key]],
                stores,
            )
            for key, stores in members.items()
        ]
        ops = dict.fromkeys(self._lowered.instructions[key.at].op for key in members)
        return Instruction(fused_kernel(parts, self._lowered.constants), 0, ", ".join(ops))

    def _schedule(self, seed: int) -> Iterator[int | Instruction]:
        """The indices of the instructions that must come first, and then one that includes this."""
        if (found := self._best_group(seed)) is None:
            yield from sorted(self._order.parents(seed))
            if seed not in self._done:  # a parent's group may have taken it in
                self._done.add(seed)
                yield self._lowered.instructions[seed]
            return
        group, members = found
        self._budget.plan_code -= group.code
        self._waiting |= group.owned
        for key in members:
            for view, source in zip(group.kernels[key].inputs, group.sources[key], strict=True):
                yield from () if source else sorted(self._order.sources[key.at][view.buffer])
            yield from sorted(self._order.overwritten[key.at])
        self._waiting &= ~group.owned
        self._done.update(key.at for key in group.kernels if key.at not in self._recomputed)
        self._done.add(seed)
        yield self._instruction(group, members)

    def instructions(self) -> Iterator[Instruction]:
        every = range(len(self._lowered.instructions))
        stack: list[Iterator[int | Instruction]] = [(k for k in every if k not in self._recomputed)]
        while stack:
            item = next(stack[-1], None)
            if item is None:
                stack.pop()
            elif not isinstance(item, int):
                yield item
            elif item not in self._done:
                stack.append(self._schedule(item))


def fuse(lowered: Lowered, job: Job, in_loop: bool = False) -> Lowered:
    if not job.budget or len(lowered.instructions) > MOST_INSTRUCTIONS:
        return lowered
    # Loops have first call on the budget.
    lowered = lowered.with_bodies(lambda body: fuse(body, job, in_loop=True))
    scheduler = _Scheduler(lowered, job.budget, job, in_loop)
    return lowered._replace(instructions=list(scheduler.instructions()))
