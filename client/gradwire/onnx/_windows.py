"""Convolution and pooling, as products and reductions over the windows of a padded tensor.

Tensors are (batch, channels, *space).
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from ._layers import per_channel
from ._layout import padded
from ._rules import Ints, Namespace, Tensor, is_integer, rule, widened

AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


class Axis(NamedTuple):
    """How windows slide along one axis."""

    size: int  # of a window
    stride: int
    dilation: int
    before: int  # the padding
    after: int
    windows: int = 0

    @property
    def extent(self) -> int:
        """From the first window's first element to the last window's last."""
        return (self.windows - 1) * self.stride + (self.size - 1) * self.dilation + 1

    def sharing(self, padding: int, more_after: bool) -> "Axis":
        before = padding // 2 if more_after else padding - padding // 2
        return self._replace(before=before, after=padding - before)


def _axes(
    kernel: Sequence[int], strides: Ints | None, dilations: Ints | None, pads: Ints | None
) -> list[Axis]:
    rank = len(kernel)
    ones, pads = [1] * rank, pads or [0] * 2 * rank
    fields = kernel, strides or ones, dilations or ones, pads[:rank], pads[rank:]
    return [Axis(*each) for each in zip(*fields, strict=True)]


def _fitted(x: Tensor, axes: list[Axis], auto_pad: AutoPad, ceil_mode: int = 0) -> list[Axis]:
    """With the number of windows, and any padding that is automatic."""

    def fit(n: int, axis: Axis) -> Axis:
        if auto_pad.startswith("SAME"):
            axis = axis._replace(windows=-(-n // axis.stride))
            return axis.sharing(max(axis.extent - n, 0), auto_pad == "SAME_UPPER")
        room = axis.before + n + axis.after - axis._replace(windows=1).extent
        steps, rest = divmod(room, axis.stride)
        # A last window may hang over the end, but may not start in the padding.
        hangs = ceil_mode and auto_pad == "NOTSET" and rest > 0
        windows = steps + 1 + bool(hangs)
        windows -= bool(ceil_mode and (windows - 1) * axis.stride >= axis.before + n)
        if windows < 1:
            raise ValueError(f"a window is larger than the input, whose shape is {x.shape}")
        return axis._replace(windows=windows)

    return [fit(n, axis) for n, axis in zip(x.shape[2:], axes, strict=True)]


def _taps(axes: list[Axis]) -> Iterator[list[slice]]:
    """For each place in a window, the slices that take that element of every window."""
    for places in itertools.product(*(range(axis.size) for axis in axes)):
        starts = [k * axis.dilation for k, axis in zip(places, axes, strict=True)]
        pairs = zip(starts, axes, strict=True)
        yield [slice(start, start + a.windows * a.stride, a.stride) for start, a in pairs]


def _windows(xp: Namespace, x: Tensor, axes: list[Axis], fill: float) -> Tensor:
    """In the shape (batch, channels, places in a window, *windows)."""
    after = [max(a.extent - a.before - n, 0) for a, n in zip(axes, x.shape[2:], strict=True)]
    x = padded(xp, x, [axis.before for axis in axes], after, fill)

    def taken(slices: Sequence[slice]) -> Tensor:
        """Taps share the strided step, so their gradients are added before they are spread out."""
        phase = x[(..., *(slice(s.start % s.step, None, s.step) for s in slices))]
        return phase[(..., *(slice(s.start // s.step, s.stop // s.step) for s in slices))]

    return xp.stack([taken(tap) for tap in _taps(axes)], axis=2)


@rule("Conv", folds=False)
def _convolve(
    xp: Namespace,
    x: Tensor,
    w: Tensor,
    bias: Tensor = None,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: Ints | None = None,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
) -> Tensor:
    if x.shape[1] != group * w.shape[1]:
        raise ValueError(f"the input has {x.shape[1]} channels; expected {group * w.shape[1]}")
    axes = _fitted(x, _axes(w.shape[2:], strides, dilations, pads), auto_pad)
    space, terms = [axis.windows for axis in axes], math.prod(w.shape[1:])
    columns = _windows(xp, x, axes, 0).reshape(len(x), group, terms, math.prod(space))
    out = (w.reshape(group, -1, terms) @ columns).reshape(len(x), len(w), *space)
    return out if bias is None else out + per_channel(bias, out)


@rule("ConvTranspose", folds=False)
def _convolve_transposed(
    xp: Namespace,
    x: Tensor,
    w: Tensor,
    bias: Tensor = None,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: Ints | None = None,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
) -> Tensor:
    """Each element of x adds a window to the result, whose padding is then cut off."""
    axes, space, channels = _axes(w.shape[2:], strides, dilations, pads), [], group * w.shape[1]
    for k, n in enumerate(x.shape[2:]):
        axes[k] = axis = axes[k]._replace(windows=n)
        space.append(axis.extent + (output_padding[k] if output_padding else 0))
        if output_shape or auto_pad.startswith("SAME"):
            excess = space[k] - (output_shape[k - len(axes)] if output_shape else n * axis.stride)
            axes[k] = axis.sharing(excess, auto_pad == "SAME_UPPER")
    rows = x.reshape(len(x), group, len(w) // group, math.prod(x.shape[2:]))
    terms = widened(w).reshape(group, len(w) // group, -1).mT @ widened(rows)
    terms = terms.reshape(len(x), channels, math.prod(w.shape[2:]), *x.shape[2:])
    out = xp.zeros((len(x), channels, *space), dtype=terms.dtype)
    for k, tap in enumerate(_taps(axes)):
        out[(..., *tap)] += terms[:, :, k]
    out = padded(xp, out, [-axis.before for axis in axes], [-axis.after for axis in axes], 0)
    return out if bias is None else out + per_channel(bias, out)


@rule("MaxPool", folds=False)
def _max_pool(
    xp: Namespace,
    x: Tensor,
    *,
    auto_pad: AutoPad,
    ceil_mode: int,
    kernel_shape: Ints,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    storage_order: int,  # of the indices, a second result that is not supported
) -> Tensor:
    axes = _fitted(x, _axes(kernel_shape, strides, dilations, pads), auto_pad, ceil_mode)
    lowest = np.iinfo(x.dtype).min if is_integer(x) else -math.inf
    return xp.max(_windows(xp, x, axes, lowest), axis=2)


@rule("AveragePool", folds=False)
def _average_pool(
    xp: Namespace,
    x: Tensor,
    *,
    auto_pad: AutoPad,
    ceil_mode: int,
    count_include_pad: int,
    kernel_shape: Ints,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
) -> Tensor:
    axes = _fitted(x, _axes(kernel_shape, strides, dilations, pads), auto_pad, ceil_mode)
    sums = xp.sum(_windows(xp, widened(x), axes, 0), axis=2)
    counted = xp.ones((1, 1, *x.shape[2:]), dtype=sums.dtype)
    if count_include_pad:  # but not what a last window hangs over
        counted = padded(xp, counted, [a.before for a in axes], [a.after for a in axes], 1)
        axes = [axis._replace(before=0) for axis in axes]
    return sums / xp.sum(_windows(xp, counted, axes, 0), axis=2)


rule("GlobalAveragePool")(lambda xp, x: xp.mean(x, axis=tuple(range(2, x.ndim)), keepdims=True))
rule("GlobalMaxPool")(lambda xp, x: xp.max(x, axis=tuple(range(2, x.ndim)), keepdims=True))
