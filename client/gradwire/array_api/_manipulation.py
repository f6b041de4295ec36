"""Functions that rearrange the elements of one array."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._array import indexing, operands, views
from .._array.array import Array
from .._array.operands import count_up, to_value
from .._array.values import record
from .._core import InvalidArgumentError, InvalidShapeError, permutation
from .._core.errors import AxisError
from .._core.shapes import broadcast_shapes as broadcast_pair

__all__ = [
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "diag",
    "expand_dims",
    "flip",
    "matrix_transpose",
    "moveaxis",
    "permute_dims",
    "reshape",
    "squeeze",
    "take",
    "take_along_axis",
]


def is_several(numbers: Any) -> bool:
    """Whether sizes or axes come as a list of some kind, and not as one number."""
    return isinstance(numbers, Sequence) or getattr(numbers, "ndim", 0) > 0


def to_shape(shape: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, shape if is_several(shape) else [shape]))


def to_axis(axis: int, rank: int) -> int:
    """Counted from the front."""
    if not -rank <= operator.index(axis) < rank:
        raise AxisError(f"axis {axis} is out of bounds for rank {rank}", "axis")
    return operator.index(axis) % rank


def to_axes(axes: Any, rank: int, *, repeats: bool = False) -> tuple[int, ...]:
    """None is all of them."""
    found = tuple(range(rank) if axes is None else (to_axis(k, rank) for k in to_shape(axes)))
    if len(set(found)) < len(found) and not repeats:
        raise InvalidArgumentError(f"{axes} names an axis twice", "axis")
    return found


def as_array(x: Any) -> Array:
    return x if isinstance(x, Array) else Array(to_value(x))


def along(x: Array, axis: int, index: Any) -> Array:
    """x, indexed on one axis."""
    return x[(slice(None),) * axis + (index,)]


def _reshaped(x: Array, shape: tuple[int, ...], copy: bool | None = None) -> Array:
    strides = views.reshaped_strides(x.shape, x._strides, shape)
    if copy or (copy is None and strides is None):
        return Array(operands.reshape(x._value, shape))
    return x._viewed(
        lambda value: operands.reshape(value, shape),
        lambda value, new: operands.reshape(new, value.spec.shape),
        strides,
    )


def reshape(x: Any, /, shape: int | Sequence[int], *, copy: bool | None = None) -> Array:
    """The same elements in another shape, in which one size may be -1.

    It is a view wherever NumPy's would be, and then assigning to it changes x.
    """
    x, sizes = as_array(x), to_shape(shape)
    if sizes.count(-1) == 1 and (known := -math.prod(sizes)) > 0:
        sizes = tuple(x.size // known if n == -1 else n for n in sizes)
    if min(sizes, default=0) < 0 or math.prod(sizes) != x.size:
        raise InvalidShapeError(
            f"x of shape {x.shape} cannot take shape {to_shape(shape)}", "shape"
        )
    return _reshaped(x, sizes, copy)


def expand_dims(x: Any, /, axis: int | Sequence[int] = 0) -> Array:
    """A view with new axes of size 1, at these positions of the result."""
    x = as_array(x)
    rank = x.ndim + len(to_shape(axis))
    new, sizes = to_axes(axis, rank), iter(x.shape)
    return _reshaped(x, tuple(1 if k in new else next(sizes) for k in range(rank)))


def squeeze(x: Any, /, axis: int | tuple[int, ...] | None) -> Array:
    """A view without these axes of size 1. None is all such axes."""
    x = as_array(x)
    ones = [k for k, size in enumerate(x.shape) if size == 1]
    axes = ones if axis is None else to_axes(axis, x.ndim)
    if not set(axes) <= set(ones):
        raise InvalidShapeError(f"axis is {axis}, which is not of size 1 in {x.shape}", "axis")
    return _reshaped(x, tuple(size for k, size in enumerate(x.shape) if k not in axes))


def permute_dims(x: Any, /, axes: Sequence[int]) -> Array:
    """A view with the axes in another order."""
    array = as_array(x)
    order, strides = list(permutation(array.ndim, to_shape(axes))), array._strides
    return array._viewed(
        lambda value: operands.transpose(value, order),
        lambda _, new: operands.transpose(new, np.argsort(order).tolist()),
        tuple(strides[k] for k in order),
    )


def matrix_transpose(x: Any, /) -> Array:
    """A view with the last two axes swapped."""
    x = as_array(x)
    if x.ndim < 2:
        raise InvalidShapeError(f"x has shape {x.shape}; expected at least two axes", "x")
    return permute_dims(x, (*range(x.ndim - 2), -1, -2))


def broadcast_to(x: Any, /, shape: int | Sequence[int]) -> Array:
    """A view of x, repeated along new axes and those of size 1. If it repeats, it is read-only."""
    array, sizes = as_array(x), to_shape(shape)
    if math.prod(sizes) == array.size and broadcast_pair(array.shape, sizes) == sizes:
        return _reshaped(array, sizes)
    own = [each if n > 1 else 0 for n, each in zip(array.shape, array._strides, strict=True)]
    strides = (*[0] * (len(sizes) - array.ndim), *own)
    return array._viewed(lambda value: operands.broadcast(value, sizes), None, strides)


def take(x: Any, indices: Any, /, *, axis: int | None = None) -> Array:
    """The elements at `indices` along `axis`. Negative indices count from the end."""
    array = as_array(x)
    if axis is None and array.ndim > 1:
        raise InvalidArgumentError(f"x has rank {array.ndim}, so give an axis", "axis")
    axis = to_axis(axis or 0, array.ndim)
    return along(array, axis, indexing.to_indices(indices))


def take_along_axis(x: Any, indices: Any, /, *, axis: int = -1) -> Array:
    """For each line along `axis`, the elements at that line's `indices`. Other axes broadcast."""
    array, chosen = as_array(x), Array(indexing.to_indices(indices))
    if chosen.ndim != array.ndim:
        raise InvalidShapeError(f"x has rank {array.ndim}, and indices {chosen.ndim}", "indices")
    axis = to_axis(axis, array.ndim)
    lines = [
        operands.reshape(count_up(size), (size, *[1] * (array.ndim - k - 1)))
        for k, size in enumerate(array.shape)
    ]
    return array[(*lines[:axis], chosen, *lines[axis + 1 :])]


