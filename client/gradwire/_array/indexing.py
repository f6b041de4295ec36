"""NumPy's indexing, for reading and for assignment."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core import BOOL, COMPLEX, FLOAT64, INT64, INTEGERS, brief
from .._core.errors import IndexingError, InvalidShapeError, TracingError
from .evaluation import read
from .operands import (
    binary,
    broadcast,
    cast,
    choose,
    count_up,
    from_host,
    rearranged,
    reshape,
    to_value,
    transpose,
)
from .tracing import may_not_run
from .values import Value, innermost_trace, record
from .views import Strides, spread


class Index(NamedTuple):
    """Slices, then a new shape, and then the arrays of integers, if there are any."""

    parts: list[range]  # one for each axis
    shape: tuple[int, ...]
    arrays: dict[int, Value]  # by their axis in that shape
    together: bool  # whether the arrays and integers were side by side
    gives_view: bool

    def slice_attributes(self) -> dict[str, Any]:
        parts = [part or range(0) for part in self.parts]
        return {
            "axes": list(range(len(parts))),
            "starts": [part.start for part in parts],
            "ends": [part.stop if part.stop >= 0 else None for part in parts],
            "strides": [part.step for part in parts],
        }

    def at(self, indices: Sequence[Value]) -> "Index":
        """The same index, with these in place of its arrays."""
        return self._replace(arrays=dict(zip(self.arrays, indices, strict=True)))

    def view_strides(self, strides: Strides) -> Strides:
        """The view's strides, from those of the array that is indexed."""
        pairs = zip(self.parts, strides, strict=True)
        sliced = spread((part.step * each for part, each in pairs if len(part) > 1), self.shape)
        return tuple(each for k, each in enumerate(sliced) if k not in self.arrays)


def _item(item: Any) -> Any:
    if isinstance(item, slice):
        ends = (each for each in (item.start, item.stop) if hasattr(type(each), "_value"))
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


def take(x: Value, indices: Value, axis: int) -> Value:
    if x.spec.dtype not in COMPLEX:
        return record("take", x, indices=indices, axis=axis)
    real, imaginary = (take(record(part, x), indices, axis) for part in ("real", "imag"))
    return record("complex", real, y=imaginary)


def _is_mask(item: Any) -> bool:
    return isinstance(item, Value) and item.spec.dtype == BOOL


def _is_basic(given: Any, item: Any) -> bool:
    """A 0-d Array counts as an integer: it is what jit or a reduction has in place of one."""
    if not isinstance(item, Value):
        return True
    return hasattr(type(given), "_value") and not item.spec.shape and not _is_mask(item)


def _axes_used(item: Any) -> int:
    return len(item.spec.shape) if _is_mask(item) else item is not None and item is not Ellipsis


def _check_bounds(indices: Any, size: int, axis: int) -> None:
    for end in (np.min(indices), np.max(indices)) if np.size(indices) else ():
        if not -size <= int(end) < size:
            raise IndexingError(f"index {end} is out of bounds for axis {axis} with size {size}")


