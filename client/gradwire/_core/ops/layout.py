"""Ops that move or convert elements without arithmetic, and that number them."""

from collections.abc import Sequence

from ..attributes import DTYPE, INTEGER, INTEGER_LIST, REQUIRED, Attribute
from ..dtypes import ANY_DTYPE, BOOL, INT64, DType
from ..errors import InvalidArgumentError, InvalidShapeError, brief
from ..graph import Node, apply, scalar
from ..primitives.elementwise.logic import promoted
from ..primitives.joins import concatenate, rolled
from ..primitives.layout import permuted
from ..record import Kind, Primitive, X, Y, array_step, public_op
from ..shapes import broadcast_shapes, product, resolve_axis
from ..tensors import TensorSpec
from .scans import check_cast

_MATRIX = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]


@public_op(
    "The same elements in another shape.",
    "out.ravel() = x.ravel()",
    ANY_DTYPE,
    {"x": _MATRIX, "shape": [3, -1]},
    Attribute("shape", INTEGER_LIST, REQUIRED, "The sizes; -1 is the rest, and 0 keeps x's own."),
)
def _reshape(x: Node, shape: tuple[int, ...]) -> Node:
    size = product(x.shape)
    if min(shape, default=0) < -1 or shape.count(-1) > 1:
        detail = f"shape is {brief(shape)}; expected sizes and at most one -1"
        raise InvalidArgumentError(detail, "shape")
    # As in Paddle, a 0 keeps that axis's size; for an empty x it is a size.
    sizes = [x.shape[k] if n == 0 and size and k < len(x.shape) else n for k, n in enumerate(shape)]
    if -1 in shape and 0 in sizes:
        detail = f"shape is {brief(shape)}, and beside a size of 0 its -1 could be any size"
        raise InvalidShapeError(detail, "shape")
    if size != -1 and -1 in sizes:
        sizes[sizes.index(-1)] = size // product(n for n in sizes if n != -1)
    if size != -1 and product(sizes) != size:
        detail = f"x of shape {brief(x.shape)} cannot take shape {brief(shape)}"
        raise InvalidShapeError(detail, "shape")
    return x.described(TensorSpec(x.dtype, tuple(sizes)))


@public_op(
    "The same elements with a new axis of size 1.",
    "out.ravel() = x.ravel()",
    ANY_DTYPE,
    {"x": _MATRIX, "axis": 1},
    Attribute("axis", INTEGER, REQUIRED, "The new axis's place in the result."),
)
def _unsqueeze(x: Node, axis: int) -> Node:
    at = resolve_axis(axis, len(x.shape) + 1, "axis")
    shape = (*x.shape[:at], 1, *x.shape[at:])
    return x.described(TensorSpec(x.dtype, shape, x.spec.lod if at else ()))


def permutation(rank: int, perm: Sequence[int] | None) -> Sequence[int]:
    if perm is None:
        return range(rank)[::-1]
    order = [resolve_axis(axis, rank, "perm") for axis in perm]
    if sorted(order) != list(range(rank)):
        detail = f"perm is {brief(perm)}; expected each of {rank} axes once"
        raise InvalidArgumentError(detail, "perm")
    return order


@public_op(
    "The axes in another order.",
    "out.shape[k] = x.shape[perm[k]]",
    ANY_DTYPE,
    {"x": _MATRIX, "perm": [1, 0]},
    Attribute("perm", INTEGER_LIST, None, "The order; reversed by default."),
)
def _transpose(x: Node, perm: Sequence[int] | None) -> Node:
    out = permuted(x, permutation(len(x.shape), perm))
    return out.described(TensorSpec(out.dtype, out.shape))  # no order keeps a LoD


@public_op(
    "x, repeated along new axes and those of size 1.",
    "out[…, i] = x[i]",
    ANY_DTYPE,
    {"x": [1.0, 2.0], "shape": [2, 2]},
    Attribute("shape", INTEGER_LIST, REQUIRED, "The result's shape."),
    group="shapes",
)
def _broadcast_to(x: Node, shape: tuple[int, ...]) -> Node:
    if min(shape, default=0) < 0 or broadcast_shapes(x.shape, shape) != shape:
        detail = f"x of shape {brief(x.shape)} does not broadcast to {brief(shape)}"
        raise InvalidShapeError(detail, "shape")
    return x.broadcast(shape, x.dtype)


@public_op(
    "The values in another dtype. Floats truncate and saturate into integers.",
    "out = x",
    ANY_DTYPE,
    {"x": [0.1, 2.5], "dtype": "float32"},
    Attribute("dtype", DTYPE, REQUIRED, "The result's dtype."),
)
def _cast(x: Node, dtype: DType) -> Node:
    if dtype != BOOL:
        check_cast(x.dtype, dtype)
    return x.astype(dtype).described(TensorSpec(dtype, x.shape, x.spec.lod))


Primitive(
    name="stop_gradient",
    kind=Kind.IDENTITY,
    summary="x itself, with a gradient of zero.",
    formula="out = x",
    dtypes=ANY_DTYPE,
    example={"x": [1.0, 2.0]},
    infer=lambda x: x,
)


@public_op(
    "Two tensors, one after the other along an axis.",
    "out = [x, y]",
    ANY_DTYPE,
    {"x": [1.0, 2.0], "y": [3.0]},
    X,
    Y,
    Attribute("axis", INTEGER, 0, "The axis to join along."),
    group="shapes",
)
def _concat(x: Node, y: Node, axis: int) -> Node:
    axis = resolve_axis(axis, len(x.shape), "axis")
    sizes = enumerate(zip(x.shape, y.shape, strict=False))
    differ = any(k != axis and a != b and -1 not in (a, b) for k, (a, b) in sizes)
    if differ or not x.shape or len(x.shape) != len(y.shape):
        shapes = f"shapes {brief(x.shape)} and {brief(y.shape)}"
        raise InvalidShapeError(f"{shapes} cannot be joined along axis {axis}", "y")
    return concatenate(promoted(x, y), axis)


@array_step(
    Attribute("size", INTEGER, REQUIRED, "How many numbers there are."),
    Attribute("start", INTEGER, 0, "The first."),
    Attribute("step", INTEGER, 1, "From each to the next. The sums wrap."),
)
def _arange(size: int, start: int, step: int) -> Node:
    if size < 0:
        raise InvalidShapeError(f"the result cannot have size {size}", "size")
    numbers = apply("_iota", size=size)
    numbers = numbers if step == 1 else numbers * scalar(step, INT64)
    return numbers + scalar(start, INT64) if start else numbers


@array_step(X, Attribute("shifts", INTEGER_LIST, REQUIRED, "How far each axis moves on."))
def _roll(x: Node, shifts: tuple[int, ...]) -> Node:
    if len(shifts) != len(x.shape):
        raise InvalidArgumentError(f"shifts is {brief(shifts)}; expected one for each axis")
    return rolled(x, shifts)
