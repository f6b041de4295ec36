"""`eigh` and `svd` of one large matrix, as in LAPACK but with the heavy parts on our threads.

Reflections first leave three diagonals, or two, in steps between which the work can be stopped.
The vectors of what is left are then found, and reflected back.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...blocks import Library, adjoint, subtract_product, times_q
from ..threads import Threads
from .lapack import call, checked, indices, prefix, zeros
from .products import multiply
from .symmetric import symmetric_product

_STEP = 32  # the columns in one step of a reduction to two or three diagonals
_STRIPS = 5  # in which a lower triangle is updated after such a step
_LEAST_SHARED = 1408  # rows. With fewer, sharing a step among threads does not repay its Python.
_MOST_UNDIVIDED = 200  # rows of a tridiagonal problem


def _reflector(line: Any, vector: Any, weight: Any) -> Any:
    """Reflects a real line onto its first axis, and gives that element. The vector replaces it."""
    vector[...] = line
    call("dlarfg", len(vector), vector, vector[1:], 1, weight)
    first, vector[0] = vector[0], 1
    line[...] = vector
    return first


def _is_shared(rest: Any) -> bool:
    return rest.dtype.kind != "c" and len(rest) >= _LEAST_SHARED and not len(rest) % _STEP


def _steps(library: Library, a: Any) -> Iterator[tuple[int, int, Any]]:
    """The first column of each, its width, and what is left of `a`. The first is short."""
    for end in range((len(a) - 1) % _STEP + 1, len(a) + 1, _STEP):
        library.check()
        first = max(end - _STEP, 0)
        yield first, end - first, a[first:, first:]


def _tridiagonal_step(threads: Threads, rest: Any, beside: Any, weights: Any, w: Any) -> None:
    """What LAPACK's latrd does, with its large products on our threads."""
    times, pairs = symmetric_product(threads, rest), np.zeros((2 * _STEP, len(rest)))
    partners = np.arange(2 * _STEP) ^ 1
    for j in range(_STEP):
        done, v, others = pairs[: 2 * j], pairs[2 * j], partners[: 2 * j]
        rest[j:, j] -= done[others, j] @ done[:, j:]
        beside[j] = _reflector(rest[j + 1 :, j], v[j + 1 :], weights[j:])
        p = weights[j] * (times(v) - (done @ v)[others] @ done)
        pairs[2 * j + 1] = p - weights[j] / 2 * (p @ v) * v
    w[: len(rest)] = pairs[1::2].T


def _merge(library: Library, values: Any, coupling: Any, out: Any) -> None:
    """What LAPACK's laed1 does: from the eigenvectors of two halves, those of the whole."""
    n, half = len(values), len(values) // 2
    order, groups, (kept, *scratch, kinds) = indices(n), indices(n), indices(4, n)
    order[:half], order[half:] = values[:half].argsort() + 1, values[half:].argsort() + 1
    z, columns = np.concatenate([out[half - 1, :half], out[half, half:]]), np.empty(n * n)
    poles, weights = np.empty((2, n))
    found = poles, weights, columns, scratch[0], groups, scratch[1], kinds
    checked("dlaed2", kept, n, half, values, out, order, coupling, z, *found)
    # Only so many vectors change. Of those they are made from, some are 0 in one of the halves.
    count, (upper, both, lower) = int(kept[0]), kinds[:3]
    if not count:
        return
    mixes = zeros(float, count, count)
    checked("dlaed9", count, 1, count, n, values, out, coupling, poles, weights, mixes)
    mixes *= -1
    out[:, :count] = 0
    sources = groups[: upper + both], groups[upper : upper + both + lower]
    for part, rows in zip((out[:half, :count], out[half:, :count]), sources, strict=True):
        old, columns = np.split(columns, [len(rows) * len(part)])
        old = old.reshape(len(rows), len(part))
        subtract_product(library, part.T, mixes.T.take(rows - 1, axis=1), old)


def _divide_and_conquer(library: Library, values: Any, beside: Any, out: Any) -> None:
    """For a tridiagonal matrix with a peak near 1. Unsorted eigenvalues replace its diagonal."""
    n, half, roots = len(values), len(values) // 2, np.sqrt(abs(values))
    # LAPACK keeps blocks that are all but independent apart, each with its own accuracy.
    if n <= _MOST_UNDIVIDED or (abs(beside[: n - 1]) <= 2e-16 * roots[1:] * roots[:-1]).any():
        work, places = np.empty(n * n + 4 * n + 1), indices(5 * n + 3)
        checked("dstedc", b"I", n, values, beside, out, work, len(work), places, len(places))
        return
    coupling = beside[half - 1 : half].copy()
    values[half - 1 : half + 1] -= abs(coupling)
    halves = [(values[own], beside[own], out[own, own]) for own in (slice(half), slice(half, n))]
    library.for_each(2, lambda k: _divide_and_conquer(library, *halves[k]), 2)
    _merge(library, values, coupling, out)


