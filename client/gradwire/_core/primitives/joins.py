"""Primitives that put their inputs' elements at fixed places in a new tensor."""

import itertools
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ..graph import Node, apply, build
from ..masks import Gradient, moving
from ..record import Kind, Primitive, Role
from ..shapes import check_operand
from ..tensors import TensorSpec
from .layout import Part, along, diagonal_length, shape_of, sliced

_join = partial(Primitive, kind=Kind.JOIN)


def pieces_of(node: Node) -> list[Node]:
    return list(Role.PIECE.among(node.inputs).values())


def _infer_concatenate(axis: int, **pieces: TensorSpec) -> TensorSpec:
    first, sizes = next(iter(pieces.values())), [each.shape[axis] for each in pieces.values()]
    size = -1 if -1 in sizes else sum(sizes)
    return TensorSpec(first.dtype, (*first.shape[:axis], size, *first.shape[axis + 1 :]))


def _split(node: Node, g: Mapping[int, Gradient], names: list[str], _: bool) -> list[Gradient]:
    axis = node.attributes["axis"]
    ends = itertools.accumulate((each.shape[axis] for each in node.inputs.values()), initial=0)
    bounds = dict(zip(node.inputs, itertools.pairwise(ends), strict=True))

    def piece(name: str) -> Gradient:
        return moving(lambda x, _: along(x, axis, *bounds[name]))(g[0], node)

    return list(map(piece, names))


CONCATENATE = _join(name="_concatenate", inputs=(), infer=_infer_concatenate, pullback=_split)


def concatenate(pieces: Sequence[Node], axis: int) -> Node:
    """The pieces have one dtype."""
    return build(CONCATENATE, Role.PIECE.slots(pieces), {"axis": axis})


def _infer_pad(x: TensorSpec, shape: tuple[int, ...], part: Part) -> TensorSpec:
    check_operand("a padding", x.shape, shape_of(part, shape))
    return TensorSpec(x.dtype, shape)


# Zeros in `shape`, with x at `part`.
PAD = _join(
    name="_pad",
    infer=_infer_pad,
    rules={"x": moving(lambda g, out: sliced(g, out.attributes["part"]))},
)


def _infer_pad_diagonal(x: TensorSpec, shape: tuple[int, ...], offset: int, **_: Any) -> TensorSpec:
    check_operand("a diagonal", x.shape, (diagonal_length(shape, offset),))
    return TensorSpec(x.dtype, shape)


# A matrix of the number `fill`, with the vector x on the diagonal `offset`.
_join(
    name="_pad_diagonal",
    infer=_infer_pad_diagonal,
    rules={"x": moving(lambda g, out: apply("_diagonal", g, offset=out.attributes["offset"]))},
)


def rolled(x: Node, shifts: Sequence[int]) -> Node:
    """The elements moved on by each axis's shift, with the last coming round to the front."""
    within = tuple(shift % max(size, 1) for shift, size in zip(shifts, x.shape, strict=True))
    return apply("_roll", x, shifts=within) if any(within) else x


_join(
    name="_roll",
    infer=lambda x, shifts: TensorSpec(x.dtype, x.shape),
    rules={"x": moving(lambda g, out: rolled(g, [-k for k in out.attributes["shifts"]]))},
)
