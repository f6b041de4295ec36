"""The product with a masked factor, as two simpler kernels."""

from ..formulas.chain_rule import without_unused
from ..formulas.elements import elementwise
from .kernels import Call, Map, Recipe


def split_masked_product(kernel: Call) -> tuple[Map, Call]:
    """The Map that cleans a factor into the spare room, and the plain product that follows it."""
    (*factors, used), (out, room) = kernel.inputs, kernel.outputs
    which = dict(kernel.options)["masks"]
    recipe = Recipe(elementwise, (without_unused(True), (room.dtype, used.dtype), room.dtype))
    inputs = factors[which].broadcast(room.shape), used.broadcast(room.shape)
    factors[which] = room
    return Map(recipe, inputs, (room,)), Call("matmul", tuple(factors), (out,))
