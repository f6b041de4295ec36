"""A symmetric matrix times a vector, which is most of the work of making it tridiagonal.

That is bound by memory, so each element of the lower triangle is read once, for both of its places.
The columns are dealt out to a fixed number of pieces, each of which has a sum of its own.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from gradwire._core import FLOAT64

from ...llvm import jit
from ...llvm.builder import Register
from ..table import KernelBuilder, pack
from ..threads import Threads
from .product_kernel import ProductBuilder, Tile

_SIDE = 4  # of a square of elements that is taken at once
_LEAST_COLUMNS, _MOST_PIECES = 192, 32


def _write() -> KernelBuilder:
    """Its buffers are the matrix, the vector and the sums."""
    b = ProductBuilder(FLOAT64, Tile(_SIDE, 8 * _SIDE))
    matrix, vector, sums = (b.address_of(b.register(k)) for k in range(3))
    size, pitch, pieces = b.read_numbers(3)
    end, width = size * 8, b.tile.width
    with b.loop(b.job.end, start=b.job.first) as piece:
        own = sums + piece * end
        b.call("i64", "memset", own, 0, end, pure=False)
        with b.loop(size, pieces * _SIDE, piece * _SIDE) as first:
            corner, dots = first * 8, b.zeros(b.vector)
            factors = [b.spread(b.load(b.word, vector + corner + 8 * k)) for k in range(_SIDE)]

            def take(at: Register, on_diagonal: bool) -> None:
                total, others = (b.load(b.vector, each + at) for each in (own, vector))
                for k, (factor, dot) in enumerate(zip(factors, dots, strict=True)):
                    elements = b.load(b.vector, matrix + (first + k) * pitch + at)
                    if on_diagonal:  # whose elements have only one place
                        shares = (f"double {(np.sign(i - k) + 1) / 2}" for i in range(_SIDE))
                        weights = b.literal(b.vector, f"<{', '.join(shares)}>")
                        elements *= weights
                    total = b.multiply_add(elements, factor, total)
                    dot.set(b.multiply_add(elements, others, dot.get()))
                b.store(total, own + at)

            take(corner, on_diagonal=True)
            with b.when(corner + width < end), b.loop(end, width, corner + width) as at:
                take(at, on_diagonal=False)
            for k, dot in enumerate(dots):
                place = own + corner + 8 * k
                b.store(b.load(b.word, place) + b.total(dot.get()), place)
    return b


def symmetric_product(threads: Threads, x: Any) -> Callable[[Any], Any]:
    """x is finite float64 with contiguous columns, and its side is a multiple of four."""
    pieces = min(1 << (len(x) // _LEAST_COLUMNS // 2).bit_length(), _MOST_PIECES)
    sums, table = np.empty((pieces, len(x))), pack(len(x), x.strides[1], pieces)
    launch = threads.launch(jit.load(_write), table, pieces, x.size // 2)
    addresses = (ctypes.c_int64 * 3)(x.ctypes.data, 0, sums.ctypes.data)

    def times(vector: Any) -> Any:
        addresses[1] = vector.ctypes.data
        launch(addresses)
        return sums.sum(0)

    return times
