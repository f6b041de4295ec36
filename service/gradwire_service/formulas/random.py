"""Random numbers, each a function of a key and a counter alone.

The generator is Threefry-2x32 with 20 rounds, from Salmon, Moraes, Dror and Shaw, "Parallel random
numbers: as easy as 1, 2, 3" (2011). It only adds, rotates and xors 32-bit words, which every vector
unit does in all its lanes. Philox needs whole 64-bit products, which fill two lanes each.
"""

import math

import ml_dtypes
import numpy as np

from gradwire._core import DType

from .elements import formula_of, with_attributes
from .erfinv import erfinv
from .polynomials import Precision
from .symbolic import Value, at_most, constant, early, fma, rarely, where

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA
_ONE = 0x3FF << 52  # the bits of 1.0


def _halves(x: Value) -> tuple[Value, Value]:
    """The high and the low word of a 64-bit integer."""
    x = x.astype(np.uint64)
    return (x >> 32).astype(np.uint32), x.astype(np.uint32)


def _bits(key: Value, counter: Value) -> Value:
    """The paper's first word is the high half of the key, the counter and the result."""
    (k0, k1), (a, b) = _halves(key), _halves(counter)
    schedule = k0, k1, k0 ^ k1 ^ _PARITY
    a, b = a + k0, b + k1
    for group in range(1, 6):
        for distance in _ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = ((b << distance) | (b >> (32 - distance))) ^ a
        a, b = a + schedule[group % 3], b + (schedule[(group + 1) % 3] + group)
    return (a.astype(np.uint64) << 32) | b.astype(np.uint64)


def _fraction(key: Value, counter: Value) -> Value:
    """A multiple of 2^-52 in [0, 1)."""
    return ((_bits(key, counter) >> 12) | _ONE).view(np.float64) - 1


@formula_of("threefry", widens=False)
def threefry(_: Precision, key: Value, counter: Value) -> Value:
    return _bits(key, counter)


@formula_of("_random_uniform", widens=False)
@with_attributes
def random_uniform(dtype: DType, _: Precision, key: Value, counter: Value) -> Value:
    below_one = 1 - float(ml_dtypes.finfo(dtype).epsneg)  # type: ignore[no-untyped-call]
    return at_most(_fraction(key, counter), below_one)  # so that nothing is rounded up to 1


@formula_of("_random_normal", widens=False)
def random_normal(_: Precision, key: Value, counter: Value) -> Value:
    """The quantile at the middle of one of 2^52 equal steps, so every dtype reaches ±8.2."""
    centred = early(fma(_fraction(key, counter), 2, 2.0**-52 - 1))
    return erfinv(Precision.DOUBLE, centred) * math.sqrt(2)


def _high_product(x: Value, y: Value) -> Value:
    """x y / 2^64, rounded down."""
    (a, b), (c, d) = ((each >> 32, each & 0xFFFFFFFF) for each in (x, y))
    middle = a * d + ((b * d) >> 32)
    return a * c + (middle >> 32) + ((b * c + (middle & 0xFFFFFFFF)) >> 32)


@formula_of("_random_integer", widens=False)
def random_integer(_: Precision, key: Value, counter: Value, last: Value) -> Value:
    """The whole part of (last + 1) times a fraction of 128 bits.

    So the chances of any two results differ by under one part in 2^64. The fraction's second half
    is drawn only where it could carry into the whole part.
    """
    count, first_half = last + 1, _bits(key, counter)
    whole, rest = _high_product(first_half, count), first_half * count
    second_half = _bits(key, -1 - counter)
    carries = rest + _high_product(second_half, count) < rest
    exact = rarely(rest + last < rest, whole + where(carries, constant(1, np.uint64), 0), whole)
    return where(count.equals(0), first_half, exact)  # all 2^64 numbers
