"""Sorting, searching and sets. Where a shape depends on values, one number is read at once."""

from typing import Any, Literal, NamedTuple

from .._array import indexing
from .._array.array import Array
from .._array.operands import cast, compared_pair, count_up, to_value
from .._array.values import record
from .._core import BOOL, COMPLEX, InvalidShapeError
from ._creation import full
from ._elementwise import equal, imag, real, reversed_order
from ._joining import concat, diff
from ._manipulation import as_array, expand_dims, take, take_along_axis, to_axis

__all__ = [
    "argmax",
    "argmin",
    "argsort",
    "isin",
    "nonzero",
    "searchsorted",
    "sort",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
]

_FEW = 8  # comparing with each of this many values fuses, and a search does not


def argmax(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The position of the first largest element, or of the first NaN."""
    array = as_array(x)
    if axis is None:
        return argmax(array.ravel(), axis=0).reshape((1,) * array.ndim if keepdims else ())
    axis = to_axis(axis, array.ndim)
    found = Array(record("argmax", array._value, axis=axis))
    return expand_dims(found, axis) if keepdims else found


def argmin(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The position of the first smallest element, or of the first NaN."""
    return argmax(reversed_order(to_value(x)), axis=axis, keepdims=keepdims)


def argsort(
    x: Any, /, *, axis: int | None = -1, descending: bool = False, stable: bool = True
) -> Array:
    """The positions that would sort each line, or with an `axis` of None, the flattened array.

    It is always stable, and NaN is the largest.
    """
    array, axis = (as_array(x).ravel(), 0) if axis is None else (x, axis)
    return Array(record("argsort", to_value(array), axis=axis, descending=descending))


def sort(
    x: Any, /, *, axis: int | None = -1, descending: bool = False, stable: bool = True
) -> Array:
    """Each line in order, or with an `axis` of None, the flattened array."""
    array, axis = (as_array(x).ravel(), 0) if axis is None else (as_array(x), axis)
    order = argsort(array, axis=axis, descending=descending)
    return take_along_axis(array, order, axis=axis) if array.ndim else array.copy()


def searchsorted(
    x1: Any, x2: Any, /, *, side: Literal["left", "right"] = "left", sorter: Any = None
) -> Array:
    """Where each of x2 would go in x1, which is sorted, or which `sorter` puts in order."""
    table, values = compared_pair(x1 if sorter is None else take(x1, sorter), x2)
    return Array(record("searchsorted", table, y=values, side=side))


def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Array:
    """Whether each element of x1 equals some element of x2, or with `invert`, none."""
    values, table = as_array(x1), as_array(x2)
    if not table.ndim:
        found = equal(x1, x2)
    elif table.size <= _FEW or values.dtype in COMPLEX or table.dtype in COMPLEX:
        found = equal(values[..., None] if values.ndim else x1, table.ravel()).any(-1)
    else:
        ordered = sort(table.ravel())
        found = equal(x1, ordered[searchsorted(ordered[:-1], x1)])
    return ~found if invert else found


def nonzero(x: Any, /) -> tuple[Array, ...]:
    """For each axis, the positions of the elements that are not zero."""
    value = to_value(x)
    if not value.spec.shape:
        raise InvalidShapeError("x is 0-d, and its element has no position", "x")
    rest, found = Array(indexing.true_positions(cast(value, BOOL))), []
    for size in value.spec.shape[:0:-1]:
        found.append(rest % size)
        rest = rest // size
    return rest, *found[::-1]


class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


def unique_all(x: Any, /) -> UniqueAllResult:
    """The distinct values in order, where each first is, which each element is, and their counts.

    Every NaN is distinct.
    """
    array = as_array(x)
    flat = array.ravel()
    if array.dtype in COMPLEX:
        order = argsort(imag(flat))
        order = order[argsort(real(flat)[order])]
    else:
        order = argsort(flat)
    ordered = flat[order]
    first = concat([full(min(flat.size, 1), True), ordered[1:] != ordered[:-1]])
    starts = Array(indexing.true_positions(first._value))
    inverse = Array(count_up(flat.size))
    inverse[order] = first.cumsum() - 1
    counts = diff(starts, append=flat.size)
    return UniqueAllResult(ordered[starts], order[starts], inverse.reshape(array.shape), counts)


def unique_counts(x: Any, /) -> UniqueCountsResult:
    """The distinct values in order, and how often each occurs."""
    found = unique_all(x)
    return UniqueCountsResult(found.values, found.counts)


def unique_inverse(x: Any, /) -> UniqueInverseResult:
    """The distinct values in order, and which of them each element is."""
    found = unique_all(x)
    return UniqueInverseResult(found.values, found.inverse_indices)


def unique_values(x: Any, /) -> Array:
    """The distinct values in order."""
    return unique_all(x).values
