"""Factorisations of one large matrix, in blocks between which the work can be stopped or paused.

They are LAPACK's blocked algorithms, written over a backend's `Library`. Nearly all of their work
is matrix products. Each leaves its arguments as they are, unless it says otherwise.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gradwire._core import TooLargeError


class Library:
    """What a backend computes in one call, which cannot be stopped. These are CuPy's routines."""

    whole = 1 << 24  # the elements of the largest matrix that is factorised in one call
    work = 1 << 36  # the multiply-adds in one block
    panel = 1024  # the columns that are factorised together
    reflectors = 512  # likewise, for QR
    most_rows = 4096  # for `eigh` and `svd`

    def __init__(self, xp: Any, scipy_linalg: Any, check: Callable[[], None]) -> None:
        """`check` waits while the work is paused, and raises if it is to stop."""
        self.xp, self._linalg, self.check = xp, scipy_linalg, check

    def solve_triangular(self, x: Any, y: Any, lower: bool, unit: bool = False) -> Any:
        """It takes a batch too. With `unit`, x's diagonal counts as ones."""
        options = {"lower": lower, "unit_diagonal": unit, "check_finite": False}
        return self._linalg.solve_triangular(x, y, **options)

    def substitute(self, x: Any, y: Any, lower: bool, unit: bool = False) -> None:
        """Overwrites the matrix y with what `solve_triangular` gives."""
        y[...] = self.solve_triangular(x, y, lower, unit)

    def subtract_product(self, out: Any, x: Any, y: Any) -> None:
        """Unlike the others, it can be stopped. None of the three is empty."""
        side = math.isqrt(self.work // len(y))
        for columns in _spans(self, y.shape[1], side):
            for rows in _spans(self, len(x), self.work // y[:, columns].size):
                out[rows, columns] -= x[rows] @ y[:, columns]

    def for_each(self, count: int, function: Callable[[int], None], most: int = 1) -> None:
        """Calls that do not depend on each other. A backend may make up to `most` at once."""
        for index in range(count):
            function(index)

    def lu(self, x: Any) -> tuple[Any, Any]:
        """Both factors in one matrix, and the row that each row was swapped with in turn."""
        return self._linalg.lu_factor(x, check_finite=False)  # type: ignore[no-any-return]

    def householder(self, x: Any) -> tuple[Any, Any]:
        """R with the reflectors' vectors below it, and their weights."""
        factors, weights = self.xp.linalg.qr(x, "raw")
        return factors.T, weights

    def eigh(self, x: Any) -> Any:
        return self.xp.linalg.eigh(x)

    def svd(self, x: Any, vectors: bool) -> Any:
        """Of a square matrix."""
        return self.xp.linalg.svd(x, compute_uv=vectors)


def adjoint(x: Any) -> Any:
    return x.T.conj() if x.dtype.kind == "c" else x.T


def _spans(library: Library, size: int, step: int) -> Iterator[slice]:
    for start in range(0, size, step := max(step, 1)):
        library.check()
        yield slice(start, min(start + step, size))


def _panels(library: Library, x: Any, widest: int) -> Iterator[slice]:
    """A panel's work is its rows times the square of its width, at a fraction of full speed."""
    width = math.isqrt(library.work // 8 // max(len(x), 1))
    return _spans(library, min(x.shape), min(widest, width))


def subtract_product(library: Library, out: Any, x: Any, y: Any) -> Any:
    """Gives `out`."""
    if x.size and y.size:
        library.subtract_product(out, x, y)
    return out


def _negated_product(library: Library, x: Any, y: Any) -> Any:
    return subtract_product(library, library.xp.zeros((len(x), y.shape[1]), x.dtype), x, y)


def substitute(library: Library, x: Any, y: Any, lower: bool, unit: bool = False) -> Any:
    """Overwrites y with the solution of a triangular system, and gives it."""
    if len(x) <= 2 * library.panel:
        for part in _spans(library, y.shape[1], library.work // x.size):
            library.substitute(x, y[:, part], lower, unit)
        return y
    halves = slice(len(x) // 2), slice(len(x) // 2, None)
    first, second = halves if lower else halves[::-1]
    substitute(library, x[first, first], y[first], lower, unit)
    subtract_product(library, y[second], x[second, first], y[first])
    substitute(library, x[second, second], y[second], lower, unit)
    return y


def is_lower(library: Library, x: Any) -> bool:
    """Whether it has only zeros above its diagonal. Most other matrices are soon found out."""
    above = ~library.xp.tri(min(len(x), library.panel), dtype=bool)
    for own in _spans(library, len(x), library.panel):
        nonzero, side = x[own, own.start :] != 0, own.stop - own.start
        nonzero[:, :side] &= above[:side, :side]
        if nonzero.any():
            return False
    return True


def cholesky(library: Library, x: Any, out: Any) -> Any:
    for own in _panels(library, x, library.panel):
        start, end = own.start, own.stop
        out[start:, own], out[own, end:], done = x[start:, own], 0, out[start:, :start]
        subtract_product(library, out[start:, own], done, adjoint(done[: end - start]))
        out[own, own] = corner = library.xp.linalg.cholesky(out[own, own])
        substitute(library, corner.conj(), out[end:, own].T, lower=True)
    return out


def widest_step(rows: int) -> int:
    """Of `cholesky_gradient`, whose scratch goes with it."""
    return min(max(rows // 8, 256), rows)


def cholesky_gradient(library: Library, factor: Any, g: Any, out: Any) -> Any:
    """By the lower triangle of a real matrix, from its factor's gradient.

    It takes `cholesky`'s steps back, from the last panel to the first, in twice as much work.
    """
    xp, panels = (
        library.xp,
        list(_panels(library, factor, min(library.panel, widest_step(len(factor))))),
    )
    for own in panels:
        out[own, : own.stop], out[own, own.stop :] = g[own, : own.stop], 0
    lower = xp.tri(panels[0].stop, dtype=bool)
    for own in reversed(panels):
        start, end = own.start, own.stop
        upper, left, below = factor[own, own].T, factor[own, :start], out[end:, own]
        substitute(library, upper, below.T, lower=False)
        subtract_product(library, out[end:, :start], below, left)
        subtract_product(library, out[own, :end], below.T, factor[end:, :end])
        # As for a whole matrix: L^-T Φ(L^T g) L^-1, which with its transpose is `both`.
        kept = lower[: end - start, : end - start]
        middle = _negated_product(library, upper, xp.where(kept, -out[own, own], 0))
        both = substitute(library, upper, xp.where(kept, middle, middle.T), lower=False)
        substitute(library, upper, both.T, lower=False)
        subtract_product(library, out[own, :start], both, left)
        xp.fill_diagonal(both, both.diagonal() / 2)
        out[own, own] = xp.where(kept, both, 0)
    return out


def lu(library: Library, x: Any) -> tuple[Any, Any, int]:
    """L and U in one matrix, the rows of x that they are the factors of, and that order's sign."""
    factors, order, sign = x.copy(), np.arange(len(x)), 1
    for own in _panels(library, x, library.panel):
        start, end = own.start, own.stop
        panel = factors[start:, own]
        subtract_product(library, panel, factors[start:, :start], factors[:start, own])
        factorised, pivots = library.lu(panel)
        rows: dict[int, int] = {}  # where each row that has moved came from
        for k, other in enumerate((pivots + start).tolist(), start):
            rows[k], rows[other] = rows.get(other, other), rows.get(k, k)
            sign = sign if k == other else -sign
        if moved := [k for k, row in rows.items() if k != row]:
            sources = [rows[k] for k in moved]
            factors[moved], order[moved] = factors[sources], order[sources]
        panel[...], right = factorised, factors[own, end:]
        subtract_product(library, right, factors[own, :start], factors[:start, end:])
        substitute(library, factors[own, own], right, lower=True, unit=True)
    return factors, order, sign


def solve(library: Library, x: Any, y: Any) -> Any:
    factors, order, _ = lu(library, x)
    if not factors.diagonal().all():
        raise np.linalg.LinAlgError
    halfway = substitute(library, factors, y[library.xp.asarray(order)], lower=True, unit=True)
    return substitute(library, factors, halfway, lower=False)


def slogdet(library: Library, x: Any) -> tuple[Any, Any]:
    factors, _, sign = lu(library, x)
    return triangular_slogdet(library, factors, sign)


def triangular_slogdet(library: Library, x: Any, sign: int = 1) -> tuple[Any, Any]:
    xp, sizes = library.xp, abs(pivots := x.diagonal())
    turns = pivots / xp.where(sizes == 0, 1, sizes)
    return xp.asarray(sign * turns.prod()), xp.asarray(xp.log(sizes).sum())


def _reflect(library: Library, panel: Any, weights: Any, out: Any, undo: bool) -> None:
    """Multiplies `out` by the product of a panel's reflectors, I - V T Vᴴ, or by its inverse."""
    xp, count = library.xp, len(weights)
    vectors = xp.array(panel, order="C")
    vectors[:count] = xp.tril(vectors[:count], -1) + xp.eye(count)
    rows = adjoint(vectors)
    coupling = -weights[:, None] * _negated_product(library, rows, vectors)
    t = library.solve_triangular(coupling, xp.diag(weights), lower=False, unit=True)
    for part in _spans(library, out.shape[1], library.work // 2 // vectors.size):
        along = _negated_product(library, rows, out[:, part])
        along = _negated_product(library, adjoint(t) if undo else t, along)
        subtract_product(library, out[:, part], vectors, along)


def _householder(library: Library, x: Any) -> tuple[Any, Any]:
    factors, weights = x.copy(), library.xp.empty(min(x.shape), x.dtype)
    for own in _panels(library, x, library.reflectors):
        panel, rest = factors[own.start :, own], factors[own.start :, own.stop :]
        panel[...], weights[own] = library.householder(panel)
        if rest.size:
            _reflect(library, panel, weights[own], rest, undo=True)
    return factors, weights


def times_q(library: Library, factors: Any, weights: Any, out: Any, of_eye: bool = False) -> Any:
    """Overwrites `out` with its product by all the reflectors, and gives it."""
    for own in reversed(list(_panels(library, factors, library.reflectors))):
        changed = out[own.start :, own.start if of_eye else 0 :]
        _reflect(library, factors[own.start :, own], weights[own], changed, undo=False)
    return out


def qr(library: Library, x: Any, full: bool) -> tuple[Any, Any]:
    (factors, weights), inner = _householder(library, x), len(x) if full else min(x.shape)
    q = times_q(library, factors, weights, library.xp.eye(len(x), inner, dtype=x.dtype), True)
    return q, library.xp.triu(factors[:inner])


def _scaled(library: Library, x: Any) -> tuple[Any, float]:
    """x over a power of two that keeps its norms in range, and that power."""
    if min(x.shape) > library.most_rows:
        detail = f"a matrix is {x.shape[0]} by {x.shape[1]}; on this device, the shorter side for"
        raise TooLargeError(f"{detail} eigh or svd is at most {library.most_rows}", "x")
    scale = 2.0 ** min(max(math.frexp(float(abs(x).max()))[1], -1000), 1000)
    return x / scale, scale


def eigh(library: Library, x: Any) -> tuple[Any, Any]:
    x, scale = _scaled(library, library.xp.tril(x))
    values, vectors = library.eigh(x)
    return values * scale, vectors


def svd(library: Library, x: Any, full: bool = False, vectors: bool = True) -> Any:
    """A matrix that is not square has the singular values of its triangular factor."""
    xp, (rows, columns) = library.xp, x.shape
    if rows < columns:
        found = svd(library, x.T, full, vectors)
        return (found[2].T, found[1], found[0].T) if vectors else found
    x, scale = _scaled(library, x)
    if rows > columns:
        factors, weights = _householder(library, x)
        x = xp.triu(factors[:columns])
    if not vectors:
        return library.svd(x, False) * scale
    u, s, vh = library.svd(x, True)
    if rows > columns:
        padded = xp.eye(rows, rows if full else columns, dtype=x.dtype)
        padded[:columns, :columns] = u
        u = times_q(library, factors, weights, padded)
    return u, s * scale, vh
