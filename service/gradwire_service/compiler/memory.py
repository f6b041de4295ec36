"""Memory planning: when each buffer is allocated and freed, and which values share one.

A large buffer lives from its first use to its last, and may then become the result of the kernel
that last reads it. Small ones are parts of one arena, so a call allocates once for them all.

A plan that needs little memory has its large values in the arena too, and allocates that and its
results before its first step. Its kernels can then run with no Python between them.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gradwire._core import DType

from ..ir.kernels import Body, Fused, Kernel, Loop, Map, Reduce, Scan, Step, with_views
from ..ir.views import ARENA, CONSTANTS, RESERVED, View
from .instructions import Join, Lowered, LoweredLoop
from .job import Job
from .plan import Plan

SMALL_BUFFER_BYTES = 1 << 15
_AT_ONCE_BYTES, _AT_ONCE_STEPS = 16 << 20, 4  # the most and the least, for such a plan
_UNKNOWN_STEPS = 1 << 32  # so that a while_loop counts as a large call
_LAUNCH_BYTES = 256  # that take as long to move as a kernel takes to start
_ALIGNMENT = 64


def _may_overwrite(kernel: Kernel, out: View, buffer: int) -> bool:
    """Whether the kernel reads each element of `buffer` only to write that same place of `out`."""
    is_plain_map = isinstance(kernel, Map) and not kernel.checks
    in_step = is_plain_map or (isinstance(kernel, Scan) and len(kernel.inputs) == 1)
    same = out._replace(buffer=buffer)
    return in_step and all(each == same for each in kernel.inputs if each.buffer == buffer)


def _traffic(kernel: Kernel, sizes: list[int]) -> int:
    """A broadcast input counts for its own size, unless it is what the kernel's time goes with."""
    views = (*kernel.inputs, *kernel.outputs)
    if isinstance(kernel, Reduce):
        return sum(view.nbytes for view in views)
    return sum(min(view.nbytes, sizes[view.buffer]) for view in views)


class _Places:
    """Where each of the lowered buffers is: a buffer of the plan, and an offset into it."""

    def __init__(self, lowered: Lowered) -> None:
        self._sizes = lowered.sizes
        self.found = {buffer: (buffer, 0) for buffer in RESERVED}
        self.count, self.arena_bytes, self.live_bytes = len(RESERVED), 0, 0
        self._owned: dict[int, int] = {}  # the bytes of each live buffer that is not an argument
        self._vacant: dict[int, list[int]] = defaultdict(list)  # offsets in the arena, by size
        self.arguments = {self.add(buffer): at for buffer, at in lowered.arguments.items()}

    def add(self, buffer: int) -> int:
        self.found[buffer] = self.count, 0
        self.count += 1
        return self.count - 1

    def allocate(self, buffer: int) -> tuple[int, int]:
        number = self.add(buffer)
        self._owned[number] = self._sizes[buffer]
        self.live_bytes += self._sizes[buffer]
        return number, self._sizes[buffer]

    def _rounded(self, buffer: int) -> int:
        if (size := self._sizes[buffer]) > SMALL_BUFFER_BYTES:
            return size + -size % _ALIGNMENT
        return max(1 << (size - 1).bit_length(), _ALIGNMENT)

    def put_in_arena(self, buffer: int) -> None:
        size = self._rounded(buffer)
        if not self._vacant[size]:
            self._vacant[size].append(self.arena_bytes)
            self.arena_bytes += size
        self.found[buffer] = ARENA, self._vacant[size].pop()

    def release(self, buffer: int) -> list[int]:
        """The buffers of the plan that this frees."""
        number, offset = self.found[buffer]
        if number == ARENA:
            self._vacant[self._rounded(buffer)].append(offset)
            return []
        self.live_bytes -= self._owned.pop(number, 0)
        return [number]

    def moved(self, view: View) -> View:
        number, offset = self.found[view.buffer]
        return View(number, view.offset + offset, *view[2:])


class _Sized(NamedTuple):
    kernel: Kernel
    op: str
    moved: int  # the bytes that it reads and writes
    scratch: int  # the bytes that a backend takes for it


def _sized_loop(loop: LoweredLoop, op: str, sizes: list[int], job: Job) -> _Sized:
    """With buffers for every other step's carries, and for the values of its body."""

    def new(dtype: DType, shape: tuple[int, ...]) -> View:
        sizes.append(math.prod(shape) * dtype.itemsize)
        return View.of(len(sizes) - 1, dtype, shape)

    plan, length = _plan(loop.body, replace(job, donated=()), in_loop=True), loop.length
    last, stacked = loop.outputs[: loop.carries], loop.outputs[loop.carries : len(plan.results)]
    # A scan's last step is to write the results themselves.
    one, other = (
        last if length and length % 2 == odd else [new(view.dtype, view.shape) for view in last]
        for odd in (1, 0)
    )
    arena = new(np.dtype(np.uint8), (max(plan.arena_bytes, 1),))
    outputs = *one, *stacked, *other, *(last if length is None else ()), arena
    arguments = tuple(sorted(plan.arguments, key=plan.arguments.__getitem__))
    body = Body(plan.steps, plan.buffers, arguments, tuple(view.buffer for view in plan.results))
    each_step = plan.traffic_bytes + _LAUNCH_BYTES * (len(plan.steps) + 1)
    kernel = Loop(body, loop.inputs, outputs, loop.carries, loop.moves, length)
    moved = each_step * (length or _UNKNOWN_STEPS)
    return _Sized(kernel, op, moved, plan.peak_bytes - plan.arena_bytes)


