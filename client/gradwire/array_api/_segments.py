"""Functions that combine the rows which share an index. Their bits do not vary between runs."""

from collections.abc import Callable
from typing import Any

from .._array.array import Array
from .._array.indexing import to_indices
from .._array.operands import cast, pair, to_value
from .._array.values import record
from .._core import BOOL, INT64


def scatter_add(x: Any, indices: Any, updates: Any, axis: int = 0) -> Array:
    """x, with `updates` added at `indices` along `axis`. Repeated indices add up.

    Example:
        xp.scatter_add(xp.zeros(3), [2, 0, 2], 1.0)  # [1, 0, 2]
    """
    value, terms = pair(to_value(x), updates)
    return Array(record("scatter_add", value, y=terms, indices=to_indices(indices), axis=axis))


def _by_segment(name: str, what: str, empty: str) -> Callable[[Any, Any, int], Array]:
    def function(x: Any, segment_ids: Any, num_segments: int) -> Array:
        value, ids = to_value(x), to_indices(segment_ids)
        value = cast(value, INT64) if value.spec.dtype == BOOL else value
        return Array(record(name, value, indices=ids, num_segments=num_segments))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"The {what} of the rows that have each id. An empty segment gives {empty}."
    return function


segment_sum = _by_segment("segment_sum", "sum", "0")
segment_mean = _by_segment("segment_mean", "mean", "NaN")
segment_max = _by_segment("segment_max", "largest", "-inf, or the lowest integer")
segment_logsumexp = _by_segment("segment_logsumexp", "logsumexp", "-inf")
