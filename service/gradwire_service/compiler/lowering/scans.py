"""Primitives that accumulate along an axis."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gradwire._core import TensorSpec

from ...formulas import scans
from ...ir.kernels import Recipe, Scan
from ...ir.views import View, around
from .builder import Builder, lowers


def _lines(builder: Builder, views: list[View], axis: int, reverse: bool, **_: Any) -> list[View]:
    """Each as (outer, n, inner), in the direction of the scan. The first has x's shape."""
    shape, way = around(views[0].shape, axis), slice(None, None, -1 if reverse else 1)
    return [builder.contiguous(each, shape).slice(1, way) for each in views]


def _cumulative(
    make: Callable[..., Any], builder: Builder, result: TensorSpec, x: View, **way: Any
) -> View:
    out = builder.new(result)
    x, lines = _lines(builder, [x, out], **way)
    builder.add(Scan(Recipe(make, (x.dtype, out.dtype)), (x,), (lines,), way["exclusive"]))
    return out


lowers("_cumprod")(partial(_cumulative, scans.cumprod))
lowers("_cumsum")(partial(_cumulative, scans.cumsum))


@lowers("_cumprod_grad")
def _cumprod_grad(
    builder: Builder, result: TensorSpec, x: View, out_grad: View, zero_is_unused: bool, **way: Any
) -> View:
    out = builder.new(result)
    x, out_grad, lines = _lines(builder, [x, out_grad, out], **way)
    if way["exclusive"]:  # out[1:] is the plain product of x[:-1], and nothing depends on x[-1]
        last = lines.slice(1, slice(-1, None))
        builder.map(None, [builder.number(0, last)], last)
        x, lines = x.slice(1, slice(-1)), lines.slice(1, slice(-1))
        out_grad = out_grad.slice(1, slice(1, None))
    if lines.size:
        make = scans.cumprod_grad if zero_is_unused else scans.cumprod_pullback
        recipe = Recipe(make, (x.dtype, out_grad.dtype))
        builder.add(Scan(recipe, (x, out_grad), (lines,)), scratch=1 / 3)
    return out


@lowers("_recur")
def _recur(
    builder: Builder, result: TensorSpec, x: View, y: View, axis: int, reverse: bool
) -> View:
    out = builder.new(result)
    x, y, lines = _lines(builder, [x, y, out], axis, reverse)
    builder.add(Scan(Recipe(scans.recurrence, (x.dtype, out.dtype)), (x, y), (lines,), True))
    return out


@lowers("_segmented_scan")
def _segmented_scan(
    builder: Builder,
    result: TensorSpec,
    boundaries: View,
    combines: str,
    reverse: bool,
    **given: View,
) -> View:
    out, starts = builder.new(result), boundaries.slice(0, slice(1, None) if reverse else slice(-1))
    starts = starts.strided(out.shape, (*starts.strides, *[0] * (len(out.shape) - 1)))
    operands = [given[name] for name in ("x", "y") if name in given]
    *inputs, lines = _lines(builder, [starts, *operands, out], 0, reverse)
    builder.add(
        Scan(Recipe(scans.segmented, (getattr(scans, combines), out.dtype)), (*inputs,), (lines,))
    )
    return out
