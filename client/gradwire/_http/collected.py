"""Learning that objects have been collected, without running Python code at that moment.

A finaliser written in Python can run in the middle of anything: it would wait for a lock that its
own thread, or a thread lost in a fork, holds. And Python discards a KeyboardInterrupt that is
raised inside one. So the callbacks here are the built-in `append` and `put`, and nothing else.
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


class Dropped(Generic[T]):
    """A queue of the values whose holders have been collected. One thread at a time may read it.

    Each arrival also puts an item in `wake`, for a thread that waits there.
    """

    def __init__(self, wake: SimpleQueue[object]) -> None:
        self._wake = wake
        self._watched: dict[int, _Reference] = {}
        self._queue: deque[_Reference] = deque()

    def __len__(self) -> int:
        return len(self._queue)

    def watch(self, holder: object, value: T) -> None:
        reference = _Reference(holder, self._queue.append)
        reference.value, reference.waker = value, weakref.ref(holder, self._wake.put)
        self._watched[id(reference)] = reference

    def drop_all(self) -> None:
        """Queue the values whose holders are still alive, too."""
        watched, self._watched = self._watched, {}
        self._queue.extend(each for each in list(watched.values()) if each() is not None)

    def peek(self, most: int) -> list[T]:
        return [self._queue[k].value for k in range(min(most, len(self._queue)))]

    def pop(self) -> T:
        reference = self._queue.popleft()
        self._watched.pop(id(reference), None)
        value: T = reference.value
        return value
