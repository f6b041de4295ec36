"""Matrix products, as calls to the backend's routine."""

from typing import Any

import numpy as np

from gradwire._core import TensorSpec

from ...ir.kernels import Call
from ...ir.products import pieces_of_terms
from ...ir.views import View
from .builder import Builder, lowers


def _for_blas(builder: Builder, x: View) -> View:
    """Its rows or its columns must be contiguous. They may have gaps, as a slice's do."""
    (*_, rows, columns), (*_, down, across) = x.shape, x.strides
    by_rows, by_columns = across == 1 and down >= columns, down == 1 and across >= rows
    if min(rows, columns) > 1 and (by_rows or by_columns) and min(x.strides) >= 0:
        return x
    if not x.is_contiguous and x.swapped.is_contiguous:
        return builder.contiguous(x.swapped).swapped
    return builder.contiguous(x)


def _scratch(factors: tuple[View, View], out: View) -> float:
    pieces = pieces_of_terms(out, factors[0].shape[-1])
    moved = out.size + sum(each.distinct.size for each in factors)
    return pieces * out.size / moved if pieces > 1 else 0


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
