"""What the compiler and the backends both know of matrix products."""

from ..formulas.chain_rule import without_unused
from ..formulas.elements import elementwise
from .kernels import Call, Map, Recipe
from .views import View

_LEAST_TERMS, _LEAST_WORK, _MOST_PIECES, _MOST_SUMS = 512, 1 << 16, 64, 1 << 16


def pieces_of_terms(out: View, terms: int) -> int:
    """Into how many the CPU cuts the sums of a product with few results, for threads to share.

    Each piece takes scratch of the result's size.
    """
    by_work, by_room = terms * out.size // _LEAST_WORK, _MOST_SUMS // out.size
    most = min(terms // _LEAST_TERMS, by_work, by_room, _MOST_PIECES)
    return 1 << max(most.bit_length() - 1, 0)


def split_masked_product(kernel: Call) -> tuple[Map, Call]:
    """The Map that cleans a factor into the spare room, and the plain product that follows it."""
    (*factors, used), (out, room) = kernel.inputs, kernel.outputs
    which = dict(kernel.options)["masks"]
    recipe = Recipe(elementwise, (without_unused(True), (room.dtype, used.dtype), room.dtype))
    inputs = factors[which].broadcast(room.shape), used.broadcast(room.shape)
    factors[which] = room
    return Map(recipe, inputs, (room,)), Call("matmul", tuple(factors), (out,))
