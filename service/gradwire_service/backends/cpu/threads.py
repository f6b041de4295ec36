"""Launches, and the threads that share a large one's work. They can serve several at once."""

import ctypes
import functools
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Self

import numpy as np

from ...ir.views import View
from .. import Addresses, Launch
from ..cancellation import NEVER, Cancellation
from ..faults import FAULT_BYTES, FaultRecord
from ..llvm.jit import Code
from .sharing import MOST_ON_STACK, Board, Shared, functions
from .table import STACK_SCRATCH, Job, pack

# A sum is cut into pieces of no fewer elements than this, since the pieces must then be merged.
GRAIN = 1 << 16
# It takes this many elements to repay a thread's start, and this many to repay taking a share.
_FOR_A_THREAD, _FOR_A_SHARE = 1 << 14, 1 << 13
# So few elements take less time than getting the GIL back from another thread.
_FEW = 1 << 10
_MOST_BRIEF = 64  # such launches, for which the GIL is held at a stretch
_SHARES_PER_THREAD = 16
_CACHE_LINE = 64

_KERNEL = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64), ctypes.c_void_p)


def renumbered(views: Sequence[View]) -> list[View]:
    """The views, as the launches of `in_sequence` find them."""
    return [view._replace(buffer=k) for k, view in enumerate(views)]


class Direct(functools.partial[None]):
    """A launch that native code can make too, as code(table, addresses, a cancellation's flag)."""

    addresses: tuple[int, int]  # of its code and its table
    is_brief: bool  # whether it is not worth releasing the GIL for
    _kept: object

    @classmethod
    def of(cls, launch: Launch, code: Code, table: bytes, is_brief: bool = False) -> Self:
        direct, start = cls(launch), np.frombuffer(table, np.uint8).ctypes.data
        direct.addresses, direct.is_brief = (code.address, start), is_brief
        direct._kept = code, table
        return direct


def _packed(launches: Sequence[Launch]) -> bytes | None:
    """The table from which native code makes them in turn, unless one of them needs Python."""
    calls = [n for each in launches if isinstance(each, Direct) for n in each.addresses]
    return pack(len(launches), *calls) if len(calls) == 2 * len(launches) else None


class _Session(threading.local):
    cancellation = NEVER

    def __init__(self) -> None:
        memory = ctypes.create_string_buffer(FAULT_BYTES)
        self.faults = FaultRecord(memory, ctypes.addressof(memory))


def _aligned(size: int) -> int:
    return size + -size % _CACHE_LINE


def in_sequence(views: Sequence[View], scratch: Sequence[int], launches: list[Launch]) -> Launch:
    """One launch from several, whose buffers are the views' and then scratch of these sizes."""
    table = ctypes.c_int64 * (len(views) + len(scratch))

    def launch(addresses: Addresses) -> None:
        memory = [np.empty(size, np.uint8) for size in scratch]
        own = table(*(addresses[v.buffer] for v in views), *(each.ctypes.data for each in memory))
        for each in launches:
            each(own)

    if (calls := _packed(launches)) is None or sum(scratch) > MOST_ON_STACK:
        return launch
    buffers = pack(len(views), len(scratch), *(v.buffer for v in views), *scratch)
    return Direct.of(launch, functions().sequence, buffers + calls)


