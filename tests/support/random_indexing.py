"""Seeded random programs that index, assign, join and roll, written for gradwire and for NumPy.

Their arithmetic is on small whole numbers, so both give the very same values.
"""

import random
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import gradwire
import gradwire.array_api as xp


class Library(NamedTuple):
    xp: Any
    scan: Callable
    scatter_add: Callable


def _numpy_scan(f, carry, xs):
    ys = []
    for x in xs:
        carry, y = f(carry, x)
        ys.append(y)
    return carry, np.stack(ys)


def _numpy_scatter_add(x, indices, updates, axis):
    np.add.at(x := x.copy(), (slice(None),) * axis + (indices,), updates)
    return x


GRADWIRE = Library(xp, gradwire.scan, xp.scatter_add)
NUMPY = Library(np, _numpy_scan, _numpy_scatter_add)
_SHAPES = (5,), (90,), (700,), (3, 4), (40, 9), (9, 70), (6, 5, 11)


def arguments(seed, dtype="float64"):
    """Two arrays of one shape, and indices that fit any of its axes. Some repeat."""
    shape, rng = random.Random(seed).choice(_SHAPES), np.random.default_rng(seed)
    x, y = (rng.integers(-3, 4, shape).astype(dtype) for _ in range(2))
    return x, y, rng.integers(-min(shape), min(shape), 24)


class _Writer:
    """Each step makes an array of the arguments' shape from those that there are so far."""

    def __init__(self, library, seed, arrays, indices, depth=0):
        self.library, self.xp, self.pick = library, library.xp, random.Random(seed)
        self.arrays, self.indices, self.depth = list(arrays), indices, depth
        self.shape = arrays[0].shape

    def array(self):
        return self.pick.choice(self.arrays[-3:])

    def number(self):
        return self.array()[self.key("one", "int")]

    def item(self, kind, size, count):
        start = self.pick.randrange(24 - count)
        if kind == "one":
            return self.indices[start]
        if kind == "many":
            return self.indices[start : start + count]
        if kind == "counted":
            first = self.indices[start] % (size - 2) if self.pick.random() < 0.5 else 0
            return (
                first + self.xp.arange(min(count, 3)) if count <= 3 else self.item("many", 0, count)
            )
        if kind == "int":
            return self.pick.randrange(-size, size)
        ends = (self.pick.choice([None, self.pick.randrange(-size, size)]) for _ in range(2))
        return slice(*ends, self.pick.choice([1, 1, 1, 2, -1]))

    def key(self, *kinds):
        kinds = kinds or ("one", "many", "counted", "int", "slice", "slice")
        count = self.pick.choice([1, 2, 3, 20])
        return tuple(self.item(self.pick.choice(kinds), size, count) for size in self.shape)

    def assign(self):
        x, key = self.array().copy(), self.key()
        part = self.array()[key]
        x[key] = self.pick.choice([lambda: part + 1, lambda: part, self.number, lambda: 2])()
        return x

    def swap(self):
        x, first, second = self.array().copy(), self.key("one", "int"), self.key("one", "int")
        x[first], x[second] = x[second], x[first]
        return x

    def shift(self):
        x = self.array().copy()
        x[1:] = x[:-1] if self.pick.random() < 0.5 else x[:-1] - x[1:]
        return x

    def add_at(self):
        axis, count = self.pick.randrange(len(self.shape)), self.pick.choice([1, 2, 20])
        indices = self.item("many", 0, count)
        updates = self.xp.take(self.array(), self.item("many", 0, count), axis=axis)
        return self.library.scatter_add(self.array(), indices, updates, axis)

    def read(self):
        return self.array() + self.xp.sum(self.array()[self.key()])

    def roll(self):
        axes = self.pick.sample(range(len(self.shape)), self.pick.randint(1, len(self.shape)))
        shifts = [self.pick.randint(-7, 7) for _ in axes]
        return self.xp.roll(self.array(), shifts, axis=axes) - self.array()

    def join(self):
        axis = self.pick.randrange(len(self.shape))
        cuts = sorted(self.pick.choices(range(self.shape[axis]), k=self.pick.choice([1, 2, 6])))
        parts = map(slice, [0, *cuts], [*cuts, None])
        pieces = [self.array()[(slice(None),) * axis + (part,)] for part in parts]
        self.pick.shuffle(pieces)
        pieces = [-each if self.pick.random() < 0.3 else each for each in pieces]
        return self.xp.concat(pieces, axis=axis) + self.pick.choice([0, 1])

    def stack(self):
        axis = self.pick.choice([0, -1])
        return self.xp.sum(self.xp.stack([self.array(), self.array() * 2], axis=axis), axis=axis)

    def count(self):
        kept = self.xp.arange(self.shape[-1]) % 3 > 0
        return self.xp.where(kept, self.array(), self.array() * self.pick.choice([1, -1]))

    def loop(self):
        seed, captured = self.pick.random(), self.array()

        def step(carry, indices):
            inner = _Writer(self.library, seed, [captured, *carry], indices, self.depth + 1)
            inner.write(inner.pick.randint(1, 2))
            return (inner.pick.choice([carry[0], inner.array()]), inner.arrays[-1]), inner.number()

        rows = self.xp.stack(
            [self.xp.roll(self.indices, k) for k in range(self.pick.randint(1, 3))]
        )
        last, numbers = self.library.scan(step, (self.array(), self.array()), rows)
        self.arrays.append(last[0])
        return last[1] + self.xp.sum(numbers)

    def write(self, steps):
        kinds = [self.assign, self.assign, self.swap, self.shift, self.add_at, self.read]
        kinds += [self.roll, self.join, self.stack, self.count, *[self.loop] * (2 - self.depth)]
        for _ in range(steps):
            self.arrays.append(self.pick.choice(kinds)())


def values(library, seed, x, y, indices):
    """The last array, and an earlier one, which no update in place may have changed."""
    writer = _Writer(library, seed, [x, y], indices)
    writer.write(4)
    return writer.arrays[-1], writer.pick.choice(writer.arrays)


def loss(library, seed, x, y, indices):
    last, other = values(library, seed, x, y, indices)
    return library.xp.sum(last * other)
