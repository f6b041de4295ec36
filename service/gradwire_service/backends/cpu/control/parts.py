"""A scan over a batch whose members do not interact, as one scan for each part of the batch.

A small body's step is too short to share among threads, but each can take a part through all the
steps. The number of parts depends on the shapes alone, so no sum depends on the number of threads.

A buffer's *pitch* is the bytes from one part's elements to the next part's, or 0 if they share it.
"""

import ctypes
from collections.abc import Callable, Hashable

import numpy as np

from ....formulas.elements import ADDRESS
from ....ir.kernels import Fused, Kernel, Loop, Reduce, Scan, Stage
from ....ir.views import ARENA, CONSTANTS, FAULT, NULL, RESERVED, View
from ... import Addresses, Launch
from ..threads import Threads
from . import driver

_COUNTS = 8, 6, 5, 4, 3, 2
_LEAST_STEP, _LEAST_WORK = 1 << 10, 1 << 17  # the elements of a part: in a step, and in them all


class _Interacts(Exception):
    """The parts are not independent."""


def _narrowed(view: View, axis: int | None, count: int) -> tuple[View, int]:
    """The first part of it, and the pitch."""
    if axis is None:
        return view, 0
    shape, strides = list(view.shape), list(view.strides)
    shape[axis] //= count
    pitch = shape[axis] * strides[axis] * view.dtype.itemsize
    strides[axis] *= shape[axis] > 1
    return view.strided(tuple(shape), tuple(strides)), pitch


def _is_within(view: View, pitch: int) -> bool:
    reaches = [
        (n - 1) * s * view.dtype.itemsize for n, s in zip(view.shape, view.strides, strict=True)
    ]
    low, high = (view.offset + sum(end(each, 0) for each in reaches) for end in (min, max))
    return view.dtype is not ADDRESS and (not pitch or 0 <= low <= high < pitch)


class _Splitter:
    """Finds the pitches from the results back, and writes the body for the first part."""

    def __init__(self, loop: Loop, kernels: list[Fused], count: int) -> None:
        body, self._count = loop.body, count
        self._carried = dict(zip(body.arguments[: loop.carries], body.results, strict=False))
        self._written = {view.buffer for kernel in kernels for view in kernel.outputs}
        self.pitches: dict[Hashable, int] = dict.fromkeys((CONSTANTS, NULL, FAULT), 0)
        for kernel in kernels:
            for view in (view for view in kernel.outputs if view.buffer != ARENA):
                self.pitches[view.buffer] = view.nbytes // count
        if not all(self.pitches[each] for each in self._written - {ARENA}):
            raise _Interacts

    def _fits(self, kernel: Fused, views: list[tuple[View, int]]) -> bool:
        """If so, this notes their pitches."""
        found, buffers = dict(self.pitches), (*kernel.inputs, *kernel.outputs)
        for view, pitch in views:
            slot, start = buffers[view.buffer][:2] if view.buffer >= 0 else (view.buffer, 0)
            slot = self._carried.get(slot, slot)
            if found.setdefault((slot, start) if slot == ARENA else slot, pitch) != pitch:
                return False
            if (slot < 0 or slot in self._written) and not _is_within(view, pitch):
                return False
        self.pitches = found
        return True

    def _stage(self, kernel: Fused, stage: Stage) -> Stage:
        then, shape = stage.then, stage.inputs[0].shape
        lines = then.axes if isinstance(then, Reduce) else (2,) * isinstance(then, Scan)
        axes = (k for k, size in enumerate(shape) if not size % self._count and k not in lines)
        for axis in (None, *axes):
            found = [_narrowed(view, axis, self._count) for view in (*stage.inputs, *stage.outputs)]
            if self._fits(kernel, found):
                views, read = tuple(view for view, _ in found), len(stage.inputs)
                return stage._replace(inputs=views[:read], outputs=views[read:])
        raise _Interacts

    def first_part(self, kernel: Fused) -> Fused:
        stages = [self._stage(kernel, stage) for stage in reversed(kernel.stages)]
        return kernel._replace(stages=tuple(reversed(stages)))


def _split(loop: Loop) -> tuple[Loop, int, list[int]] | None:
    """The first part's loop, the number of parts, and the pitch of each of the loop's views."""
    body, kernels = loop.body, [step.kernel for step in loop.body.steps]
    small = [each for each in kernels if isinstance(each, Fused) and each.rows == 1]
    if not loop.length or len(small) < len(kernels):
        return None
    work, least = sum(each.work for each in small), max(_LEAST_STEP, _LEAST_WORK // loop.length)
    for count in (count for count in _COUNTS if work >= count * least):
        try:
            splitter = _Splitter(loop, small, count)
            parts = reversed([splitter.first_part(each) for each in reversed(small)])
        except _Interacts:
            continue
        steps = [step._replace(kernel=part) for step, part in zip(body.steps, parts, strict=True)]
        carries = body.results[: loop.carries]
        slots = *carries, *body.arguments[loop.carries :], *body.results, *carries
        pitches = [splitter.pitches.get(slot, 0) for slot in slots]
        return loop._replace(body=body._replace(steps=steps)), count, pitches
    return None


def prepare(threads: Threads, loop: Loop, prepare_each: Callable[[Kernel], Launch]) -> Launch:
    """Any other loop is left whole."""
    if (found := _split(loop)) is None:
        return driver.prepare(threads, loop, prepare_each)
    (part, count, pitches), (*views, arena) = found, (*loop.inputs, *loop.outputs)
    own = [
        view._replace(buffer=k, offset=0) for k, view in enumerate((*views, arena), len(RESERVED))
    ]
    read = len(loop.inputs)
    part = part._replace(inputs=tuple(own[:read]), outputs=tuple(own[read:]))
    run, table = driver.prepare(threads, part, prepare_each), ctypes.c_int64 * (own[-1].buffer + 1)

    def launch(addresses: Addresses) -> None:
        def run_part(k: int) -> None:
            pairs, memory = zip(views, pitches, strict=True), np.empty(arena.nbytes, np.uint8)
            starts = (addresses[view.buffer] + view.offset + k * pitch for view, pitch in pairs)
            run(table(*(addresses[each] for each in RESERVED), *starts, memory.ctypes.data))

        threads.for_each(count, run_part)

    return launch
