"""The cache of plans, and of the programs that lead to them. All callers share it."""

import threading
from collections.abc import Callable, Hashable
from operator import itemgetter
from typing import Any

import cachetools
from cachetools import LRUCache

MOST_BYTES = 64 << 20


class Cache:
    """The entries that were used last, up to a size in bytes. Any thread may use it."""

    def __init__(self, most_bytes: int = MOST_BYTES) -> None:
        self._lock = threading.Lock()
        self.reset(most_bytes)

    def reset(self, most_bytes: int) -> None:
        self.most_bytes = most_bytes
        self._entries: LRUCache[Hashable, tuple[Any, int]] = LRUCache(most_bytes, itemgetter(1))

    @property
    def size_bytes(self) -> int:
        return int(self._entries.currsize)

    def get(self, key: Hashable) -> Any:
        with self._lock:
            try:
                return self._entries[key][0]
            except KeyError:
                return None

    def put(self, key: Hashable, value: object, size_bytes: int) -> None:
        with self._lock:
            if size_bytes <= self.most_bytes:
                self._entries[key] = value, size_bytes

    def discard(self, is_unwanted: Callable[[Any], bool]) -> None:
        with self._lock:
            for key in list(self._entries):
                # Its own look-up would count as a use.
                if is_unwanted(cachetools.Cache.__getitem__(self._entries, key)[0]):
                    del self._entries[key]


CACHE = Cache()
