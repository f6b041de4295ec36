"""The values that arrays hold and that are still to be computed, such as a list of losses.

Each keeps alive all that it is made from, so there comes a point where it is cheaper to compute it.
"""

import weakref
from typing import Any

from .._core import bytes_of
from .values import Value, lineage

_MANY = 8  # fewer may be just the variables of one function
SLIGHT_BYTES = 1 << 16  # a value up to this size is worth computing, whatever it keeps alive
_REVIEW_BYTES = 1 << 25
_BYTES_PER_VISIT = 1 << 15  # a review that has walked far puts off the next one by this for each

_values: dict[int, weakref.ref[Value]] = {}  # by their ids, oldest first
_sweep_length = 1000
_bytes_until_review = _REVIEW_BYTES


def add(value: Value) -> None:
    value.was_tried = False
    _values.pop(id(value), None)
    _values[id(value)] = weakref.ref(value)
    if len(_values) > _sweep_length:
        sweep()


def sweep() -> list[Value]:
    """Drop those that are computed or no longer held, and give the others."""
    global _sweep_length
    found = []
    for key, reference in _values.copy().items():
        if (value := reference()) and value.step and value.is_held:
            found.append(value)
        else:
            _values.pop(key, None)
    _sweep_length = 2 * len(found) + 1000
    return found


def _untried() -> list[Value]:
    """A value is computed ahead only once, since what has failed would probably fail again."""
    return [each for each in sweep() if not each.was_tried]


def home_of(value: Value) -> Any:
    """Its client, or None if that will be known only when it is read."""
    return value.device or value.default_device


def slight(client: Any, like: Value) -> list[Value]:
    """The small ones that the client may compute along with `like`, if they are many."""
    homes = [client] if home_of(like) else [client, None]
    found = [v for v in _untried() if home_of(v) in homes and bytes_of(v.spec) <= SLIGHT_BYTES]
    return found if len(found) >= _MANY else []


def count_bytes(size: int) -> None:
    """Take note of new data, here or on a server, which unread values may come to keep alive."""
    global _bytes_until_review
    _bytes_until_review -= size


def is_review_due() -> bool:
    return _bytes_until_review < 0


def review(client: Any, *, urgent: bool = False) -> list[Value]:
    """Those to compute now, so that large data that no array holds can be freed."""
    global _bytes_until_review
    values = [each for each in _untried() if home_of(each) is client]
    origins = lineage(values)[1]
    _bytes_until_review = max(_REVIEW_BYTES, len(origins) * _BYTES_PER_VISIT)
    sizes = [bytes_of(v.spec) for v, step in origins.items() if not (step or v.is_held)]
    most = max(SLIGHT_BYTES, max(sizes, default=0) // 2)
    chosen = [each for each in values if bytes_of(each.spec) <= most]
    piled_up = min(len(sizes), len(chosen)) >= _MANY and sum(sizes) > _REVIEW_BYTES // 2
    return chosen if piled_up or (urgent and sizes) else []
