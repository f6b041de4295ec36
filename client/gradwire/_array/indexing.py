"""NumPy's indexing, for reading and for assignment."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core import BOOL, INT64, INTEGERS, brief
from .._core.errors import IndexingError, InvalidShapeError, TracingError
from .._core.shapes import broadcast_shapes
from .evaluation import read
from .operands import (
    broadcast,
    cast,
    choose,
    count_up,
    from_host,
    rearranged,
    reshape,
    to_value,
)
from .tracing import may_not_run
from .values import BaseArray, Value, innermost_trace, record
from .views import Strides, spread


class Index(NamedTuple):
    """What an index selects from an array, once the axes that a mask covers have become one."""

    merged: tuple[int, ...]  # the array's shape then
    parts: list[range]  # one for each of those axes
    arrays: dict[int, Value]  # of integers, by those axes
    at: int  # how many of the other axes come before the arrays' shape
    shape: tuple[int, ...]  # of the result
    gives_view: bool

    def slice_attributes(self) -> dict[str, Any]:
        parts = [part or range(0) for part in self.parts]
        return {
            "axes": list(range(len(parts))),
            "starts": [part.start for part in parts],
            "ends": [part.stop if part.stop >= 0 else None for part in parts],
            "strides": [part.step for part in parts],
        }

    def with_arrays(self, indices: Sequence[Value]) -> "Index":
        """The same index, with these in place of its arrays."""
        return self._replace(arrays=dict(zip(self.arrays, indices, strict=True)))

    def view_strides(self, strides: Strides) -> Strides:
        """The view's strides, from those of the array that is indexed."""
        pairs = enumerate(zip(self.parts, strides, strict=True))
        steps = (part.step * n for k, (part, n) in pairs if len(part) > 1 and k not in self.arrays)
        return spread(steps, self.shape)

    def record(self, op: str, x: Value, **inputs: Value) -> Value:
        inputs |= {f"indices{axis}": each for axis, each in self.arrays.items()}
        return record(op, reshape(x, self.merged), at=self.at, **inputs, **self.slice_attributes())

    @property
    def selected(self) -> tuple[int, ...]:
        """The result's shape with an axis of size 1 for each integer, and none for None."""
        others = [len(part) for k, part in enumerate(self.parts) if k not in self.arrays]
        return *others[: self.at], *_common_shape(self.arrays), *others[self.at :]


def _common_shape(arrays: dict[int, Value]) -> tuple[int, ...]:
    return functools.reduce(broadcast_shapes, (each.spec.shape for each in arrays.values()), ())


def _item(item: Any) -> Any:
    if isinstance(item, slice):
        ends = (each for each in (item.start, item.stop) if isinstance(each, BaseArray))
        if innermost_trace(map(to_value, ends)):
            raise TracingError(
                "a slice cannot start or stop at a traced value, since that decides its shape. "
                "Use an index array of a fixed size, as in x[start + xp.arange(size)]"
            )
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return operator.index(item)
    value = to_value(np.zeros(0, int) if isinstance(item, list) and not item else item)
    if value.spec.dtype not in (BOOL, *INTEGERS):
        accepted = "integers, slices, None, ..., and arrays of integers or bools"
        raise IndexingError(f"cannot index with {value.spec.dtype}; use {accepted}")
    return value


def to_indices(indices: Any) -> Value:
    value = to_value(np.zeros(0, int) if isinstance(indices, list) and not indices else indices)
    if value.spec.dtype not in INTEGERS:
        raise IndexingError(f"the indices are {value.spec.dtype}; expected integers")
    return value


def true_positions(mask: Value) -> Value:
    """In the flattened mask. Only their number is read from the server."""
    if mask.data is not None:
        found = from_host(np.flatnonzero(mask.data))
        found.device, found.default_device = mask.device, mask.default_device
        return found
    ones = cast(mask, INT64)
    ranks = count_up(read(record("sum", ones)).item())
    return record("searchsorted", record("cumsum", ones), y=ranks, side="right")


def _is_mask(item: Any) -> bool:
    return isinstance(item, Value) and item.spec.dtype == BOOL


def _is_basic(given: Any, item: Any) -> bool:
    """A 0-d Array counts as an integer: it is what jit or a reduction has in place of one."""
    if not isinstance(item, Value):
        return True
    return isinstance(given, BaseArray) and not item.spec.shape and not _is_mask(item)


def _axes_used(item: Any) -> int:
    return len(item.spec.shape) if _is_mask(item) else item is not None and item is not Ellipsis


def _check_bounds(indices: Any, size: int, axis: int) -> None:
    for end in (np.min(indices), np.max(indices)) if np.size(indices) else ():
        if not -size <= int(end) < size:
            raise IndexingError(f"index {end} is out of bounds for axis {axis} with size {size}")


