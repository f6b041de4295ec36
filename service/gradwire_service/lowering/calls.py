"""Ops that call a routine of the backend's library."""

import math
from functools import partial
from typing import Any

from gradwire._core import TensorSpec

from .builder import Builder, lowers
from .kernels import Call
from .views import View, around


def _for_blas(builder: Builder, x: View) -> View:
    order = [*range(len(x.shape) - 2), -1, -2]
    if not x.is_contiguous and x.transpose(order).is_contiguous:
        return builder.contiguous(x.transpose(order)).transpose(order)
    return builder.contiguous(x)


@lowers("_matmul")
def _matmul(builder: Builder, result: TensorSpec, x: View, y: View) -> View:
    if not x.size:
        return builder.number(0, result)
    inputs, out = (_for_blas(builder, x), _for_blas(builder, y)), builder.new(result)
    builder.add(Call("matmul", inputs, (out,)), scratch=1)
    return out


@lowers("take")
def _take(
    builder: Builder, result: TensorSpec, x: View, indices: View, axis: int | None, label: str = ""
) -> View:
    outer, _, inner = shape = around(x.shape, axis)
    inputs, out = (builder.contiguous(x, shape), builder.contiguous(indices)), builder.new(result)
    builder.add(Call("take", inputs, (out.packed((outer, indices.size, inner)),), label), scratch=1)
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
    **_: Any,
) -> View:
    out, shape = builder.filled(start, result), around(result.shape, axis)
    if x.size:
        terms = builder.contiguous(x, (shape[0], indices.size, shape[2]))
        call = Call(name, (terms, builder.contiguous(indices)), (out.packed(shape),), label)
        builder.add(call, scratch=1.5)  # a GPU holds 12 bytes beside each sum
    return out


lowers("_add_at")(partial(_combine_at, "add_at", 0))
lowers("_max_at")(partial(_combine_at, "max_at", -math.inf))
