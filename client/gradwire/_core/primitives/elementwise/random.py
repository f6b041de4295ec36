"""Random numbers. Each is one formula of a key and a counter, which is the element's position."""

import math
from functools import partial

from ...attributes import DTYPE, INTEGER_LIST, Attribute
from ...dtypes import FLOAT64, FLOATS, INTEGERS, UINT64, DType
from ...errors import InvalidDTypeError, InvalidShapeError, brief
from ...graph import Node, apply
from ...record import Input, public_op
from ...shapes import broadcast_shapes, check_dtype
from ...tensors import TensorSpec
from .families import elementwise, private_map

_GROUP = "random numbers"
_KEY = Input(
    "key", "Any uint64. The same key gives the same numbers.", list_dtype=lambda **_: UINT64
)
_SHAPE = Attribute("shape", INTEGER_LIST, (), "The result's shape.")
_DTYPE = Attribute("dtype", DTYPE, None, "The result's float dtype; float64 by default.")
_random_op = partial(public_op, group=_GROUP)


def _infer_threefry(key: TensorSpec, counter: TensorSpec) -> TensorSpec:
    check_dtype("threefry", key.dtype, [UINT64], "key")
    check_dtype("threefry", counter.dtype, INTEGERS, "counter")
    return TensorSpec(UINT64, broadcast_shapes(key.shape, counter.shape))


elementwise(
    "threefry",
    "64 random bits for each counter. They can also serve as new keys.",
    "Threefry-2x32-20(key, counter)",
    group=_GROUP,
    dtypes=(UINT64,),
    example={"key": 42, "counter": [0, 1]},
    inputs=(_KEY, Input("counter", "It broadcasts against the key.", list_dtype=_KEY.list_dtype)),
    infer=_infer_threefry,
)

private_map("_random_uniform", "key", "counter")
private_map("_random_normal", "key", "counter")
private_map("_random_integer", "key", "counter", "last")


def _counters(key: Node, shape: tuple[int, ...]) -> Node:
    """They number the elements of a draw in row-major order."""
    check_dtype("a random draw", key.dtype, [UINT64], "key")
    if key.shape:
        detail = f"key has shape {brief(key.shape)}; give one key, or map over them with vmap"
        raise InvalidShapeError(detail, "key")
    if min(shape, default=0) < 0:
        raise InvalidShapeError(f"shape is {brief(shape)}; expected sizes of 0 or more", "shape")
    return apply("_iota", size=math.prod(shape)).reshape(shape)


def _float_dtype(dtype: DType | None) -> DType:
    if dtype is not None and dtype not in FLOATS:
        names = ", ".join(each.name for each in FLOATS)
        raise InvalidDTypeError(f"dtype is {dtype}; use one of {names}", "dtype")
    return FLOAT64 if dtype is None else dtype


_OF_FLOATS = (UINT64,), {"key": 42, "shape": [2]}, _KEY, _SHAPE, _DTYPE


@_random_op(
    "Random floats from 0 up to 1, which is left out.",
    "out[i] = ⌊threefry(key, i) / 2¹²⌋ / 2⁵²",
    *_OF_FLOATS,
)
def _random_uniform(key: Node, shape: tuple[int, ...], dtype: DType | None) -> Node:
    dtype = _float_dtype(dtype)
    return apply("_random_uniform", key, _counters(key, shape), dtype=dtype, of=dtype)


@_random_op(
    "Random floats from the standard normal distribution.",
    "out = ndtri(random_uniform(key) + 2⁻⁵³)",
    *_OF_FLOATS,
)
def _random_normal(key: Node, shape: tuple[int, ...], dtype: DType | None) -> Node:
    return apply("_random_normal", key, _counters(key, shape), dtype=_float_dtype(dtype))


@_random_op(
    "Random integers from 0 to last, which are all equally likely.",
    "0 ≤ out ≤ last",
    (UINT64,),
    {"key": 42, "last": 5, "shape": [4]},
    _KEY,
    Input("last", "It broadcasts to the shape.", list_dtype=_KEY.list_dtype),
    _SHAPE,
)
def _random_integer(key: Node, last: Node, shape: tuple[int, ...]) -> Node:
    check_dtype("random_integer", last.dtype, [UINT64], "last")
    counters, pairs = _counters(key, shape), zip(last.shape[::-1], shape[::-1], strict=False)
    if len(last.shape) > len(shape) or any(own not in (-1, 1, size) for own, size in pairs):
        detail = f"last has shape {brief(last.shape)}, which does not broadcast to {brief(shape)}"
        raise InvalidShapeError(detail, "last")
    last = last.reshape(()) if -1 in last.shape else last  # then nothing is computed
    return apply("_random_integer", key, counters, last, dtype=UINT64)
