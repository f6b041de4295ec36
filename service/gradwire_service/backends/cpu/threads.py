"""Launches, and the threads that share a large one's work. They can serve several at once."""

import ctypes
import functools
import sys
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import numpy as np

from ...ir.views import View
from .. import Addresses, Launch
from ..cancellation import NEVER
from ..faults import FAULT_BYTES, FaultRecord
from ..llvm.jit import Code
from .table import STACK_SCRATCH, Job, pack

# Waking a thread takes about as long as computing this many elements.
GRAIN = 1 << 16
# So few elements take less time than getting the GIL back from another thread.
_FEW = 1 << 10
_SHARES_PER_THREAD = 8
_CACHE_LINE = 64


def in_sequence(views: Sequence[View], scratch: Sequence[int], launches: list[Launch]) -> Launch:
    """One launch from several, whose buffers are the views' and then scratch of these sizes."""
    table = ctypes.c_int64 * (len(views) + len(scratch))

    def launch(addresses: Addresses) -> None:
        memory = [np.empty(size, np.uint8) for size in scratch]
        own = table(*(addresses[v.buffer] for v in views), *(each.ctypes.data for each in memory))
        for each in launches:
            each(own)

    return launch


def renumbered(views: Sequence[View]) -> list[View]:
    """The views, as the launches of `in_sequence` find them."""
    return [view._replace(buffer=k) for k, view in enumerate(views)]


class Direct(functools.partial[None]):
    """A launch that native code can make too, as code(table, addresses, a cancellation's flag)."""

    code: Code
    table: bytes

    @classmethod
    def of(cls, launch: Launch, code: Code, table: bytes) -> Self:
        direct = cls(launch)
        direct.code, direct.table = code, table
        return direct


class _Session(threading.local):
    cancellation = NEVER

    def __init__(self) -> None:
        memory = ctypes.create_string_buffer(FAULT_BYTES)
        self.faults = FaultRecord(memory, ctypes.addressof(memory))


def _started_pool(count: int) -> ThreadPoolExecutor:
    """All start now: if one failed to later, its task would stay queued past its arrays' life."""
    pool, everyone = ThreadPoolExecutor(count or 1, "gradwire-kernel"), threading.Barrier(count + 1)
    try:
        for _ in range(count):
            pool.submit(everyone.wait)
        everyone.wait()
    except RuntimeError as error:  # there is no room for another thread's stack
        raise MemoryError from error
    finally:
        everyone.abort()
    return pool


class Threads:
    def __init__(self, count: int) -> None:
        self.count, self.session = count, _Session()
        self._pools: dict[int, ThreadPoolExecutor] = {}
        self._starting = threading.Lock()
        self._pool(0)

    def _pool(self, number: int) -> ThreadPoolExecutor:
        """Callers that compete have a pool each, since a paused kernel keeps its threads."""
        with self._starting:
            if number not in self._pools:
                self._pools[number] = _started_pool(self.count - 1)
        return self._pools[number]

    def worth(self, elements: int) -> int:
        """How many threads this much work can keep busy."""
        return max(1, min(self.count, elements // GRAIN))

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
        if elements > GRAIN or scratch > STACK_SCRATCH:
            threads = min(self.worth(elements), blocks, most_threads)
            return functools.partial(self._share, code, table, blocks, elements, scratch, threads)
        call = code.call if elements > _FEW else code.call_holding_gil
        table = pack(*Job(0, blocks, NEVER.address, 0)) + table
        return Direct.of(functools.partial(call, table), code, table)

    def _share(
        self,
        code: Code,
        table: bytes,
        blocks: int,
        elements: int,
        scratch: int,
        threads: int,
        addresses: Addresses,
    ) -> None:
        cancellation = self.session.cancellation
        shares = min(blocks, threads * _SHARES_PER_THREAD, elements // GRAIN) if threads > 1 else 1

        def drain(unclaimed: Iterable[int]) -> None:
            address = 0
            if scratch > STACK_SCRATCH:
                memory = np.empty(scratch + _CACHE_LINE, np.uint8)
                address = memory.ctypes.data + -memory.ctypes.data % _CACHE_LINE
            for share in unclaimed:
                first, end = blocks * share // shares, blocks * (share + 1) // shares
                code.call(pack(*Job(first, end, cancellation.address, address)) + table, addresses)

        unclaimed, pool = iter(range(shares)), self._pool(cancellation.pool)
        helpers = [pool.submit(drain, unclaimed) for _ in range(threads - 1)]
        try:
            drain(unclaimed)
        finally:
            # All must end before any one's error lets the arrays go.
            running = [helper for helper in helpers if not helper.cancel()]
            errors = [helper.exception() for helper in running]
        for error in filter(None, errors):
            raise error
        cancellation.check()
