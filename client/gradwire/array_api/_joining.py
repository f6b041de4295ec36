"""Functions that join, split and repeat arrays."""

from collections.abc import Sequence
from typing import Any

from .._array import operands
from .._array.array import Array
from .._array.evaluation import read
from .._array.operands import cast, count_up, to_value
from .._array.values import record
from .._core import BOOL, FLOAT64, INT64, INTEGERS, InvalidArgumentError, InvalidShapeError
from .._core.shapes import check_dtype
from ._dtypes import result_type
from ._elementwise import by_parts
from ._manipulation import along, as_array, broadcast_to, expand_dims, to_axes, to_axis, to_shape
from ._scaling import DOUBLES, converted, widened, with_headroom

__all__ = ["concat", "diff", "repeat", "roll", "stack", "tile", "unstack"]


def concat(arrays: Sequence[Any], /, *, axis: int | None = 0) -> Array:
    """The arrays one after another along `axis`. With None, they are flattened first."""
    parts = [as_array(each).ravel() if axis is None else as_array(each) for each in arrays]
    if not parts:
        raise InvalidArgumentError("there are no arrays to join", "arrays")
    dtype, axis = result_type(*(each.dtype for each in parts)), to_axis(axis or 0, parts[0].ndim)
    return Array(operands.concatenate([cast(each._value, dtype) for each in parts], axis))


def stack(arrays: Sequence[Any], /, *, axis: int = 0) -> Array:
    """Arrays of one shape, along a new axis."""
    return concat([expand_dims(each, axis) for each in arrays], axis=axis)


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Array, ...]:
    """A view for each position on `axis`."""
    array = as_array(x)
    axis = to_axis(axis, array.ndim)
    return tuple(along(array, axis, k) for k in range(array.shape[axis]))


def roll(
    x: Any, /, shift: int | Sequence[int], *, axis: int | Sequence[int] | None = None
) -> Array:
    """The elements moved on by `shift`, with the last coming round to the front."""
    array = as_array(x).copy()
    if axis is None:
        return roll(array.ravel(), sum(to_shape(shift)), axis=0).reshape(array.shape)
    shifts, axes = to_shape(shift), to_axes(axis, array.ndim, repeats=True)
    if len(shifts) not in (1, len(axes)):
        raise InvalidArgumentError(f"shift has {len(shifts)} items for {len(axes)} axes", "shift")
    totals = [0] * array.ndim
    for k, by in zip(axes, shifts * len(axes), strict=False):
        totals[k] = (totals[k] + by) % max(array.shape[k], 1)
    return Array(record("xp.roll", array._value, shifts=totals))


def _repeated(x: Array, axis: int, count: int, each: bool) -> Array:
    """`count` copies of each element along `axis`, or else of the whole line."""
    if count < 0:
        raise InvalidArgumentError(f"an array cannot be repeated {count} times")
    if count == 1:
        return x.copy()
    at, shape = axis + each, x.shape
    copies = broadcast_to(expand_dims(x, at), (*shape[:at], count, *shape[at:]))
    return copies.reshape(*shape[:axis], shape[axis] * count, *shape[axis + 1 :]).copy()


def tile(x: Any, repetitions: int | Sequence[int], /) -> Array:
    """The whole array, repeated along its last axes."""
    array, counts = as_array(x).copy(), to_shape(repetitions)
    array = array.reshape((1,) * (len(counts) - array.ndim) + array.shape)
    for axis, count in enumerate(counts, array.ndim - len(counts)):
        array = _repeated(array, axis, count, False)
    return array


def repeat(x: Any, repeats: Any, /, *, axis: int | None = None) -> Array:
    """Each element, repeated. An array of `repeats` is summed at once, to find the shape."""
    array = as_array(x).ravel() if axis is None else as_array(x)
    axis = to_axis(axis or 0, array.ndim)
    if isinstance(repeats, int):
        return _repeated(array, axis, repeats, True)
    counts = to_value(repeats)
    check_dtype("repeat", counts.spec.dtype, INTEGERS, "repeats")
    if counts.spec.shape not in ((), (1,), (size := array.shape[axis],)):
        raise InvalidShapeError(f"repeats has shape {counts.spec.shape}; expected {(size,)}")
    counts = operands.on_device(counts, counts.device or array._value.device)
    counts = operands.broadcast(cast(counts, INT64), (array.shape[axis],))
    least = -Array(record("max", record("negative", counts))) if array.shape[axis] else 0
    summed = record("sum", cast(counts, FLOAT64))  # which cannot wrap
    total, least = map(int, read(stack([summed, least])._value))
    if least < 0:
        raise InvalidArgumentError(f"an element cannot be repeated {least} times", "repeats")
    sources = record("searchsorted", record("cumsum", counts), y=count_up(total), side="right")
    return along(array, axis, Array(sources))


def diff(
    x: Any, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None
) -> Array:
    """The nth differences of neighbours along `axis`, after joining on the ends that are given."""
    array = as_array(x)
    axis = to_axis(axis, array.ndim)
    if n == 0 and prepend is None and append is None:
        return array
    if n < 0:
        raise InvalidArgumentError(f"n is {n}; expected 0 or more", "n")
    edge = tuple(1 if k == axis else size for k, size in enumerate(array.shape))
    parts = [as_array(each) for each in (prepend, array, append) if each is not None]
    array = concat([each if each.ndim else broadcast_to(each, edge) for each in parts], axis=axis)
    n = min(n, array.shape[axis])

    def differences(y: Array) -> Array:
        for _ in range(n):
            later, earlier = along(y, axis, slice(1, None)), along(y, axis, slice(-1))
            y = later != earlier if y.dtype == BOOL else later - earlier
        return y

    if n < 2 or array.dtype in (BOOL, *INTEGERS):
        return differences(array)
    if array.dtype in DOUBLES:
        return by_parts(lambda part: with_headroom(differences, part, n), array)
    return converted(differences(widened(array)), array.dtype)
