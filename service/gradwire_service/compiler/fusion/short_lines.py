"""A sum or a maximum of a few elements, such as a point's coordinates, as a Map of those elements.

It then needs no loop and no total, and can share a stage with what comes before and after it.
"""

import math
from collections.abc import Callable

from gradwire._core import FLOAT64

from ...formulas import reductions
from ...formulas.elementary import two_sum
from ...formulas.elements import Words
from ...formulas.lines import reduced
from ...formulas.symbolic import rarely
from ...ir.kernels import Map, Recipe, Reduce
from .rows import Fusible, crosses_rows

_LONGEST_LINE = 4


def _sum_of_doubles(
    general: Callable[[], reductions.Reduction], n: int
) -> Callable[..., tuple[Words]]:
    """The general formula, which recovers from an overflow, is left for where there is one."""

    def apply(*elements: Words) -> tuple[Words]:
        (high,), (low,), *others = elements
        if not others:
            return ((high + low + 0.0,),)  # like any sum, it starts from +0
        high, low = two_sum(high, low)
        for (term,) in others:
            high, error = two_sum(high, term)
            low += error
        ((recovered,),), total = reduced(general, n)(*elements), high + low
        return ((rarely(~(abs(total) < math.inf), recovered, total),),)

    return apply


def as_map(kernel: Fusible) -> Map | None:
    """None unless it is such a reduction. A logsumexp is not, since it may keep its terms."""
    if not isinstance(kernel, Reduce) or crosses_rows(kernel) or len(kernel.inputs) > 1:
        return None
    (x,), (out,), make = kernel.inputs, kernel.outputs, kernel.recipe.make
    n = math.prod(x.shape[axis] for axis in kernel.axes)
    if n > _LONGEST_LINE or make is reductions.logsumexp:
        return None
    is_quick = make is reductions.total and x.dtype == out.dtype == FLOAT64 and n > 1
    recipe = Recipe(_sum_of_doubles if is_quick else reduced, (kernel.recipe, n))
    return Map(recipe, tuple(x.apart(kernel.axes)), (out.apart(kernel.axes)[0],))
