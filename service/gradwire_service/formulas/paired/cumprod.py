"""cumprod and its gradient, in numbers that are a packed pair and the bits of an int32 exponent."""

from functools import partial

import numpy as np

from gradwire._core import FLOAT32, DType

from ..elements import Words
from ..scans import OneWayScan, TwoWayScan, cumprod_grad_in, cumprod_in
from ..semirings import Semiring
from ..symbolic import Value, at_least, at_most, constant, where
from .pairs import EXPONENT, ONE, Pair

# A step errs by at most 5 times 2^-48, and on a periodic line those errors add up. Over this many
# steps they stay under half an ULP, and the exponent stays within an int32.
LONGEST_LINE = 1 << 20


def _read(number: Words) -> tuple[Pair, Value]:
    return Pair.unpack(number[0]), number[1].view(np.uint64).astype(np.uint32).view(np.int32)


def _written(m: Pair, e: Value) -> Words:
    return m.pack(), e.view(np.uint32).astype(np.uint64).view(np.float64)


def _power_of_two(k: Value) -> Value:
    return ((k + 127) << 23).view(FLOAT32)


def _normalised(m: Pair) -> Pair:
    """A signed zero, an infinity or a NaN stays as it is."""
    total = Pair.of(m.high) + m.low
    return Pair(where(abs(m.low) > 0, total.high, m.high), total.low)


def _in_range(m: Pair, e: Value) -> Words:
    """Brings m into [1, 4), or a subnormal one close to it."""
    binade = at_most(m.high.view(np.uint32) & EXPONENT, 253 << 23)
    scale = (2 * ONE - binade).view(FLOAT32)
    return _written(m.scaled(scale), e + (binade >> 23).view(np.int32) - 127)


def _settle(number: Words) -> Words:
    m, e = _read(number)
    return _in_range(_normalised(m), e)


def _rounded_to_odd(m: Pair) -> Value:
    """A float32 that rounds to 16 bits just as the pair does."""
    inward = where(m.low * m.high < 0, constant(1, np.uint32), 0)
    return where(abs(m.low) > 0, ((m.high.view(np.uint32) - inward) | 1).view(FLOAT32), m.high)


def _lower(dtype: DType, number: Words) -> Words:
    m, e = _read(number)
    m = _normalised(m)
    e = at_most(at_least(e, -252), 252)
    half = ((e + 252).view(np.uint32) >> 1).view(np.int32) - 126
    rounded = m.high if dtype == FLOAT32 else _rounded_to_odd(m)
    return (rounded * _power_of_two(half) * _power_of_two(e - half),)


def _multiply(a: Words, b: Words) -> Words:
    (ma, ea), (mb, eb) = _read(a), _read(b)
    return _written(ma * mb, ea + eb)


def _add(a: Words, b: Words) -> Words:
    (ma, ea), (mb, eb) = _read(a), _read(b)
    # A zero's exponent means nothing, and must not push the other number out of range.
    ea = where(ma.high.equals(0), eb, ea)
    eb = where(mb.high.equals(0), ea, eb)
    e = at_least(ea, eb)
    scale_a, scale_b = (_power_of_two(at_least(each - e, -100)) for each in (ea, eb))
    return _written(_normalised(ma.scaled(scale_a) + mb.scaled(scale_b)), e)


def _ring(dtype: DType) -> Semiring:
    return Semiring(
        zero=(0.0, 0.0),
        one=(float(np.uint64(ONE << 32).view(np.float64)), 0.0),
        lift=lambda number: _in_range(Pair.of(number[0]), constant(0, np.int32)),
        lower=partial(_lower, dtype),
        add=_add,
        multiply=_multiply,
        is_zero=lambda number: _read(number)[0].high.equals(0),
        settle=_settle,
    )


def cumprod(source: DType, dtype: DType) -> OneWayScan:
    return cumprod_in(_ring(dtype), source, dtype)


def cumprod_grad(source: DType, dtype: DType, masks: bool = True) -> TwoWayScan:
    return cumprod_grad_in(_ring(dtype), cumprod(source, dtype), source, dtype, masks)


cumprod_pullback = partial(cumprod_grad, masks=False)
