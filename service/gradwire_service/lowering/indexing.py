"""Ops that take or combine elements at indices."""

import math
from functools import partial
from typing import Any

import numpy as np

from gradwire._core import INT32, OPS, TensorSpec

from ..formulas import FORMULAS
from .builder import Builder, lowers
from .kernels import Call
from .maps import lower_elementwise
from .views import View, around

_NEGATIVE_POWER = "an integer was raised to the power {index}; for a negative power, use floats"


def _indexing(
    builder: Builder, name: str, x: View, indices: View, out: View, label: str, refusal: str | None
) -> Call:
    """With `refusal`, the indices are read as unsigned, so that none counts from the end."""
    if refusal is None:
        return Call(name, (x, builder.contiguous(indices)), (out,), label)
    if indices.dtype.itemsize < 4:  # or the bits of a negative one could be in range
        indices = builder.map(None, [indices], builder.new(TensorSpec(INT32, indices.shape)))
    options = ("refusal", refusal), ("signed", indices.dtype.kind == "i")
    unsigned = builder.contiguous(indices)._replace(dtype=np.dtype(f"u{indices.dtype.itemsize}"))
    return Call(name, (x, unsigned), (out,), label, options)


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
    outer, _, inner = shape = around(x.shape, axis)
    table, out = builder.contiguous(x, shape), builder.new(result)
    taken = out.packed((outer, indices.size, inner))
    builder.add(_indexing(builder, "take", table, indices, taken, label, refusal), scratch=1)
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
        call = _indexing(builder, name, terms, indices, out.packed(shape), label, refusal)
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
