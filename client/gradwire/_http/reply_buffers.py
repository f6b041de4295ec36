"""A pool that reuses the memory of dropped results, since fresh memory is slow to fault in."""

import threading
from queue import SimpleQueue

import numpy as np
from numpy.typing import NDArray

from .collected import Watchlist

_MIN_POOLED_BYTES = 1 << 18
_MAX_IDLE_BYTES = 256 << 20


class ReplyBufferPool:
    """It runs no code when a result is dropped, so its owner must call `trim` when woken."""

    def __init__(self, wake: SimpleQueue[object]) -> None:
        self._wake = wake
        self._lent = Watchlist[NDArray[np.uint8]](wake)
        self._idle: list[NDArray[np.uint8]] = []  # the oldest first
        self._lock = threading.Lock()

    def take(self, size: int) -> memoryview:
        if size < _MIN_POOLED_BYTES:
            return np.empty(size, np.uint8).data
        with self._lock:
            idle_bytes = self._trim(_MAX_IDLE_BYTES)
            fitting = [k for k, each in enumerate(self._idle) if size <= len(each) <= size * 1.125]
            if fitting:
                block = self._idle.pop(fitting[-1])
            else:
                self._trim(idle_bytes - size)  # so that idle blocks do not add to the peak
                block = np.empty(size + size // 64, np.uint8)
        part = block[:size]  # every view of its `data` keeps this alive
        self._lent.watch(part, block)
        return part.data

    def trim(self) -> None:
        """Free the oldest idle blocks until the rest are within the limit."""
        with self._lock:
            self._trim(_MAX_IDLE_BYTES)

    def clear(self) -> None:
        """Free the idle blocks. A block that is in use is freed with its last view."""
        with self._lock:
            self._lent = Watchlist(self._wake)
            self._idle.clear()

    def _trim(self, limit: int) -> int:
        self._lent.forget(returned := self._lent.collected())
        self._idle += (each.value for each in returned)
        idle_bytes = sum(map(len, self._idle))
        while self._idle and idle_bytes > limit:
            idle_bytes -= len(self._idle.pop(0))
        return idle_bytes
