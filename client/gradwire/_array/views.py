"""Views. Assigning to an array points its storage at a new value, which its views then follow.

No memory is shared. A view has strides only to tell where NumPy's `reshape` would give a view too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from .._core import InvalidArgumentError
from .values import Value, clock

Strides: TypeAlias = tuple[int, ...]  # in elements; that of an axis of size 1 means nothing


class Storage:
    """What an array and its views have in common."""

    __slots__ = "__weakref__", "_hold", "made", "value"

    def __init__(self, value: Value) -> None:
        self.value, self.made = value, next(clock)

    def assign(self, value: Value) -> None:
        """Its arrays follow only when they are next used, so it holds the value for them."""
        self.value, self._hold = value, value.hold()


class View(NamedTuple):
    parent: View | None
    get: Callable[..., Value]  # (the parent's value, *indices)
    put: Callable[..., Value] | None  # (the parent's value, a new one for the view, *indices)
    strides: Strides
    indices: tuple[Value, ...] = ()  # 0-d arrays that say where it is


def chain(view: View | None) -> list[View]:
    """The views that lead from a storage to this one."""
    found = []
    while view:
        found.append(view)
        view = view.parent
    return found[::-1]


def get(view: View | None, stored: Value) -> Value:
    for each in chain(view):
        stored = each.get(stored, *each.indices)
    return stored


def put(view: View | None, stored: Value, new: Value) -> Value:
    """What the storage holds once `new` is assigned to the view."""
    views, parents = chain(view), [stored]
    for each in views[:-1]:
        parents.append(each.get(parents[-1], *each.indices))
    for each, parent in reversed(list(zip(views, parents, strict=False))):
        if each.put is None:
            raise InvalidArgumentError("this view is read-only; assign to its .copy()")
        new = each.put(parent, new, *each.indices)
    return new


def contiguous_strides(shape: Sequence[int]) -> Strides:
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(stride)
        stride *= size
    return tuple(strides[::-1])


def spread(strides: Iterable[int], shape: Sequence[int]) -> Strides:
    """Strides for `shape`, from those of its axes that have several elements."""
    given = iter(strides)
    return tuple(next(given) if size > 1 else 0 for size in shape)


def _runs(shape: Sequence[int], strides: Strides) -> list[tuple[int, int]]:
    """The size and stride of each axis, after merging neighbours that are evenly spaced."""
    runs: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if size == 1:
            continue
        if runs and runs[-1][1] == size * stride:
            runs[-1] = runs[-1][0] * size, stride
        else:
            runs.append((size, stride))
    return runs


def is_contiguous(shape: Sequence[int], strides: Strides) -> bool:
    return [stride for _, stride in _runs(shape, strides)] in ([], [1])


def reshaped_strides(shape: Sequence[int], strides: Strides, new: Sequence[int]) -> Strides | None:
    """None if the elements must be copied to take the new shape."""
    if 0 in new:
        return contiguous_strides(new)
    runs, found = iter(_runs(shape, strides)), []
    left, stride = 1, 0  # of the run that is being split
    for size in new:
        if left == 1 and size > 1:
            left, stride = next(runs)
        if left % size:
            return None
        left //= size
        found.append(left * stride)
    return tuple(found)
