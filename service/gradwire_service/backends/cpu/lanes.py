"""A SIMD vector as a Numba type, and formulas as functions on it.

Kernels handle vectors explicitly, so they do not depend on what LLVM's vectoriser will accept.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from gradwire._dtypes import INT64, DType

from ...formulas.symbolic import Value, constant, leaves
from .lowering import LANE_NUMBERS, WIDTH, lower, shuffle, splat, vector_type


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: DType) -> None:
        self.word = dtype
        super().__init__(f"Lanes({dtype})")


register_model(Lanes)(lambda dmm, lanes: models.PrimitiveModel(dmm, lanes, vector_type(lanes.word)))


def instruction(result: Callable[..., Any], emit: Callable[..., Any]) -> Any:
    """A function for kernels, inlined as `emit(builder, *arguments)`.

    `result` maps the arguments' Numba types to the result's. `emit` takes and gives Python tuples
    in place of Numba's.
    """

    def unpack(builder: Any, value: Any, kind: Any) -> Any:
        if not isinstance(kind, types.BaseTuple):
            return value
        parts = cgutils.unpack_tuple(builder, value, len(kind))
        return tuple(unpack(builder, *pair) for pair in zip(parts, kind, strict=True))

    def pack(context: Any, builder: Any, value: Any, kind: Any) -> Any:
        if not isinstance(kind, types.BaseTuple):
            return context.get_dummy_value() if value is None else value
        parts = [pack(context, builder, *pair) for pair in zip(value, kind, strict=True)]
        return context.make_tuple(builder, kind, parts)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emitted = emit(builder, *unpack(builder, args[0], signature.args[0]))
        return pack(context, builder, emitted, signature.return_type)

    def resolve(typing_context: Any, *args: Any) -> Any:
        args = tuple(map(types.unliteral, args))
        return result(*args)(types.StarArgTuple.from_types(args)), generate

    return intrinsic(resolve)


def _map_tree(function: Callable[[Any], Any], tree: Any, join: Any = tuple) -> Any:
    if isinstance(tree, tuple | types.BaseTuple):
        return join([_map_tree(function, branch, join) for branch in tree])
    return function(tree)


def lift(formula: Callable[..., Any]) -> Any:
    """`formula` as a function on vectors, and on nested tuples of them, for one set of types."""
    traced: list[Any] = []

    def result(*args: Any) -> Any:
        if not traced:
            inputs = _map_tree(lambda lanes: Value("input", lanes.word), args)
            traced.extend((inputs, formula(*inputs)))
        return _map_tree(lambda value: Lanes(value.dtype), traced[1], types.Tuple)

    def emit(builder: Any, *args: Any) -> Any:
        vectors: list[Any] = []
        _map_tree(vectors.append, args)
        known = dict(zip(leaves(traced[0]), vectors, strict=True))
        return _map_tree(lambda value: lower(builder, value, known), traced[1])

    return instruction(result, emit)


def constants(numbers: Sequence[float]) -> Any:
    """A function that gives each number in all the lanes of a float64 vector."""
    return lift(lambda: tuple(map(constant, numbers)))


def _first_lanes(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", LANE_NUMBERS, splat(builder, count))


def _spaced(builder: Any, stride: Any, count: Any) -> Any:
    last = splat(builder, builder.sub(count, ir.IntType(64)(1)))
    numbers = builder.select(_first_lanes(builder, count), LANE_NUMBERS, last)
    return builder.mul(numbers, splat(builder, stride))


def _alternate(first: int) -> Any:
    order = range(first, 2 * WIDTH, 2)
    return instruction(
        lambda vectors: vectors,
        lambda builder, vectors: tuple(shuffle(builder, each, each, order) for each in vectors),
    )


# even_lanes(vectors), odd_lanes(vectors): those lanes of each, twice over.
even_lanes, odd_lanes = _alternate(0), _alternate(1)
# first_lanes(count): true in that many lanes.
first_lanes = instruction(lambda count: Lanes(np.dtype(bool)), _first_lanes)
# spaced(stride, count): the offsets 0, stride, 2 stride, ...; lanes past `count` repeat the last.
spaced = instruction(lambda stride, count: Lanes(INT64), _spaced)
# with_lane(vector, value, lane): the vector with that lane replaced.
with_lane = instruction(
    lambda vector, *_: vector, lambda builder, *args: builder.insert_element(*args)
)
# lane(vector, number): that lane of an int64 vector.
lane = instruction(lambda *_: types.int64, lambda builder, *args: builder.extract_element(*args))
