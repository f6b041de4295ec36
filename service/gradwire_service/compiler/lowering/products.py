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
    if not x.is_contiguous and _swapped(x).is_contiguous:
        return _swapped(builder.contiguous(_swapped(x)))
    return builder.contiguous(x)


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
        builder.add(Call("matmul", factors, (out,)), scratch=1)
        return out
    which = "xy".index(masks)
    shape = np.broadcast_shapes(factors[which].shape, used.shape)
    room = builder.new(TensorSpec(result.dtype, shape))
    inputs, options = (*factors, used), (("masks", which),)
    builder.add(Call("masked_matmul", inputs, (out, room), options=options), scratch=1)
    return out
