"""Functions that reduce or accumulate along axes."""

import math
from typing import Any, TypeAlias

import numpy as np

from .._array.array import Array
from .._array.operands import broadcast, cast, number, reshape, to_dtype, to_value
from .._array.values import Value, record
from .._core import BOOL, INT64, INTEGERS, DType, InvalidArgumentError
from .._core.shapes import resolve_axis
from ._elementwise import by_parts, numeric, reversed_order
from ._manipulation import along, as_array, is_several, moveaxis, to_axes

__all__ = [
    "all",
    "any",
    "count_nonzero",
    "cumulative_prod",
    "cumulative_sum",
    "max",
    "mean",
    "min",
    "prod",
    "sum",
]

Axes: TypeAlias = int | tuple[int, ...] | None


def reduce(op: str, x: Value, axis: Axes, keepdims: bool) -> Value:
    if is_several(axis) and not np.asarray(axis).size:  # the server would take all the axes
        return record(op, reshape(x, (1, *x.spec.shape)), axis=0)
    return record(op, x, axis=axis, keepdim=keepdims)


def _summed_as(x: Value, dtype: Any) -> DType:
    if dtype is not None:
        return to_dtype(dtype)
    own = x.spec.dtype
    return to_dtype("uint64") if own.kind == "u" else INT64 if own in (BOOL, *INTEGERS) else own


def sum(x: Any, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Array:
    """The sum over `axis`, or over all axes. Integers and bools are summed in 64 bits."""
    value = to_value(x)
    dtype = _summed_as(value, dtype)
    terms = cast(value, dtype)
    total = reduce("sum", cast(terms, INT64) if dtype == BOOL else terms, axis, keepdims)
    return Array(cast(total, dtype))


def prod(x: Any, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Array:
    """The product over `axis`, or over all axes. Partial products never overflow."""
    array = as_array(x)
    axes = to_axes(axis, array.ndim)
    kept = [1 if k in axes else n for k, n in enumerate(array.shape) if keepdims or k not in axes]
    count = math.prod(array.shape[k] for k in axes)
    lines = moveaxis(array, axes, range(-len(axes), 0)).reshape(*kept, count)
    products = cumulative_prod(lines, axis=-1, dtype=dtype, include_initial=not count)
    return along(products, len(kept), -1).copy()


def mean(x: Any, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The mean over `axis`, or over all axes."""
    return by_parts(lambda part: Array(reduce("mean", part._value, axis, keepdims)), numeric(x))


def count_nonzero(x: Any, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """How many elements are not zero."""
    return sum(cast(to_value(x), BOOL), axis=axis, keepdims=keepdims)


def max(x: Any, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The largest element, or NaN if there is one. Ties share the gradient."""
    return Array(reduce("max", to_value(x), axis, keepdims))


def min(x: Any, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The smallest element, or NaN if there is one. Ties share the gradient."""
    return Array(reversed_order(reduce("max", reversed_order(to_value(x)), axis, keepdims)))


def any(x: Any, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Whether any element is not zero."""
    return count_nonzero(x, axis=axis, keepdims=keepdims) > 0


def all(x: Any, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Whether no element is zero."""
    return ~any(reversed_order(cast(to_value(x), BOOL)), axis=axis, keepdims=keepdims)


def _cumulative(op: str, start: int, x: Any, axis: int | None, dtype: Any, initial: bool) -> Array:
    value = to_value(x)
    shape, dtype = value.spec.shape or (1,), _summed_as(value, dtype)
    if axis is None and len(shape) > 1:
        raise InvalidArgumentError(f"x has rank {len(shape)}, so give an axis", "axis")
    axis, terms = resolve_axis(axis or 0, len(shape), "axis"), reshape(cast(value, dtype), shape)
    result = cast(record(op, cast(terms, INT64) if dtype in INTEGERS else terms, dim=axis), dtype)
    if initial:
        first = broadcast(number(start, dtype), (*shape[:axis], 1, *shape[axis + 1 :]))
        result = record("concat", first, y=result, axis=axis)
    return Array(result)


def cumulative_sum(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """The running sum along `axis`. With `include_initial`, it starts with a 0."""
    return _cumulative("cumsum", 0, x, axis, dtype, include_initial)


def cumulative_prod(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """The running product along `axis`. With `include_initial`, it starts with a 1."""
    return _cumulative("cumprod", 1, x, axis, dtype, include_initial)
