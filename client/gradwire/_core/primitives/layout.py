"""Primitives that the server takes as views of memory, or of positions that are in none."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TypeAlias

from ..dtypes import INT64, DType
from ..graph import VIEW, Node, apply
from ..masks import Gradient, expanded, moving, of_rank
from ..record import Kind, Primitive
from ..shapes import broadcast_shapes, check_operand, product
from ..tensors import TensorSpec

# Evenly spaced positions on each axis of a tensor. None is the whole axis, in order.
Part: TypeAlias = tuple[range | None, ...]

_layout = partial(Primitive, kind=Kind.LAYOUT)

IOTA = Primitive(
    name="_iota",
    kind=Kind.SOURCE,
    inputs=(),
    free=True,
    infer=lambda size: TensorSpec(INT64, (size,)),
)


def positions(shape: tuple[int, ...], axis: int) -> Node:
    """Each element's index on one axis, in a shape that broadcasts to `shape`."""
    return apply("_iota", size=shape[axis]).reshape((shape[axis], *[1] * (len(shape) - axis - 1)))


def _reshape_back(g: Gradient, out: Node) -> Gradient:
    """A mask stays as small as it is along the axes that have not changed."""
    value, used = g.value.reshape(shape := out["x"].shape), g.used
    if used is None or product(used.shape) == 1:
        return Gradient(value, used and used.reshape(()))
    sizes = of_rank(used, len(out.shape)).shape
    if [n for n in shape if n != 1] == [n for n in out.shape if n != 1]:
        own = (size for size, n in zip(sizes, out.shape, strict=True) if n != 1)
        return Gradient(value, used.reshape(tuple(1 if n == 1 else next(own) for n in shape)))
    same = [a == b for a, b in zip(shape[::-1], out.shape[::-1], strict=False)]
    kept = [*same, False].index(False)
    last = sizes[len(out.shape) - kept :]
    used = expanded(used, out.shape[: len(out.shape) - kept] + last)
    return Gradient(value, used.reshape(shape[: len(shape) - kept] + last))


VIEW.rules["x"] = _reshape_back


def _infer_convert(x: TensorSpec, shape: tuple[int, ...], dtype: DType) -> TensorSpec:
    check_operand("a broadcast", broadcast_shapes(x.shape, shape), shape)
    return TensorSpec(dtype, shape, x.lod if shape == x.shape else ())


# It casts and broadcasts.
CONVERT = _layout(name="_convert", infer=_infer_convert, rules={"x": lambda g, _: g})


def permuted(x: Node, order: Sequence[int]) -> Node:
    return x if list(order) == sorted(order) else apply("_transpose", x, order=tuple(order))


def transposed(x: Node) -> Node:
    """With the last two axes swapped."""
    *batch, rows, columns = range(len(x.shape))
    return permuted(x, (*batch, columns, rows))


def _transpose_back(g: Gradient, out: Node) -> Gradient:
    back = [out.attributes["order"].index(axis) for axis in range(len(out.shape))]
    return Gradient(permuted(g.value, back), g.used and permuted(of_rank(g.used, len(back)), back))


_layout(
    name="_transpose",
    infer=lambda x, order: TensorSpec(x.dtype, tuple(x.shape[k] for k in order)),
    rules={"x": _transpose_back},
)


def part_of(shape: tuple[int, ...], slices: Iterable[tuple[int, slice]]) -> Part:
    """From a slice on each of some axes. Equal positions give an equal part."""
    part: list[range | None] = [None] * len(shape)
    for axis, chosen in slices:
        if (places := range(shape[axis])[chosen]) != range(shape[axis]):
            start, step = places.start if places else 0, places.step if len(places) > 1 else 1
            part[axis] = range(start, start + step * len(places), step)
    return tuple(part)


def shape_of(part: Part, whole: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(n if each is None else len(each) for each, n in zip(part, whole, strict=True))


def sliced(x: Node, part: Part) -> Node:
    return x if all(each is None for each in part) else apply("_slice", x, part=part)


def along(x: Node, axis: int, *bounds: int | None) -> Node:
    """x[start:end:step] on one axis."""
    return sliced(x, part_of(x.shape, [(axis, slice(*bounds))]))


def _slice_back(g: Gradient, out: Node) -> Gradient:
    if out.shape == (whole := out["x"].shape):  # it only reverses axes
        return moving(lambda x, _: sliced(x, out.attributes["part"]))(g, out)
    rule = moving(lambda x, _: apply("_pad", x, shape=whole, **out.attributes), selects=True)
    return rule(g, out)


_layout(
    name="_slice",
    infer=lambda x, part: TensorSpec(x.dtype, shape_of(part, x.shape)),
    rules={"x": _slice_back},
)


def diagonal_length(shape: tuple[int, ...], offset: int) -> int:
    skipped = max(-offset, 0), max(offset, 0)
    room = [
        -1 if size < 0 else max(size - skip, 0) for size, skip in zip(shape, skipped, strict=True)
    ]
    return 0 if 0 in room else min(room)


def _diagonal_back(g: Node, out: Node) -> Node:
    return apply("_pad_diagonal", g, shape=out["x"].shape, fill=0, **out.attributes)


_layout(
    name="_diagonal",
    infer=lambda x, offset: TensorSpec(x.dtype, (diagonal_length(x.shape, offset),)),
    rules={"x": moving(_diagonal_back, selects=True)},
)
