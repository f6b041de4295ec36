"""Scans: a state carried along a line, in a form that lets a backend cut the line into pieces.

A recipe takes the dtype of its first input and that of the scan's own arithmetic, which is the
result's for a one-way scan and the second input's for a two-way scan.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gradwire._core import BOOL, DType, is_float

from .elementary import compensated, two_sum
from .elements import Words, convert, decode, encode, word_layout
from .reductions import merge_totals
from .semirings import Semiring, plain_ring, ring_of
from .summation import join_units, split_units
from .symbolic import Value, constant, where

# 32 factors within 2^±20 and a term within 2^±150 stay within a plain ring's reach.
SHORTCUT_STEPS, _FACTOR_REACH, _GRADIENT_REACH, _TERM_REACH = 32, 20, 100, 150


@dataclass(frozen=True)
class OneWayScan:
    """A state is a tuple of float64 words."""

    inputs: tuple[DType, ...]
    out: DType
    start: tuple[float, ...]
    step: Callable[..., Words]  # (state, one element of each input) -> state
    join: Callable[[Words, Words], Words]  # the states of two adjacent pieces -> that of both
    finish: Callable[[Words], Words]  # state -> element
    shortcut: "Shortcut | None" = None


@dataclass(frozen=True)
class Shortcut:
    """A quicker way to the same bits, for up to SHORTCUT_STEPS steps over ordinary numbers."""

    scan: OneWayScan
    # For each input: its element as a number, which must be 0 or within 2 to the ± this power.
    limits: tuple[tuple[Callable[[Words], Value], int], ...]
    admits: Callable[[Words], Value]  # state -> whether it may start from there
    enter: Callable[[Words], Words]  # state -> the shortcut's state
    leave: Callable[[Words], Words]
    takes_nan: bool = True  # whether elements that are not finite give the same bits too


@dataclass(frozen=True)
class TwoWayScan:
    """Each result depends on one scan of the elements before it and another of those after it."""

    before: OneWayScan  # reads the first input only
    after: OneWayScan  # runs from the end; zeros past the end must change no result
    meet: Callable[..., Words]  # (both states, one element of each input) -> element
    shortcut_meet: Callable[..., Words] | None = None  # for the states of both shortcuts


def cumprod_in(ring: Semiring, source: DType, dtype: DType) -> OneWayScan:
    def join(a: Words, b: Words) -> Words:
        return ring.settle(ring.multiply(a, b))

    def step(product: Words, x: Words) -> Words:
        return join(product, ring.lift(decode(dtype, convert(source, dtype, x))))

    return OneWayScan(
        (source,), dtype, ring.one, step, join, lambda p: encode(dtype, ring.lower(p))
    )


def cumprod(source: DType, dtype: DType) -> OneWayScan:
    """The running product of `source` elements, each cast to the result's `dtype` first."""
    ring = ring_of(dtype)
    scan = cumprod_in(ring, source, dtype)
    if not is_float(dtype):
        return scan
    shortcut = Shortcut(
        cumprod_in(plain_ring(dtype), source, dtype),
        limits=((lambda x: decode(dtype, convert(source, dtype, x))[0], _FACTOR_REACH),),
        admits=lambda product: abs(product[0]) < math.inf,
        enter=tuple,
        leave=ring.settle,
    )
    return replace(scan, shortcut=shortcut)


def _times_gradient(ring: Semiring, masks: bool, factor: Words, gradient: Words) -> Words:
    """Their product. With `masks`, a gradient of 0 stays 0 through a factor that is not finite."""
    product = ring.multiply(factor, gradient)
    if not masks:
        return product
    lost = ring.is_zero(gradient) & ~ring.is_zero(product)
    return tuple(where(lost, *pair) for pair in zip(gradient, product, strict=True))


def _compose(ring: Semiring, first: Words, second: Words, masks: bool = False) -> Words:
    """Two maps u -> a u + b, one after the other."""
    words = len(ring.one)
    a = ring.multiply(second[:words], first[:words])
    b = ring.add(_times_gradient(ring, masks, second[:words], first[words:]), second[words:])
    return ring.settle(a) + ring.settle(b)


def cumprod_grad_in(
    ring: Semiring, before: OneWayScan, source: DType, dtype: DType, masks: bool
) -> TwoWayScan:
    """x_grad[i] = conj(x[0] … x[i - 1]) s[i], with s[i] = g[i] + u[i + 1], u[i] = conj(x[i]) s[i].

    A piece of the line maps the u that enters it to a u + b, so the state from the end is (a, b).
    """
    words, times = len(ring.one), partial(_times_gradient, ring, masks)

    def entering(state: Words, out_grad: Words) -> Words:
        return ring.add(ring.lift(decode(dtype, out_grad)), state[words:])

    def step(state: Words, x: Words, out_grad: Words) -> Words:
        factor = ring.conjugate(ring.lift(decode(dtype, convert(source, dtype, x))))
        a = ring.multiply(factor, state[:words])
        b = times(factor, entering(state, out_grad))
        return ring.settle(a) + ring.settle(b)

    def finish(number: Words) -> Words:
        return convert(dtype, source, encode(dtype, ring.lower(number[-words:])))

    def meet(product: Words, state: Words, x: Words, out_grad: Words) -> Words:
        return finish(times(ring.conjugate(product), entering(state, out_grad)))

    after = OneWayScan(
        (source, dtype),
        source,
        ring.one + ring.zero,
        step,
        partial(_compose, ring, masks=masks),
        finish,
    )
    return TwoWayScan(before, after, meet)


