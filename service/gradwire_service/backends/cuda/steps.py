"""A plan's steps and loops, as a script."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from ...ir.kernels import Kernel, Loop, Step
from ...ir.views import ARENA
from .. import Buffer
from ..loops import has_checks, schedule, unaligned_slots
from .channel import current
from .driver import LOAD_BYTES, Driver
from .interpreter import Frame, Word
from .recorder import Recorder, Table
from .script import Script

Record: TypeAlias = Callable[[Recorder, Table, Kernel], None]


def _allocate_results(
    table: Table, results: list[tuple[int, int]], frame: Frame, buffers: dict[int, Buffer]
) -> None:
    for number, size in results:
        buffers[number] = current.channel.driver.allocate(size)
        frame[table.first + number] = buffers[number].address


def record_steps(
    driver: Driver,
    steps: Sequence[Step],
    buffers: int,
    record: Record,
    progress: Callable[[], None],
) -> Script:
    """Python allocates the results, which outlive the script. The script allocates the rest."""
    recorder = Recorder(driver)
    table, own = Table(recorder.slots(buffers)), set()
    temporary = {ARENA}.union(*(step.frees for step in steps))
    for step in steps:
        progress()
        for number, size in step.allocates:
            if number in temporary:
                own.add(number)
                recorder.allocate(table.first + number, size)
        if results := [each for each in step.allocates if each[0] not in temporary]:
            recorder.pause(functools.partial(_allocate_results, table, results))
        with recorder.step():
            record(recorder, table, step.kernel)
        for number in own.intersection(step.frees):
            recorder.free(table.first + number)
    return recorder.finish(table, any(has_checks(step.kernel) for step in steps))


def record_loop(recorder: Recorder, outer: Table, kernel: Loop, record: Record) -> None:
    loop = schedule(kernel)
    first, newest = recorder.slots(loop.slots), recorder.slots(1)
    table = Table(first, unaligned_slots(kernel, outer.unaligned, LOAD_BYTES))
    for slot, buffer, offset, _ in loop.bindings:
        recorder.set(first + slot, Word(outer.first + buffer, offset))
    with (
        recorder.repeat(loop.length)
        if loop.length
        else recorder.repeat_while(Word(first + loop.carries[-1].argument))
    ):
        for each in loop.steps:
            record(recorder, table, each)
        for argument, result, spare in loop.carries:
            for target, source in (
                (newest, first + result),
                (first + result, first + spare),
                (first + spare, newest),
                (first + argument, newest),
            ):
                recorder.set(target, Word(source))
        for slot, _, _, move in loop.bindings:
            recorder.move(first + slot, move)
        recorder.spend(0)  # even a body that launches nothing can be cancelled
    for each in loop.copies:
        record(recorder, table, each)
