"""Loads and stores of a vector's words. Addresses need no alignment."""

import math
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

from gradwire._core import DType

from ...formulas.elements import Words, word_layout
from ...formulas.symbolic import Value
from .lowering import WIDTH, shuffle, vector_type
from .native import pointer

# Words of these dtypes, with all the lanes of each in a slot of their own.
Record: TypeAlias = tuple[DType, ...]
# What an array holds. Several consecutive elements may count as one, as a NumPy subarray dtype.
Kind: TypeAlias = DType | Record
SLOT = 8 * WIDTH


def record_dtype(record: Record) -> DType:
    """For NumPy to see one vector of records."""
    return np.dtype(
        {
            "names": [str(k) for k in range(len(record))],
            "formats": [(word, WIDTH) for word in record],
            "offsets": [SLOT * k for k in range(len(record))],
            "itemsize": SLOT * len(record),
        }
    )


def symbols(kind: Kind) -> Words:
    if not isinstance(kind, tuple):
        word, count = word_layout(kind.base)
        kind = (word,) * count * math.prod(kind.shape)
    return tuple(Value("input", word) for word in kind)


def load(builder: Any, at: Any, kind: Kind) -> list[Any]:
    types = [vector_type(word.dtype) for word in symbols(kind)]
    if isinstance(kind, tuple):
        slots = (pointer(builder, at, each, SLOT * k) for k, each in enumerate(types))
        return [builder.load(slot, align=1) for slot in slots]
    count = len(types) * WIDTH
    whole = builder.load(pointer(builder, at, ir.VectorType(types[0].element, count)), align=1)
    return [shuffle(builder, whole, whole, range(k, count, len(types))) for k in range(len(types))]


def joined(builder: Any, vectors: list[Any]) -> Any:
    """One vector of all their lanes, and then some spare ones up to a power of two."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], (vectors + vectors[:1])[1::2], strict=False)
        vectors = [shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    return vectors[0]


def store(builder: Any, at: Any, kind: Kind, words: list[Any]) -> None:
    if not isinstance(kind, tuple):
        whole = joined(builder, words)
        order = (word * WIDTH + lane for lane in range(WIDTH) for word in range(len(words)))
        words = [shuffle(builder, whole, whole, order)]
    for k, word in enumerate(words):
        builder.store(word, pointer(builder, at, word.type, SLOT * k), align=1)