def cumprod_grad(source: DType, dtype: DType, masks: bool = True) -> TwoWayScan:
    """With `masks`, results whose out_grad is 0 are not used, as a caller means it."""
    ring, before = ring_of(dtype), cumprod(source, dtype)
    scans = cumprod_grad_in(ring, before, source, dtype, masks)
    if not scans.before.shortcut:
        return scans

    def admits(state: Words) -> Value:
        m, e = state[2:]
        return m.equals(0) | ((abs(e) < _TERM_REACH) & (abs(m) < math.inf))

    plain = cumprod_grad_in(plain_ring(dtype), before, source, dtype, masks=False)
    shortcut = Shortcut(
        plain.after,
        limits=(*scans.before.shortcut.limits, (lambda g: decode(dtype, g)[0], _GRADIENT_REACH)),
        admits=admits,
        enter=lambda state: (*state[:2], *plain_ring(dtype).lower(state[2:]), constant(0)),
        leave=lambda state: ring.settle(state[:2]) + ring.settle(state[2:]),
        takes_nan=not masks,
    )
    return replace(scans, after=replace(scans.after, shortcut=shortcut), shortcut_meet=plain.meet)


cumprod_pullback = partial(cumprod_grad, masks=False)


def _cumsum_of_doubles(source: DType, dtype: DType) -> OneWayScan:
    """Each real or imaginary part has three words: its units (see summation.py), high and low."""

    def parts(state: Words) -> list[Words]:
        return [state[k : k + 3] for k in range(0, len(state), 3)]

    def join(a: Words, b: Words) -> Words:
        return sum(map(merge_totals, parts(a), parts(b)), ())  # type: ignore[arg-type]

    def step(total: Words, x: Words) -> Words:
        terms = ((*split_units(part), constant(-0.0)) for part in convert(source, dtype, x))
        return join(total, sum(terms, ()))

    def finish(total: Words) -> Words:
        return tuple(join_units(*part) for part in parts(total))

    return OneWayScan((source,), dtype, (0.0,) * 3 * word_layout(dtype)[1], step, join, finish)


def cumsum(source: DType, dtype: DType) -> OneWayScan:
    if word_layout(dtype)[0] == np.float64:
        return _cumsum_of_doubles(source, dtype)
    ring = ring_of(dtype)

    def read(x: Words) -> Words:
        return decode(dtype, convert(source, dtype, x))

    if not is_float(dtype):
        return OneWayScan(
            (source,),
            dtype,
            ring.zero,
            lambda total, x: ring.add(total, ring.lift(read(x))),
            ring.add,
            lambda total: encode(dtype, ring.lower(total)),
        )

    def join(a: Words, b: Words) -> Words:
        high, error = two_sum(a[0], b[0])
        return high, a[1] + b[1] + error

    def step(total: Words, x: Words) -> Words:
        return join(total, (read(x)[0].astype(np.float64), constant(-0.0)))

    return OneWayScan(
        (source,), dtype, (0.0, 0.0), step, join, lambda t: encode(dtype, (compensated(*t),))
    )


def recurrence(dtype: DType, _: DType) -> OneWayScan:
    """out = x out + y, from 0."""
    ring = ring_of(dtype)
    words, join = len(ring.one), partial(_compose, ring)

    def step(state: Words, x: Words, y: Words) -> Words:
        return join(state, ring.lift(decode(dtype, x)) + ring.lift(decode(dtype, y)))

    def finish(state: Words) -> Words:
        return encode(dtype, ring.lower(state[words:]))

    return OneWayScan((dtype, dtype), dtype, ring.one + ring.zero, step, join, finish)


def segmented(make: Callable[[DType, DType], OneWayScan], dtype: DType) -> OneWayScan:
    """A scan that starts again wherever its first input, a bool, is true.

    A state's first word says whether its piece of the line has such a start.
    """
    scan = make(dtype, dtype)

    def choose(condition: Value, yes: Words, no: Words) -> Words:
        return tuple(where(condition, *pair) for pair in zip(yes, no, strict=True))

    def step(state: Words, starts: Words, *elements: Words) -> Words:
        going = starts[0].equals(0)
        before = choose(going, state[1:], tuple(map(constant, scan.start)))
        return where(going, state[0], 1.0), *scan.step(before, *elements)

    def join(a: Words, b: Words) -> Words:
        return choose(b[0].equals(0), (a[0], *scan.join(a[1:], b[1:])), b)

    inputs, start = (BOOL, *scan.inputs), (0.0, *scan.start)
    return OneWayScan(inputs, dtype, start, step, join, lambda state: scan.finish(state[1:]))
