"""Primitives that put pieces at fixed places. Most are a Join, which a later pass makes Maps of."""

import itertools
from collections.abc import Iterable

from gradwire._core import Part, TensorSpec

from ...ir.views import View
from ..instructions import Join
from .builder import Builder, lowers
from .layout import diagonal_of


def joined(
    builder: Builder, result: TensorSpec, pieces: Iterable[tuple[View, Part]], *background: View
) -> View:
    placed = [(piece, part) for piece, part in pieces if piece.size]
    if not placed:
        return background[0]
    views, parts = zip(*placed, strict=True)
    if views[0].shape == result.shape:  # a part that has every place can only reverse some axes
        whole: View = views[0].part(parts[0])
        return whole
    out = builder.new(result)
    builder.add(Join((*views, *background), (out,), parts))
    return out


def _on_axes(rank: int, places: dict[int, range]) -> Part:
    return tuple(map(places.get, range(rank)))


@lowers("_concatenate")
def _concatenate(builder: Builder, result: TensorSpec, axis: int, **pieces: View) -> View:
    ends = itertools.accumulate((each.shape[axis] for each in pieces.values()), initial=0)
    parts = (_on_axes(len(result.shape), {axis: range(*each)}) for each in itertools.pairwise(ends))
    return joined(builder, result, zip(pieces.values(), parts, strict=True))


@lowers("_pad")
def _pad(builder: Builder, result: TensorSpec, x: View, part: Part, **_: object) -> View:
    return joined(builder, result, [(x, part)], builder.number(0, result))


@lowers("_roll")
def _roll(builder: Builder, result: TensorSpec, x: View, shifts: tuple[int, ...]) -> View:
    """Each axis that moves doubles the pieces, so one Join takes two of them at most."""
    moving = [axis for axis, shift in enumerate(shifts) if shift]
    for first in range(0, len(moving), 2):
        pieces: list[tuple[View, dict[int, range]]] = [(x, {})]
        for axis in moving[first : first + 2]:
            shift, size = shifts[axis], x.shape[axis]
            halves = (slice(-shift), range(shift, size)), (slice(-shift, None), range(shift))
            pieces = [
                (piece.slice(axis, source), places | {axis: target})
                for piece, places in pieces
                for source, target in halves
            ]
        x = joined(builder, result, ((v, _on_axes(len(shifts), places)) for v, places in pieces))
    return x


@lowers("_pad_diagonal")
def _pad_diagonal(
    builder: Builder, result: TensorSpec, x: View, offset: int, fill: complex, **_: object
) -> View:
    out = builder.filled(fill, result)
    if x.size:
        builder.map(None, [x], diagonal_of(out, offset))
    return out
