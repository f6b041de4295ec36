"""Special functions of statistics. They are computed to float64's precision for every dtype."""

import math

from . import coefficients as fits
from .chain_rule import Scaled, chain
from .coefficients import INVERSE_SQRT_PI, INVERSE_SQRT_PI_LOW
from .elementary import exp_parts, ldexp, power_of_two, two_sum
from .elements import formula_of, with_attributes
from .erf import PEAK_DENSITY, bell, ndtr
from .erfinv import erfinv
from .polynomials import Precision, polynomial
from .symbolic import (
    Value,
    at_least,
    at_most,
    constant,
    copysign,
    fma,
    rarely,
    rint,
    sqrt,
    where,
)
from .transcendental import lgamma, log, log1p
from .trigonometry import sin

_DOUBLE = Precision.DOUBLE
_SQRT_HALF, _SQRT_HALF_LOW = 0.7071067811865476, -4.833646656726457e-17
_HALF_LOG_TAU = 0.9189385332046728
_FAR = -30.0  # below here, the asymptotic series of ndtr is exact
_SERIES = tuple(float((-1) ** n * math.prod(range(1, 2 * n, 2))) for n in range(9))


@formula_of("_normal_density")
def density(_: Precision, x: Value) -> Value:
    return bell(_DOUBLE, x, 0.5) * PEAK_DENSITY


def _series(x: Value) -> Value:
    """ndtr(x) over density(x) / -x."""
    return polynomial(1 / (x * x), _SERIES)


def _far_log(x: Value) -> Value:
    return fma(x * -0.5, x, -(log(_DOUBLE, -x / _series(x)) + _HALF_LOG_TAU))


@formula_of("log_ndtr")
def log_ndtr(_: Precision, x: Value) -> Value:
    tail = ndtr(_DOUBLE, -abs(x))
    return rarely(x < _FAR, _far_log(x), where(x > 0, log1p(_DOUBLE, -tail), log(_DOUBLE, tail)))


@formula_of("_normal_hazard")
def hazard(_: Precision, x: Value) -> Value:
    return rarely(x < _FAR, -x / _series(x), density(_DOUBLE, x) / ndtr(_DOUBLE, x))


def _erfcx_and_ratio(x: Value) -> tuple[Value, Value]:
    """f = erfcx(x) and r = -f' / 2f, for x >= 0. As f' = 2x f - 2 / √π, f is 1 / (√π (x + r))."""
    divisor = fma(fits.ERFCX_RATIO[_DOUBLE](at_most(x, 1e9)), 0.5, x)
    ratio = 0.5 / divisor
    # The rounding errors of both quotients, of the sum and of the constant are put back.
    total, error = two_sum(x, ratio)
    error = fma(fma(-ratio, divisor, 0.5), ratio * 2, error)
    rough = INVERSE_SQRT_PI / total
    rest = fma(-rough, error, fma(-rough, total, INVERSE_SQRT_PI) + INVERSE_SQRT_PI_LOW)
    return where(x < math.inf, rough + rest / total, rough), ratio


def _erfcx_upward(x: Value, n: int) -> Scaled:
    """The nth derivative, by f⁽ᵏ⁺¹⁾ = 2x f⁽ᵏ⁾ + 2k f⁽ᵏ⁻¹⁾. That cancels for a large x."""
    right, ratio = _erfcx_and_ratio(abs(x))
    # On the left, f(x) = 2 exp(x²) - f(-x). exp magnifies the square's rounding error.
    size = at_most(at_least(-x, 0), 40)
    e, power = exp_parts(_DOUBLE, size * size, fma(size, size, -(size * size)))
    unit = power_of_two(-at_most(power, 200))
    value = where(x < 0, fma(e, 2, fma(-right, unit, 2)), right)
    slope = where(x < 0, fma(x, value, unit * -INVERSE_SQRT_PI), -ratio * right)
    found = [value, slope * 2]
    for k in range(1, n):
        found.append(fma(x, found[k], found[k - 1] * k) * 2)
    return Scaled(found[n], power)


def _erfcx_downward(x: Value, n: int) -> Scaled:
    """The nth derivative, for x >= 2.

    The ratios r(k) = -f⁽ᵏ⁾ / 2f⁽ᵏ⁻¹⁾ make a continued fraction: r(k) = (k / 2) / (x + r(k + 1)).
    """
    value, first = _erfcx_and_ratio(x)
    found, ratio = Scaled.of(value) * Scaled.of(first * -2), constant(0)
    terms = math.ceil((math.sqrt(n) + 7.5) ** 2) if n > 1 else 0  # enough at x = 2
    for k in range(terms, 1, -1):
        ratio = (k / 2) / (x + ratio)
        found = found * Scaled.of(ratio * -2) if k <= n else found
    return found


@formula_of("erfcx")
def erfcx(_: Precision, x: Value) -> Value:
    found = _erfcx_upward(x, 0)
    return ldexp(found.mantissa, found.exponent)


