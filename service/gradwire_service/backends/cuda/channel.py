"""A stream with its own pinned staging buffers. One call has a channel to itself."""

import threading

import numpy as np
from numpy.typing import NDArray

from .. import Buffer
from ..cancellation import NEVER
from ..faults import FAULT_BYTES, FaultRecord
from .driver import Driver, Event

# Queued work cannot be stopped, so the host stays at most two batches of this size ahead of it.
BATCH_BYTES = 1 << 28


class Channel:
    """Copies go through two buffers in turn: the host works on one while the other is in flight."""

    def __init__(self, driver: Driver, staging_bytes: int) -> None:
        self.driver, self._size = driver, staging_bytes
        self.stream = driver.create_stream()
        self.blas = driver.create_blas(self.stream)
        self.mailbox = driver.allocate_pinned(8)  # for a flag that a script reads
        record = driver.allocate_pinned(FAULT_BYTES)
        self.faults = FaultRecord(record, record.ctypes.data)
        self._buffers = [driver.allocate_pinned(staging_bytes) for _ in range(2)]
        self._in_flight: list[Event | None] = [None, None]
        self._turn = 0
        self.cancellation = NEVER
        self._last_batch = self.stream.record()

    def end_batch(self) -> None:
        """Wait for the batch before this one. Raises Cancelled if the call should stop."""
        self._last_batch.synchronize()
        self._last_batch = self.stream.record()
        self.cancellation.check()

    def _wait_for_buffer(self, which: int) -> NDArray[np.uint8]:
        if event := self._in_flight[which]:
            event.synchronize()
        return self._buffers[which]

    def upload(self, host: NDArray[np.uint8]) -> Buffer:
        target = self.driver.allocate(host.size)
        for start in range(0, host.size, self._size):
            part = host[start : start + self._size]
            self._turn ^= 1
            buffer = self._wait_for_buffer(self._turn)
            self.cancellation.check()
            buffer[: part.size] = part
            self.driver.copy(target.address + start, buffer.ctypes.data, part.size)
            self._in_flight[self._turn] = self.stream.record()
        return target

    def download(self, address: int, host: NDArray[np.uint8]) -> None:
        parts = [host[start : start + self._size] for start in range(0, host.size, self._size)]
        for number in range(len(parts) + 1):
            self.cancellation.check()
            if number < len(parts):
                target = self._buffers[number % 2].ctypes.data
                self.driver.copy(target, address + number * self._size, parts[number].size)
                self._in_flight[number % 2] = self.stream.record()
            if number:
                part = parts[number - 1]
                part[:] = self._wait_for_buffer((number - 1) % 2)[: part.size]


class _Current(threading.local):
    channel: Channel  # of the session that this thread is in


current = _Current()
