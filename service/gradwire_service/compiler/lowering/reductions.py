"""Primitives that reduce axes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gradwire._core import COMPLEX, FLOAT64, TensorSpec

from ...formulas import reductions, summation
from ...ir.kernels import Recipe, Reduce
from ...ir.views import View
from .builder import Builder, lowers


def _reduce(
    builder: Builder, make: Callable[..., Any], inputs: list[View], out: View, axes: tuple[int, ...]
) -> View:
    builder.add(Reduce(Recipe(make, (inputs[0].dtype, out.dtype)), tuple(inputs), (out,), axes))
    return out


def _as_pairs(z: View) -> View:
    """Complex numbers as a last axis of their two parts."""
    strides = *(2 * stride for stride in z.strides), 1
    return View(z.buffer, z.offset, np.finfo(z.dtype).dtype, (*z.shape, 2), strides)


@lowers("_logsumexp")
def _logsumexp(builder: Builder, result: TensorSpec, x: View, axes: tuple[int, ...]) -> View:
    if not x.size:
        return builder.number(-math.inf, result)
    return _reduce(builder, reductions.logsumexp, [x], builder.new(result), axes)


@lowers("_logsumexp_grad")
def _logsumexp_grad(
    builder: Builder, result: TensorSpec, x: View, out_grad: View, axes: tuple[int, ...]
) -> View:
    inputs = [builder.contiguous(x), builder.contiguous(out_grad)]
    return _reduce(builder, reductions.logsumexp_grad, inputs, builder.new(result), axes)


@lowers("_max")
def _max(builder: Builder, result: TensorSpec, x: View, axes: tuple[int, ...]) -> View:
    return _reduce(builder, reductions.maximum, [x], builder.new(result), axes)


@lowers("_sum")
def _sum(
    builder: Builder,
    result: TensorSpec,
    x: View,
    axes: tuple[int, ...],
    of_products: bool = False,
    **_: Any,
) -> View:
    if not x.size:
        return builder.number(0, result)
    out = builder.new(result)
    if of_products:
        total = reductions.total_of_products(x.dtype, x.size // out.size)
        return _reduce(builder, total, [x], out, axes)
    if x.dtype not in COMPLEX:
        return _reduce(builder, reductions.total, [x], out, axes)
    _reduce(builder, reductions.total, [_as_pairs(x)], _as_pairs(out), axes)
    return out


@lowers("_mean")
def _mean(builder: Builder, result: TensorSpec, x: View, axes: tuple[int, ...]) -> View:
    if not x.size:
        return builder.number(math.nan, result)
    out = builder.new(result)
    count = x.size // out.size
    if x.dtype != FLOAT64 or count <= reductions.LONGEST_COUNTED:
        return _reduce(builder, reductions.mean, [x], out, axes)
    # The total has no word left to count in, so the division is a kernel of its own.
    sums = builder.new(TensorSpec(np.dtype(np.complex128), out.shape))
    pairs = _as_pairs(_reduce(builder, reductions.total_in_parts, [x], sums, axes))
    parts = (pairs.strided(out.shape, pairs.strides[:-1], skip) for skip in (0, 1))
    return builder.map(summation.mean_of_parts, [*parts, builder.number(count, out)], out)
