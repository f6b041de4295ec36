"""Functions that rearrange elements, and matrix products."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._array import operands
from .._array.array import Array
from .._array.operands import cast, pair, to_value
from .._array.values import record
from .._core import INTEGERS, InvalidArgumentError, InvalidShapeError, permutation
from .._core.ops.shapes import promote, resolve_axis


def to_shape(shape: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))


def _array(x: Any) -> Array:
    return x if isinstance(x, Array) else Array(to_value(x))


def _reshaped(x: Array, shape: tuple[int, ...], contiguous: bool = True) -> Array:
    return x._viewed(
        lambda value: operands.reshape(value, shape),
        lambda value, new: operands.reshape(new, value.spec.shape),
        contiguous,
    )


def reshape(x: Any, /, shape: int | Sequence[int], *, copy: bool | None = None) -> Array:
    """The same elements in another shape, in which one size may be -1.

    As in NumPy, it is a view if x is contiguous, so assigning to it changes x.
    """
    x, sizes = _array(x), to_shape(shape)
    if sizes.count(-1) == 1 and (known := -math.prod(sizes)) > 0:
        sizes = tuple(x.size // known if n == -1 else n for n in sizes)
    if min(sizes, default=0) < 0 or math.prod(sizes) != x.size:
        raise InvalidShapeError(
            f"x of shape {x.shape} cannot take shape {to_shape(shape)}", "shape"
        )
    is_view = copy is False or (copy is None and x._is_contiguous)
    return _reshaped(x if is_view else x.copy(), sizes)


def expand_dims(x: Any, /, axis: int = 0) -> Array:
    """A view with a new axis of size 1."""
    x = _array(x)
    if not -x.ndim - 1 <= axis <= x.ndim:
        raise IndexError(f"axis {axis} is out of bounds for a result of rank {x.ndim + 1}")
    at = axis % (x.ndim + 1)
    return _reshaped(x, (*x.shape[:at], 1, *x.shape[at:]))


def squeeze(x: Any, /, axis: int | tuple[int, ...] | None) -> Array:
    """A view without these axes of size 1. None is all such axes."""
    x = _array(x)
    ones = [k for k, size in enumerate(x.shape) if size == 1]
    axes = ones if axis is None else [resolve_axis(k, x.ndim, "axis") for k in to_shape(axis)]
    if not set(axes) <= set(ones):
        raise InvalidShapeError(f"axis is {axis}, which is not of size 1 in {x.shape}", "axis")
    return _reshaped(x, tuple(size for k, size in enumerate(x.shape) if k not in axes))


def permute_dims(x: Any, /, axes: Sequence[int]) -> Array:
    """A view with the axes in another order."""
    array = _array(x)
    order = list(permutation(array.ndim, to_shape(axes)))
    return array._viewed(
        lambda value: record("transpose", value, perm=order),
        lambda _, new: record("transpose", new, perm=np.argsort(order)),
        order == sorted(order),
    )


def matrix_transpose(x: Any, /) -> Array:
    """A view with the last two axes swapped."""
    x = _array(x)
    if x.ndim < 2:
        raise InvalidShapeError(f"x has shape {x.shape}; expected at least two axes", "x")
    return permute_dims(x, (*range(x.ndim - 2), -1, -2))


def broadcast_to(x: Any, /, shape: int | Sequence[int]) -> Array:
    """x, repeated along new axes and those of size 1."""
    return Array(operands.broadcast(to_value(x), to_shape(shape)))


def take(x: Any, indices: Any, /, *, axis: int | None = None) -> Array:
    """The elements at `indices` along `axis`. Negative indices count from the end."""
    array = _array(x)
    if axis is None and array.ndim > 1:
        raise InvalidArgumentError(f"x has rank {array.ndim}, so give an axis", "axis")
    chosen = to_value(np.zeros(0, int) if isinstance(indices, list) and not indices else indices)
    if chosen.spec.dtype not in INTEGERS:
        raise IndexError(f"indices is {chosen.spec.dtype}; expected integers")
    return array[(slice(None),) * resolve_axis(axis or 0, array.ndim, "axis") + (chosen,)]


def diag(x: Any, /, k: int = 0) -> Array:
    """A matrix with the vector x on its diagonal k, or that diagonal of the matrix x."""
    return Array(record("diag", to_value(x), offset=k))


def matmul(x1: Any, x2: Any, /) -> Array:
    """x1 @ x2. Products of integers are exact up to 2^53."""
    x, y = map(to_value, pair(to_value(x1), to_value(x2)))
    product, dtype = record("matmul", x, y=y), promote(x.spec, y.spec)
    return Array(cast(product, dtype) if dtype in INTEGERS else product)
