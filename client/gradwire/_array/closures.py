"""The arrays that a function reaches other than through its arguments, while it is traced."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._client.snapshots import identical
from .._core.errors import TracingError
from .values import Value, clock
from .views import Storage

CLOSURE: ContextVar[Closure | None] = ContextVar("gradwire.closure", default=None)


class Closure:
    """Notes what is read and assigned within its block, and undoes the assignments at the end.

    Make it before the trace begins, and enter it once.
    """

    def __init__(self) -> None:
        self._start = next(clock)
        self._outside: weakref.WeakKeyDictionary[Storage, Value] = weakref.WeakKeyDictionary()
        self._count = 0  # of those, to tell when one has been dropped
        self._inside: weakref.WeakKeyDictionary[Storage, Value] = weakref.WeakKeyDictionary()
        self._hosts: dict[int, tuple[Callable[[], NDArray[Any] | None], NDArray[Any]]] = {}
        self.assigned: dict[Storage, Value] = {}

    def note(self, storage: Storage) -> None:
        if storage.made > self._start:  # the function may store it, and use it again next time
            self._inside[storage] = storage.value
        elif storage not in self._outside:
            self._outside[storage] = storage.value
            self._count += 1

    def note_host(self, array: NDArray[Any], copy: NDArray[Any]) -> None:
        # A temporary view may be of an array that lasts, so only an owner is left to die.
        self._hosts[id(array)] = weakref.ref(array) if array.base is None else lambda: array, copy

    def __enter__(self) -> Self:
        self._token = CLOSURE.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        CLOSURE.reset(self._token)
        del self._token
        for storage, value in self._outside.items():
            if storage.value is not value:
                self.assigned[storage], storage.value = storage.value, value
        self._inside = weakref.WeakKeyDictionary(
            {each: each.value for each in self._inside if not each.value.trace}
        )
        self._hosts = {k: each for k, each in self._hosts.items() if each[0]() is not None}
        if outer := CLOSURE.get():
            for storage in (*self._outside, *self._inside):
                outer.note(storage)
            outer._hosts |= self._hosts

    def reads(self, storage: Storage) -> bool:
        return storage in self._outside

    def host_arrays(self) -> list[NDArray[Any]]:
        return [array for find, _ in self._hosts.values() if (array := find()) is not None]

    def is_traced(self, value: Value) -> bool:
        """Whether it depends on the function's arguments."""
        return value.trace is not None and value.trace.start > self._start

    def refuse_assignments(self, whose: str, advice: str) -> None:
        if self.assigned:
            raise TracingError(f"{whose} cannot assign to an array from outside it; {advice}")

    def has_changed(self) -> bool:
        """Whether an array that the function read has been assigned to since."""
        for noted in (self._outside, self._inside):
            if noted and any(storage.value is not value for storage, value in noted.items()):
                return True
        return any(
            (array := find()) is not None and not identical(np.asarray(array, copy.dtype), copy)
            for find, copy in self._hosts.values()
        )

    def is_stale(self) -> bool:
        """An array that is gone has been replaced, as by `w = w + 1`."""
        return len(self._outside) < self._count or self.has_changed()
