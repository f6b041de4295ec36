"""A queue that learns when objects are garbage collected, without running Python code then.

A finaliser written in Python can run at any point. It may deadlock on a lock that is held by its
own thread, or by a thread that a fork left behind, and Python discards a KeyboardInterrupt that is
raised inside it. So the only callbacks here are the built-in `append` and `put`.
"""

import weakref
from collections import deque
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class _Reference(weakref.ref[Any]):
    __slots__ = ("value", "waker")

    value: Any
    waker: weakref.ref[Any]


class CollectedQueue(Generic[T]):
    """A queue of the values whose holders have been collected. One thread at a time may read it.

    Each collection also puts an item in `wake`, to wake a thread that waits on it.
    """

    def __init__(self, wake: SimpleQueue[object]) -> None:
        self._wake = wake
        self._watched: dict[int, _Reference] = {}
        self._queue: deque[_Reference] = deque()

    def __len__(self) -> int:
        return len(self._queue)

    def watch(self, holder: object, value: T) -> None:
        """Queue `value` when `holder` is collected."""
        reference = _Reference(holder, self._queue.append)
        reference.value, reference.waker = value, weakref.ref(holder, self._wake.put)
        self._watched[id(reference)] = reference

    def watched(self) -> list[T]:
        """The values that have not been popped. Any thread may ask."""
        return [each.value for each in self._watched.copy().values()]

    def drop_all(self) -> None:
        """Queue every watched value now, even if its holder is alive."""
        watched, self._watched = self._watched, {}
        self._queue.extend(each for each in list(watched.values()) if each() is not None)

    def peek(self, limit: int) -> list[T]:
        return [self._queue[k].value for k in range(min(limit, len(self._queue)))]

    def pop(self) -> T:
        reference = self._queue.popleft()
        self._watched.pop(id(reference), None)
        value: T = reference.value
        return value
