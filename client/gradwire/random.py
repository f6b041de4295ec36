"""Random numbers that the server draws, with the functions and arguments of `jax.random`.

A draw depends only on its key and its shape, so the same key gives the same numbers on any device.
Use each key once: `split` and `fold_in` make new ones. A key is an ordinary 0-d array of uint64.

Example:
    first, second = gradwire.random.split(gradwire.random.key(0))
    x = gradwire.random.normal(first, (1000, 3))
    kept = gradwire.random.bernoulli(second, 0.9, x.shape)
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from . import array_api as xp
from ._array.array import Array
from ._array.operands import to_dtype, to_value
from ._array.values import record_all
from ._core import COMPLEX, FLOAT64, FLOATS, INT64, INTEGERS, DType
from ._core.errors import InvalidArgumentError, InvalidDTypeError, InvalidShapeError, brief
from .array_api._manipulation import to_axis, to_shape

__all__ = [
    "bernoulli",
    "categorical",
    "fold_in",
    "key",
    "normal",
    "permutation",
    "randint",
    "split",
    "uniform",
]

_Shape: TypeAlias = int | Sequence[int]


def _key(key: Any) -> Array:
    if getattr(key, "dtype", None) != xp.uint64:
        kind = f"an array of {key.dtype}" if hasattr(key, "dtype") else brief(key)
        raise InvalidDTypeError(f"key is {kind}; make one with gradwire.random.key(seed)", "key")
    if key.shape:
        detail = f"key has shape {key.shape}; pick one of these keys, or map over them with vmap"
        raise InvalidShapeError(detail, "key")
    return xp.asarray(key)


def _record(op: str, inputs: dict[str, Any], **attributes: Any) -> Array:
    (result,) = record_all(op, {name: to_value(x) for name, x in inputs.items()}, attributes)
    return Array(result)


def _sizes(shape: _Shape) -> tuple[int, ...]:
    if min(sizes := to_shape(shape), default=0) < 0:
        raise InvalidShapeError(f"shape is {sizes}; expected sizes of 0 or more", "shape")
    return sizes


def _dtype(dtype: Any, default: DType, accepted: Sequence[DType]) -> DType:
    found = default if dtype is None else to_dtype(dtype)
    if found not in accepted:
        names = ", ".join(each.name for each in accepted)
        raise InvalidDTypeError(f"dtype is {found}; use one of {names}", "dtype")
    return found


def _check_fits(name: str, own: tuple[int, ...], shape: tuple[int, ...]) -> None:
    pairs = zip(own[::-1], shape[::-1], strict=False)
    if len(own) > len(shape) or any(n not in (1, size) for n, size in pairs):
        detail = f"{name} has shape {own}; give a `shape` that this broadcasts to, not {shape}"
        raise InvalidShapeError(detail, name)


def _reals(name: str, x: Any, shape: tuple[int, ...] | None = None) -> Array:
    array = xp.asarray(x)
    if array.dtype in COMPLEX:
        raise InvalidDTypeError(f"{name} is {array.dtype}; expected real numbers", name)
    if shape is not None:
        _check_fits(name, array.shape, shape)
    return array


def _integers(name: str, x: Any) -> Array:
    if isinstance(x, int) and not -(2**63) <= x < 2**64:
        raise InvalidArgumentError(f"{name} is {brief(x)}; expected one that fits 64 bits", name)
    if (array := xp.asarray(x)).dtype not in INTEGERS:
        raise InvalidDTypeError(f"{name} is {array.dtype}; expected an integer dtype", name)
    return array


def _one_integer(name: str, x: Any) -> Array:
    """As uint64, into which a negative one wraps."""
    if (array := _integers(name, x)).shape:
        detail = f"{name} has shape {array.shape}; give one integer, or map over them with vmap"
        raise InvalidShapeError(detail, name)
    return xp.asarray(np.uint64(x % 2**64)) if isinstance(x, int) else array.astype(xp.uint64)


def _are_numbers(*values: Any) -> bool:
    """Only these can be checked on the caller's line, since an array may not be computed yet."""
    return all(isinstance(each, int | float | np.integer | np.floating) for each in values)


