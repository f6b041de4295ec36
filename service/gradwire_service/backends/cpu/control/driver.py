"""Loop kernels. A body of small kernels is driven by native code, since Python would cost more
for each step than the work does. That code is the same for every loop, and reads a table.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ....ir.kernels import Kernel, Loop
from ....ir.views import FAULT
from ... import Addresses, Launch
from ...llvm import jit
from ...llvm.builder import Builder, Int, Register, Variable
from ...loops import Schedule, schedule
from ..table import pack
from ..threads import Direct, Threads

_MOST_SLOTS = 4096  # that fit on the stack


def _write_driver() -> Builder:
    """A function of (table, addresses, the address of the flag that cancels it)."""
    b = Builder(3)
    (table, outer, cancelled), own = b.arguments, b.stack(8 * _MOST_SLOTS)

    def get(start: Int, index: Int) -> Register:
        return b.load("i64", b.register(start) + b.register(index) * 8)

    def put(slot: Int, address: Register) -> None:
        b.store(address, own + b.register(slot) * 8)

    @contextmanager
    def each(section: int, fields: int) -> Iterator[list[Register]]:
        start, end = table + get(table, section), table + get(table, section + 1)
        with b.when(start < end), b.loop(end, 8 * fields, start) as record:
            yield [get(record, k) for k in range(fields)]

    def call_each(section: int) -> None:
        with each(section, 2) as (code, its_table):
            b.check_cancellation(cancelled)
            b.call_address(code, its_table, own, cancelled)

    def goes_on() -> Register:
        result = Variable(b, done.get() < length)
        with b.when(length.equals(0)):
            result.set(b.load("i8", get(own, condition)).differs(0))
        return result.get()

    length, condition, done = get(table, 0), get(table, 1), Variable(b, 0)
    with each(2, 4) as (slot, buffer, offset, _):
        put(slot, get(outer, buffer) + offset)
    with b.when(goes_on()), b.repeat(goes_on):
        call_each(4)
        b.return_if(b.load("i64", get(own, FAULT)).differs(0))
        with each(3, 3) as (argument, result, spare):
            newest = get(own, result)
            put(argument, newest)
            put(result, get(own, spare))
            put(spare, newest)
        with each(2, 4) as (slot, _, _, move):
            put(slot, get(own, slot) + move)
        done.set(done.get() + 1)
    call_each(5)
    return b


def _calls(launches: Sequence[Launch]) -> list[tuple[int, int]]:
    return [each.addresses for each in launches if isinstance(each, Direct)]


def _table(loop: Schedule, steps: list[Launch], copies: list[Launch]) -> bytes:
    """The length, the condition's slot, where each section starts and the last ends, and them."""
    sections = loop.bindings, loop.carries, _calls(steps), _calls(copies)
    packed = [b"".join(pack(*record) for record in section) for section in sections]
    starts = [8 * 7 + sum(map(len, packed[:k])) for k in range(5)]
    condition = loop.carries[-1].argument if loop.carries else 0
    return pack(loop.length or 0, condition, *starts) + b"".join(packed)


def _launch_from_python(
    threads: Threads, loop: Schedule, steps: list[Launch], copies: list[Launch]
) -> Launch:
    table, moving = ctypes.c_int64 * loop.slots, [each for each in loop.bindings if each.move]

    def is_true(own: Addresses) -> bool:
        return bool(ctypes.c_uint8.from_address(own[loop.carries[-1].argument]).value)

    def launch(addresses: Addresses) -> None:
        own, done, check = table(), 0, threads.session.cancellation.check
        for slot, buffer, offset, _ in loop.bindings:
            own[slot] = addresses[buffer] + offset
        while done < loop.length if loop.length else is_true(own):
            for step in steps:
                check()
                step(own)
            for argument, result, spare in loop.carries:
                own[argument], own[result], own[spare] = own[result], own[spare], own[result]
            for slot, _, _, move in moving:
                own[slot] += move
            done += 1
            threads.session.faults.raise_if_set()
        for copy in copies:
            copy(own)

    return launch


def prepare(threads: Threads, kernel: Loop, prepare_each: Callable[[Kernel], Launch]) -> Launch:
    loop = schedule(kernel)
    steps, copies = (list(map(prepare_each, each)) for each in (loop.steps, loop.copies))
    if loop.slots > _MOST_SLOTS or not all(isinstance(each, Direct) for each in steps + copies):
        return _launch_from_python(threads, loop, steps, copies)
    code, table = jit.load(_write_driver), _table(loop, steps, copies)
    return threads.direct(code, table, steps + copies)
