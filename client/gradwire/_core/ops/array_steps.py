"""The steps that the SDK records for NumPy's indexing, `arange` and `roll`.

They are steps of /v1/run and nothing else. No operator's op can have a name with a dot.
"""

import struct
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..attributes import INTEGER, INTEGER_LIST, REQUIRED, Attribute
from ..dtypes import INT64, INTEGERS
from ..errors import InvalidArgumentError, InvalidShapeError, brief
from ..graph import CONSTANT, Node, apply, build
from ..lists import MAX_RANK
from ..primitives.indexing import Selection, common_shape, gather, scatter
from ..primitives.joins import rolled
from ..record import Op, X, Y
from ..shapes import check_dtype
from ..tensors import TensorSpec
from .slice import ATTRIBUTES, as_updates, part_given
from .take import INDICES

# One for each axis, of which those that are indexed are given.
_INDICES = tuple(replace(INDICES, name=f"indices{k}", required=False) for k in range(MAX_RANK))
_AT = Attribute("at", INTEGER, 0, "How many of the other axes come before the indices' shape.")


def _selection(x: Node, fields: Mapping[str, Any]) -> tuple[list[Node], Selection]:
    part = part_given(x, **{each.name: fields[each.name] for each in ATTRIBUTES})
    indices = {k: fields[each.name] for k, each in enumerate(_INDICES) if each.name in fields}
    for axis, index in indices.items():
        check_dtype("indexing", index.dtype, INTEGERS, "indices")
        if axis >= len(part) or part[axis] is not None:
            raise InvalidShapeError(f"x has no whole axis {axis} to index", "indices")
    if not 0 <= (at := fields["at"]) <= len(part) - len(indices):
        raise InvalidArgumentError(f"at is {at}, and x has no such number of other axes", "at")
    return list(indices.values()), Selection(part, tuple(indices), at)


def _assign(x: Node, y: Node, **fields: Any) -> Node:
    indices, where = _selection(x, fields)
    return scatter(x, as_updates(y, x, where.shape(x.shape, common_shape(indices))), indices, where)


def _integer(number: int) -> Node:
    return build(CONSTANT, {}, {"spec": TensorSpec(INT64, ()), "data": struct.pack("q", number)})


def _arange(size: int, start: int, step: int) -> Node:
    if size < 0:
        raise InvalidShapeError(f"the result cannot have size {size}", "size")
    numbers = apply("_iota", size=size)
    numbers = numbers if step == 1 else numbers * _integer(step)
    return numbers + _integer(start) if start else numbers


def _roll(x: Node, shifts: tuple[int, ...]) -> Node:
    if len(shifts) != len(x.shape):
        raise InvalidArgumentError(f"shifts is {brief(shifts)}; expected one for each axis")
    return rolled(x, shifts)


_STEPS = (
    Op(
        name="xp.index",
        inputs=(X, *_INDICES),
        attributes=(*ATTRIBUTES, _AT),
        expand=lambda x, **fields: gather(x, *_selection(x, fields)),
    ),
    Op(name="xp.assign", inputs=(X, Y, *_INDICES), attributes=(*ATTRIBUTES, _AT), expand=_assign),
    Op(
        name="xp.arange",
        inputs=(),
        attributes=(
            Attribute("size", INTEGER, REQUIRED, "How many numbers there are."),
            Attribute("start", INTEGER, 0, "The first."),
            Attribute("step", INTEGER, 1, "From each to the next. The sums wrap."),
        ),
        expand=_arange,
    ),
    Op(
        name="xp.roll",
        attributes=(Attribute("shifts", INTEGER_LIST, REQUIRED, "How far each axis moves on."),),
        expand=_roll,
    ),
)
ARRAY_STEPS = {op.name: op for op in _STEPS}
