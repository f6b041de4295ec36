"""Sums of a few numbers, and sums of float64 numbers that do not overflow on the way.

For those, each term is split into a whole number of units of 2^996, and a rest. The units are
counted, exactly up to 2^53. The rests are added with compensation, and 2^29 cannot overflow.
"""

import math
from collections.abc import Sequence

from .elementary import compensated, two_sum
from .polynomials import Precision
from .symbolic import Operand, Value, fma, rarely, where

_UNIT = 2.0**996
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to a whole number
_HEADROOM = 2.0**64


def pairwise(terms: Sequence[Value]) -> Value:
    """Their sum, in which each is rounded the fewest times."""
    half = len(terms) // 2
    return pairwise(terms[:half]) + pairwise(terms[half:]) if half else terms[0]


def split_units(x: Value) -> tuple[Value, Value]:
    """(units, rest). An infinity or a NaN goes to the units."""
    units = fma(x, 1 / _UNIT, _ROUNDER) - _ROUNDER
    return units, fma(units, -_UNIT, x)


def join_units(units: Value, high: Value, low: Operand, divisor: Value | None = None) -> Value:
    """The sum of `units` and of the rests `high` + `low`, divided before it can overflow."""
    top, error = two_sum(units * (_UNIT / _HEADROOM), high * (1 / _HEADROOM))
    huge, usual = top + fma(low, 1 / _HEADROOM, error), compensated(high, low)
    if divisor is not None:
        huge, usual = huge / divisor, usual / divisor
    return rarely(~units.equals(0), where(abs(units) < math.inf, huge * _HEADROOM, units), usual)


def mean_of_parts(_: Precision, units: Value, rest: Value, count: Value) -> Value:
    return join_units(units, rest, 0.0, count)
