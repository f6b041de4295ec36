"""The threads that share a kernel's work. Numba's own pool cannot serve two calls at once."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

# Waking a thread takes about as long as computing this many elements.
_GRAIN = 1 << 16
_SHARES_PER_THREAD = 4


class Threads:
    def __init__(self, count: int) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(max(count - 1, 1), "gradwire-kernel")

    def worth(self, elements: int) -> int:
        """How many threads this much work can keep busy."""
        return max(1, min(self.count, elements // _GRAIN))

    def share(self, work: Callable[[int, int], None], items: int, elements: int) -> None:
        """Call `work(first, last)` on ranges that cover `items`, in this thread and in others."""
        threads = min(self.worth(elements), items)
        if threads == 1:
            return work(0, items)
        shares = min(items, threads * _SHARES_PER_THREAD, elements // _GRAIN)
        unclaimed = iter(range(shares))

        def drain() -> None:
            for share in unclaimed:
                work(items * share // shares, items * (share + 1) // shares)

        helpers = [self._pool.submit(drain) for _ in range(threads - 1)]
        try:
            drain()
        finally:
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
        return None
