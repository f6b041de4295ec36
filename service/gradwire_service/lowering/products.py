"""Matrix products, as calls to BLAS."""

from typing import Any

import numpy as np

from gradwire._core import TensorSpec

from ..formulas.chain_rule import without_unused
from ..formulas.elements import elementwise
from .builder import Builder, lowers
from .kernels import Call, Map, Recipe
from .views import View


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


def split_masked_product(kernel: Call) -> tuple[Map, Call]:
    """The Map that cleans a factor into the spare room, and the plain product that follows it."""
    (*factors, used), (out, room), which = (
        kernel.inputs,
        kernel.outputs,
        dict(kernel.options)["masks"],
    )
    recipe = Recipe(elementwise, (without_unused(True), (room.dtype, used.dtype), room.dtype))
    cleaning = Map(
        recipe, (factors[which].broadcast(room.shape), used.broadcast(room.shape)), (room,)
    )
    factors[which] = room
    return cleaning, Call("matmul", tuple(factors), (out,))
