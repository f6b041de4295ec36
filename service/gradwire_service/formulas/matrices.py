"""Tiny real matrices, as the functions of Maps that take and give one element at a time.

A matrix is its n² elements, row by row. Factorisations are in float64, and refuse the matrices that
backends/routines.py does. A function that may refuse takes the address of the fault record and the
number of its check last, and gives that number last. With `gives_nan` it has none of these.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from .chain_rule import Scaled
from .coefficients import LN2
from .elementary import ldexp
from .elements import Words
from .polynomials import Precision
from .symbolic import Value, at_least, at_most, checked, constant, fma, rarely, sqrt, where
from .transcendental import log

Function: TypeAlias = Callable[..., tuple[Words, ...]]
_Matrix: TypeAlias = list[list[Value]]
ILL_CONDITIONED = 2.0**36  # see backends/cofactors.py
_OF_ZERO = -1e6  # its exponent, which no others can make up for
_NEVER = constant(False, bool)


def _on_numbers(function: Callable[[list[Value]], Iterable[Value]]) -> Function:
    return lambda *elements: tuple((x,) for x in function([word for (word,) in elements]))


def _rows(numbers: Sequence[Value], n: int) -> _Matrix:
    return [list(numbers[n * i : n * i + n]) for i in range(n)]


def _any(conditions: Iterable[Value]) -> Value:
    return functools.reduce(operator.or_, conditions)


def _finite(numbers: Iterable[Value]) -> Value:
    return functools.reduce(operator.and_, (abs(x) < math.inf for x in numbers))


def _traded(swaps: Value, x: Value, y: Value) -> tuple[Value, Value]:
    return where(swaps, y, x), where(swaps, x, y)


def _less_products(x: Value, *factors: Sequence[Value]) -> Value:
    return functools.reduce(lambda x, ab: fma(-ab[0], ab[1], x), zip(*factors, strict=True), x)


def _refusing(results: list[Value], fails: Value, record: Value, check: Value) -> list[Value]:
    return [*results, checked(check, fails, record, check, check)]


def dot(n: int) -> Function:
    """The sum of the products of the first n arguments and the last n."""

    def apply(numbers: list[Value]) -> list[Value]:
        total = constant(0, numbers[0].dtype)
        for x, y in zip(numbers[:n], numbers[n:], strict=True):
            total = fma(x, y, total)
        return [total]

    return _on_numbers(apply)


def _factorise(a: _Matrix) -> list[Value]:
    """Gaussian elimination with partial pivoting, which leaves U with the multipliers below it.

    Each row trades places with the pivot's if it would be a larger pivot, and this gives whether it
    did. Products are rounded, so that a multiple of a row more often cancels to 0.
    """
    n, swaps = len(a), []
    for k, top in enumerate(a):
        for row in a[k + 1 :]:
            swaps.append(abs(row[k]) > abs(top[k]))
            for j in range(k, n):
                top[j], row[j] = _traded(swaps[-1], top[j], row[j])
        for row in a[k + 1 :]:
            row[k] /= top[k]
            for j in range(k + 1, n):
                row[j] -= row[k] * top[j]
    return swaps


def lu(n: int) -> Function:
    """The factors, and then a bool for each pair of rows: see `_factorise`."""

    def apply(numbers: list[Value]) -> list[Value]:
        swaps = _factorise(a := _rows(numbers, n))
        return [*itertools.chain(*a), *(where(each, constant(1, np.uint8), 0) for each in swaps)]

    return _on_numbers(apply)


def _eliminated(a: _Matrix, swaps: Iterable[Value], y: list[Value]) -> list[Value]:
    """A column after the steps that `lu` took."""
    y, swaps = y.copy(), iter(swaps)
    for k in range(len(y)):
        for i in range(k + 1, len(y)):
            y[i], y[k] = _traded(next(swaps).equals(0), y[k], y[i])
        for i in range(k + 1, len(y)):
            y[i] = fma(-a[i][k], y[k], y[i])
    return y


def solve(n: int, is_factorised: bool, gives_nan: bool) -> Function:
    """Takes a column, a matrix and what `lu` gave. Without that, it reads the upper triangle."""

    def apply(numbers: list[Value]) -> list[Value]:
        y, x, rest = numbers[:n], numbers[n : n + n * n], numbers[n + n * n :]
        a = _rows(rest if is_factorised else x, n)
        found = _eliminated(a, rest[n * n :], y) if is_factorised else y.copy()
        for k in reversed(range(n)):
            found[k] = _less_products(found[k], a[k][:k:-1], found[:k:-1]) / a[k][k]
        # Whatever is not finite reaches the element that is found last.
        overflows = _finite(y) if gives_nan else _finite([*y, *x])
        singular = _any(a[k][k].equals(0) for k in range(n))
        fails = rarely(~_finite(found[:1]), singular | overflows, _NEVER)
        if gives_nan:
            return [where(fails, math.nan, each) for each in found]
        return _refusing(found, fails, *rest[-2:])

    return _on_numbers(apply)


def cholesky(n: int, gives_nan: bool) -> Function:
    def apply(numbers: list[Value]) -> list[Value]:
        a, factor, squares = _rows(numbers, n), _rows([constant(0)] * (n * n), n), []
        for k, top in enumerate(factor):
            squares.append(_less_products(a[k][k], top[:k], top[:k]))
            top[k] = sqrt(squares[-1])
            for i in range(k + 1, n):
                factor[i][k] = _less_products(a[i][k], factor[i][:k], top[:k]) / top[k]
        found, sound = [*itertools.chain(*factor)], _finite(squares) & (squares[-1] > 0)
        if gives_nan:
            return [where(sound, each, math.nan) for each in found]
        refused = _any(each <= 0 for each in squares) | _finite(numbers[: n * n])
        return _refusing(found, rarely(~sound, refused, _NEVER), *numbers[-2:])

    return _on_numbers(apply)


def _determinant(pivots: Sequence[Value], swaps: Iterable[Value]) -> tuple[Value, Scaled]:
    """Its sign and its size, which cannot overflow."""
    singular = _any(each.equals(0) for each in pivots)
    is_odd = functools.reduce(operator.xor, [*swaps, *(each < 0 for each in pivots)])
    size = functools.reduce(operator.mul, (Scaled.of(abs(each)) for each in pivots))
    sign = where(singular, 0.0, where(is_odd, -1.0, 1.0))
    return sign, Scaled(where(singular, 0.0, size.mantissa), size.exponent)


def determinant(n: int, as_logarithm: bool) -> Function:
    """From the pivots and the swaps of `lu`. `as_logarithm` gives its sign and log |det|."""

    def apply(numbers: list[Value]) -> list[Value]:
        sign, size = _determinant(numbers[:n], (~each.equals(0) for each in numbers[n:]))
        if not as_logarithm:
            return [sign * ldexp(size.mantissa, size.exponent)]
        # Only an exponent near the ends of the range is kept apart, so nothing cancels near 1.
        kept = at_most(at_least(size.exponent, -500), 500)
        logarithm = log(Precision.DOUBLE, ldexp(size.mantissa, kept))
        return [sign, fma(size.exponent - kept, LN2, logarithm)]

    return _on_numbers(apply)


def _balanced(numbers: list[Value], n: int) -> tuple[_Matrix, list[Value]]:
    """With a peak near 1 in each row and column, and the exponent that each element has lost."""
    parts = list(map(Scaled.of, numbers))
    powers = [where(each.mantissa.equals(0), _OF_ZERO, each.exponent) for each in parts]
    rows = [functools.reduce(at_least, row) for row in _rows(powers, n)]
    columns = [functools.reduce(at_least, map(operator.sub, powers[j::n], rows)) for j in range(n)]
    lost = [row + column for row in rows for column in columns]
    found = [ldexp(x.mantissa, x.exponent - k) for x, k in zip(parts, lost, strict=True)]
    return _rows(found, n), lost


def _cofactor(a: _Matrix, i: int, j: int) -> Scaled:
    minor = [row[:j] + row[j + 1 :] for row in a[:i] + a[i + 1 :]] or [[constant(1)]]
    swaps = _factorise(minor)
    sign, size = _determinant([row[k] for k, row in enumerate(minor)], swaps)
    return Scaled(size.mantissa * (-sign if (i + j) % 2 else sign), size.exponent)


def cofactors(n: int) -> Function:
    """What backends/cofactors.py gives, from the determinant of each minor."""

    def apply(numbers: list[Value]) -> list[Value]:
        a, lost = _balanced(numbers, n)
        scaled = [_cofactor(a, i, j) for i in range(n) for j in range(n)]
        whole, finite = functools.reduce(operator.add, lost[:: n + 1]), _finite(numbers)
        pairs = zip(scaled, lost, strict=True)
        found = [ldexp(each.mantissa, each.exponent + whole - k) for each, k in pairs]
        balanced = [ldexp(each.mantissa, each.exponent) for each in scaled]
        reciprocal = -1 / _less_products(constant(0), a[0], balanced[:n])
        inverse = [each * reciprocal for each in balanced]
        trusted = finite & _any(abs(each) >= 2.0**-1022 for each in found)
        trusted &= ~_any(~(abs(each) < ILL_CONDITIONED) for each in inverse)
        return [
            *(where(finite, each, math.nan) for each in found),
            *(where(trusted, ldexp(x, -k), math.nan) for x, k in zip(inverse, lost, strict=True)),
        ]

    return _on_numbers(apply)
