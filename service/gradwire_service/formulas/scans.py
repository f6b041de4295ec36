"""Scans: a state carried along a line, in a form that lets a backend cut the line into pieces.

A recipe takes the dtype of its first input and that of the scan's own arithmetic, which is the
result's for a one-way scan and the second input's for a two-way scan.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gradwire._dtypes import DType, is_float

from .elementary import compensated, two_sum
from .elements import Words, convert, decode, encode
from .rings import Ring, ring_of
from .symbolic import constant


@dataclass(frozen=True)
class Scan:
    """A state is a tuple of float64 words."""

    inputs: tuple[DType, ...]
    out: DType
    start: tuple[float, ...]
    step: Callable[..., Words]  # (state, one element of each input) -> state
    join: Callable[[Words, Words], Words]  # the states of two adjacent pieces -> that of both
    finish: Callable[[Words], Words]  # state -> element


@dataclass(frozen=True)
class TwoWayScan:
    """Each result depends on one scan of the elements before it and another of those after it."""

    before: Scan  # reads the first input only
    after: Scan  # runs from the end
    meet: Callable[..., Words]  # (both states, one element of each input) -> element


def pick(recipe: Callable[..., Any], part: str | None, dtypes: tuple[DType, ...]) -> Scan:
    """The recipe's scan, or the `part` ("before" or "after") of its two-way scan."""
    formulas = recipe(*dtypes)
    scan: Scan = getattr(formulas, part) if part else formulas
    return scan


def cumprod(source: DType, dtype: DType) -> Scan:
    """The running product of `source` elements, each cast to the result's `dtype` first."""
    ring = ring_of(dtype)

    def join(a: Words, b: Words) -> Words:
        return ring.settle(ring.multiply(a, b))

    def step(product: Words, x: Words) -> Words:
        return join(product, ring.lift(decode(dtype, convert(source, dtype, x))))

    return Scan((source,), dtype, ring.one, step, join, lambda p: encode(dtype, ring.lower(p)))


def _compose(ring: Ring, first: Words, second: Words) -> Words:
    """Two maps u -> a u + b, one after the other."""
    words = len(ring.one)
    a = ring.multiply(second[:words], first[:words])
    b = ring.add(ring.multiply(second[:words], first[words:]), second[words:])
    return ring.settle(a) + ring.settle(b)


def cumprod_grad(source: DType, dtype: DType) -> TwoWayScan:
    """x_grad[i] = conj(x[0] … x[i - 1]) s[i], with s[i] = g[i] + u[i + 1], u[i] = conj(x[i]) s[i].

    A piece of the line maps the u that enters it to a u + b, so the state from the end is (a, b).
    """
    ring = ring_of(dtype)
    words = len(ring.one)

    def entering(state: Words, out_grad: Words) -> Words:
        return ring.add(ring.lift(decode(dtype, out_grad)), state[words:])

    def step(state: Words, x: Words, out_grad: Words) -> Words:
        factor = ring.conjugate(ring.lift(decode(dtype, convert(source, dtype, x))))
        a = ring.multiply(factor, state[:words])
        b = ring.multiply(factor, entering(state, out_grad))
        return ring.settle(a) + ring.settle(b)

    def finish(number: Words) -> Words:
        return convert(dtype, source, encode(dtype, ring.lower(number[-words:])))

    def meet(product: Words, state: Words, x: Words, out_grad: Words) -> Words:
        return finish(ring.multiply(ring.conjugate(product), entering(state, out_grad)))

    after = Scan(
        (source, dtype), source, ring.one + ring.zero, step, partial(_compose, ring), finish
    )
    return TwoWayScan(cumprod(source, dtype), after, meet)


def cumsum(source: DType, dtype: DType) -> Scan:
    ring = ring_of(dtype)

    def read(x: Words) -> Words:
        return decode(dtype, convert(source, dtype, x))

    if not is_float(dtype):
        return Scan(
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

    return Scan(
        (source,), dtype, (0.0, 0.0), step, join, lambda t: encode(dtype, (compensated(*t),))
    )


def recurrence(dtype: DType, _: DType) -> Scan:
    """out = x out + y, from 0."""
    ring = ring_of(dtype)
    words, join = len(ring.one), partial(_compose, ring)

    def step(state: Words, x: Words, y: Words) -> Words:
        return join(state, ring.lift(decode(dtype, x)) + ring.lift(decode(dtype, y)))

    def finish(state: Words) -> Words:
        return encode(dtype, ring.lower(state[words:]))

    return Scan((dtype, dtype), dtype, ring.one + ring.zero, step, join, finish)
