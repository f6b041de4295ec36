"""Ops that take or combine elements at indices."""

import math
from functools import partial
from typing import Any

import numpy as np

from gradwire._core import INT32, TensorSpec

from .builder import Builder, lowers
from .kernels import Call
from .views import View, around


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
