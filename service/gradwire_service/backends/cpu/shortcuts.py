"""Whether elements are within the limits of a scan's shortcut.

`ranges` has two words for each input: the least magnitude so far other than 0, and the greatest.
Where a NaN matters, their sum stands for the greatest, since it does not pass over one.
"""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from gradwire._core import BOOL

from ...formulas.elements import Words, decode
from ...formulas.scans import Shortcut
from ...formulas.semirings import PLAIN_REACH
from ...formulas.symbolic import Value, at_least, at_most, constant
from .memory import words_of

_LONGEST_IN_REGISTERS = 2


def _numbers(shortcut: Shortcut, elements: Sequence[Words]) -> list[Value]:
    return [read(each) for (read, _), each in zip(shortcut.limits, elements, strict=True)]


def no_ranges(shortcut: Shortcut) -> Words:
    numbers = _numbers(shortcut, [words_of(dtype) for dtype in shortcut.scan.inputs])
    return tuple(constant(1, number.dtype) for number in numbers for _ in range(2))


def widened(shortcut: Shortcut, ranges: Words, elements: Sequence[Words]) -> Words:
    words: list[Value] = []
    for k, size in enumerate(map(abs, _numbers(shortcut, elements))):
        # Just below the bits of 0 are those of a NaN, which the comparison passes over.
        below = (size.view(f"u{size.dtype.itemsize}") - 1).view(size.dtype)
        raised = at_least if shortcut.takes_nan else Value.__add__
        words += at_most(ranges[2 * k], below), raised(ranges[2 * k + 1], size)
    return tuple(words)


def within(shortcut: Shortcut, ranges: Words, milder: int = 1) -> Value:
    each: Iterator[Value] = (
        (ranges[2 * k] > 2.0 ** -(reach / milder)) & (ranges[2 * k + 1] < 2.0 ** (reach / milder))
        for k, (_, reach) in enumerate(shortcut.limits)
    )
    return functools.reduce(Value.__and__, each)


def _is_always_in_reach(shortcut: Shortcut, n: int) -> bool:
    """Whether a whole line of n is within reach, whatever its elements."""
    infos = (np.finfo(word.dtype) for word in no_ranges(shortcut))
    return all((n + 1) * (info.nmant - info.minexp) <= PLAIN_REACH for info in infos)


def admits_line(shortcut: Shortcut, steps: Sequence[Sequence[Words]], results: Words) -> Value:
    """Whether the shortcut's `results` for a whole line are the right ones."""
    if not _is_always_in_reach(shortcut, len(steps)):
        widen = functools.partial(widened, shortcut)
        return within(shortcut, functools.reduce(widen, steps, no_ranges(shortcut)))
    if shortcut.takes_nan:
        return constant(True, BOOL)
    # A factor that is not finite matters only if it makes a NaN. Results are quicker to test than
    # factors, if the registers can hold the line meanwhile.
    if len(steps) <= _LONGEST_IN_REGISTERS:
        numbers = (decode(shortcut.scan.out, (word,))[0] for word in results)
        return functools.reduce(Value.__and__, (each.equals(each) for each in numbers))
    first, *others = (_numbers(shortcut, elements)[0] for elements in steps)
    return abs(sum(others, first)) < math.inf