def _check_interval(minval: float, maxval: float, dtype: DType) -> None:
    with np.errstate(over="ignore"):
        low, high = np.array([minval, maxval], float).astype(dtype).astype(float)
    bounds = f"minval is {minval} and maxval {maxval}"
    if not (-math.inf < low <= high < math.inf and minval <= maxval):
        raise InvalidArgumentError(f"{bounds}; expected finite {dtype}s, in order", "maxval")
    if minval < maxval and low == high:
        raise InvalidArgumentError(f"{bounds}, which are one {dtype}; use a wider dtype", "dtype")


def _bits(key: Any, shape: tuple[int, ...]) -> Array:
    counters = xp.arange(math.prod(shape)).reshape(shape)
    return _record("threefry", {"key": _key(key), "counter": counters})


def key(seed: Any) -> Array:
    """The key for an integer, which may be traced.

    Example:
        key = gradwire.random.key(42)
    """
    return _one_integer("seed", seed)


def split(key: Any, num: _Shape = 2) -> Array:
    """An array of `num` new keys, which may also be a shape.

    Example:
        key, subkey = gradwire.random.split(key)
    """
    return _bits(key, _sizes(num))


def fold_in(key: Any, data: Any) -> Array:
    """A new key for each integer `data`, such as the number of a step.

    Example:
        noise = gradwire.random.normal(gradwire.random.fold_in(key, step), x.shape)
    """
    # `split` counts from 0, so with the top bit set these keys are not the same as those.
    counter = _one_integer("data", data) ^ 2**63
    return _record("threefry", {"key": _key(key), "counter": counter})


def uniform(
    key: Any, shape: _Shape = (), dtype: Any = None, minval: Any = 0.0, maxval: Any = 1.0
) -> Array:
    """Floats from `minval` up to `maxval`, which is left out. The gradient reaches both bounds.

    They may be arrays that broadcast to `shape`. Where those leave no room, the result is `minval`.

    Example:
        weights = gradwire.random.uniform(key, (64, 8), xp.float32, -0.1, 0.1)
    """
    shape, dtype = _sizes(shape), _dtype(dtype, FLOAT64, FLOATS)
    low, high = _reals("minval", minval, shape), _reals("maxval", maxval, shape)
    if _are_numbers(minval, maxval):
        _check_interval(minval, maxval, dtype)
        if (minval, maxval) == (0, 1):
            return _record("random_uniform", {"key": _key(key)}, shape=shape, dtype=dtype)
    low, high = low.astype(dtype), high.astype(dtype)
    high = xp.where(high < low, low, high)
    share = uniform(key, shape)
    # Unlike high - low, neither term can overflow.
    x = ((1 - share) * low.astype(FLOAT64) + share * high.astype(FLOAT64)).astype(dtype)
    # Rounding may have reached a bound. Putting that right must not change the gradient.
    inside = xp.maximum(low, xp.minimum(x, xp.nextafter(high, low)))
    return x - xp.stop_gradient(x - inside)


def normal(key: Any, shape: _Shape = (), dtype: Any = None) -> Array:
    """Draws from the standard normal distribution. A complex one has a variance of 1 in all.

    Example:
        x = mean + scale * gradwire.random.normal(key, (1000,))
    """
    shape, dtype = _sizes(shape), _dtype(dtype, FLOAT64, FLOATS + COMPLEX)
    if dtype in COMPLEX:
        real, imaginary = (normal(each, shape) * math.sqrt(0.5) for each in split(key))
        return (real + 1j * imaginary).astype(dtype)
    return _record("random_normal", {"key": _key(key)}, shape=shape, dtype=dtype)


def bernoulli(key: Any, p: Any = 0.5, shape: _Shape | None = None) -> Array:
    """Bools, each true with probability `p`. The shape is that of `p` by default.

    Example:
        dropped = xp.where(gradwire.random.bernoulli(key, 0.1, x.shape), 0, x)
    """
    chances = _reals("p", p, None if shape is None else _sizes(shape))
    if _are_numbers(p) and not 0 <= p <= 1:
        raise InvalidArgumentError(f"p is {p}; expected a probability, from 0 to 1", "p")
    return uniform(key, chances.shape if shape is None else shape) < chances


