"""A plan's work on a GPU, recorded once and replayed for each call by the native interpreter."""

import ctypes
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from ...ir.views import FAULT
from .. import Buffer
from . import interpreter
from .channel import BATCH_BYTES, current
from .driver import Function
from .interpreter import FIRST_FREE_SLOT, POSITION, Frame

# The slots that a replay fills in before it starts.
FRAME, STREAM, BLAS, MAILBOX, BUDGET = range(FIRST_FREE_SLOT, FIRST_FREE_SLOT + 5)

# A part that only Python can do. It takes the frame, and the buffers that Python owns.
Pause: TypeAlias = Callable[[Frame, dict[int, Buffer]], None]


class Script(NamedTuple):
    code: bytes
    frame: "type[Frame]"
    first_buffer: int  # the slot with the address of the plan's buffer 0. The others follow.
    pauses: dict[int, Pause]  # by the position of a STOP but the last, or of a CALL that may fail
    allocated: list[int]  # the slots that hold 0, or memory that the script has yet to free
    functions: list[Function]  # which stay loaded for as long as the script lives
    has_checks: bool  # whether a kernel may refuse an index
    unplanned_bytes: int  # that it may take, beyond the plan's peak

    def replay(self, buffers: dict[int, Buffer]) -> None:
        """Queue all the work on the session's stream, and add the results to `buffers`."""
        channel, frame, run = current.channel, self.frame(), interpreter.load()
        frame[FRAME], frame[STREAM] = ctypes.addressof(frame), channel.stream.ptr
        frame[BLAS], frame[MAILBOX] = channel.blas, channel.mailbox.ctypes.data
        frame[BUDGET], frame[self.first_buffer + FAULT] = BATCH_BYTES, channel.faults.address
        for number, buffer in buffers.items():
            frame[self.first_buffer + number] = buffer.address
        cancelled = ctypes.c_int64(channel.cancellation.address)
        try:
            while True:
                run(self.code, frame, cancelled)
                channel.cancellation.check()
                position = frame[POSITION]
                if position not in self.pauses or channel.faults.is_set:
                    return
                self.pauses[position](frame, buffers)
                frame[POSITION] += 1
        finally:
            for address in filter(None, map(frame.__getitem__, self.allocated)):
                channel.driver.free(address)
            if self.has_checks:  # a bad index comes before any error that it may have caused
                channel.stream.synchronize()
                channel.faults.raise_if_set()
