"""Tiles: copies of a strided or partial window, in which lanes are consecutive.

The loops of a formula thus have one form, whatever the strides. The copying is done by one function
for each size of element, which all kernels share. Lanes not in use repeat the last one that is.
"""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import cast

from gradwire._core import DType

from ...formulas.elements import ADDRESS
from ..llvm import jit
from ..llvm.builder import STREAM_ALIGNMENT, WIDTH, Builder, Int, Register
from .expressions import shuffle
from .memory import Region, Window, concatenate

# The processor foresees the rest of so long a run, and prefetching only crowds its cache.
FORESEEN_BYTES = 2048
_CACHE_LINE, _FEWEST_ROWS = 64, 8


def rows_at_a_time(stride: int, most: int) -> int:
    """How many rows a vector of neighbouring lines should cross before the next vector's turn.

    Many distant rows would evict each other from the cache, and be too many to prefetch.
    """
    return min(max(4096 // (abs(stride) or 1), _FEWEST_ROWS), most)


@contextmanager
def consecutive(
    b: Builder, window: Window, inputs: Sequence[Region], outputs: Sequence[Region] = ()
) -> Iterator[tuple[list[Region], list[Region]]]:
    """The same regions with consecutive lanes: in place if they are so already, else in tiles."""
    is_partial = b.register(window.lanes) < WIDTH

    def stage(region: Region) -> tuple[Register, Region]:
        if region.kind is ADDRESS:  # which are computed, and so need no tile
            return b.literal("i1", "false"), region._replace(lanes=window.lanes)
        size = cast(DType, region.kind).itemsize
        tile, step = b.stack(window.capacity * WIDTH * size), WIDTH * size
        tiled = is_partial | b.register(region.lane).differs(size)
        moves = b.register(region.step).differs(0)  # else one copy serves every step
        if region.streams is not None:
            places = b.register(region.address) | region.vector | region.step
            aligned = (places & (STREAM_ALIGNMENT - 1)).equals(0)
            region = region._replace(streams=region.streams & aligned & tiled.equals(0))
        return tiled, region._replace(
            address=b.select(tiled, tile, region.address),
            vector=b.select(tiled, window.steps * step, region.vector),
            step=b.select(tiled & moves, step, region.step),
            ahead=b.select(tiled, 0, region.ahead),
        )

    def copy(inward: int, region: Region, tiled: Register, tile: Region) -> None:
        with b.when(tiled):
            b.call_address(region.copier, inward, tile.address, *window[:3], *region[1:6])

    reads, writes = list(map(stage, inputs)), list(map(stage, outputs))
    for region, staged in zip(inputs, reads, strict=True):
        copy(1, region, *staged)
    yield [region for _, region in reads], [region for _, region in writes]
    for region, staged in zip(outputs, writes, strict=True):
        copy(0, region, *staged)


def _transpose(b: Builder, vectors: list[Register]) -> list[Register]:
    """The square block in each half of these vectors."""
    side = len(vectors)
    width, half = 2 * side, side // 2
    low = [start + k + other for start in (0, side) for k in range(half) for other in (0, width)]
    for _ in range(side.bit_length() - 1):
        vectors = [
            shuffle(b, vectors[k], vectors[k + half], (lane + shift for lane in low))
            for k in range(half)
            for shift in (0, half)
        ]
    return vectors


def _copy(b: Builder, size: int, inward: bool, window: Window, array: Region, tile: Region) -> None:
    word = {4: "float", 8: "double"}.get(size, f"i{8 * size}")
    offsets = [b.min(lane, window.lanes - 1) * array.lane for lane in range(WIDTH)]
    done: Int = 0
    if size in (1, 2, 4, 8):  # where each lane's steps are consecutive, transpose blocks of them
        side = min(4, 16 // size)  # shuffles within 16 bytes are the cheapest
        # Halves are loaded and whole vectors stored, since stores cost more.
        lanes, steps = (2 * side, side) if inward else (side, 2 * side)
        done = b.select(b.register(array.step).equals(size), window.steps & -steps, 0)
        with b.when(done > 0), b.loop(window.vectors) as vector:
            # A few lines at a time, since all of them may compete for one set of the cache.
            for lane in reversed(range(0, WIDTH, lanes)):
                with b.loop(done // steps) as block:
                    start = array.at(vector).address + block * (steps * size)
                    lines = [start + offset for offset in offsets[lane : lane + lanes]]
                    corner = tile.at(vector, block * steps).address + lane * size
                    rows = [corner + k * tile.step for k in range(steps)]
                    sources, targets = (lines, rows) if inward else (rows, lines)
                    halves = [b.load(f"<{side} x {word}>", source) for source in sources]
                    blocks = _transpose(b, [concatenate(b, halves[k::side]) for k in range(side)])
                    for value, target in zip(blocks[::-1], targets[::-1], strict=True):
                        b.store(value, target)
            with b.loop(done * size, _CACHE_LINE) as place:
                for offset in offsets:
                    b.prefetch(array.at(vector).address + array.ahead + place + offset)
    with (
        b.when(b.register(window.steps) > done),
        b.loop(window.vectors) as vector,
        b.loop(window.steps, start=done) as step,
    ):
        for lane in reversed(range(WIDTH)):  # so that a spare lane's result is overwritten
            here = array.at(vector, step).address + offsets[lane]
            there = tile.at(vector, step).address + lane * size
            b.store(b.load(word, here if inward else there), there if inward else here)


def _write_copier(size: int) -> Builder:
    b = Builder(10)
    inward, address, vectors, steps, lanes, *distances = b.arguments
    array, pitch = Region((), *distances), WIDTH * size
    tile = Region((), address, steps * pitch, pitch)
    # A reversed window is copied from its end, so that its steps can be consecutive.
    backward = b.register(array.step) < 0
    first, way = b.select(backward, steps - 1, 0), b.select(backward, -1, 1)
    window = Window(vectors, b.select(b.register(array.step).equals(0), 1, steps), lanes)
    array, tile = (each.at(step=first)._replace(step=each.step * way) for each in (array, tile))
    b.either(
        inward.differs(0),
        lambda: _copy(b, size, True, window, array, tile),
        lambda: _copy(b, size, False, window, array, tile),
    )
    return b


@functools.cache
def copier(size: int) -> jit.Code:
    """Kept for good, since launches hold only its address. There are a few dozen sizes at most."""
    return jit.load(_write_copier, size)
