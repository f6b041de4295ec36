"""Learning when objects are garbage collected, without running Python code then.

A finaliser written in Python can run at any point. It may deadlock on a lock that is held by its
own thread, or by a thread that a fork left behind, and Python discards a KeyboardInterrupt that is
raised inside it. So the only callbacks here are the built-in `setdefault` and `put`.
"""

import weakref
from collections.abc import Iterable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Watch(weakref.ref[Any], Generic[T]):
    """A weak reference to a holder, with the value that it holds."""

    __slots__ = ("value", "waker")
    __hash__ = object.__hash__

    value: T
    waker: weakref.ref[Any]


class Watchlist(Generic[T]):
    """Values, and which of them have lost their holders. Threads may share it, with no lock.

    Each collection also puts an item in `wake`, to wake a thread that waits on it.
    """

    def __init__(self, wake: SimpleQueue[object]) -> None:
        self._wake = wake
        self._watched: dict[Watch[T], None] = {}
        self._collected: dict[Watch[T], None] = {}

    def watch(self, holder: object, value: T) -> None:
        watch: Watch[T] = Watch(holder, self._collected.setdefault)
        watch.value, watch.waker = value, weakref.ref(holder, self._wake.put)
        self._watched[watch] = None

    def watched(self) -> list[Watch[T]]:
        """All that have not been forgotten, whether or not their holders live."""
        return list(self._watched.copy())

    @property
    def has_collected(self) -> bool:
        return bool(self._collected)

    def collected(self) -> list[Watch[T]]:
        return list(self._collected.copy())

    def drop_all(self) -> None:
        """Count every holder as collected, even if it is alive."""
        self._collected.update(self._watched)

    def forget(self, watches: Iterable[Watch[T]]) -> None:
        for each in watches:
            self._collected.pop(each, None)
            self._watched.pop(each, None)
