"""Translation of a NumPy index into slice, unsqueeze and take. The rank need not be known."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._core.errors import InvalidArgumentError, brief

Step = tuple[str, dict[str, Any], dict[str, Any]]


def _normalise(item: Any, symbolic: type) -> Any:
    if item is None or item is Ellipsis or isinstance(item, symbolic):
        return item
    if isinstance(item, slice):
        ends = (item.start, item.stop, item.step)
        return slice(*(None if end is None else operator.index(end) for end in ends))
    array = np.asarray(item)
    if array.dtype.kind not in "iu" and (array.size or array.dtype == bool):
        accepted = "integers, slices, None, ... and one array of integers (for a mask, its nonzero)"
        raise InvalidArgumentError(f"cannot index with {brief(item)}; use {accepted}")
    return array.item() if array.ndim == 0 else array if array.size else array.astype(np.int64)


def _check(items: list[Any], shape: tuple[int, ...] | None) -> None:
    picks = [
        k
        for k, item in enumerate(items)
        if not (item is None or item is Ellipsis or isinstance(item, slice))
    ]
    arrays = sum(type(items[k]) is not int for k in picks)
    # In these cases NumPy pairs the arrays up, or moves the array's axes to the front.
    if arrays > 1 or (arrays and picks[-1] - picks[0] >= len(picks)):
        raise InvalidArgumentError(
            "use one array in an index, next to any integers; or index twice"
        )
    if sum(item is Ellipsis for item in items) > 1:
        raise InvalidArgumentError("an index may have only one ...")
    used = sum(item is not None and item is not Ellipsis for item in items)
    if shape is not None and used > len(shape):
        raise InvalidArgumentError(f"{used} indices are too many for shape {shape}")


def index_steps(index: Any, shape: tuple[int, ...] | None, symbolic: type) -> Iterator[Step]:
    """The ops to apply in turn, each as (name, tensors other than x, attributes)."""
    items = [_normalise(item, symbolic) for item in (index if type(index) is tuple else (index,))]
    _check(items, shape)
    split = next((k for k, item in enumerate(items) if item is Ellipsis), len(items))
    placed = []  # each item with its axis, which after an ellipsis counts from the end
    for side, axis, step in ((items[:split], 0, 1), (items[:split:-1], -1, -1)):
        for item in side:
            placed.append((axis, item))
            axis += step * (item is not None)
    parts = [(axis, s) for axis, s in placed if isinstance(s, slice) and s != slice(None)]
    if parts:
        rows = ((axis, s.start, s.stop, 1 if s.step is None else s.step) for axis, s in parts)
        columns = zip(*rows, strict=True)
        yield "slice", {}, dict(zip(("axes", "starts", "ends", "strides"), columns, strict=True))
    # Work from the ellipsis outwards, so that no step moves the axis of a later one.
    for axis, item in reversed(placed):
        if item is None:
            yield "unsqueeze", {}, {"axis": axis}
        elif not isinstance(item, slice):
            yield "take", {"indices": item}, {"axis": axis}
