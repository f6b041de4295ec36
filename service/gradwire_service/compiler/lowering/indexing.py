"""Primitives that read, write or combine elements at indices."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from gradwire._core import OPS, Selection, TensorSpec, common_shape

from ...formulas import FORMULAS, indexing
from ...formulas.searching import bisection
from ...ir.faults import Check
from ...ir.kernels import Call, Map, Recipe
from ...ir.views import FAULT, View, around
from .builder import Builder, as_addresses, lowers
from .joins import joined
from .maps import lower_elementwise

_RECORD = View.immediate(0)._replace(buffer=FAULT)
_OUTSIDE = "indices contains {index}, which is outside an axis of size {size}"
_NEGATIVE_POWER = "an integer was raised to the power {index}; for a negative power, use floats"


def _new_check(builder: Builder, indices: View, size: int, label: str, refusal: str | None) -> int:
    builder.checks.append(Check(refusal or _OUTSIDE, size, indices.dtype.kind == "i", label))
    return len(builder.checks)


def _is_within(iota: View, size: int) -> bool:
    reach = sum(
        max((n - 1) * stride, 0) for n, stride in zip(iota.shape, iota.strides, strict=True)
    )
    return as_addresses(iota).offset + reach < size


class _Located(NamedTuple):
    first: View  # the elements that indices of 0 would select
    types: tuple[indexing.IndexType, ...]
    inputs: tuple[View, ...]  # that formulas/indexing.py takes for them


def _locate(
    builder: Builder, x: View, where: Selection, indices: Sequence[View], label: str
) -> _Located:
    indexed = common_shape([TensorSpec(each.dtype, each.shape) for each in indices])
    shape, x, at = where.shape(x.shape, indexed), x.part(where.part), where.at
    others = [stride for axis, stride in enumerate(x.strides) if axis not in where.axes]
    first = x.strided(shape, (*others[:at], *[0] * len(indexed), *others[at:]))
    itemsize = 1 if x.is_positions else x.dtype.itemsize
    types, inputs = [], [_RECORD, View.immediate(len(builder.checks) + 1)]
    for index, axis in zip(indices, where.axes, strict=True):
        strides = *[0] * at, *index.broadcast(indexed).strides, *[0] * len(others[at:])
        index, size, stride = index.strided(shape, strides), x.shape[axis], x.strides[axis]
        if index.is_positions and _is_within(index, size):  # a batch axis, which needs no look-up
            steps = (own + stride * step for own, step in zip(first.strides, strides, strict=True))
            first = first.strided(shape, tuple(steps), stride * as_addresses(index).offset)
            continue
        _new_check(builder, index, size, label, where.refusal)
        types.append((index.dtype, where.refusal is None, itemsize if stride == 1 else None))
        inputs += index, View.immediate(size), *[View.immediate(stride * itemsize)] * (stride != 1)
    start = as_addresses(first) if x.is_positions else first.addresses
    return _Located(first, tuple(types), (start, *(each.broadcast(shape) for each in inputs)))


@lowers("_gather")
def _gather(
    builder: Builder,
    result: TensorSpec,
    x: View,
    where: Selection,
    label: str = "",
    **indices: View,
) -> View:
    x = x if x.size else builder.number(0, x)  # since a bad index goes on with position 0
    first, types, inputs = _locate(builder, x, where, list(indices.values()), label)
    if not types:
        return first
    recipe = Recipe(indexing.gather, (None if x.is_positions else x.dtype, types))
    builder.add(Map(recipe, inputs, (out := builder.new(result),), checks=True))
    return out


@lowers("_scatter")
def _scatter(
    builder: Builder,
    result: TensorSpec,
    x: View,
    updates: View,
    where: Selection,
    adds: bool,
    label: str = "",
    **indices: View,
) -> View:
    """By now it is a plain store: see scatters.py."""
    assert not adds
    if not indices:
        return joined(builder, result, [(updates, where.part)], x)
    out = builder.defensive_copy(x, builder.new(result))
    _, types, inputs = _locate(builder, out, where, list(indices.values()), label)
    builder.add(
        Map(Recipe(indexing.scatter, (types,)), (updates, *inputs), inputs[:1], checks=True)
    )
    return out


@lowers("_searchsorted")
def _searchsorted(builder: Builder, result: TensorSpec, x: View, y: View, side: str) -> View:
    """The steps are rounded up to an even number, so that fewer lengths need new code."""
    if not x.size:
        return builder.number(0, result)
    steps, start = (x.size - 1).bit_length(), builder.contiguous(x).strided((), ()).addresses
    inputs = (each.broadcast(y.shape) for each in (y, start, View.immediate(x.size)))
    recipe = Recipe(bisection, (x.dtype, side, steps + steps % 2))
    builder.add(Map(recipe, tuple(inputs), (out := builder.new(result),)))
    return out


def _combine_at(
    name: str,
    start: float,
    builder: Builder,
    result: TensorSpec,
    x: View,
    indices: View,
    size: int,
    axis: int,
    label: str = "",
    refusal: str | None = None,
) -> View:
    out, shape = builder.filled(start, result), around(result.shape, axis)
    if x.size:
        inputs = builder.contiguous(x, around(x.shape, axis)), builder.contiguous(indices), _RECORD
        check = _new_check(builder, indices, size, label, refusal)
        options = ("check", check), ("counts_from_end", refusal is None)
        call = Call(name, inputs, (out.packed(shape),), "", options)
        builder.add(call, scratch=1.5)  # a GPU holds 12 bytes beside each sum
    return out


lowers("_add_at")(partial(_combine_at, "add_at", 0))
lowers("_max_at")(partial(_combine_at, "max_at", -math.inf))


@lowers("integer_pow")
def _integer_pow(builder: Builder, result: TensorSpec, x: View, y: View, label: str = "") -> View:
    """To check y, its negative part indexes a table of one element, which only 0 can do."""
    if y.dtype.kind == "i" and ((known := builder.value_of(y)) is None or known < 0):
        each = y.distinct
        negative = builder.map(
            FORMULAS["minimum"], [each, builder.number(0, each)], builder.new(each)
        )
        table = builder.number(0, TensorSpec(y.dtype, (1,)))
        where = Selection.on_axis(1, 0, _NEGATIVE_POWER)
        _gather(builder, TensorSpec(y.dtype, each.shape), table, where, label, index=negative)
    return lower_elementwise(OPS["integer_pow"], builder, result, x=x, y=y)
