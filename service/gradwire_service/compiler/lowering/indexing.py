"""Ops that take or combine elements at indices."""

import math
from functools import partial
from typing import Any

from gradwire._core import OPS, TensorSpec

from ...formulas import FORMULAS, indexing
from ...ir.faults import Check
from ...ir.kernels import Call, Map, Recipe
from ...ir.views import FAULT, View, around
from .builder import Builder, lowers
from .maps import lower_elementwise

_RECORD = View.immediate(0)._replace(buffer=FAULT)
_OUTSIDE = "indices contains {index}, which is outside an axis of size {size}"
_NEGATIVE_POWER = "an integer was raised to the power {index}; for a negative power, use floats"


def _new_check(builder: Builder, indices: View, size: int, label: str, refusal: str | None) -> int:
    builder.checks.append(Check(refusal or _OUTSIDE, size, indices.dtype.kind == "i", label))
    return len(builder.checks)


@lowers("take")
def _take(
    builder: Builder,
    result: TensorSpec,
    x: View,
    indices: View,
    axis: int | None,
    label: str = "",
    refusal: str | None = None,
) -> View:
    outer, size, inner = shape = around(x.shape, axis)
    table, out = (
        builder.contiguous(x, shape)
        if size
        else builder.number(0, TensorSpec(x.dtype, (outer, 1, inner))),
        builder.new(result),
    )
    taken = out.packed((outer, indices.size, inner))
    check = _new_check(builder, indices, size, label, refusal)
    stride = table.addresses.strides[1]
    dense = stride == x.dtype.itemsize
    inputs = [
        table.slice(1, slice(1)).addresses,
        _RECORD,
        View.immediate(check),
        builder.reshape(indices, (indices.size, 1)),
        View.immediate(size),
        *[View.immediate(stride)] * (not dense),
    ]
    recipe = Recipe(
        indexing.gather, (x.dtype, ((indices.dtype, refusal is None, stride if dense else None),))
    )
    builder.add(Map(recipe, tuple(each.broadcast(taken.shape) for each in inputs), (taken,), True))
    return out


def _combine_at(
    name: str,
    start: float,
    builder: Builder,
    result: TensorSpec,
    x: View,
    indices: View,
    axis: int | None,
    label: str = "",
    refusal: str | None = None,
    **_: Any,
) -> View:
    out, shape = builder.filled(start, result), around(result.shape, axis)
    if x.size:
        terms = builder.contiguous(x, (shape[0], indices.size, shape[2]))
        check = _new_check(builder, indices, shape[1], label, refusal)
        options = ("check", check), ("counts_from_end", refusal is None)
        call = Call(
            name, (terms, builder.contiguous(indices), _RECORD), (out.packed(shape),), "", options
        )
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
        _take(builder, TensorSpec(y.dtype, each.shape), table, negative, 0, label, _NEGATIVE_POWER)
    return lower_elementwise(OPS["integer_pow"], builder, result, x=x, y=y)
