"""Reading and writing elements at computed addresses, as the functions of Map kernels.

Their integer arguments are addresses, or views of the buffer NULL: see ir/views.py.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from gradwire._core import BOOL, INT64, UINT64, DType

from .elements import Words, word_layout
from .symbolic import Value, checked, constant, load, rarely, store, where

# Of an index: its dtype, whether a negative one counts from the end, and the bytes from one
# position to the next. Those are None if they come as an argument.
IndexType: TypeAlias = tuple[DType, bool, int | None]


def _is_below(position: Value, size: Value) -> Value:
    """A negative position is not."""
    return position.view(UINT64) < size.view(UINT64)


def _load(dtype: DType, address: Value, mask: Value | None = None) -> Words:
    word, count = word_layout(dtype)
    mask = constant(True, BOOL) if mask is None else mask
    return tuple(
        load(word, address + k * word.itemsize if k else address, mask) for k in range(count)
    )


def _indexed(types: Sequence[IndexType], arguments: Iterator[Value]) -> Value:
    """The address that some indices lead to.

    The arguments are the address for indices of 0, that of the fault record, and the number of the
    first check. Then, for each index, come itself, its axis's size, and perhaps its stride.
    """
    address, record, first_check = next(arguments), next(arguments), next(arguments)
    for k, (dtype, counts_from_end, stride) in enumerate(types):
        position = index = next(arguments).astype(INT64)
        size = next(arguments)
        if counts_from_end and dtype.kind == "i":
            position = where(index < 0, index + size, index)
        outside = ~_is_below(position, size)
        position = checked(where(outside, 0, position), outside, record, first_check + k, index)
        position = rarely(~_is_below(index, size), position, index)
        address += position * next(arguments) if stride is None else position << _log2(stride)
    return address


def _log2(power: int) -> int:
    return power.bit_length() - 1


def gather(dtype: DType | None, types: Sequence[IndexType]) -> Callable[..., tuple[Words]]:
    """The element that the indices point to or, with no dtype, its address."""

    def apply(*elements: Words) -> tuple[Words]:
        address = _indexed(types, (word for (word,) in elements))
        return ((address,) if dtype is None else _load(dtype, address),)

    return apply


def scatter(types: Sequence[IndexType]) -> Callable[..., tuple[Words]]:
    """Store the first argument where the indices point."""

    def apply(element: Words, *others: Words) -> tuple[Words]:
        address = _indexed(types, (word for (word,) in others))
        for word in element:
            address = store(word, address) + word.dtype.itemsize
        return ((address,),)

    return apply


class Piece(NamedTuple):
    word: Value
    bounds: tuple[tuple[Value, Value], ...]  # for each bounded axis: a position, and a length
    address: Value | None  # of the element, if the word is loaded from there


@dataclass(frozen=True, eq=False, repr=False)
class Joined(Value):
    """A word that `join` chooses. A backend may use its pieces to find a quicker way to it."""

    pieces: tuple[Piece, ...] = ()


def join(dtype: DType, pieces: Sequence[tuple[int, bool]]) -> Callable[..., tuple[Words]]:
    """The element of the first piece that covers this place. The last has all that are left.

    A piece is a number of bounded axes, and whether it is read by its address. Its arguments are
    its element or address, and for each of those axes the position within it and its length.
    """

    def apply(*elements: Words) -> tuple[Words]:
        arguments, parts, conditions = iter(elements), [], []
        for axes, by_address in pieces:
            source = next(arguments)
            bounds = tuple((next(arguments)[0], next(arguments)[0]) for _ in range(axes))
            tests = [_is_below(*each) for each in bounds]
            conditions.append(functools.reduce(operator.and_, tests or [constant(True, BOOL)]))
            words = _load(dtype, source[0], conditions[-1]) if by_address else source
            parts.append([Piece(word, bounds, source[0] if by_address else None) for word in words])
        return (tuple(_chosen(each, conditions) for each in zip(*parts, strict=True)),)

    return apply


def _chosen(pieces: tuple[Piece, ...], conditions: list[Value]) -> Value:
    word = pieces[-1].word
    for piece, inside in zip(pieces[-2::-1], conditions[-2::-1], strict=True):
        word = _either(inside, piece.word, word)
    return Joined(word.op, word.dtype, word.args, word.literal, pieces)


def _either(condition: Value, usual: Value, other: Value) -> Value:
    """A vector seldom lies across two pieces, so the other is loaded only when it must be."""
    if other.op in ("load", "rarely"):
        return rarely(~condition, other, usual)
    return where(condition, usual, other)
