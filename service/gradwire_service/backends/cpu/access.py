"""Loads and stores of vectors. Kernels take plain addresses, which need no alignment.

Each lane has its own offset, in elements. Consecutive offsets make one wide access.
"""

from typing import Any

from llvmlite import ir
from numba import types

from gradwire._dtypes import FLOAT64, DType

from ...formulas.elements import word_layout
from .lanes import Lanes, instruction
from .lowering import LANE_NUMBERS, WIDTH, any_lane, scalar_type, shuffle, splat, vector_type

_I32, _I64 = ir.IntType(32), ir.IntType(64)


def _pointer(builder: Any, address: Any, kind: Any, offset: Any = None, scale: int = 1) -> Any:
    if offset is not None:
        address = builder.add(address, builder.mul(offset, _I64(scale)))
    return builder.inttoptr(address, kind.as_pointer())


def _differ(builder: Any, offsets: Any, pattern: Any) -> Any:
    return any_lane(builder, builder.icmp_signed("!=", offsets, pattern))


def _lane_pointers(builder: Any, address: Any, offsets: Any, dtype: DType, word: int) -> list[Any]:
    kind, _ = word_layout(dtype)
    address = builder.add(address, _I64(word * kind.itemsize))
    each = (builder.extract_element(offsets, _I32(lane)) for lane in range(WIDTH))
    return [_pointer(builder, address, scalar_type(kind), at, dtype.itemsize) for at in each]


def _choose(builder: Any, condition: Any, yes: Any, no: Any) -> Any:
    outcomes = []
    with builder.if_else(condition) as branches:
        for branch, emit in zip(branches, (yes, no), strict=True):
            with branch:
                outcomes.append((emit(), builder.block))
    result = builder.phi(outcomes[0][0].type)
    for outcome in outcomes:
        result.add_incoming(*outcome)
    return result


def reader(dtype: DType) -> Any:
    """read(address, offsets) -> the elements' words."""
    kind, words = word_layout(dtype)
    vector = vector_type(kind)

    def emit(builder: Any, address: Any, offsets: Any) -> Any:
        def gather(word: int = 0) -> Any:
            result = vector(ir.Undefined)
            for lane, at in enumerate(_lane_pointers(builder, address, offsets, dtype, word)):
                result = builder.insert_element(result, builder.load(at, align=1), _I32(lane))
            return result

        def load(what: Any) -> Any:
            return builder.load(_pointer(builder, address, what), align=1)

        def scattered() -> Any:
            distinct = _differ(builder, offsets, splat(builder, _I64(0)))
            return _choose(builder, distinct, gather, lambda: splat(builder, load(vector.element)))

        if words > 1:
            return tuple(map(gather, range(words)))
        gaps = _differ(builder, offsets, LANE_NUMBERS)
        return (_choose(builder, gaps, scattered, lambda: load(vector)),)

    return instruction(lambda *_: types.UniTuple(Lanes(kind), words), emit)


def writer(dtype: DType) -> Any:
    """write(address, offsets, words). Where lanes share an offset, the first of them wins."""

    def emit(builder: Any, address: Any, offsets: Any, words: Any) -> None:
        def scatter() -> None:
            for word, vector in enumerate(words):
                pointers = _lane_pointers(builder, address, offsets, dtype, word)
                for lane in reversed(range(WIDTH)):
                    builder.store(builder.extract_element(vector, _I32(lane)), pointers[lane], 1)

        if len(words) > 1:
            return scatter()
        with builder.if_else(_differ(builder, offsets, LANE_NUMBERS)) as (gaps, consecutive):
            with gaps:
                scatter()
            with consecutive:
                builder.store(words[0], _pointer(builder, address, words[0].type), align=1)
        return None

    return instruction(lambda *_: types.none, emit)


def state_reader(words: int, *, shared: bool = False) -> Any:
    """read(address, pitch) -> float64 vectors `pitch` bytes apart, or scalars if shared."""
    scalar = ir.DoubleType()
    kind = scalar if shared else ir.VectorType(scalar, WIDTH)

    def emit(builder: Any, address: Any, pitch: Any) -> Any:
        pointers = (_pointer(builder, address, kind, pitch, word) for word in range(words))
        loaded = (builder.load(pointer, align=8) for pointer in pointers)
        return tuple(splat(builder, each) if shared else each for each in loaded)

    return instruction(lambda *_: types.UniTuple(Lanes(FLOAT64), words), emit)


def state_writer(*, shared: bool = False) -> Any:
    """write(address, pitch, vectors), the reverse of `state_reader`; only lane 0 if shared."""

    def emit(builder: Any, address: Any, pitch: Any, vectors: Any) -> None:
        for word, vector in enumerate(vectors):
            value = builder.extract_element(vector, _I32(0)) if shared else vector
            builder.store(value, _pointer(builder, address, value.type, pitch, word), align=8)

    return instruction(lambda *_: types.none, emit)


def transposer(itemsize: int) -> Any:
    """transpose(sources, targets): a 4 by 4 block, by its rows. The first target wins."""
    row = ir.VectorType(ir.FloatType() if itemsize == 4 else ir.IntType(8 * itemsize), 4)

    def emit(builder: Any, sources: Any, targets: Any) -> None:
        rows = [builder.load(_pointer(builder, at, row), align=1) for at in sources]
        for _ in range(2):
            halves = ([0, 4, 1, 5], [2, 6, 3, 7])
            rows = [shuffle(builder, rows[k], rows[k + 2], half) for k in (0, 1) for half in halves]
        for at, column in zip(targets[::-1], rows[::-1], strict=True):
            builder.store(column, _pointer(builder, at, row), align=1)

    return instruction(lambda *_: types.none, emit)