def parse(index: Any, shape: tuple[int, ...]) -> Index:
    """A mask is counted here, since the result's shape depends on it."""
    given = index if isinstance(index, tuple) else (index,)
    items = [_item(each) for each in given]
    is_basic = all(map(_is_basic, given, items))
    picks = [k for k, each in enumerate(items) if isinstance(each, int | Value)]
    dots, spare = (
        [k for k, each in enumerate(items) if each is ...],
        len(shape) - sum(map(_axes_used, items)),
    )
    if len(dots) > 1:
        raise IndexingError("an index may have only one ...")
    if spare < 0:
        raise IndexingError(f"{len(shape) - spare} indices are too many for shape {shape}")
    at = dots[0] if dots else len(items)
    items[at : at + 1] = [slice(None)] * spare
    parts: list[range] = []
    sizes: list[int] = []
    arrays: dict[int, Value] = {}
    for item in items:
        axis = len(parts)
        if isinstance(item, int) and may_not_run() and not -shape[axis] <= item < shape[axis]:
            item = from_host(item, INT64)  # the server checks an array
        if item is None:
            sizes.append(1)
        elif isinstance(item, slice):
            parts.append(range(shape[axis])[item])
            sizes.append(len(parts[-1]))
        elif isinstance(item, int):
            _check_bounds(item, shape[axis], axis)
            parts.append(range(item % shape[axis], item % shape[axis] + 1))
        else:
            covered = shape[axis : axis + _axes_used(item)]
            if _is_mask(item):
                if any(n not in (0, m) for n, m in zip(item.spec.shape, covered, strict=True)):
                    raise IndexingError(f"a mask of shape {item.spec.shape} does not fit {covered}")
                item = true_positions(item)
            elif item.data is not None and not may_not_run():
                _check_bounds(item.data, shape[axis], axis)
            arrays[len(sizes)] = item
            parts += map(range, covered)
            sizes.append(math.prod(covered))
    together = not picks or picks[-1] - picks[0] < len(picks)
    is_scalar = len(sizes) == len(arrays) and not dots  # which NumPy copies
    return Index(parts, tuple(sizes), arrays, together, is_basic and not is_scalar)


def _take(x: Value, index: Index) -> Value:
    axes, shape = list(index.arrays), index.shape
    before = list(range(axes[0])) if index.together else []
    after = [k for k in range(len(shape)) if k not in before + axes]
    x = transpose(x, before + axes + after)
    flat = index.arrays[axes[0]]
    if len(axes) > 1:  # each is looked up in its own axis first, which checks it
        flat, *others = (record("take", count_up(shape[k]), indices=index.arrays[k]) for k in axes)
        for axis, each in zip(axes[1:], others, strict=True):
            flat = binary("add", binary("multiply", flat, shape[axis]), each)
    merged = (
        *(shape[k] for k in before),
        math.prod(shape[k] for k in axes),
        *(shape[k] for k in after),
    )
    return take(reshape(x, merged), flat, len(before))


def get(x: Value, index: Index) -> Value:
    if index.parts != list(map(range, x.spec.shape)):
        x = rearranged(
            "slice", x, lambda data: data[np.ix_(*index.parts)], **index.slice_attributes()
        )
    x = reshape(x, index.shape)
    return _take(x, index) if index.arrays else x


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


def _scatter(x: Value, index: Index, new: Value) -> Value:
    """Each element looks up which new one, if any, is to replace it. The last one wins."""
    shape, size = x.spec.shape, math.prod(x.spec.shape)
    places = get(reshape(count_up(size), shape), index)
    count = math.prod(places.spec.shape)
    new, places = reshape(_fitted(new, x, places.spec.shape), (count,)), reshape(places, (count,))
    if not count:
        return x
    order = cast(count_up(count), FLOAT64)
    last = reshape(record("segment_max", order, indices=places, num_segments=size), shape)
    sources = cast(binary("maximum", last, 0), INT64)
    return choose(binary("less", last, 0), x, take(new, sources, 0))


def put(x: Value, index: Index, new: Value) -> Value:
    if index.arrays:
        return _scatter(x, index, new)
    new = reshape(_fitted(new, x, index.shape), tuple(map(len, index.parts)))
    if index.parts == list(map(range, x.spec.shape)):
        return new
    return record("assign_slice", x, y=new, **index.slice_attributes())


def assign(x: Value, index: Any, new: Value) -> Value:
    """A mask that is given one value for all its places is not read, so it may be traced."""
    shape, mask = x.spec.shape, None if isinstance(index, tuple) else _item(index)
    if (
        mask is not None
        and _is_mask(mask)
        and mask.spec.shape == shape[: (used := _axes_used(mask))]
    ):
        rest = shape[used:]
        if len(new.spec.shape) <= len(rest):
            spread = reshape(mask, (*shape[:used], *[1] * len(rest)))
            return choose(spread, _fitted(new, x, rest), x)
    return put(x, parse(index, shape), new)
