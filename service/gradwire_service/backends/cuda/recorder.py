"""Writing a script: launches, memory and control flow, as the interpreter's instructions."""

import ctypes
from array import array
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, TypeAlias

from ...ir.views import View
from .channel import BATCH_BYTES, current
from .driver import ARGUMENT_BYTES, LOAD_BYTES, OUT_OF_MEMORY, THREADS, Driver, Function
from .interpreter import ARGUMENTS, RESULT, ZERO, Frame, Op, Word
from .script import BUDGET, FRAME, MAILBOX, STREAM, Pause, Script

Operand: TypeAlias = Word | int

_LEAST_BYTES = 1 << 20  # that a card moves in the time that the smallest launch takes


class Table(NamedTuple):
    """The slots that hold the addresses of some kernels' buffers."""

    first: int
    unaligned: Set[int] = frozenset()  # the buffers that may not start at a multiple of LOAD_BYTES

    def address(self, view: View) -> Word:
        return Word(self.first + view.buffer, view.offset)

    def aligns(self, *views: View) -> bool:
        return self.unaligned.isdisjoint(view.buffer for view in views)


def slot_address(slot: int) -> Word:
    return Word(FRAME, 8 * slot)


def _end_batch(frame: Frame, _: object) -> None:
    current.channel.end_batch()
    frame[BUDGET] = BATCH_BYTES


def _raise_failure(what: str, out_of_memory: int, frame: Frame, _: object) -> None:
    """`out_of_memory` is the status with which the call's library says that the card is full."""
    if frame[RESULT] == out_of_memory:
        raise MemoryError
    raise RuntimeError(f"{what} gave error {frame[RESULT]}")


