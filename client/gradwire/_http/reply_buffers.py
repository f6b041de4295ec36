"""Reuse of the memory of dropped results, since fresh memory costs a page fault for every page."""

import threading
from queue import SimpleQueue

import numpy as np
from numpy.typing import NDArray

from .collected import Dropped

_SMALLEST_REUSED = 1 << 18
_MOST_IDLE_BYTES = 256 << 20


class ReplyBuffers:
    """Unlike the server's `BufferPool` this has no finalisers, so its owner must call `trim`."""

    def __init__(self, wake: SimpleQueue[object]) -> None:
        self._wake = wake
        self._dropped = Dropped[NDArray[np.uint8]](wake)
        self._idle: list[NDArray[np.uint8]] = []  # the oldest first
        self._lock = threading.Lock()

    def take(self, size: int) -> memoryview:
        if size < _SMALLEST_REUSED:
            return np.empty(size, np.uint8).data
        with self._lock:
            idle_bytes = self._trim(_MOST_IDLE_BYTES)
            fitting = [k for k, each in enumerate(self._idle) if size <= len(each) <= size * 1.125]
            if fitting:
                block = self._idle.pop(fitting[-1])
            else:
                self._trim(idle_bytes - size)  # or blocks of other sizes would add to the peak
                block = np.empty(size + size // 64, np.uint8)
        part = block[:size]  # every view of its `data` keeps this alive
        self._dropped.watch(part, block)
        return part.data

    def trim(self) -> None:
        """Give back to the system what has been dropped beyond the limit."""
        with self._lock:
            self._trim(_MOST_IDLE_BYTES)

    def clear(self) -> None:
        """Let go of every block. One that is in use is freed with its last view."""
        with self._lock:
            self._dropped = Dropped(self._wake)
            self._idle.clear()

    def _trim(self, limit: int) -> int:
        while self._dropped:
            self._idle.append(self._dropped.pop())
        idle_bytes = sum(map(len, self._idle))
        while self._idle and idle_bytes > limit:
            idle_bytes -= len(self._idle.pop(0))
        return idle_bytes
