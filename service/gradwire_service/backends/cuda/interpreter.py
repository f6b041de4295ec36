"""A tiny native interpreter, which makes a plan's calls into CUDA with no Python between them.

A run has a frame of 64-bit slots. An instruction is three integers: `target`, `slot` and `offset`.
Usually it sets frame[target] to the word frame[slot] + offset. A negative target is an `Op`.
"""

import ctypes
import functools
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from ..llvm import jit
from ..llvm.builder import Builder, Int, Register, Variable

Frame: TypeAlias = "ctypes.Array[ctypes.c_int64]"

MOST_ARGUMENTS = 23  # of a C function. One that has fewer ignores the rest.
# The slots at the start of every frame.
ZERO, POSITION, RESULT, ARGUMENTS = range(4)
FIRST_FREE_SLOT = ARGUMENTS + MOST_ARGUMENTS


class Op(IntEnum):
    CALL = -1  # the C function at the word, with ARGUMENTS. A RESULT other than 0 stops the run.
    READ = -2  # the byte at the word, into RESULT
    JUMP = -3  # `offset` instructions further, if frame[slot] is above 0
    STOP = -4


class Word(NamedTuple):
    """A number that is known at run time: what is in a slot, plus an offset."""

    slot: int
    offset: int = 0

    def plus(self, offset: int) -> "Word":
        return Word(self.slot, self.offset + offset)


def _write() -> Builder:
    """A function of (instructions, frame, the address of the flag that cancels it).

    It starts at the instruction whose number is in POSITION, and leaves there the one it stops at.
    """
    b = Builder(3)
    code, frame, cancelled = b.arguments

    def get(start: Register, index: Int) -> Register:
        return b.load("i64", start + b.register(index) * 8)

    def put(slot: Int, value: Register) -> None:
        b.store(value, frame + b.register(slot) * 8)

    position = Variable(b, get(frame, POSITION))
    with b.repeat(lambda: b.literal("i1", "true")):
        here = position.get()
        target, slot, offset = (get(code, here * 3 + k) for k in range(3))
        value = get(frame, slot)
        position.set(here + 1)

        def operate() -> None:
            put(POSITION, here)
            b.return_if(target.equals(Op.STOP.value))
            with b.when(target.equals(Op.CALL.value)):
                b.check_cancellation(cancelled)
                arguments = (get(frame, ARGUMENTS + k) for k in range(MOST_ARGUMENTS))
                status = b.call_address(value + offset, *arguments, returns="i32")
                put(RESULT, b.cast("sext", status, "i64"))
                b.return_if(status.differs(0))
            with b.when(target.equals(Op.READ.value)):
                put(RESULT, b.cast("zext", b.load("i8", value + offset), "i64"))
            with b.when(target.equals(Op.JUMP.value) & (value > 0)):
                position.set(here + offset)

        b.either(target < 0, operate, lambda: put(target, value + offset))
    return b


@functools.cache
def load() -> Callable[[bytes, Frame, ctypes.c_int64], None]:
    """Other threads run while it does."""
    return jit.load_uncached(_write()).call
