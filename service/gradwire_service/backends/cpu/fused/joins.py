"""Reading a roll, a padding or a concatenation at the speed of a plain load.

Its formula tests each lane's position. Here a scalar test finds the piece that has the whole
vector, and only a vector that lies across an edge is put together from several.
"""

import functools
import operator

from gradwire._core import BOOL

from ....formulas.elements import Words
from ....formulas.indexing import Joined, Piece
from ....formulas.symbolic import ancestry
from ...llvm.builder import Register, Variable
from ..expressions import broadcast, emit, first_lane, scalar_type, type_suffix, vector_type
from . import access
from .builder import FusedBuilder


class _Place:
    """Where a piece is, from the point of view of one vector."""

    def __init__(self, b: FusedBuilder, piece: Piece) -> None:
        self._b, self._piece = b, piece
        bounds = [(first_lane(b, at), first_lane(b, n), at.literal) for at, n in piece.bounds]
        self._along = [(at, n) for at, n, moves in bounds if moves]
        tests = (b.is_below(at, n) for at, n, moves in bounds if not moves)
        self._on_line = functools.reduce(operator.and_, tests, b.literal("i1", "true"))

    @property
    def crosses_lanes(self) -> bool:
        return bool(self._along)

    def has_all(self) -> Register:
        b, found = self._b, self._on_line
        for at, n in self._along:
            found = b.is_below(at, b.select(found, b.max(n - (b.lanes - 1), 0), 0))
        return found

    def _lanes(self) -> tuple[Register, Register]:
        """The first that it has, and the end of them."""
        b = self._b
        first, end = b.register(0), b.select(self._on_line, b.lanes, 0)
        for at, n in self._along:
            first, end = b.max(first, at * -1), b.min(end, n - at)
        return first, end

    def has_some(self) -> Register:
        first, end = self._lanes()
        return first < end

    def whole(self) -> Register:
        b, word = self._b, self._piece.word
        if self._piece.address is None:
            return emit(b, (word,))[0]
        stride = self._piece.address.literal // word.dtype.itemsize
        return access.load_word(b, word.dtype, first_lane(b, word.args[0]), stride)

    def _mask(self) -> Register:
        """Narrow integers are compared, as wide as the words that the mask will choose."""
        b, type = self._b, f"i{8 * self._piece.word.dtype.itemsize}"
        first, end = (
            broadcast(b, b.cast("trunc", each, type) if type != "i64" else each)
            for each in self._lanes()
        )
        numbers = b.literal(first.type, f"<{', '.join(f'{type} {k}' for k in range(b.lanes))}>")
        bools = vector_type(BOOL, b.lanes)
        return b.compute(bools, "icmp sge {}, {.name}", numbers, first) & b.compute(
            bools, "icmp slt {}, {.name}", numbers, end
        )

    def fill_in(self, result: Variable) -> None:
        """Set the lanes that it has, of which there is at least one."""
        b, word, address = self._b, self._piece.word, self._piece.address
        size, type = word.dtype.itemsize, vector_type(word.dtype, b.lanes)
        if address is None:
            return result.set(b.select(self._mask(), self.whole(), result.get()))
        start = first_lane(b, word.args[0])
        if address.literal == size >= 4:  # AVX2 has no masked load of narrower words
            name = f"llvm.masked.load.{type_suffix(word.dtype, b.lanes)}.p0"
            operands = b.pointer(start), b.literal("i32", "1"), self._mask(), result.get()
            return result.set(b.call(type, name, *operands, pure=False))
        room, step, (first, end) = b.stack(size * b.lanes), b.number(address.literal), self._lanes()
        b.store(result.get(), room)
        with b.loop(end, start=first) as lane:
            b.store(b.load(scalar_type(word.dtype), start + lane * step), room + lane * size)
        return result.set(b.load(type, room))


def _read(b: FusedBuilder, node: Joined) -> Register:
    places = [_Place(b, piece) for piece in node.pieces if piece.bounds]
    background = tuple(piece.word for piece in node.pieces if not piece.bounds)
    result = Variable(b, b.literal(vector_type(node.dtype, b.lanes), "zeroinitializer"))

    def put_together() -> None:
        for each in emit(b, background):
            result.set(each)
        for place in places if any(each.crosses_lanes for each in places) else ():
            with b.when(place.has_some()):
                place.fill_in(result)

    def try_from(k: int) -> None:
        if k == len(places):
            return put_together()
        is_elsewhere = places[k].has_all().equals(0)
        return b.either(
            is_elsewhere, lambda: try_from(k + 1), lambda: result.set(places[k].whole()), rare=True
        )

    try_from(0)
    return result.get()


def defer_joins(b: FusedBuilder, words: Words) -> None:
    """Have the joins among their ancestors read in this way, unless positions skip lanes."""
    for node in ancestry(words):
        if isinstance(node, Joined):
            strides = {at.literal for piece in node.pieces for at, _ in piece.bounds}
            if strides <= {0, 1}:
                b.deferred[node] = functools.partial(_read, b, node)
