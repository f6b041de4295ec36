"""Where a kernel's elements lie, and the loads and stores of one vector of them.

A kernel works on a window at a time: some vectors of lanes, each of which takes some steps.
"""

import math
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple, Self, TypeAlias

from gradwire._core import DType

from ...formulas.elements import ADDRESS, Words, word_layout
from ..llvm.builder import WIDTH, Builder, Int, Register
from ..llvm.jit import widest_lanes
from .expressions import (
    FIRST_LANE,
    bind,
    emit,
    lane_addresses,
    shuffle,
    symbols,
    type_suffix,
    vector_type,
)

# Words of these dtypes that a kernel keeps for itself. All the lanes of each have one slot.
Record: TypeAlias = tuple[DType, ...]
SLOT = 8 * WIDTH
_GROUP_BYTES = 16

# The most vectors times steps in a window whose copies should stay in the first level of cache.
CAPACITY = 32


class Window(NamedTuple):
    vectors: Int
    steps: Int
    lanes: Int  # that are in use, in each vector
    capacity: int = CAPACITY  # the most vectors times steps, if it needs any memory of its own


class Region(NamedTuple):
    """A window's elements in memory: an address, and distances in bytes."""

    kind: DType | Record  # consecutive elements may count as one, in a NumPy subarray dtype
    address: Int
    vector: Int = 0
    step: Int = 0
    lane: Int = 0
    ahead: Int = 0  # to memory that will be needed soon, and is prefetched meanwhile
    copier: Int = 0  # the address of the function that tiles.py has for this size of element
    streams: Register | None = None  # whether stores pass the caches by
    lanes: "Int | None" = None  # that are in use, if its elements are addresses and not all are

    def at(self, vector: Int = 0, step: Int = 0) -> Self:
        return self._replace(address=self.address + vector * self.vector + step * self.step)

    def reversed(self, steps: Int) -> Self:
        return self.at(step=steps - 1)._replace(step=self.step * -1)


def records(b: Builder, record: Record, address: Int, steps: Int = 1) -> Region:
    """A record for each step of each vector."""
    size = 8 * b.lanes * len(record)
    return Region(record, address, steps * size, size)


def stack_records(b: Builder, record: Record, count: int = 1, steps: Int = 1) -> Region:
    """`records` in new memory, which has room for `count` of them."""
    return records(b, record, b.stack(count * 8 * b.lanes * len(record)), steps)


def words_of(kind: DType | Record) -> Words:
    """New symbols for the words of one element or record."""
    if isinstance(kind, tuple):
        return symbols(kind)
    word, count = word_layout(kind.base)
    return symbols([word] * count * math.prod(kind.shape))


def concatenate(b: Builder, vectors: list[Register]) -> Register:
    """One vector of all their lanes, and then some spare ones up to a power of two."""
    while len(vectors) > 1:
        lanes = range(2 * int(vectors[0].type.split()[0][1:]))
        pairs = zip(vectors[::2], (vectors + vectors[:1])[1::2], strict=False)
        vectors = [shuffle(b, x, y, lanes) for x, y in pairs]
    return vectors[0]


def deinterleave(b: Builder, vectors: list[Register], side: int) -> list[Register]:
    """From records that have a field for each vector, to a vector of each field.

    The fields are a power of two. Each group of `side` lanes keeps to itself.
    """
    groups = range(0, b.lanes, side)
    evens = [at + other + k for at in groups for other in (0, b.lanes) for k in range(0, side, 2)]
    for _ in range(len(vectors).bit_length() - 1):
        pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
        vectors = [shuffle(b, *pair, (k + odd for k in evens)) for odd in (0, 1) for pair in pairs]
    return vectors


