"""The threads that share a kernel's work. Numba's own pool cannot serve two calls at once."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

# Waking a thread takes about as long as computing this many elements.
_GRAIN = 1 << 16
_SHARES_PER_THREAD = 8
_CACHE_LINE = 64


class Threads:
    def __init__(self, count: int) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(max(count - 1, 1), "gradwire-kernel")

    def worth(self, elements: int) -> int:
        """How many threads this much work can keep busy."""
        return max(1, min(self.count, elements // _GRAIN))

    def share(
        self, work: Callable[[int, int, int], None], items: int, elements: int, scratch: int
    ) -> None:
        """Call `work(address, first, last)` on ranges that cover `items`, in several threads.

        The address is that of `scratch` bytes which are the thread's own.
        """
        threads = min(self.worth(elements), items)
        shares = min(items, threads * _SHARES_PER_THREAD, elements // _GRAIN) if threads > 1 else 1

        def drain(unclaimed: Iterable[int]) -> None:
            memory = np.empty(scratch + _CACHE_LINE, np.uint8)
            address = -(-memory.ctypes.data // _CACHE_LINE) * _CACHE_LINE
            for share in unclaimed:
                work(address, items * share // shares, items * (share + 1) // shares)

        unclaimed = iter(range(shares))
        helpers = [self._pool.submit(drain, unclaimed) for _ in range(threads - 1)]
        try:
            drain(unclaimed)
        finally:
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
