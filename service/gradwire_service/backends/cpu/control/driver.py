"""Loop kernels. A body of small kernels is driven by native code, since Python would cost more
for each step than the work does. That code is the same for every loop, and reads a table.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain

from ....ir.kernels import Kernel, Loop
from ....ir.views import FAULT
from ... import Addresses, Launch
from ...llvm import jit
from ...llvm.builder import Builder, Int, Register, Variable
from ...loops import Schedule, schedule
from ..table import pack, read_fields
from ..threads import Direct, Threads

_MOST_SLOTS = 4096  # that fit on the stack


def _write_driver() -> Builder:
    """A function of (table, addresses, the address of the flag that cancels it).

    The table has the length, or 0, and the numbers of bindings and of carries. Then come the code
    and table of the step and of the copies, the bindings, and the carries.
    """
    b = Builder(3)
    (table, outer, cancelled), own = b.arguments, b.stack(8 * _MOST_SLOTS)
    length, bindings, carries, *calls = read_fields(b, table, 7)
    first_binding, done = table + 8 * 7, Variable(b, 0)
    first_carry = first_binding + bindings * (8 * 4)

    def get(start: Register, index: Int) -> Register:
        return b.load("i64", start + index * 8)

    def put(slot: Register, address: Register) -> None:
        b.store(address, own + slot * 8)

    @contextmanager
    def each(first: Register, count: Register, fields: int) -> Iterator[list[Register]]:
        with b.when(count > 0), b.loop(count) as k:
            yield read_fields(b, first + k * (8 * fields), fields)

    def goes_on() -> Register:
        result = Variable(b, done.get() < length)
        with b.when(length.equals(0)):
            condition = get(first_carry, (carries - 1) * 3)
            result.set(b.load("i8", get(own, condition)).differs(0))
        return result.get()

    with each(first_binding, bindings, 4) as (slot, buffer, offset, _):
        put(slot, get(outer, buffer) + offset)
    with b.when(goes_on()), b.repeat(goes_on):
        b.check_cancellation(cancelled)
        b.call_address(*calls[:2], own, cancelled)
        b.return_if(b.load("i64", get(own, FAULT)).differs(0))
        with each(first_carry, carries, 3) as (argument, result, spare):
            newest = get(own, result)
            put(argument, newest)
            put(result, get(own, spare))
            put(spare, newest)
        with each(first_binding, bindings, 4) as (slot, _, _, move):
            put(slot, get(own, slot) + move)
        done.set(done.get() + 1)
    b.call_address(*calls[2:], own, cancelled)
    return b


def _launch_from_python(threads: Threads, loop: Schedule, step: Launch, copy: Launch) -> Launch:
    table, moving = ctypes.c_int64 * loop.slots, [each for each in loop.bindings if each.move]

    def is_true(own: Addresses) -> bool:
        return bool(ctypes.c_uint8.from_address(own[loop.carries[-1].argument]).value)

    def launch(addresses: Addresses) -> None:
        own, done, session = table(), 0, threads.session
        for slot, buffer, offset, _ in loop.bindings:
            own[slot] = addresses[buffer] + offset
        while done < loop.length if loop.length else is_true(own):
            session.cancellation.check()
            step(own)
            session.faults.raise_if_set()
            for argument, result, spare in loop.carries:
                own[argument], own[result], own[spare] = own[result], own[spare], own[result]
            for slot, _, _, move in moving:
                own[slot] += move
            done += 1
        copy(own)

    return launch


def prepare(threads: Threads, kernel: Loop, prepare_each: Callable[[Kernel], Launch]) -> Launch:
    loop = schedule(kernel)
    step, copy = (threads.in_turn(list(map(prepare_each, x))) for x in (loop.steps, loop.copies))
    if loop.slots > _MOST_SLOTS or not (isinstance(step, Direct) and isinstance(copy, Direct)):
        return _launch_from_python(threads, loop, step, copy)
    counts = loop.length or 0, len(loop.bindings), len(loop.carries)
    table = pack(*counts, *step.addresses, *copy.addresses, *chain(*loop.bindings, *loop.carries))
    return threads.direct(jit.load(_write_driver), table, (step, copy))
