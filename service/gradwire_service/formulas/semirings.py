"""The number systems that running products are kept in. A number is a tuple of float64 words."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gradwire._core import DType, is_float

from .elementary import EXPONENT, ONE, exponent, ldexp, power_of_two
from .elements import Complex, Words
from .polynomials import Precision
from .symbolic import Value, at_least, at_most, constant, fma, where

PLAIN_REACH = 800


def _same(number: Words) -> Words:
    return number


@dataclass(frozen=True)
class Semiring:
    zero: tuple[float, ...]
    one: tuple[float, ...]
    lift: Callable[[Words], Words]  # from a decoded element
    lower: Callable[[Words], Words]  # to something that can be encoded
    add: Callable[[Words, Words], Words]
    multiply: Callable[[Words, Words], Words]
    is_zero: Callable[[Words], Value] = lambda number: number[0].equals(0)
    # Brings a number back into range; needed before it is carried to the next step.
    settle: Callable[[Words], Words] = _same
    conjugate: Callable[[Words], Words] = _same


# Real floats are (m, e), worth m 2^e, so that nothing overflows or underflows on the way.


def _settle_wide(number: Words) -> Words:
    """Brings m into [1, 4), or a subnormal one close to it. 0, infinity and NaN are kept."""
    m, e = number
    binade = at_most((m.view(np.uint64) & EXPONENT).view(np.float64), 2.0**1022).view(np.uint64)
    return m * (2 * ONE - binade).view(np.float64), e + exponent(binade)


def _unscaled(number: Words) -> Words:
    return number[0].astype(np.float64), constant(-0.0)


def _lift_wide(precision: Precision, number: Words) -> Words:
    unscaled = _unscaled(number)
    # A single number is within 2^±149, which a mantissa has room for.
    return unscaled if precision is Precision.SINGLE else _settle_wide(unscaled)


def _lower_wide(precision: Precision, number: Words) -> Words:
    m, e = number
    if precision is Precision.SINGLE:
        return (m * power_of_two(at_most(at_least(e, -600), 600)),)
    return (ldexp(m, e),)


def _add_wide(a: Words, b: Words) -> Words:
    # A zero's exponent means nothing, and must not push the other number out of range.
    ea = where(a[0].equals(0), b[1], a[1])
    eb = where(b[0].equals(0), ea, b[1])
    e = at_least(ea, eb)
    scale_a, scale_b = (power_of_two(at_least(each - e, -600)) for each in (ea, eb))
    return fma(a[0], scale_a, b[0] * scale_b), e


def _wide(precision: Precision) -> Semiring:
    return Semiring(
        zero=(0.0, 0.0),
        one=(1.0, 0.0),
        lift=partial(_lift_wide, precision),
        lower=partial(_lower_wide, precision),
        add=_add_wide,
        multiply=lambda a, b: (a[0] * b[0], a[1] + b[1]),
        settle=_settle_wide,
    )


def plain_ring(dtype: DType) -> Semiring:
    """A float dtype's ring for a short way, on which mantissas stay within 2^±PLAIN_REACH.

    Exponents are left as they are, so terms must have none, and only finite numbers are lowered.
    """

    def lower(number: Words) -> Words:
        m, e = number
        if Precision.of(dtype) is Precision.DOUBLE:
            return (ldexp(m, e),)
        return (m * power_of_two(at_most(at_least(e, -1023), 1023)),)  # the lowest of these is 0

    def multiply(a: Words, b: Words) -> Words:
        scaled = [e for _, e in (a, b) if not (e.op == "constant" and e.literal == 0)] or [a[1]]
        return a[0] * b[0], sum(scaled[1:], scaled[0])

    return replace(
        ring_of(dtype),
        lift=_unscaled,
        lower=lower,
        add=lambda a, b: (a[0] + b[0], b[1]),
        multiply=multiply,
        settle=_same,
    )


_COMPLEX = Semiring(
    zero=(0.0, 0.0),
    one=(1.0, 0.0),
    lift=lambda z: tuple(part.astype(np.float64) for part in z),
    lower=_same,
    add=lambda a, b: (Complex(*a) + Complex(*b)).words,
    multiply=lambda a, b: (Complex(*a) * Complex(*b)).words,
    is_zero=lambda z: z[0].equals(0) & z[1].equals(0),
    conjugate=lambda z: Complex(*z).conjugate().words,
)

# The word holds an int64's bits, in which 1 reads as the smallest subnormal.
_WRAPPING = Semiring(
    zero=(0.0,),
    one=(5e-324,),
    lift=lambda n: (n[0].astype(np.int64).view(np.float64),),
    lower=lambda n: (n[0].view(np.int64),),
    add=lambda a, b: ((a[0].view(np.uint64) + b[0].view(np.uint64)).view(np.float64),),
    multiply=lambda a, b: ((a[0].view(np.uint64) * b[0].view(np.uint64)).view(np.float64),),
)


def ring_of(dtype: DType) -> Semiring:
    if is_float(dtype):
        return _wide(Precision.of(dtype))
    return _COMPLEX if dtype.kind == "c" else _WRAPPING
