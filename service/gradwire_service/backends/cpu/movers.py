"""Movers: routines that copy a strided window into a tile, where lanes are consecutive, or back.

Lanes that are not in use repeat the last one that is.
"""

import functools
from typing import Any

import numpy as np
from llvmlite import ir

from gradwire._core import DType

from ..cache import compiled_once
from .access import joined
from .compiler import Table
from .lowering import WIDTH, shuffle
from .native import I64, View, Window, loop, place, pointer, prefetch, routine


def _transposed(builder: Any, vectors: list[Any]) -> list[Any]:
    """The square block in each half of these vectors."""
    side = len(vectors)
    width, half = 2 * side, side // 2
    low = [start + k + other for start in (0, side) for k in range(half) for other in (0, width)]
    for _ in range(side.bit_length() - 1):
        vectors = [
            shuffle(builder, vectors[k], vectors[k + half], (lane + shift for lane in low))
            for k in range(half)
            for shift in (0, half)
        ]
    return vectors


def _if_any(builder: Any, count: Any) -> Any:
    return builder.if_then(builder.icmp_signed(">", count, I64(0)))


def _emit(size: int, inward: bool, builder: Any, window: Window, array: View, tile: View) -> None:
    word = {4: ir.FloatType(), 8: ir.DoubleType()}.get(size, ir.IntType(8 * size))
    side = min(4, 16 // size)  # of the blocks to transpose; shuffles within 16 bytes are cheapest
    last = builder.sub(window.lanes, I64(1))
    used = (
        builder.select(builder.icmp_signed("<", I64(k), last), I64(k), last) for k in range(WIDTH)
    )
    offsets = [builder.mul(lane, array.lane) for lane in used]

    def move_step(vector: Any, step: Any) -> None:
        here, there = place(builder, array, vector, step), place(builder, tile, vector, step)
        for lane in reversed(range(WIDTH)):  # so that a spare lane's result is overwritten
            source = pointer(builder, here, word, offsets[lane])
            target = pointer(builder, there, word, size * lane)
            if not inward:
                source, target = target, source
            builder.store(builder.load(source, align=1), target, align=1)

    # Halves are loaded and whole vectors stored, since stores cost more.
    lanes, steps = (2 * side, side) if inward else (side, 2 * side)

    def move_blocks(vector: Any, lane: int, first: Any) -> None:
        here = place(builder, array, vector, first)
        lines = [builder.gep(here, [offset]) for offset in offsets[lane : lane + lanes]]
        rows = [place(builder, tile, vector, builder.add(first, I64(k))) for k in range(steps)]
        rows = [builder.gep(row, [I64(lane * size)]) for row in rows]
        sources, targets = (lines, rows) if inward else (rows, lines)
        half = ir.VectorType(word, side)
        parts = [builder.load(pointer(builder, at, half), align=1) for at in sources]
        blocks = _transposed(builder, [joined(builder, parts[k::side]) for k in range(side)])
        for at, value in zip(targets[::-1], blocks[::-1], strict=True):
            builder.store(value, pointer(builder, at, value.type), align=1)
        for line in lines:
            prefetch(builder, line, array)

    done = I64(0)
    if size in (1, 2, 4, 8):
        in_rows = builder.icmp_signed("==", array.step, I64(size))
        done = builder.select(in_rows, builder.and_(window.steps, I64(-steps)), done)
        count = builder.udiv(done, I64(steps))
        with _if_any(builder, count), loop(builder, window.vectors) as vector:
            # A few lines at a time, since all of them may compete for one set of the cache.
            for lane in reversed(range(0, WIDTH, lanes)):
                with loop(builder, count) as k:
                    move_blocks(vector, lane, builder.mul(k, I64(steps)))
    left = builder.sub(window.steps, done)
    with _if_any(builder, left), loop(builder, window.vectors) as vector, loop(builder, left) as k:
        move_step(vector, builder.add(done, k))


@compiled_once
def _movers(size: int) -> tuple[int, ...]:
    return tuple(routine(functools.partial(_emit, size, inward), 2) for inward in (True, False))


def ports(*dtypes: DType) -> Table:
    """What a kernel knows of each array's elements: their size, and their movers in and out."""
    return np.array([(dtype.itemsize, *_movers(dtype.itemsize)) for dtype in dtypes], np.int64)