def _sized(lowered: Lowered, job: Job) -> Iterator[_Sized]:
    for kernel, scratch, op, _ in lowered.instructions:
        assert not isinstance(kernel, Join)
        if isinstance(kernel, LoweredLoop):
            yield _sized_loop(kernel, op, lowered.sizes, job)
            continue
        moved = _traffic(kernel, lowered.sizes)
        room = kernel.block_room + kernel.totals_room if isinstance(kernel, Fused) else 0
        yield _Sized(kernel, op, moved, int(moved * scratch) + room)


def _at_once(plan: Plan, scratch: int) -> Plan:
    """The plan with one step that allocates and none that frees, if that takes little memory."""
    sizes = dict(each for step in plan.steps for each in step.allocates)
    freed = {number for step in plan.steps for number in step.frees}
    offsets, vacant, end = dict[int, int](), defaultdict[int, list[int]](list), plan.arena_bytes
    for step in plan.steps:
        for number, size in (each for each in step.allocates if each[0] in freed):
            if not vacant[size]:
                vacant[size].append(end)
                end += size + -size % _ALIGNMENT
            offsets[number] = vacant[size].pop()
        for number in offsets.keys() & step.frees:
            vacant[sizes[number]].append(offsets[number])
    held = {number: size for number, size in sizes.items() if number not in freed}
    held |= {ARENA: end} if end else {}
    if (total := sum(held.values())) > _AT_ONCE_BYTES:
        return plan

    def move(view: View) -> View:
        offset = offsets.get(view.buffer)
        return view if offset is None else View(ARENA, view.offset + offset, *view[2:])

    steps = [
        x._replace(kernel=with_views(x.kernel, move), allocates=(), frees=()) for x in plan.steps
    ]
    steps[0] = steps[0]._replace(allocates=tuple(held.items()))
    peak = total + scratch + plan.constants.size
    return replace(plan, steps=steps, peak_bytes=peak, arena_bytes=end)


def plan_memory(lowered: Lowered, job: Job) -> Plan:
    return _plan(lowered, job, in_loop=False)


def _plan(lowered: Lowered, job: Job, in_loop: bool) -> Plan:
    """A loop's body allocates nothing: the loop gives it an arena, and its results' buffers."""
    kernels = list(_sized(lowered, job))
    sizes, places = lowered.sizes, _Places(lowered)
    lasting = {*RESERVED, *(view.buffer for view in lowered.results)}
    for view in lowered.results if in_loop else ():
        places.add(view.buffer)
    read_only = {buffer for buffer, at in lowered.arguments.items() if at not in job.donated}
    last_use = {
        view.buffer: index
        for index, (kernel, *_) in enumerate(kernels)
        for view in (*kernel.inputs, *kernel.outputs)
    }
    steps, peak, traffic = [], 0, 0
    for index, (kernel, op, moved, scratch) in enumerate(kernels):
        job.progress()
        views = {view.buffer: view for view in (*kernel.inputs, *kernel.outputs)}
        dead = [buffer for buffer in views if last_use[buffer] == index and buffer not in lasting]
        assert all(view.buffer in places.found for view in kernel.inputs if view.size), op
        allocates = []
        for buffer, view in views.items():
            if buffer in places.found:
                continue
            size = sizes[buffer]
            if in_loop or (size <= SMALL_BUFFER_BYTES and buffer not in lasting):
                places.put_in_arena(buffer)
                continue
            fitting = (b for b in dead if sizes[b] == size > SMALL_BUFFER_BYTES and b != buffer)
            spare = (b for b in fitting if b not in read_only and _may_overwrite(kernel, view, b))
            if (reused := next((b for b in spare if views[b] in kernel.inputs), None)) is None:
                allocates.append(places.allocate(buffer))
            else:
                places.found[buffer] = places.found[reused]
                dead.remove(reused)
        peak = max(peak, places.live_bytes + scratch)
        traffic += max(moved, 4 * kernel.work if isinstance(kernel, Fused) else 0)
        frees = tuple(number for buffer in dead for number in places.release(buffer))
        steps.append(Step(with_views(kernel, places.moved), op, moved, tuple(allocates), frees))
    if places.arena_bytes:
        steps[0] = steps[0]._replace(allocates=(*steps[0].allocates, (ARENA, places.arena_bytes)))
    for view in lowered.results:  # no kernel writes an empty one
        places.found.setdefault(view.buffer, (CONSTANTS, 0))
    plan = Plan(
        steps,
        places.count,
        np.frombuffer(lowered.constants, np.uint8),
        lowered.checks,
        places.arguments,
        list(map(places.moved, lowered.results)),
        peak + places.arena_bytes + len(lowered.constants),
        places.arena_bytes,
        traffic,
    )
    if in_loop or len(steps) < _AT_ONCE_STEPS:
        return plan
    return _at_once(plan, max(each.scratch for each in kernels))
