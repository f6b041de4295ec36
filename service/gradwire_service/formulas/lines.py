"""A reduction of a short line, as the function of a Map that takes each element by itself."""

import functools
import math
from collections.abc import Callable
from typing import Any

from gradwire._core import FLOAT64

from .elements import Words
from .reductions import LONGEST_RUN, Reduction, Spreading
from .symbolic import constant


def reduced(recipe: Callable[[], Reduction], n: int) -> Callable[..., tuple[Words, ...]]:
    """One that spreads takes a further argument, and gives n results."""
    formulas = recipe()
    finish = formulas.finish

    def apply(*arguments: Words) -> tuple[Words, ...]:
        elements, peak = arguments[:n], constant(-math.inf, formulas.working)
        if formulas.running_max:
            peak = functools.reduce(formulas.running_max, elements, peak)
        terms = [formulas.term(element, peak) for element in elements]
        sums = constant(-0.0, formulas.working), constant(0), constant(0)
        for k in range(0, n, LONGEST_RUN):
            sums = formulas.add(sums, *terms[k : k + LONGEST_RUN])
        total: Any = [word.astype(FLOAT64) for word in sums]
        if not isinstance(finish, Spreading):
            return (finish(peak.astype(FLOAT64), total),)
        factors = finish.weigh(peak.astype(FLOAT64), total, arguments[n])
        return tuple(finish.share(term, factors) for term in terms)

    return apply
