"""A plan's steps and loops, as a script."""

import functools
from collections.abc import Callable, Sequence

from ...ir.kernels import Call, Fused, Kernel, Loop, Map, Reduce, Scan, Step
from ...ir.narrow_products import as_stored, in_float32_rooms
from ...ir.products import split_masked_product
from ...ir.views import ARENA
from .. import Buffer
from ..arithmetic import in_float32
from ..loops import has_checks, schedule, unaligned_slots
from .channel import current
from .driver import LOAD_BYTES
from .fused.groups import record_fused
from .fused.small_loops import record_small_loop
from .interpreter import Frame, Word
from .library import record_combining, record_routine
from .map import record_map
from .matmul import record_matmul
from .recorder import Recorder, Table
from .reduce import record_reduce
from .scan import record_scan
from .script import Script


def _allocate_results(
    table: Table, results: list[tuple[int, int]], frame: Frame, buffers: dict[int, Buffer]
) -> None:
    for number, size in results:
        buffers[number] = current.channel.driver.allocate(size)
        frame[table.first + number] = buffers[number].address


def record_steps(
    recorder: Recorder, steps: Sequence[Step], buffers: int, progress: Callable[[], None]
) -> Script:
    """Python allocates the results, which outlive the script. The script allocates the rest."""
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


def _in_arithmetic(recorder: Recorder, kernel: Kernel) -> Kernel:
    return in_float32(kernel) if recorder.avoids_float64 else kernel


def record(recorder: Recorder, table: Table, kernel: Kernel) -> None:
    match kernel := _in_arithmetic(recorder, kernel):
        case Map():
            record_map(recorder, table, kernel)
        case Reduce():
            record_reduce(recorder, table, kernel)
        case Scan():
            record_scan(recorder, table, kernel)
        case Call("narrow_matmul"):
            has_gemm = kernel.inputs[0].dtype in recorder.driver.entry_points.gemm
            for each in [as_stored(kernel)] if has_gemm else in_float32_rooms(kernel):
                record(recorder, table, each)
        case Call("masked_matmul"):
            for part in split_masked_product(kernel):
                record(recorder, table, part)
        case Call("matmul"):
            record_matmul(recorder, table, kernel)
        case Call("add_at" | "max_at"):
            record_combining(recorder, table, kernel)
        case Call():
            record_routine(recorder, table, kernel)
        case Fused():
            record_fused(recorder, table, kernel)
        case Loop():
            _record_loop(recorder, table, kernel)


def _record_loop(recorder: Recorder, outer: Table, kernel: Loop) -> None:
    """On the card if its body is all fused and small enough, and otherwise in the script."""
    body = [_in_arithmetic(recorder, step.kernel) for step in kernel.body.steps]
    fused = [each for each in body if isinstance(each, Fused)]
    if body and len(fused) == len(body) and record_small_loop(recorder, outer, kernel, fused):
        return
    loop = schedule(kernel)
    first = recorder.slots(loop.slots)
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
            recorder.set(first + argument, Word(first + result))
            recorder.set(first + result, Word(first + spare))
            recorder.set(first + spare, Word(first + argument))
        for slot, _, _, move in loop.bindings:
            recorder.move(first + slot, move)
        recorder.spend(0)  # even a body that launches nothing can be cancelled
    for each in loop.copies:
        record(recorder, table, each)
