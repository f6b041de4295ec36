"""Matrix products, as calls to BLAS."""

from typing import Any

import numpy as np

from gradwire._core import TensorSpec

from ...ir.kernels import Call
from ...ir.views import View
from .builder import Builder, lowers


def _swapped(x: View) -> View:
    return x.transpose([*range(len(x.shape) - 2), -1, -2])


def _for_blas(builder: Builder, x: View) -> View:
    """A matrix may have gaps between its rows or its columns, as a slice of a weight does."""
    if len(x.shape) == 2 and min(x.shape) > 1:
        (rows, columns), (down, across) = x.shape, x.strides
        if (across == 1 and down >= columns) or (down == 1 and across >= rows):
            return x
    if not x.is_contiguous and _swapped(x).is_contiguous:
        return _swapped(builder.contiguous(_swapped(x)))
    return builder.contiguous(x)


def _scratch(factors: tuple[View, View], out: View) -> float:
    """A long product goes in halves, and each halving of its inner axis holds a partial result."""
    moved = out.size + sum(each.size for each in factors)
    cost = out.size * factors[0].shape[-1] + 64 * moved
    return min(1, out.size * (1 + (cost >> 27).bit_length()) / moved)


@lowers("_matmul")
def _matmul(
    builder: Builder,
    result: TensorSpec,
    x: View,
    y: View,
    used: View | None = None,
    masks: str = "",
    **_: Any,
) -> View:
    if not x.size:
        return builder.number(0, result)
    factors, out = (_for_blas(builder, x), _for_blas(builder, y)), builder.new(result)
    if used is None:
        builder.add(Call("matmul", factors, (out,)), _scratch(factors, out))
        return out
    which = "xy".index(masks)
    shape = np.broadcast_shapes(factors[which].shape, used.shape)
    room = builder.new(TensorSpec(result.dtype, shape))
    inputs, options = (*factors, used), (("masks", which),)
    builder.add(Call("masked_matmul", inputs, (out, room), options=options), _scratch(factors, out))
    return out