class Threads:
    def __init__(self, count: int) -> None:
        self.count, self.session = count, _Session()
        self._boards: dict[int, Board] = {}
        self._starting, self._functions = threading.Lock(), functions()
        self._usual_board = self._board(0)

    def _board(self, number: int) -> int:
        """Its address. Callers that compete have one each: a paused kernel keeps its helpers."""
        with self._starting:
            if number not in self._boards:
                board = Board()
                close = weakref.finalize(self, board.close)
                close.atexit = False
                try:
                    for helper in map(ctypes.c_int64, range(1, self.count)):
                        call, given = self._functions.help.call, (ctypes.byref(board), helper)
                        threading.Thread(None, call, "gradwire-kernel", given, daemon=True).start()
                except RuntimeError as error:  # there is no room for another thread's stack
                    close()
                    raise MemoryError from error
                self._boards[number] = board
        return ctypes.addressof(self._boards[number])

    def begin(self, cancellation: Cancellation) -> None:
        """This thread's launches obey `cancellation` from now on."""
        self.session.cancellation = cancellation
        if cancellation.pool:
            cancellation.use_board(self._board(cancellation.pool))

    def worth(self, elements: int) -> int:
        """How many threads this much work can keep busy."""
        return max(1, min(self.count, elements // _FOR_A_THREAD))

    def launch(
        self,
        code: Code,
        table: bytes,
        blocks: int,
        elements: int,
        scratch: int = 0,
        most_threads: int = sys.maxsize,
    ) -> Launch:
        """`table` is all that follows the job. Each thread gets `scratch` bytes of its own."""
        threads = min(self.worth(elements), blocks, most_threads)
        if threads == 1 and elements <= GRAIN and scratch <= STACK_SCRATCH:
            call = code.call if elements > _FEW else code.call_holding_gil
            table = pack(*Job(0, blocks, NEVER.address, 0)) + table
            return Direct.of(functools.partial(call, table), code, table, elements <= _FEW)
        shares = min(blocks, threads * _SHARES_PER_THREAD, elements // _FOR_A_SHARE)
        scratch = _aligned(scratch) if scratch > STACK_SCRATCH else 0
        sizes = len(table), blocks, shares if threads > 1 else 1, threads, scratch
        table = pack(*Shared(code.address, *sizes, self._usual_board)) + table
        share = self.direct(self._functions.share, table, code)
        if scratch <= MOST_ON_STACK:
            return share

        def launch(addresses: Addresses) -> None:
            memory = np.empty(threads * scratch + _CACHE_LINE, np.uint8)
            share(addresses, _aligned(memory.ctypes.data))

        return launch

    def direct(self, code: Code, table: bytes, kept: object, is_brief: bool = False) -> Direct:
        """`kept` holds the code and the tables that `table` has the addresses of."""
        call = code.call_holding_gil if is_brief else code.call
        return Direct.of(functools.partial(self._call, call, table, kept), code, table, is_brief)

    def _call(
        self,
        call: Callable[..., None],
        table: bytes,
        _: object,
        addresses: object,
        scratch: int = 0,
    ) -> None:
        cancellation = self.session.cancellation
        call(table, addresses, ctypes.c_int64(cancellation.address), ctypes.c_int64(scratch))
        cancellation.check()

    def in_turn(self, launches: Sequence[Launch]) -> Launch:
        """One launch from several on the same buffers. Python runs only where one needs it."""
        if len(launches) == 1:
            return launches[0]
        if (table := _packed(launches)) is not None:
            brief = sum(isinstance(each, Direct) and each.is_brief for each in launches)
            is_brief = len(launches) == brief <= _MOST_BRIEF
            return self.direct(self._functions.in_turn, table, launches, is_brief)
        runs: list[Launch] = []
        for is_direct, group in groupby(launches, lambda each: isinstance(each, Direct)):
            alike = list(group)
            runs += [self.in_turn(alike)] if is_direct else alike

        def launch(addresses: Addresses) -> None:
            for each in runs:
                self.session.cancellation.check()
                each(addresses)

        return launch

    def for_each(
        self, count: int, function: Callable[[int], None], most: int = sys.maxsize
    ) -> None:
        """Share out calls of a function that releases the GIL. Raises the earliest's error."""
        errors: dict[int, BaseException] = {}
        cancellation = self.session.cancellation

        def run(job: Sequence[int], _: object) -> None:
            self.session.cancellation = cancellation
            for index in range(job[0], job[1]):
                try:
                    if index < min(errors.copy(), default=count):
                        cancellation.check()
                        function(index)
                except BaseException as error:
                    errors[index] = error

        if (threads := min(count, self.count, most)) > 1:
            kernel = _KERNEL(run)
            code = ctypes.cast(kernel, ctypes.c_void_p).value or 0
            table = pack(*Shared(code, 0, count, count, threads, 0, self._usual_board))
            self._call(self._functions.share.call, table, kernel, None)
        else:
            run((0, count), None)
        if errors:
            try:
                raise errors[min(errors)]
            finally:
                errors.clear()  # or they would be in a cycle with the arrays of their frames