@formula_of("_erfcx_grad")
@with_attributes
def erfcx_grad(n: int, _: Precision, x: Value, out_grad: Value) -> Value:
    """For the nth derivative."""
    up, down = _erfcx_upward(x, n), _erfcx_downward(x, n)
    return where(x < 2, chain(up, out_grad), chain(down, out_grad))


def _far_quantile(q: Value) -> Value:
    """Newton's method on log_ndtr, for q under 1e-8."""
    logarithm = log(_DOUBLE, q)
    x = -sqrt(logarithm * -2 - log(_DOUBLE, logarithm * (-4 * math.pi)))
    for _ in range(3):
        found = where(x < _FAR, _far_log(x), log(_DOUBLE, ndtr(_DOUBLE, x)))
        x = x - (found - logarithm) * (_series(x) / -x)
    return where(q.equals(0), -math.inf, x)


@formula_of("ndtri")
def ndtri(_: Precision, p: Value) -> Value:
    """sqrt(2) erfinv(2 q - 1) for the smaller tail q, with that argument's rounding put right."""
    q = at_most(p, 1 - p)
    y, error = two_sum(q * 2, -1)
    root = erfinv(_DOUBLE, y) * 2
    x = root * _SQRT_HALF
    near = fma(root, _SQRT_HALF, fma(root, _SQRT_HALF_LOW, error * 0.5 / density(_DOUBLE, x)))
    return copysign(rarely(~(q > 1e-8), _far_quantile(q), near), p - 0.5)


@formula_of("logit")
def logit(_: Precision, p: Value) -> Value:
    """Near 1/2 the odds are near 1, and their logarithm would cancel."""
    central = log1p(_DOUBLE, fma(p, 2, -1) / (1 - p))
    return where(p < 0.25, log(_DOUBLE, p / (1 - p)), central)


@formula_of("xlogy")
def xlogy(precision: Precision, x: Value, y: Value) -> Value:
    return where(x.equals(0) & y.equals(y), 0.0, x * log(precision, y))


@formula_of("xlog1py")
def xlog1py(precision: Precision, x: Value, y: Value) -> Value:
    return where(x.equals(0) & y.equals(y), 0.0, x * log1p(precision, y))


def _stirling_remainder(x: Value) -> Value:
    inverse = 1 / x
    return inverse * fits.STIRLING[_DOUBLE](inverse * inverse)


def _ordinary_betaln(x: Value, y: Value) -> Value:
    """For a large argument, the parts of Stirling's series that would cancel are left out."""
    a, b = where(x < y, x, y), where(x < y, y, x)
    total, small = a + b, lgamma(_DOUBLE, a)
    remainders, growth = _stirling_remainder(b) - _stirling_remainder(total), log1p(_DOUBLE, a / b)
    one_large = small + (remainders + fma(0.5 - b, growth, a) - a * log(_DOUBLE, total))
    both_large = (_HALF_LOG_TAU + _stirling_remainder(a) + remainders) - (
        log(_DOUBLE, b) * 0.5 + fma(a - 0.5, log1p(_DOUBLE, b / a), b * growth)
    )
    large = where(b < math.inf, where(a < 8, one_large, both_large), where(a > 0, -b, math.nan))
    plain = small + (lgamma(_DOUBLE, b) - lgamma(_DOUBLE, total))
    return where((b >= 8) & (total >= 8) & (a > -8), large, plain)


def _log_sine(*terms: Value) -> Value:
    """ln |sin πx|, for the sum x of these terms."""
    x = sum((each - rint(each) for each in terms[1:]), terms[0] - rint(terms[0]))
    return log(_DOUBLE, abs(sin(_DOUBLE, (x - rint(x)) * math.pi)))


@formula_of("betaln")
def betaln(_: Precision, x: Value, y: Value) -> Value:
    """Far to the left, and at a pole, Γ(z) Γ(1 - z) = π / sin πz gives positive arguments."""
    a, b = where(x < y, x, y), where(x < y, y, x)
    total, at_pole = a + b, (a <= 0) & rint(a).equals(a)
    reflects = (at_pole | (a <= -8)) & (a > -math.inf) & (b < math.inf)
    both_negative, negative_sum = b <= 0, total <= 0
    first = where(negative_sum & ~both_negative, 1 - total, 1 - a)
    second = where(both_negative, 1 - b, where(negative_sum, b, total))
    beta = _ordinary_betaln(where(reflects, first, a), where(reflects, second, b))

    # Poles of Γ(a) and Γ(a + b) cancel, for a whole b.
    ratio = where(at_pole & rint(b).equals(b), 0.0, _log_sine(a, b) - _log_sine(a))
    inverse = math.log(math.pi) - beta
    negative = where(at_pole, math.inf, inverse + ratio - _log_sine(b) - log(_DOUBLE, 1 - total))
    positive_sum = inverse - _log_sine(a) - log(_DOUBLE, b)
    reflected = where(both_negative, negative, where(negative_sum, beta + ratio, positive_sum))
    return rarely(reflects, reflected, beta)