def interleave(b: Builder, vectors: list[Register], side: int) -> list[Register]:
    """The inverse of `deinterleave`."""
    half = len(vectors) // 2
    low = [k - k % side + k % side // 2 + k % 2 * b.lanes for k in range(b.lanes)]
    high = [k + side // 2 for k in low]
    for _ in range(len(vectors).bit_length() - 1):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [shuffle(b, *pair, order) for pair in pairs for order in (low, high)]
    return vectors


def _group_lanes(b: Builder, run: Words) -> int | None:
    """The lanes in a group, if these interleaved words are best sorted a group at a time.

    Without AVX-512, shuffles are cheap only within 16 bytes. LLVM sorts pairs well by itself.
    """
    size = run[0].dtype.itemsize
    suits = len(run) in (4, 8) and size >= 4 and b.lanes * size > _GROUP_BYTES
    return _GROUP_BYTES // size if suits and widest_lanes() < 16 else None


def _group_addresses(b: Builder, address: Int, run: Words) -> list[list[Int]]:
    """For each of the vectors that `deinterleave` takes, where its groups are."""
    pitch, total = len(run) * _GROUP_BYTES, len(run) * b.lanes * run[0].dtype.itemsize
    return [[address + at for at in range(k, total, pitch)] for k in range(0, pitch, _GROUP_BYTES)]


def _masked(
    b: Builder, dtype: DType, count: int, address: Int, mask: Register, stored: Register | None
) -> Register:
    """Load or store `count` consecutive words for each lane that is in the mask."""
    type, suffix = vector_type(dtype, count * b.lanes), type_suffix(dtype, count * b.lanes)
    mask = shuffle(b, mask, mask, (k // count for k in range(count * b.lanes)))
    place = b.pointer(address), b.literal("i32", "1"), mask
    if stored is not None:
        return b.call("void", f"llvm.masked.store.{suffix}.p0", stored, *place, pure=False)
    zeros = b.literal(type, "zeroinitializer")
    return b.call(type, f"llvm.masked.load.{suffix}.p0", *place, zeros, pure=False)


def _runs(b: Builder, region: Region, words: Words) -> list[tuple[Int, Words]]:
    """Addresses, each with the words that are interleaved there."""
    if isinstance(region.kind, tuple):
        return [(region.address + 8 * b.lanes * k, (word,)) for k, word in enumerate(words)]
    return [(region.address, words)]


def load(
    b: Builder, region: Region, words: Words | None = None, mask: Register | None = None
) -> Words:
    """The region's first vector, whose lanes must be consecutive. It is bound to any `words`.

    Lanes outside the mask touch no memory, and are 0.
    """
    words = words_of(region.kind) if words is None else words
    if region.kind is ADDRESS:
        b.known[words[0], FIRST_LANE] = b.register(region.address)
        return bind(b, words, [lane_addresses(b, region.address, region.lane, region.lanes)])
    for address, run in _runs(b, region, words):
        dtype, count, size = run[0].dtype, len(run), len(run) * b.lanes
        if mask is None and (side := _group_lanes(b, run)):
            type, groups = vector_type(dtype, side), _group_addresses(b, address, run)
            vectors = [concatenate(b, [b.load(type, at) for at in each]) for each in groups]
            bind(b, run, deinterleave(b, vectors, side))
            continue
        if mask is None:
            whole = b.load(vector_type(dtype, size), address)
        else:
            whole = _masked(b, dtype, count, address, mask, None)
        bind(b, run, [shuffle(b, whole, whole, range(k, size, count)) for k in range(count)])
    return words


def store(b: Builder, region: Region, words: Words, mask: Register | None = None) -> None:
    """Compute `words`, and store the lanes that are in the mask as the region's first vector."""
    emit(b, words)
    for address, run in () if region.kind is ADDRESS else _runs(b, region, words):
        if mask is None and region.streams is None and (side := _group_lanes(b, run)):
            vectors = interleave(b, emit(b, run), side)
            for vector, places in zip(vectors, _group_addresses(b, address, run), strict=True):
                for first, at in zip(range(0, b.lanes, side), places, strict=True):
                    b.store(shuffle(b, vector, vector, range(first, first + side)), at)
            continue
        whole = concatenate(b, emit(b, run))
        order = (word * b.lanes + lane for lane in range(b.lanes) for word in range(len(run)))
        whole = shuffle(b, whole, whole, order)
        if mask is not None:
            _masked(b, run[0].dtype, len(run), address, mask, whole)
        elif region.streams is None:
            b.store(whole, address)
        else:
            ways = (partial(way, whole, address) for way in (b.stream, b.store))
            b.either(region.streams, *ways)


def prefetch(b: Builder, region: Region) -> None:
    """The memory ahead, unless that is to be streamed to."""
    if region.kind is ADDRESS:
        return
    with nullcontext() if region.streams is None else b.when(region.streams.equals(0)):
        b.prefetch(region.address + region.ahead)
