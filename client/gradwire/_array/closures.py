"""The arrays that a function reaches other than through its arguments, while it is traced."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._calls.arguments import lod_of
from .._core.errors import TracingError
from .copies import identical
from .values import Value, clock
from .views import Storage

CLOSURE: ContextVar[Closure | None] = ContextVar("gradwire.closure", default=None)

# Not a WeakKeyDictionary, which runs Python code in its callback, where a Ctrl-C is lost.
_Noted: TypeAlias = dict[weakref.ref[Storage], Value]


def _living(noted: _Noted) -> Iterator[tuple[Storage, Value]]:
    return ((storage, value) for find, value in noted.items() if (storage := find()))


def _is_copy_of(array: NDArray[Any], copy: Value) -> bool:
    same_values = identical(np.asarray(array, copy.spec.dtype), np.asarray(copy.data))
    return same_values and lod_of(array) == copy.spec.lod


class Closure:
    """Notes what is read and assigned within its block, and undoes the assignments at the end.

    Make it before the trace begins, and enter it once. Where a Ctrl-C may come, enter it inside the
    trace, whose context is then dropped.
    """

    def __init__(self) -> None:
        self._start = next(clock)
        self._outside: _Noted = {}
        self._inside: _Noted = {}  # which the function may store, and use again next time
        self._hosts: dict[int, tuple[Callable[[], NDArray[Any] | None], Value]] = {}
        self.assigned: dict[Storage, Value] = {}

    def note(self, storage: Storage) -> None:
        noted = self._inside if storage.made > self._start else self._outside
        noted.setdefault(weakref.ref(storage), storage.value)

    def note_host(self, array: NDArray[Any], copy: Value) -> None:
        # A temporary view may be of an array that lasts, so only an owner is left to die.
        self._hosts[id(array)] = weakref.ref(array) if array.base is None else lambda: array, copy

    def __enter__(self) -> Self:
        self._token = CLOSURE.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        CLOSURE.reset(self._token)
        del self._token
        for storage, value in _living(self._outside):
            if storage.value is not value:
                self.assigned[storage] = storage.value
                storage.assign(value)
        lasting = (each for each, _ in _living(self._inside) if not each.value.trace)
        self._inside = {weakref.ref(each): each.value for each in lasting}
        self._hosts = {k: each for k, each in self._hosts.items() if each[0]() is not None}
        if outer := CLOSURE.get():
            for storage, _ in _living(self._outside | self._inside):
                outer.note(storage)
            outer._hosts |= self._hosts

    def reads(self, storage: Storage) -> bool:
        return weakref.ref(storage) in self._outside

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
            if noted and any(storage.value is not value for storage, value in _living(noted)):
                return True
        return any(
            (array := find()) is not None and not _is_copy_of(array, copy)
            for find, copy in self._hosts.values()
        )

    def is_stale(self) -> bool:
        """An array that is gone has been replaced, as by `w = w + 1`."""
        return any(find() is None for find in self._outside) or self.has_changed()
