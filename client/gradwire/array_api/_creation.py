"""Functions that make arrays. All but `asarray` send no data: the server makes the elements."""

import math
import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from .._array.array import Array
from .._array.devices import checked
from .._array.evaluation import read
from .._array.operands import (
    broadcast,
    cast,
    count_up,
    from_host,
    has_arrays,
    number,
    on_device,
    to_dtype,
    to_value,
)
from .._array.programs import is_small
from .._array.tracing import is_tracing
from .._array.values import Value
from .._core import FLOAT64, INT64, INTEGERS, InvalidArgumentError, InvalidShapeError
from ._elementwise import floor, where
from ._joining import stack
from ._manipulation import broadcast_to, reshape, to_shape
from ._scaling import widened

__all__ = [
    "arange",
    "asarray",
    "astype",
    "empty",
    "empty_like",
    "eye",
    "from_dlpack",
    "full",
    "full_like",
    "linspace",
    "meshgrid",
    "ones",
    "ones_like",
    "tril",
    "triu",
    "zeros",
    "zeros_like",
]


def _on(device: Any, value: Value) -> Array:
    return Array(on_device(value, checked(device)))


def asarray(
    obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None
) -> Array:
    """An Array of a NumPy array, a number, nested lists or another Array.

    With a `device`, data of over 4 KiB is sent to that client's server now, and stays there. With
    none, the array joins whatever it is combined with.

    Example:
        data = xp.asarray(np.ones((1000, 3)), device=remote)
    """
    dtype, checked_device = None if dtype is None else to_dtype(dtype), checked(device)
    sends = checked_device is not None and not device._is_async and not is_tracing()
    if isinstance(obj, Array):
        value = to_value(obj)
        converted = cast(value, value.spec.dtype if dtype is None else dtype)
        if device is not None and value.device is not None and value.device.url != device.url:
            return asarray(read(converted), device=device, copy=copy)
        if copy is False and converted.spec.dtype != value.spec.dtype:
            raise InvalidArgumentError("copy is False, but the dtype must change", "copy")
        same = converted is value and device in (None, value.device)
        return obj if same and not copy else _on(device, converted)
    if isinstance(obj, list | tuple) and has_arrays(obj):
        return stack([asarray(each, dtype=dtype, device=device) for each in obj])
    if copy is False:
        raise InvalidArgumentError("copy is False, but the data must be copied to a server", "copy")
    value = from_host(obj, dtype, copy=not sends)
    value.weak = False
    if sends and is_small(value):  # it travels with each call that needs it
        value.data, sends = np.array(value.data), False
    return device.put(value.host_array()) if sends else _on(device, value)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """An Array of another library's array in this process's memory."""
    return asarray(x if isinstance(x, Array) else np.from_dlpack(x), device=device, copy=copy)


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    """The values in another dtype. Floats truncate and saturate into integers."""
    return asarray(asarray(x), dtype=to_dtype(dtype), device=device, copy=copy or None)


def full(
    shape: int | Sequence[int], fill_value: Any, *, dtype: Any = None, device: Any = None
) -> Array:
    """An array of one number, whose kind gives the default dtype."""
    if dtype is not None and isinstance(fill_value, int | float | complex):
        value = number(fill_value, to_dtype(dtype))
    else:
        value = to_value(fill_value)
        value = cast(value, value.spec.dtype if dtype is None else to_dtype(dtype))
    return _on(device, broadcast(value, to_shape(shape)))


def zeros(shape: int | Sequence[int], *, dtype: Any = None, device: Any = None) -> Array:
    """An array of zeros, in float64 by default."""
    return full(shape, 0.0, dtype=dtype, device=device)


def ones(shape: int | Sequence[int], *, dtype: Any = None, device: Any = None) -> Array:
    """An array of ones, in float64 by default."""
    return full(shape, 1.0, dtype=dtype, device=device)


def empty(shape: int | Sequence[int], *, dtype: Any = None, device: Any = None) -> Array:
    """An array to assign to. It starts as zeros."""
    return zeros(shape, dtype=dtype, device=device)


