"""The threads that share a kernel's work. Numba's own pool cannot serve two calls at once."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

# Waking a thread takes about as long as computing this many elements.
_GRAIN = 1 << 16
_SHARES_PER_THREAD = 8
_CACHE_LINE = 64
_KEPT_BYTES = 1 << 16


class _Scratch:
    def __init__(self, size: int) -> None:
        self._memory = np.empty(size + _CACHE_LINE, np.uint8)
        self.address = -(-self._memory.ctypes.data // _CACHE_LINE) * _CACHE_LINE


class _Kept(threading.local):
    """Allocating would be a large part of a small kernel's time."""

    def __init__(self) -> None:
        self.scratch = _Scratch(_KEPT_BYTES)


class Threads:
    def __init__(self, count: int) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(max(count - 1, 1), "gradwire-kernel")
        self._kept = _Kept()

    def worth(self, elements: int) -> int:
        """How many threads this much work can keep busy."""
        return max(1, min(self.count, elements // _GRAIN))

    def _scratch(self, size: int) -> _Scratch:
        return self._kept.scratch if size <= _KEPT_BYTES else _Scratch(size)

    def share(
        self, work: Callable[[int, int, int], None], items: int, elements: int, size: int
    ) -> None:
        """Call `work(address, first, last)` on ranges that cover `items`, in several threads.

        At the address are `size` bytes of scratch space, which are the thread's own.
        """
        if items == 1 or (threads := min(self.worth(elements), items)) == 1:
            scratch = self._scratch(size)
            return work(scratch.address, 0, items)
        shares = min(items, threads * _SHARES_PER_THREAD, elements // _GRAIN)

        def drain(unclaimed: Iterable[int]) -> None:
            scratch = self._scratch(size)
            for share in unclaimed:
                work(scratch.address, items * share // shares, items * (share + 1) // shares)

        unclaimed = iter(range(shares))
        helpers = [self._pool.submit(drain, unclaimed) for _ in range(threads - 1)]
        try:
            drain(unclaimed)
        finally:
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
        return None
