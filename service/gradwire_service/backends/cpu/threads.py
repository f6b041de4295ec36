"""The threads that share a kernel's work. Numba's own pool cannot serve two calls at once."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ..cancellation import NEVER

# Waking a thread takes about as long as computing this many elements.
_GRAIN = 1 << 16
_SHARES_PER_THREAD = 8
_CACHE_LINE = 64
_KEPT_BYTES = 1 << 16


class _Scratch:
    def __init__(self, size: int) -> None:
        self._memory = np.empty(size + _CACHE_LINE, np.uint8)
        self.address = -(-self._memory.ctypes.data // _CACHE_LINE) * _CACHE_LINE


class _Own(threading.local):
    """What each thread has for itself."""

    def __init__(self) -> None:
        self.cancellation = NEVER  # of its latest session
        self.scratch = _Scratch(_KEPT_BYTES)  # allocating would be much of a small kernel's time


class Threads:
    def __init__(self, count: int) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(max(count - 1, 1), "gradwire-kernel")
        self.own = _Own()
        # All start now: if one failed to later, its task would stay queued past its arrays' life.
        everyone = threading.Barrier(count)
        try:
            for _ in range(count - 1):
                self._pool.submit(everyone.wait)
            everyone.wait()
        finally:
            everyone.abort()

    def worth(self, elements: int) -> int:
        """How many threads this much work can keep busy."""
        return max(1, min(self.count, elements // _GRAIN))

    def _scratch(self, size: int) -> _Scratch:
        return self.own.scratch if size <= _KEPT_BYTES else _Scratch(size)

    def share(
        self, work: Callable[[int, int, int, int], None], items: int, elements: int, size: int
    ) -> None:
        """Call `work(stop, address, first, last)` on ranges that cover `items`, in several threads.

        At the address are `size` bytes of scratch space, which are the thread's own. `work` returns
        early once `cancelled(stop)`, and then this raises.
        """
        # Little work is always finished, so compiling its kernel cannot make a small call late.
        cancellation = self.own.cancellation if elements > _GRAIN else NEVER
        stop = cancellation.address
        if items == 1 or (threads := min(self.worth(elements), items)) == 1:
            scratch = self._scratch(size)
            work(stop, scratch.address, 0, items)
            return cancellation.check()
        shares = min(items, threads * _SHARES_PER_THREAD, elements // _GRAIN)

        def drain(unclaimed: Iterable[int]) -> None:
            scratch = self._scratch(size)
            for share in unclaimed:
                work(stop, scratch.address, items * share // shares, items * (share + 1) // shares)

        unclaimed = iter(range(shares))
        helpers = [self._pool.submit(drain, unclaimed) for _ in range(threads - 1)]
        try:
            drain(unclaimed)
        finally:
            # All must end before any one's error lets the arrays go.
            running = [helper for helper in helpers if not helper.cancel()]
            errors = [helper.exception() for helper in running]
        for error in filter(None, errors):
            raise error
        return cancellation.check()