def check_indexable(size: int, indexed: tuple[int, ...]) -> None:
    """Refuse indices of this shape on an empty axis, where no kernel would run to check them."""
    if not size and 0 not in indexed and not may_not_run():
        raise IndexingError("every index is out of bounds for an axis with size 0")


def _positions(item: Value, covered: tuple[int, ...], axis: int) -> Value:
    """From an array of integers or a mask, on the axes of these sizes."""
    if _is_mask(item):
        if any(n not in (0, m) for n, m in zip(item.spec.shape, covered, strict=True)):
            raise IndexingError(f"a mask of shape {item.spec.shape} does not fit {covered}")
        return true_positions(item)
    if item.data is not None and not may_not_run():
        _check_bounds(item.data, covered[0], axis)
    return item


def parse(index: Any, shape: tuple[int, ...]) -> Index:
    """A mask is counted here, since the result's shape depends on it."""
    given = index if isinstance(index, tuple) else (index,)
    items = [_item(each) for each in given]
    is_basic = all(map(_is_basic, given, items))
    picks = [k for k, each in enumerate(items) if isinstance(each, int | Value)]
    dots = [k for k, each in enumerate(items) if each is ...]
    spare = len(shape) - sum(map(_axes_used, items))
    if len(dots) > 1:
        raise IndexingError("an index may have only one ...")
    if spare < 0:
        raise IndexingError(f"{len(shape) - spare} indices are too many for shape {shape}")
    at = dots[0] if dots else len(items)
    items[at : at + 1] = [slice(None)] * spare
    parts: list[range] = []
    merged: list[int] = []
    sizes: list[int] = []  # of the result, but for the arrays' shape
    arrays: dict[int, Value] = {}
    axis, before = 0, (0, 0)  # how many parts, and sizes, come before the first array
    for item in items:
        covered = shape[axis : axis + _axes_used(item)]
        size = math.prod(covered)
        if isinstance(item, int) and may_not_run() and not -size <= item < size:
            item = from_host(item, INT64)  # the server checks an array
        if item is None:
            sizes.append(1)
            continue
        if isinstance(item, slice):
            parts.append(range(size)[item])
            sizes.append(len(parts[-1]))
        elif isinstance(item, int):
            _check_bounds(item, size, axis)
            parts.append(range(item % size, item % size + 1))
        else:
            before = before if arrays else (len(parts), len(sizes))
            arrays[len(parts)] = _positions(item, covered, axis)
            parts.append(range(size))
        merged.append(size)
        axis += len(covered)
    for k in arrays:
        check_indexable(merged[k], _common_shape(arrays))
    # As in NumPy, the arrays' shape comes first unless they and the integers are side by side.
    at, place = before if not picks or picks[-1] - picks[0] < len(picks) else (0, 0)
    result = *sizes[:place], *_common_shape(arrays), *sizes[place:]
    is_scalar = not sizes and not dots  # which NumPy copies
    return Index(tuple(merged), parts, arrays, at, result, is_basic and not is_scalar)


def get(x: Value, index: Index) -> Value:
    if index.arrays:
        x = index.record("xp.index", x)
    elif index.parts != list(map(range, x.spec.shape)):
        x = rearranged(
            "slice", x, lambda data: data[np.ix_(*index.parts)], **index.slice_attributes()
        )
    return reshape(x, index.shape)


def _fitted(new: Value, x: Value, shape: tuple[int, ...]) -> Value:
    own = new.spec.shape
    while len(own) > len(shape) and own[0] == 1:
        own = own[1:]
    try:
        return broadcast(reshape(cast(new, x.spec.dtype), own), shape)
    except InvalidShapeError:
        detail = (
            f"a value of shape {brief(own)} cannot be assigned to a part of shape {brief(shape)}"
        )
        raise InvalidShapeError(detail) from None


def put(x: Value, index: Index, new: Value) -> Value:
    new = reshape(_fitted(new, x, index.shape), index.selected)
    if index.arrays:
        return reshape(index.record("xp.assign", x, y=new), x.spec.shape)
    if index.parts == list(map(range, x.spec.shape)):
        return new
    return record("assign_slice", x, y=new, **index.slice_attributes())


def assign(x: Value, index: Any, new: Value) -> Value:
    """A mask that is given one value for all its places is not read, so it may be traced."""
    shape, mask = x.spec.shape, None if isinstance(index, tuple) else _item(index)
    if isinstance(mask, Value) and _is_mask(mask):
        covered, rest = shape[: _axes_used(mask)], shape[_axes_used(mask) :]
        if mask.spec.shape == covered and len(new.spec.shape) <= len(rest):
            return choose(reshape(mask, covered + (1,) * len(rest)), _fitted(new, x, rest), x)
    return put(x, parse(index, shape), new)
