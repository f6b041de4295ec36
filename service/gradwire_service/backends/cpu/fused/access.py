"""Loads and stores of one vector whose lanes are any distance apart. None touches other memory
than that from its first lane to its last, and a store touches only its lanes'.
"""

from functools import partial

import numpy as np

from gradwire._core import DType

from ....formulas.elements import ADDRESS, Words, word_layout
from ....formulas.symbolic import Value
from ...llvm.builder import Int, Register
from ..expressions import (
    FIRST_LANE,
    bind,
    broadcast,
    emit,
    lane_addresses,
    scalar_type,
    shuffle,
    symbols,
    vector_type,
)
from ..memory import concatenate, deinterleave, interleave
from ..table import lanes_for
from .blocking import MOST_SHUFFLED, Transposition
from .builder import FusedBuilder

_CACHE_LINE = 64


def _load_shuffled(b: FusedBuilder, word: DType, address: Int, stride: int) -> Register:
    wanted = [lane * stride for lane in range(b.lanes)]
    low, last = min(wanted), max(wanted) + 1 - b.lanes
    result, order = None, list(range(b.lanes))
    for start in [*range(low, last, b.lanes), last]:
        part = b.load(vector_type(word, b.lanes), address + start * word.itemsize)
        places = [k - start for k in wanted]
        picks = [
            b.lanes + k if 0 <= k < b.lanes else own for own, k in zip(order, places, strict=True)
        ]
        result = shuffle(b, part if result is None else result, part, picks)
    assert result is not None
    return result


def load_word(b: FusedBuilder, word: DType, address: Int, stride: int) -> Register:
    type = vector_type(word, b.lanes)
    if stride == 0:
        return broadcast(b, b.load(scalar_type(word), address))
    if stride == 1:
        return b.load(type, address)
    if abs(stride) <= MOST_SHUFFLED:
        return _load_shuffled(b, word, address, stride)
    result, step = b.literal(type, "poison"), b.number(stride) * word.itemsize
    for lane in range(b.lanes):
        value = b.load(scalar_type(word), address + step * lane)
        result = b.compute(type, "insertelement {}, {}, {}", result, value, lane)
    return result


def load(b: FusedBuilder, dtype: DType, address: Int, stride: int) -> Words:
    """`stride` is in elements."""
    word, count = word_layout(dtype)
    if dtype is ADDRESS:
        addresses = (
            lane_addresses(b, address, b.number(stride))
            if stride
            else broadcast(b, b.register(address))
        )
        symbol = Value("input", word, literal=stride)
        b.known[symbol, FIRST_LANE] = b.register(address)
        return bind(b, (symbol,), [addresses])
    loaded = [load_word(b, word, address + k * word.itemsize, stride * count) for k in range(count)]
    known_stride = None if stride else 0
    return bind(b, tuple(Value("input", word, literal=known_stride) for _ in loaded), loaded)


def load_later(b: FusedBuilder, dtype: DType, address: Register, stride: int) -> Words:
    """`load`, where each word is first used. Until then it takes no register."""
    if dtype is ADDRESS or not stride:
        return load(b, dtype, address, stride)
    word, count = word_layout(dtype)
    words = symbols([word] * count)
    for k, each in enumerate(words):
        b.deferred[each] = partial(load_word, b, word, address + k * word.itemsize, stride * count)
    return words


def store(b: FusedBuilder, words: Words, address: Int, stride: int) -> None:
    """With a stride of 0, the first lane is stored."""
    if stride == 1 and len(words) == 2:  # complex numbers
        order = (lane + part * b.lanes for lane in range(b.lanes) for part in range(2))
        real, imaginary = emit(b, words)
        b.store(shuffle(b, real, imaginary, order), address)
        return
    word, stride = words[0].dtype, stride * len(words)
    for k, value in enumerate(emit(b, words)):
        start = address + k * word.itemsize
        if stride == 1:
            b.store(value, start)
        elif stride == -1:
            backward = shuffle(b, value, value, reversed(range(b.lanes)))
            b.store(backward, start + (1 - b.lanes) * word.itemsize)
        else:
            step = b.number(stride) * word.itemsize
            for lane in range(b.lanes if stride else 1):
                element = b.compute(scalar_type(word), "extractelement {}, {}", value, lane)
                b.store(element, start + step * lane)


def prefetch(b: FusedBuilder, address: Int, size: int) -> None:
    for offset in range(0, size, _CACHE_LINE):
        b.prefetch(address + offset)


def transpose(b: FusedBuilder, copy: Transposition) -> None:
    """A vector of rows at a time, and of each row a few elements: the fields of a record."""
    view, size = copy.view, copy.view.dtype.itemsize
    (rows, count), word = view.shape, np.dtype(f"f{size}" if size >= 4 else f"u{size}")
    fields = lanes_for(count, min(b.lanes, max(32 // size, 8)))
    # The lanes that one load or store moves, and the rows that those belong to.
    run = b.lanes if view.strides[0] == fields else fields
    pitch, per_vector = b.number(view.strides[0]) * size, b.lanes // run
    with b.loop(rows, b.lanes) as row, b.vectors(count, fields) as (first, _):
        start = b.start_of(view) + row * pitch + first * size
        runs = [start + pitch * k for k in range(0, b.lanes, run // fields)]
        corner = b.locals + b.number(copy.start, 64 * rows * size) + (first * rows + row) * size
        columns = [corner + k * rows * size for k in range(fields)]
        if copy.inward:
            parts = [b.load(vector_type(word, run), address) for address in runs]
            whole = [
                concatenate(b, parts[k : k + per_vector]) for k in range(0, len(parts), per_vector)
            ]
            for value, address in zip(deinterleave(b, whole, b.lanes), columns, strict=True):
                b.store(value, address)
        else:
            loaded = [b.load(vector_type(word, b.lanes), address) for address in columns]
            whole = interleave(b, loaded, b.lanes)
            for k, address in enumerate(runs):
                value, lane = whole[k // per_vector], k % per_vector * run
                b.store(shuffle(b, value, value, range(lane, lane + run)), address)
        if 0 < view.strides[0] * size < _CACHE_LINE:  # several rows share a line
            prefetch(b, start + pitch * rows, b.lanes * view.strides[0] * size)
        else:
            for address in runs:
                prefetch(b, address + pitch * rows, run * size)
