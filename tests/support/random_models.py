"""Seeded random functions, which any array library can run. `L` has that library's functions."""

import math
import random
from types import SimpleNamespace

import numpy as np

import gradwire
import gradwire.array_api as xp

GRADWIRE = SimpleNamespace(
    xp=xp,
    special=xp.special,
    stop_gradient=xp.stop_gradient,
    **{name: getattr(gradwire, name) for name in ("scan", "while_loop", "checkpoint", "jvp")},
    **{name: getattr(gradwire, name) for name in ("jit", "value_and_grad")},
)
_SIZES = 1, 2, 3, 4, 5, 8, 16, 19, 33, 70
_MOST_ELEMENTS = 60_000


def _squash(L, x):
    return L.special.expit(x) * 2 - 1


_UNARY = [
    lambda L, x: -x,
    _squash,
    lambda L, x: L.xp.exp(_squash(L, x)),
    lambda L, x: L.xp.log1p(x * x),
    lambda L, x: L.xp.sqrt(x * x + 0.3),
    lambda L, x: L.special.erf(x),
    lambda L, x: L.special.digamma(x * x + 1),
    lambda L, x: (x * x + 0.5) ** 0.7,
    lambda L, x: x * 0.5 - 1,
]
_BINARY = [
    lambda L, x, y: x + y,
    lambda L, x, y: x - y,
    lambda L, x, y: x * _squash(L, y),
    lambda L, x, y: x / (y * y + 1),
    lambda L, x, y: L.xp.maximum(x, y + 0.123),
    lambda L, x, y: L.xp.where((x > 0.321) | (y < -1.234), x, y * 0.3),
]


class Writer:
    def __init__(self, L, seed, values, exact, depth=0):
        self.L, self.pick, self.values = L, random.Random(seed), list(values)
        self.exact, self.depth = exact, depth

    def any(self):
        return self.values[-min(int(self.pick.expovariate(0.6)) + 1, len(self.values))]

    def unary(self, x):
        return self.pick.choice(_UNARY)(self.L, x)

    def binary(self, x):
        """With another value, each spread along the axes that only the other has."""
        y = self.pick.choice(self.values)
        shared = 0
        while shared < min(x.ndim, y.ndim) and x.shape[shared] == y.shape[shared]:
            shared += 1
        if y.shape != x.shape[x.ndim - y.ndim :]:
            own, other = x.shape[shared:], y.shape[shared:]
            if x.size * math.prod(other) > _MOST_ELEMENTS or x.ndim + len(other) > 4:
                y = self.unary(x)
            else:
                y = y.reshape((*x.shape[:shared], *[1] * len(own), *other))
                x = x.reshape((*x.shape, *[1] * len(other)))
        return self.pick.choice(_BINARY)(self.L, x, y)

    def view(self, x):
        axis, kind = self.pick.randrange(x.ndim), self.pick.randrange(5)
        if kind == 0:
            return x.transpose(self.pick.sample(range(x.ndim), x.ndim))
        if kind == 1:
            return x.reshape((*x.shape[:axis], -1))
        if kind == 2:
            return self.L.xp.take(x, np.array([0, -1, 0]) % x.shape[axis], axis=axis)
        parts = [slice(None, None, -1), slice(None, None, 2), slice(x.shape[axis] // 3, None), -1]
        return x[(slice(None),) * axis + (self.pick.choice(parts),)]

    def reduce(self, x):
        L, axes = self.L, tuple(self.pick.sample(range(x.ndim), self.pick.randint(1, x.ndim)))
        sums = [L.special.logsumexp, L.xp.mean, lambda *a, **k: L.xp.sum(*a, **k) * 0.1]
        function = L.xp.max if self.exact else self.pick.choice([*sums, *sums, L.xp.max])
        return function(
            x, axis=axes[: self.pick.choice([1, 1, 4])], keepdims=self.pick.random() < 0.3
        )

    def accumulate(self, x):
        L, axis, kind = self.L, self.pick.randrange(x.ndim), self.pick.randrange(4)
        if kind == 0:
            return L.xp.cumulative_sum(x, axis=axis) / x.shape[axis]
        if kind == 1:
            return L.xp.cumulative_prod(1 + _squash(L, x) / x.shape[axis], axis=axis)
        if kind == 2:
            return L.special.softmax(x, axis=axis)
        columns = self.pick.choice([1, 3, 12])
        weights = np.cos(np.arange(x.shape[-1] * columns)).reshape(-1, columns) / x.shape[-1]
        return x @ weights.astype(x.dtype) if x.size * columns < _MOST_ELEMENTS else x

    def _body(self):
        """A function that gives a value like its first argument, and another."""
        seed, outer = self.pick.random(), [self.any()]

        def body(carry, *others):
            inner = Writer(self.L, seed, [*outer, carry, *others], self.exact, self.depth + 1)
            last = inner.run(4)
            summary = self.L.xp.max(last) if self.exact else self.L.xp.mean(last)
            return _squash(self.L, carry + summary), last

        return body

    def control(self, x):
        L, body, kind = self.L, self._body(), self.pick.randrange(5)
        if kind == 0:
            return L.checkpoint(body)(x)[1]
        if kind == 1:  # which reverse mode cannot go through
            start = 0, L.stop_gradient(x)
            return (
                x
                * L.while_loop(
                    lambda c: c[0] < 3, lambda c: (c[0] + 1, self.L.special.erf(c[1])), start
                )[1]
            )
        xs, reverse = x[: self.pick.choice([1, 2, 5])], self.pick.random() < 0.5
        carry, ys = L.scan(body, x[0], xs, reverse=reverse)
        self.values.append(carry)
        return ys if ys.size <= _MOST_ELEMENTS and ys.ndim <= 4 else carry

    def run(self, steps):
        for _ in range(steps):
            x, kinds = self.any(), [self.unary, self.binary, self.binary]
            if x.ndim:
                kinds += [self.view, self.reduce] + [self.accumulate] * (not self.exact)
                kinds += [self.control] * (self.depth < 2 and self.pick.random() < 0.5)
            self.values.append(self.pick.choice(kinds)(x))
        return self.values[-1]


def arguments(seed, dtype):
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    rows, columns, other = pick.choice([9, 40, 64, 131, 600]), *pick.choices(_SIZES, k=2)
    shapes = (other, columns), (columns,), (rows, columns)
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


def values(L, seed, inputs, exact=False):
    """The last few values of the model. With `exact` it has no sum, whose order could differ."""
    writer = Writer(L, seed, inputs, exact)
    writer.run(12)
    return writer.values[-4:]


def derivatives(L, seed, inputs):
    """A loss, its gradients, and their tangents along the inputs themselves."""

    def loss(*inputs):
        return sum(L.xp.mean(each * each) for each in values(L, seed, inputs))

    both = L.value_and_grad(loss, (0, 1, 2))
    (value, gradients), (_, second) = L.jvp(both, tuple(inputs), tuple(inputs))
    return [value, *gradients, *second]
