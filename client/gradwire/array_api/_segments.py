"""Functions that combine the rows which share an index. Their bits do not vary between runs."""

import math
from typing import Any

from .._array.array import Array
from .._array.indexing import check_indexable, to_indices
from .._array.operands import cast, number, to_value
from .._array.values import record
from .._core import BOOL, FLOAT64, INT64
from ._dtypes import common_dtype
from ._elementwise import in_own_dtype
from ._manipulation import as_array, to_axis
from ._scaling import converted, with_headroom

__all__ = ["scatter_add", "segment_logsumexp", "segment_max", "segment_mean", "segment_sum"]


def scatter_add(x: Any, indices: Any, updates: Any, axis: int = 0) -> Array:
    """x, with `updates` added at `indices` along `axis`. Repeated indices add up.

    Example:
        xp.scatter_add(xp.zeros(3), [2, 0, 2], 1.0)  # [1, 0, 2]
    """
    array = as_array(x)
    dtype = common_dtype(array, updates)  # the op would round each update to x's dtype
    terms = number(updates, dtype) if type(updates) is int else cast(to_value(updates), dtype)
    start, places = converted(array, dtype)._value, to_indices(indices)
    added = record("scatter_add", start, y=terms, indices=places, axis=axis)
    check_indexable(array.shape[to_axis(axis, array.ndim)], places.spec.shape)
    return in_own_dtype(Array(added), array.dtype)


def _by_segment(op: str, x: Any, segment_ids: Any, count: int) -> Array:
    rows = as_array(x)
    rows = converted(rows, INT64) if rows.dtype == BOOL else rows
    combined = Array(record(op, rows._value, indices=to_indices(segment_ids), num_segments=count))
    check_indexable(len(combined), rows.shape[:1])
    return combined


def segment_sum(x: Any, segment_ids: Any, num_segments: int) -> Array:
    """The sum of the rows that have each id. An empty segment gives 0."""
    return _by_segment("segment_sum", x, segment_ids, num_segments)


def segment_mean(x: Any, segment_ids: Any, num_segments: int) -> Array:
    """The mean of the rows that have each id. An empty segment gives NaN."""
    rows, ids = as_array(x), to_indices(segment_ids)

    def means(y: Array) -> Array:
        return _by_segment("segment_mean", y, ids, num_segments)

    if rows.dtype != FLOAT64:
        return means(rows)
    return with_headroom(means, rows, math.prod(ids.spec.shape).bit_length())


def segment_max(x: Any, segment_ids: Any, num_segments: int) -> Array:
    """The largest of the rows that have each id. An empty segment gives the lowest value."""
    return _by_segment("segment_max", x, segment_ids, num_segments)


def segment_logsumexp(x: Any, segment_ids: Any, num_segments: int) -> Array:
    """The logsumexp of the rows that have each id. An empty segment gives -inf."""
    return _by_segment("segment_logsumexp", x, segment_ids, num_segments)
