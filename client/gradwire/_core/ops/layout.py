"""Ops that move or convert elements without arithmetic."""

from collections.abc import Sequence
from functools import partial

from ..attributes import DTYPE, INTEGER, INTEGERS, REQUIRED, Attribute
from ..dtypes import BOOL, DType
from ..errors import InvalidArgumentError, InvalidShapeError, brief
from ..graph import VIEW, Node, apply
from ..masks import Gradient, expanded, of_rank
from ..record import Op
from ..tensors import TensorSpec
from .elementwise import ANY_DTYPE
from .scanning import check_cast
from .shapes import broadcast_shapes, check_operand, product, resolve_axis

_MATRIX = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]


def _reshape_back(g: Gradient, out: Node) -> Gradient:
    """A mask stays as small as it is along the last axes, if they have not changed."""
    value, used = g.value.reshape(shape := out["x"].shape), g.used
    if used is None or product(used.shape) == 1:
        return Gradient(value, used and used.reshape(()))
    same = [a == b for a, b in zip(shape[::-1], out.shape[::-1], strict=False)]
    kept = [*same, False].index(False)
    last = of_rank(used, len(out.shape)).shape[len(out.shape) - kept :]
    used = expanded(used, out.shape[: len(out.shape) - kept] + last)
    return Gradient(value, used.reshape(shape[: len(shape) - kept] + last))


VIEW.rules["x"] = _reshape_back


def _infer_convert(x: TensorSpec, shape: tuple[int, ...], dtype: DType) -> TensorSpec:
    check_operand("a broadcast", broadcast_shapes(x.shape, shape), shape)
    return TensorSpec(dtype, shape, x.lod if shape == x.shape else ())


Op(
    name="_convert",  # casts and broadcasts
    infer=_infer_convert,
    rules={"x": lambda g, _: g},
)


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
        Attribute("shape", INTEGERS, REQUIRED, "The sizes; -1 is the rest, and 0 keeps x's own."),
    ),
    infer=_infer_reshape,
    rules={"x": _reshape_back},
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
    rules={"x": _reshape_back},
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


def _transpose_back(g: Gradient, out: Node) -> Gradient:
    order = permutation(rank := len(out.shape), out.attributes["perm"])
    back = partial(apply, "transpose", perm=tuple(map(order.index, range(rank))))
    return Gradient(back(g.value), g.used and back(of_rank(g.used, rank)))


Op(
    name="transpose",
    summary="The axes in another order.",
    formula="out.shape[k] = x.shape[perm[k]]",
    dtypes=ANY_DTYPE,
    example={"x": _MATRIX, "perm": [1, 0]},
    attributes=(Attribute("perm", INTEGERS, None, "The order; reversed by default."),),
    infer=lambda x, perm: TensorSpec(
        x.dtype, tuple(x.shape[k] for k in permutation(len(x.shape), perm))
    ),
    rules={"x": _transpose_back},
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
    attributes=(Attribute("shape", INTEGERS, REQUIRED, "The result's shape."),),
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
Op(
    name="stop_gradient",
    summary="x itself, with a gradient of zero.",
    formula="out = x",
    dtypes=ANY_DTYPE,
    example={"x": [1.0, 2.0]},
    infer=lambda x: x,
)