def eigh(library: Library, threads: Threads, x: Any) -> Any:
    """As in LAPACK's syevd."""
    a, n = x.copy("F"), len(x)
    beside, weights, w = np.zeros(n), zeros(x.dtype, n), zeros(x.dtype, n, _STEP)
    for k, step, rest in _steps(library, a):
        found = rest, beside[k:], weights[k:], w
        if _is_shared(rest):
            _tridiagonal_step(threads, *found)
        else:
            call(prefix(x) + "latrd", b"L", n - k, step, *found)
        pair, out = (rest[step:, :step], w[step : n - k, :step]), rest[step:, step:]
        left, right = np.hstack(pair), adjoint(np.hstack(pair[::-1]))
        for first in range(0, len(out), width := max(len(out) // _STRIPS + 1, 4 * _STEP)):
            own = slice(first, first + width)
            subtract_product(library, out[first:, own], left[first:], right[:, own])
    power = math.frexp(max(abs(a.diagonal()).max(), abs(beside).max()))[1]
    values, vectors = np.ldexp(a.diagonal().real, -power), zeros(float, n, n)
    _divide_and_conquer(library, values, np.ldexp(beside, -power), vectors)
    order = values.argsort(kind="stable")
    vectors = vectors.T[order].T.astype(x.dtype, copy=False)
    times_q(library, a[1:, :-1], weights, vectors[1:])
    return np.ldexp(values[order], power), vectors


def _bidiagonal_step(threads: Threads, rest: Any, *found: Any) -> None:
    """What LAPACK's labrd does, likewise. The true matrix is rest - leftᵀ right throughout."""
    s, beside, of_left, of_right, by_rows, by_columns = found
    left, right = np.zeros((2, 2 * _STEP, len(rest)))

    def reflect(x: Any, own: Any, other: Any, k: int, j: int, weight: Any) -> Any:
        """Reflects x's column j, which adds row k to both factors."""
        first = (k + 1) // 2
        x[first:, j] -= other[:k, j] @ own[:k, first:]
        remaining = _reflector(x[first:, j], own[k, first:], weight)
        multiply(threads, own[k : k + 1], x, other[k : k + 1])
        other[k] = weight[0] * (other[k] - (own[:k] @ own[k]) @ other[:k])
        return remaining

    for j in range(_STEP):
        s[j] = reflect(rest, left, right, 2 * j, j, of_left[j:])
        beside[j] = reflect(rest.T, right, left, 2 * j + 1, j, of_right[j:])
    by_rows[: len(rest)], by_columns[: len(rest)] = left[1::2].T, right[::2].T


def svd(library: Library, threads: Threads, x: Any, vectors: bool) -> Any:
    """As in LAPACK's gesdd. Only the bidiagonal problem is one long call."""
    a, n = x.copy("F"), len(x)
    s, beside, left, right = (zeros(dtype, n) for dtype in (float, float, x.dtype, x.dtype))
    by_rows, by_columns = zeros(x.dtype, n, _STEP), zeros(x.dtype, n, _STEP)
    for k, step, rest in _steps(library, a):
        found = rest, s[k:], beside[k:], left[k:], right[k:], by_rows, by_columns
        if _is_shared(rest):
            _bidiagonal_step(threads, *found)
        else:
            call(prefix(x) + "labrd", n - k, n - k, step, *found)
        lefts = np.hstack([rest[step:, :step], by_rows[step : n - k, :step]])
        rights = np.vstack([adjoint(by_columns[step : n - k, :step]), rest[:step, step:]])
        subtract_product(library, rest[step:, step:], lefts, rights)
    side, unread = n if vectors else 1, np.zeros(1)
    u, vt = zeros(float, side, side), zeros(float, side, side)
    work = unread, unread, np.empty(3 * side**2 + 4 * n), indices(8 * n)
    checked("dbdsdc", b"U", b"I" if vectors else b"N", n, s, beside, u, vt, *work)
    if not vectors:
        return s
    del work
    u, v = u.astype(x.dtype, order="C"), vt.T.astype(x.dtype, copy=False)
    times_q(library, adjoint(a[:-1, 1:]), right, v[1:])
    return times_q(library, a, left, u), s, adjoint(v)