class Recorder:
    def __init__(self, driver: Driver, avoids_float64: bool = False) -> None:
        self.driver, self._cuda, self.avoids_float64 = driver, driver.entry_points, avoids_float64
        self._code, self._slots = array("q"), BUDGET + 1
        self._pauses: dict[int, Pause] = {}
        self._functions: dict[Function, None] = {}
        self._allocated: list[int] = []
        self._always, self._parameter, self._scratch = (self.slots(1) for _ in range(3))
        self._struct = range(0)  # the slots in which each launch's argument is put together
        self._scratch_bytes = self._most_scratch_bytes = 0
        self.unplanned_bytes = 0  # the most scratch that a kernel takes beyond what the plan allows
        self.set(self._always, 1)

    def finish(self, buffers: Table, has_checks: bool = False) -> Script:
        self._add(Op.STOP, 0)
        return Script(
            self._code.tobytes(),
            ctypes.c_int64 * self._slots,
            buffers.first,
            self._pauses,
            list(dict.fromkeys(self._allocated)),
            list(self._functions),
            has_checks,
            self.unplanned_bytes,
        )

    # Instructions

    @property
    def _position(self) -> int:
        return len(self._code) // 3

    def _add(self, target: int, operand: Operand) -> None:
        self._code.extend(
            (target, *operand) if isinstance(operand, Word) else (target, ZERO, operand)
        )

    def slots(self, count: int) -> int:
        """The first of that many new ones. They start each replay at 0."""
        self._slots += count
        return self._slots - count

    def set(self, slot: int, *operands: Operand) -> None:
        """That slot, and then those that follow it."""
        for target, operand in enumerate(operands, slot):
            self._add(target, operand)

    def move(self, slot: int, offset: int) -> None:
        if offset:
            self.set(slot, Word(slot, offset))

    def call(
        self, what: str, function: int, *arguments: Operand, out_of_memory: int = OUT_OF_MEMORY
    ) -> None:
        self.set(ARGUMENTS, *arguments)
        self._pauses[self._position] = partial(_raise_failure, what, out_of_memory)
        self._add(Op.CALL, function)

    def pause(self, work: Pause) -> None:
        self._pauses[self._position] = work
        self._add(Op.STOP, 0)

    # Control flow

    def _jump(self, slot: int, position: int) -> None:
        self._add(Op.JUMP, Word(slot, position - self._position))

    @contextmanager
    def _unless(self, slot: int) -> Iterator[None]:
        start = self._position
        self._jump(slot, start)
        yield
        self._code[3 * start + 2] = self._position - start

    @contextmanager
    def repeat(self, count: int) -> Iterator[None]:
        """The block, at least once."""
        left = self.slots(1)
        self.set(left, count)
        start = self._position
        yield
        self.move(left, -1)
        self._jump(left, start)

    @contextmanager
    def repeat_while(self, flag: Word) -> Iterator[None]:
        """The block, for as long as the device's byte at `flag` is not 0. Each test waits."""
        start = self._position
        self._copy(Word(MAILBOX), flag, 1)
        self._add(Op.READ, Word(MAILBOX))
        self._jump(RESULT, self._position + 2)
        with self._unless(self._always):
            yield
            self._jump(self._always, start)

    def spend(self, moved_bytes: int) -> None:
        """Count work that was just queued, so that the host never gets far ahead of the device."""
        self.move(BUDGET, -max(moved_bytes, _LEAST_BYTES))
        with self._unless(BUDGET):
            self.pause(_end_batch)

    # Memory

    def allocate(self, slot: int, size: Operand) -> None:
        self._allocated.append(slot)
        self.call("an allocation", self._cuda.allocate, slot_address(slot), size, Word(STREAM))

    def free(self, slot: int) -> None:
        self.call("freeing memory", self._cuda.free, Word(slot), Word(STREAM))
        self.set(slot, 0)

    @contextmanager
    def step(self) -> Iterator[None]:
        """One allocation serves all the scratch memory that the block asks for."""
        size, self._most_scratch_bytes = self.slots(1), 0
        start = self._position
        self.set(size, 0)  # which is not yet known
        self._jump(size, self._position + 2)
        with self._unless(self._always):
            self.allocate(self._scratch, Word(size))
        yield
        if self._most_scratch_bytes:
            self._code[3 * start + 2] = self._most_scratch_bytes
            self.free(self._scratch)

    @contextmanager
    def scratch(self, *sizes: int) -> Iterator[list[Word]]:
        """The address of an array of each size. They are adjacent, and last to the block's end."""
        before, addresses = self._scratch_bytes, []
        for size in sizes:
            addresses.append(Word(self._scratch, self._scratch_bytes))
            self._scratch_bytes += size + -size % LOAD_BYTES
        self._most_scratch_bytes = max(self._most_scratch_bytes, self._scratch_bytes)
        yield addresses
        self._scratch_bytes = before

    def zero(self, address: Word, size: int) -> None:
        self.call("clearing memory", self._cuda.fill, address, 0, size, Word(STREAM))

    def _copy(self, target: Word, source: Word, size: int) -> None:
        self.call("a copy", self._cuda.copy, target, source, size, Word(STREAM))
        self.call("waiting for the stream", self._cuda.synchronize, Word(STREAM))

    # Kernels

    def launch(self, function: Function, blocks: int, members: Sequence[Operand]) -> None:
        """`members` are those of the kernel's struct. A large one is passed by its address."""
        if len(members) > len(self._struct):
            self._struct = range(self.slots(len(members)), self._slots)
        self.set(self._struct.start, *members)
        struct = slot_address(self._struct.start)
        if 8 * len(members) > ARGUMENT_BYTES:
            with self.scratch(8 * len(members)) as (address,):
                self._copy(address, struct, 8 * len(members))
                self.launch(function, blocks, [address])
            return
        self._functions[function] = None
        self.set(self._parameter, struct)
        grid, block, parameters = (blocks, 1, 1), (THREADS, 1, 1), slot_address(self._parameter)
        arguments = function.handle, *grid, *block, 0, Word(STREAM), parameters, 0
        self.call(f"the launch of {function.name}", self._cuda.launch, *arguments)

    def launch_in_turns(
        self, function: Function, blocks: int, members: Sequence[Operand], turns: int, moved: int
    ) -> None:
        """The struct's last member counts the turns. They move about `moved` bytes in all."""
        turn = self.slots(1)
        self.set(turn, 0)
        with self.repeat(turns):
            self.launch(function, blocks, [*members, Word(turn)])
            self.move(turn, 1)
            self.spend(moved // turns)