def moveaxis(x: Any, source: int | Sequence[int], destination: int | Sequence[int], /) -> Array:
    """A view with some axes in new places, and the others in their order."""
    array = as_array(x)
    moved, places = to_axes(source, array.ndim), to_axes(destination, array.ndim)
    if len(moved) != len(places):
        raise InvalidArgumentError(f"{len(moved)} axes cannot go to {len(places)} places")
    chosen = dict(zip(places, moved, strict=True))
    others = (k for k in range(array.ndim) if k not in moved)
    return permute_dims(
        array, [chosen[k] if k in chosen else next(others) for k in range(array.ndim)]
    )


def flip(x: Any, /, *, axis: int | Sequence[int] | None = None) -> Array:
    """A view with `axis`, or all axes, reversed."""
    array = as_array(x)
    axes = to_axes(axis, array.ndim)
    return array[tuple(slice(None, None, -1 if k in axes else 1) for k in range(array.ndim))]


def broadcast_shapes(*shapes: int | Sequence[int]) -> tuple[int, ...]:
    """The shape that arrays of these shapes broadcast to."""
    given = [to_shape(each) for each in shapes]
    if any(size < 0 for each in given for size in each):
        raise InvalidShapeError(f"the shapes {shapes} have a negative size", "shapes")
    return functools.reduce(broadcast_pair, given, ())


def broadcast_arrays(*arrays: Any) -> tuple[Array, ...]:
    """Each as `broadcast_to` gives it, in the shape that they all broadcast to."""
    given = [as_array(each) for each in arrays]
    shape = broadcast_shapes(*(each.shape for each in given))
    return tuple(broadcast_to(each, shape) for each in given)


def diag(x: Any, /, k: int = 0, padding_value: complex = 0, *, offset: int = 0) -> Array:
    """A matrix with the vector x on diagonal k, or a read-only view of that diagonal of x.

    `offset` is the op's own name for k. `padding_value` fills the rest of the matrix.
    """
    if k and offset:
        raise InvalidArgumentError("k and offset are the same argument; give one", "offset")
    k = k or offset
    if (array := as_array(x)).ndim == 2:
        strides = (sum(array._strides),)
        return array._viewed(lambda value: record("diag", value, offset=k), None, strides)
    return Array(record("diag", array._value, offset=k, padding_value=padding_value))
