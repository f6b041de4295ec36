"""The derivatives in the op table, and the mpmath functions that they are written with.

Each function is defined at zeros, infinities and NaN, where mpmath would often raise.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import mpmath as mp
import numpy as np
from numpy import inf


@dataclass(frozen=True)
class Derivative:
    """Of an elementwise op by one of its inputs. The functions take all the op's inputs."""

    first: Callable
    second: Callable = lambda *_: 0  # by the same input
    ulps: float = 0  # of `first` in float64
    by: str = "x"
    attributes: dict = field(default_factory=dict)
    relative_below_zero: bool = True  # whether, for x < 0, the bound is relative to the value
    in_float32: bool = False  # whether it is computed in float32, and so has that bound there too

    def bound(self, dtype):
        eased = dtype == "float64" or (dtype == "float32" and self.in_float32)
        return self.ulps if eased else min(self.ulps, 1)


def product(*factors):
    return mp.mpf(0) if 0 in factors else mp.fprod(factors)


def inverse(x):
    return 1 / x if x else mp.inf


def real(number):
    return mp.nan if isinstance(number, mp.mpc) else number


def power(x, y):
    """As in C, where mpmath has no answer or a complex one."""
    parity = int(y) % 2 if mp.isint(y) else 0.5
    if x and mp.isfinite(x) and mp.isfinite(y):
        return (1 if x > 0 else real(mp.power(-1, parity))) * mp.exp(y * mp.log(abs(x)))
    with np.errstate(all="ignore"):  # only y's sign and parity matter here
        like_y = mp.sign(y) * (2 + parity) if mp.isfinite(y) else y
        return mp.mpf(np.power(float(x), float(like_y)))


def less(y, n):
    return mp.fsub(y, n, exact=True)


def by_exponent(x, y, order):
    return mp.nan if x < 0 else product(power(x, y), mp.log(x) ** order) if x or not y else 0


def polygamma(n, x):
    if mp.isnan(x) or x == -inf:
        return mp.nan
    if x > 2**80:
        return mp.log(x) if n == 0 else (-1) ** (n + 1) * mp.factorial(n - 1) / x**n
    if x <= 0 and mp.isint(x):
        return mp.inf if n % 2 else mp.nan if x else -mp.inf
    if x > 0:
        return mp.polygamma(n, x)
    steps = int(mp.ceil(-x))
    poles = mp.fsum((x + k) ** -(n + 1) for k in range(steps))
    return mp.polygamma(n, x + steps) - (-1) ** n * mp.factorial(n) * poles


def bell(x):
    return 2 / mp.sqrt(mp.pi) * mp.exp(-x * x)


def logistic_slope(x):
    return mp.exp(-abs(x)) / (1 + mp.exp(-abs(x))) ** 2


def erfinv(x):
    return mp.erfinv(x) if abs(x) <= 1 else mp.nan


def share(x, y):
    return mp.nan if mp.isnan(x) or mp.isnan(y) else mp.mpf(x > y) + mp.mpf(x == y) / 2


def of_gamma(order, ulps, **attributes):
    """The derivative that is the polygamma function of this order."""
    first, second = (lambda x: polygamma(order, x)), (lambda x: polygamma(order + 1, x))
    return Derivative(first, second, ulps, attributes=attributes, relative_below_zero=False)
