"""Ops that move or convert elements without arithmetic."""

from collections.abc import Sequence
from typing import Any

from ..attributes import DTYPE, INTEGER, INTEGER_LIST, REQUIRED, Attribute
from ..dtypes import ANY_DTYPE, BOOL, DType
from ..errors import InvalidArgumentError, InvalidShapeError, brief
from ..graph import Node
from ..primitives.layout import permuted
from ..record import Kind, Op, Primitive
from ..shapes import broadcast_shapes, product, resolve_axis
from ..tensors import TensorSpec
from .scans import check_cast

_MATRIX = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]


def _same_elements(x: Node, **_: Any) -> Node:
    """The op's shape rule says what shape they then take."""
    return x


def _infer_reshape(x: TensorSpec, shape: tuple[int, ...]) -> TensorSpec:
    size = product(x.shape)
    if min(shape, default=0) < -1 or shape.count(-1) > 1:
        raise InvalidArgumentError(
            f"shape is {brief(shape)}; expected sizes and at most one -1", "shape"
        )
    # As in Paddle, a 0 keeps that axis's size; for an empty x it is a size.
    sizes = [x.shape[k] if n == 0 and size and k < len(x.shape) else n for k, n in enumerate(shape)]
    if -1 in shape and 0 in sizes:
        detail = f"shape is {brief(shape)}, and beside a size of 0 its -1 could be any size"
        raise InvalidShapeError(detail, "shape")
    if size != -1 and -1 in sizes:
        sizes[sizes.index(-1)] = size // product(n for n in sizes if n != -1)
    if size != -1 and product(sizes) != size:
        raise InvalidShapeError(
            f"x of shape {brief(x.shape)} cannot take shape {brief(shape)}", "shape"
        )
    return TensorSpec(x.dtype, tuple(sizes))


Op(
    name="reshape",
    summary="The same elements in another shape.",
    formula="out.ravel() = x.ravel()",
    dtypes=ANY_DTYPE,
    example={"x": _MATRIX, "shape": [3, -1]},
    attributes=(
        Attribute(
            "shape", INTEGER_LIST, REQUIRED, "The sizes; -1 is the rest, and 0 keeps x's own."
        ),
    ),
    infer=_infer_reshape,
    expand=_same_elements,
)


def _infer_unsqueeze(x: TensorSpec, axis: int) -> TensorSpec:
    at = resolve_axis(axis, len(x.shape) + 1, "axis")
    return TensorSpec(x.dtype, (*x.shape[:at], 1, *x.shape[at:]), x.lod if at else ())


Op(
    name="unsqueeze",
    summary="The same elements with a new axis of size 1.",
    formula="out.ravel() = x.ravel()",
    dtypes=ANY_DTYPE,
    example={"x": _MATRIX, "axis": 1},
    attributes=(Attribute("axis", INTEGER, REQUIRED, "The new axis's place in the result."),),
    infer=_infer_unsqueeze,
    expand=_same_elements,
)


def permutation(rank: int, perm: Sequence[int] | None) -> Sequence[int]:
    if perm is None:
        return range(rank)[::-1]
    order = [resolve_axis(axis, rank, "perm") for axis in perm]
    if sorted(order) != list(range(rank)):
        raise InvalidArgumentError(
            f"perm is {brief(perm)}; expected each of {rank} axes once", "perm"
        )
    return order


Op(
    name="transpose",
    summary="The axes in another order.",
    formula="out.shape[k] = x.shape[perm[k]]",
    dtypes=ANY_DTYPE,
    example={"x": _MATRIX, "perm": [1, 0]},
    attributes=(Attribute("perm", INTEGER_LIST, None, "The order; reversed by default."),),
    infer=lambda x, perm: TensorSpec(
        x.dtype, tuple(x.shape[k] for k in permutation(len(x.shape), perm))
    ),
    expand=lambda x, perm: permuted(x, permutation(len(x.shape), perm)),
)


def _broadcast_to(x: Node, shape: tuple[int, ...]) -> Node:
    if min(shape, default=0) < 0 or broadcast_shapes(x.shape, shape) != shape:
        detail = f"x of shape {brief(x.shape)} does not broadcast to {brief(shape)}"
        raise InvalidShapeError(detail, "shape")
    return x.broadcast(shape, x.dtype)


Op(
    name="broadcast_to",
    group="shapes",
    summary="x, repeated along new axes and those of size 1.",
    formula="out[…, i] = x[i]",
    dtypes=ANY_DTYPE,
    example={"x": [1.0, 2.0], "shape": [2, 2]},
    attributes=(Attribute("shape", INTEGER_LIST, REQUIRED, "The result's shape."),),
    expand=_broadcast_to,
)


def _cast(x: Node, dtype: DType) -> Node:
    if dtype != BOOL:
        check_cast(x.dtype, dtype)
    return x.astype(dtype).described(TensorSpec(dtype, x.shape, x.spec.lod))


Op(
    name="cast",
    summary="The values in another dtype. Floats truncate and saturate into integers.",
    formula="out = x",
    dtypes=ANY_DTYPE,
    example={"x": [0.1, 2.5], "dtype": "float32"},
    attributes=(Attribute("dtype", DTYPE, REQUIRED, "The result's dtype."),),
    expand=_cast,
)
Primitive(
    name="stop_gradient",
    kind=Kind.IDENTITY,
    summary="x itself, with a gradient of zero.",
    formula="out = x",
    dtypes=ANY_DTYPE,
    example={"x": [1.0, 2.0]},
    infer=lambda x: x,
)
