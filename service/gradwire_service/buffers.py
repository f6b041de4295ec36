"""Reuse of large host buffers, since fresh memory costs a page fault for every page."""

import contextlib
import itertools
import mmap
import threading
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SMALLEST_ALIGNED, _SMALLEST_POOLED = 1 << 14, 1 << 18
# The idle bytes that need not make way for a new block: at first, and for a size that recurs.
_FIRST_WORKING_SET, _RECURRING_WORKING_SET = 16 << 20, 256 << 20
# Arrays that start at the same place in a page compete for the same sets of the cache. So each
# starts this much further on than the last, modulo a page.
_STAGGER, _PAGE, _CACHE_LINE = 1344, 4096, 64


class BufferPool:
    """Hands out byte arrays, and takes each back when the last view of it dies.

    Nothing is released by hand, because the event loop still reads a buffer after `send` returns.
    """

    def __init__(self, idle_limit: int) -> None:
        self._most_idle = self._idle_limit = idle_limit
        self._idle: dict[mmap.mmap, int] = {}  # with their lengths, the oldest first
        self._idle_bytes = 0
        self._lent: dict[int, tuple[weakref.ref[Any], mmap.mmap]] = {}  # by the reference's id
        self._dropped = deque[int](maxlen=128)  # the lengths of the last blocks that went
        self._offsets = itertools.count(0, _STAGGER)
        # A block can come back at any line, even while its own thread holds the lock. So the loops
        # below go over copies.
        self._lock = threading.RLock()

    def take(self, size: int) -> NDArray[np.uint8]:
        """Raises MemoryError if the system has no room, even with the idle buffers given back."""
        try:
            return self._take(size)
        except MemoryError:
            self._trim(0)
            return self._take(size)

    def _take(self, size: int) -> NDArray[np.uint8]:
        if size < _SMALLEST_ALIGNED:
            return np.empty(size, np.uint8)
        if size < _SMALLEST_POOLED:  # so that no vector lies across two lines of the cache
            array = np.empty(size + _CACHE_LINE, np.uint8)
            return array[-array.ctypes.data % _CACHE_LINE :][:size]
        block = self._reuse(size) or _map_pages(size + size // 64)
        array = np.frombuffer(block, np.uint8, size, next(self._offsets) % _PAGE)
        reference = weakref.ref(array, self._restore)
        self._lent[id(reference)] = reference, block
        return array

    def _reuse(self, size: int) -> mmap.mmap | None:
        with self._lock:
            for block in reversed(list(self._idle)):
                if _fits(size, len(block)) and self._idle.pop(block, 0):
                    self._idle_bytes -= len(block)
                    return block
            self._make_way(size)
        return None

    def _make_way(self, size: int) -> None:
        """Idle blocks go before a new one comes, so that they add little to the peak.

        A program whose buffers have many sizes would then push out its own on every run. So more
        stay once a size that has gone is wanted again.
        """
        recurs = any(_fits(size, length) for length in list(self._dropped))
        spared = _RECURRING_WORKING_SET if recurs else _FIRST_WORKING_SET
        self._trim(max(self._idle_bytes - size, spared))

    def limit_idle(self, limit: int) -> None:
        self._idle_limit = min(limit, self._most_idle)
        if self._idle_bytes > self._idle_limit:
            self._trim(self._idle_limit)

    def idle_bytes(self) -> int:
        return self._idle_bytes

    def _trim(self, limit: int) -> None:
        with self._lock:
            for block in list(self._idle):
                if self._idle_bytes > limit and self._idle.pop(block, 0):
                    self._idle_bytes -= len(block)
                    self._dropped.append(len(block))

    def _restore(self, reference: weakref.ref[Any]) -> None:
        _, block = self._lent.pop(id(reference))
        with self._lock:
            self._idle[block] = len(block)
            self._idle_bytes += len(block)
            if self._idle_bytes > self._idle_limit:
                self._trim(self._idle_limit)


def _fits(size: int, length: int) -> bool:
    """Whether a block of this length has room to stagger the array, and wastes little."""
    return size + _PAGE <= length <= size * 1.125


def _map_pages(size: int) -> mmap.mmap:
    """Memory that is committed as it is touched, and goes back to the system when dropped."""
    try:
        block = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError(f"cannot map {size} bytes: {error.strerror}") from None
    with contextlib.suppress(AttributeError, OSError):  # not every kernel has huge pages
        block.madvise(mmap.MADV_HUGEPAGE)
    return block