def full_like(x: Any, /, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Array:
    """`full`, with x's shape, and by default its dtype and device."""
    like = to_value(x) if isinstance(x, Array) else from_host(x, copy=False)
    dtype = like.spec.dtype if dtype is None else dtype
    return full(like.spec.shape, fill_value, dtype=dtype, device=device or like.device)


def zeros_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Array:
    """`full_like`, of zeros."""
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Array:
    """`full_like`, of ones."""
    return full_like(x, 1, dtype=dtype, device=device)


def empty_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Array:
    """`empty`, with x's shape, and by default its dtype and device."""
    return zeros_like(x, dtype=dtype, device=device)


def _scale_of(start: Any, stop: Any) -> Any:
    """A power of two for both ends, so that their distance is finite and no step is subnormal."""
    size = abs(start / 8) + abs(stop / 8)
    return 2.0 ** (200 * (size < 2.0**-900) - 3 * (size > 2.0**1019))


def _whole_numbers(numbers: range, dtype: Any) -> Array:
    count = max(-((numbers.start - numbers.stop) // numbers.step), 0)
    places = Array(count_up(count))
    if not count or (numbers.start, numbers.step) == (0, 1):
        return places
    first, last = numbers[0], numbers[-1]
    wanted = INT64 if dtype is None else to_dtype(dtype)
    if wanted not in INTEGERS and max(abs(first), abs(last)) >= 2**63:
        return places * float(numbers.step) + float(first)
    working = wanted if wanted == "uint64" else INT64
    for end in (first, last):
        number(end, working)  # which refuses one that does not fit
    return Array(cast(count_up(count, first, numbers.step), working))


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: Any = None,
    device: Any = None,
) -> Array:
    """Evenly spaced numbers from `start`, which end before `stop`. Integers give int64."""
    ends = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = (np.asarray(each).item() for each in ends)
    if not step:
        raise InvalidArgumentError("step is 0", "step")
    if all(isinstance(each, int) for each in (start, stop, step)):
        result = _whole_numbers(range(start, stop, step), dtype)
    else:
        scale = min(_scale_of(start, stop), 1)
        start, stop, step = start * scale, stop * scale, step * scale
        places = Array(cast(count_up(max(math.ceil((stop - start) / step), 0)), FLOAT64))
        result = places if (start, step) == (0, 1) else places * step + start
        result = result if scale == 1 else result / scale
    return asarray(result, dtype=dtype, device=device)


def linspace(
    start: Any,
    stop: Any,
    /,
    num: int,
    *,
    dtype: Any = None,
    device: Any = None,
    endpoint: bool = True,
) -> Array:
    """`num` evenly spaced numbers from `start` to `stop`.

    The ends may be arrays that broadcast together. The numbers then lie along a new first axis.
    """
    if (num := operator.index(num)) < 0:
        raise InvalidArgumentError(f"num is {num}; expected 0 or more", "num")
    # An end may be a NumPy scalar of a narrow dtype, or a traced array.
    start, stop = (
        widened(end) if isinstance(end, Array) or np.ndim(end) else np.asarray(end).item() * 1.0
        for end in (start, stop)
    )
    places = arange(float(num)).reshape(num, *[1] * max(np.ndim(start), np.ndim(stop)))
    gaps, scale = num - bool(endpoint), _scale_of(start, stop)
    result = places * ((stop * scale - start * scale) / max(gaps, 1)) + start * scale
    result = result if type(scale) is float and scale == 1 else result / scale
    result = where(places == gaps, stop, result) if endpoint and gaps else result
    if dtype is not None and to_dtype(dtype) in INTEGERS:
        result = floor(result)
    return asarray(result, dtype=dtype, device=device)


def _above_diagonal(rows: int, columns: int) -> Array:
    """For each place in a matrix, the number of the diagonal that it is on."""
    if min(operator.index(rows), operator.index(columns)) < 0:
        raise InvalidShapeError(f"a matrix cannot have shape {rows, columns}")
    return arange(columns) - arange(rows)[:, None]


def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: Any = None, device: Any = None
) -> Array:
    """A matrix with ones on its diagonal k."""
    on_diagonal = _above_diagonal(n_rows, n_rows if n_cols is None else n_cols) == k
    return asarray(on_diagonal, dtype=FLOAT64 if dtype is None else dtype, device=device)


def _diagonals(x: Array) -> Array:
    if x.ndim < 2:
        raise InvalidShapeError(f"x has shape {x.shape}; expected at least two axes", "x")
    return _above_diagonal(*x.shape[-2:])


def tril(x: Any, /, *, k: int = 0) -> Array:
    """x with zeros above its diagonal k."""
    return where(_diagonals(x := asarray(x)) <= k, x, False)


def triu(x: Any, /, *, k: int = 0) -> Array:
    """x with zeros below its diagonal k."""
    return where(_diagonals(x := asarray(x)) >= k, x, False)


def meshgrid(*arrays: Any, indexing: Literal["xy", "ij"] = "xy") -> tuple[Array, ...]:
    """Each vector, repeated along the axes of the others. "xy" swaps the first two axes."""
    if indexing not in ("xy", "ij"):
        raise InvalidArgumentError(f"indexing is {indexing!r}; expected 'xy' or 'ij'", "indexing")
    vectors, axes = [asarray(each) for each in arrays], list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = [vectors[k].size for k in axes]
    return tuple(
        broadcast_to(
            reshape(each, [n if k == axis else 1 for k, n in enumerate(shape)]), shape
        ).copy()
        for each, axis in zip(vectors, axes, strict=True)
    )