def _clipped(bound: Array, dtype: DType, less: int = 0) -> Array:
    """bound - less, or the nearest integer that the dtype has. It is given as uint64."""
    own, limits = np.iinfo(bound.dtype), np.iinfo(dtype)
    found = bound.astype(xp.uint64) - less if less else bound.astype(xp.uint64)
    if own.max - less > limits.max:
        found = xp.where(bound > limits.max, limits.max, found)
    if own.min - less < limits.min:
        found = xp.where(bound <= limits.min, limits.min % 2**64, found)
    return found


def randint(key: Any, shape: _Shape, minval: Any, maxval: Any, dtype: Any = None) -> Array:
    """Integers from `minval` up to `maxval`, which is left out. All are equally likely.

    The bounds may be arrays that broadcast to `shape`. Those are clipped to the range of the dtype,
    and where they leave no room, the result is `minval`.

    Example:
        dice = gradwire.random.randint(key, (10,), 1, 7)
    """
    shape, dtype = _sizes(shape), _dtype(dtype, INT64, INTEGERS)
    limits, to_the_end = np.iinfo(dtype), isinstance(maxval, int) and maxval == 2**64
    low, high = (
        _integers("minval", minval),
        _integers("maxval", maxval - 1 if to_the_end else maxval),
    )
    _check_fits("minval", low.shape, shape)
    _check_fits("maxval", high.shape, shape)
    if _are_numbers(minval, maxval):
        if not limits.min <= int(minval) < int(maxval) <= limits.max + 1:
            wanted = f"{limits.min} <= minval < maxval <= {limits.max + 1}"
            detail = f"minval is {minval} and maxval {maxval}; for {dtype}, expected {wanted}"
            raise InvalidArgumentError(detail, "maxval")
        first: Any = np.uint64(int(minval) % 2**64)
        last: Any = np.uint64(int(maxval) - 1 - int(minval))
    else:
        first = _clipped(low, dtype)
        last = xp.where(low < high, _clipped(high, dtype, 0 if to_the_end else 1) - first, 0)
    offsets = _record("random_integer", {"key": _key(key), "last": last}, shape=shape)
    return xp.astype(offsets + first, dtype)


def categorical(
    key: Any, logits: Any, axis: int = -1, shape: _Shape | None = None, replace: bool = True
) -> Array:
    """Positions on `axis`, with the chances softmax(logits). A logit of -inf has no chance.

    The other axes are a batch, which broadcasts to `shape`. Without `replace`, the draws along the
    further, leading axes of `shape` all differ.

    Example:
        labels = gradwire.random.categorical(key, xp.log(chances), shape=(100,))
    """
    scores = _reals("logits", logits).astype(FLOAT64)
    scores = xp.moveaxis(scores, to_axis(axis, scores.ndim), -1)
    batch, count = scores.shape[:-1], scores.shape[-1]
    shape = batch if shape is None else _sizes(shape)
    _check_fits("the batch of logits", batch, shape)
    leading = len(shape) - len(batch)
    draws = 1 if replace else math.prod(shape[:leading])
    if count < draws:
        detail = f"logits has {count} categories on axis {axis}; these draws need {draws}"
        raise InvalidShapeError(detail, "logits")
    # With Gumbel noise added, each score is the largest with just that chance.
    chances = uniform(key, (*(shape if replace else shape[leading:]), count)) + 2.0**-53
    scores = scores - xp.log(-xp.log(chances))
    if replace:
        return xp.argmax(scores, axis=-1)
    return xp.moveaxis(xp.argsort(-scores, axis=-1)[..., :draws], -1, 0).reshape(shape)


def permutation(key: Any, x: Any, axis: int = 0, independent: bool = False) -> Array:
    """`x` shuffled along an axis, or `arange(x)` shuffled if it is an integer.

    With `independent`, each line along that axis has an order of its own.

    Example:
        batches = gradwire.random.permutation(key, len(data)).reshape(-1, 32)
    """
    if not (array := xp.asarray(x)).shape:
        if array.dtype not in INTEGERS:
            raise InvalidDTypeError(f"x is one {array.dtype}; give an integer, or an array", "x")
        to_axis(axis, 1)
        return xp.argsort(_bits(key, _sizes(x)))
    axis = to_axis(axis, array.ndim)
    if independent:
        return xp.take_along_axis(array, xp.argsort(_bits(key, array.shape), axis=axis), axis=axis)
    return xp.take(array, permutation(key, array.shape[axis]), axis=axis)
