"""Random numbers. Each is one formula of a key and a counter, which is the element's position."""

import math
from typing import Any

from ...attributes import DTYPE, INTEGER_LIST, Attribute
from ...dtypes import FLOAT64, FLOATS, INTEGERS, UINT64, DType
from ...errors import InvalidDTypeError, InvalidShapeError, brief
from ...graph import Node, apply
from ...record import Input, Op
from ...shapes import broadcast_shapes, check_dtype
from ...tensors import TensorSpec
from .families import elementwise, private_map

_GROUP = "random numbers"
_KEY = Input(
    "key", "Any uint64. The same key gives the same numbers.", list_dtype=lambda **_: UINT64
)
_SHAPE = Attribute("shape", INTEGER_LIST, (), "The result's shape.")
_DTYPE = Attribute("dtype", DTYPE, None, "The result's float dtype; float64 by default.")


def _infer_threefry(key: TensorSpec, counter: TensorSpec) -> TensorSpec:
    check_dtype("threefry", key.dtype, [UINT64], "key")
    check_dtype("threefry", counter.dtype, INTEGERS, "counter")
    return TensorSpec(UINT64, broadcast_shapes(key.shape, counter.shape))


elementwise(
    name="threefry",
    group=_GROUP,
    summary="64 random bits for each counter. They can also serve as new keys.",
    formula="out = Threefry-2x32-20(key, counter)",
    dtypes=(UINT64,),
    example={"key": 42, "counter": [0, 1]},
    inputs=(_KEY, Input("counter", "It broadcasts against the key.", list_dtype=_KEY.list_dtype)),
    infer=_infer_threefry,
)

private_map("_random_uniform", "key", "counter")
private_map("_random_normal", "key", "counter")
private_map("_random_integer", "key", "counter", "last")


def _draw(key: TensorSpec, shape: tuple[int, ...], dtype: DType) -> TensorSpec:
    check_dtype("a random draw", key.dtype, [UINT64], "key")
    if key.shape:
        detail = f"key has shape {brief(key.shape)}; give one key, or map over them with vmap"
        raise InvalidShapeError(detail, "key")
    if min(shape, default=0) < 0:
        raise InvalidShapeError(f"shape is {brief(shape)}; expected sizes of 0 or more", "shape")
    return TensorSpec(dtype, shape)


def _infer_floats(key: TensorSpec, shape: tuple[int, ...], dtype: DType | None) -> TensorSpec:
    if (dtype := FLOAT64 if dtype is None else dtype) not in FLOATS:
        names = ", ".join(each.name for each in FLOATS)
        raise InvalidDTypeError(f"dtype is {dtype}; use one of {names}", "dtype")
    return _draw(key, shape, dtype)


def _infer_integers(key: TensorSpec, last: TensorSpec, shape: tuple[int, ...]) -> TensorSpec:
    check_dtype("random_integer", last.dtype, [UINT64], "last")
    spec, pairs = _draw(key, shape, UINT64), zip(last.shape[::-1], shape[::-1], strict=False)
    if len(last.shape) > len(shape) or any(own not in (-1, 1, size) for own, size in pairs):
        detail = f"last has shape {brief(last.shape)}, which does not broadcast to {brief(shape)}"
        raise InvalidShapeError(detail, "last")
    return spec


def _drawn(name: str, key: Node, shape: tuple[int, ...], **fields: Any) -> Node:
    """The counters number the elements in row-major order."""
    return apply(name, key, apply("_iota", size=math.prod(shape)).reshape(shape), **fields)


def _uniform(key: Node, shape: tuple[int, ...], dtype: DType | None) -> Node:
    dtype = FLOAT64 if dtype is None else dtype
    return _drawn("_random_uniform", key, shape, dtype=dtype, of=dtype)


def _normal(key: Node, shape: tuple[int, ...], dtype: DType | None) -> Node:
    return _drawn("_random_normal", key, shape, dtype=FLOAT64 if dtype is None else dtype)


Op(
    name="random_uniform",
    group=_GROUP,
    summary="Random floats from 0 up to 1, which is left out.",
    formula="out[i] = ⌊threefry(key, i) / 2¹²⌋ / 2⁵²",
    dtypes=(UINT64,),
    example={"key": 42, "shape": [2]},
    inputs=(_KEY,),
    attributes=(_SHAPE, _DTYPE),
    infer=_infer_floats,
    expand=_uniform,
)

Op(
    name="random_normal",
    group=_GROUP,
    summary="Random floats from the standard normal distribution.",
    formula="out = ndtri(random_uniform(key) + 2⁻⁵³)",
    dtypes=(UINT64,),
    example={"key": 42, "shape": [2]},
    inputs=(_KEY,),
    attributes=(_SHAPE, _DTYPE),
    infer=_infer_floats,
    expand=_normal,
)

Op(
    name="random_integer",
    group=_GROUP,
    summary="Random integers from 0 to last, which are all equally likely.",
    formula="0 ≤ out ≤ last",
    dtypes=(UINT64,),
    example={"key": 42, "last": 5, "shape": [4]},
    inputs=(_KEY, Input("last", "It broadcasts to the shape.", list_dtype=_KEY.list_dtype)),
    attributes=(_SHAPE,),
    infer=_infer_integers,
    expand=lambda key, last, shape: _drawn("_random_integer", key, shape, last=last, dtype=UINT64),
)
