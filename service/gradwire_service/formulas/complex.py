"""The common functions of complex numbers.

All work in float64, whatever the result's dtype.
"""

import math
from functools import partial

import numpy as np

from . import transcendental as real
from . import trigonometry
from .chain_rule import Scaled
from .elementary import exp, ldexp, power_of_two, two_sum
from .elements import Complex, Formula, by_parts, formula_of, is_zero
from .polynomials import Precision
from .symbolic import Value, at_least, constant, copysign, fma, rarely, rint, sqrt, where
from .trigonometry import cos, sin

_DOUBLE = Precision.DOUBLE
_ONE = Complex(constant(1), constant(0))
_EXPONENT_BITS = 7  # of the whole powers that are found by multiplying


def _where(condition: Value, yes: Complex, no: Complex) -> Complex:
    return by_parts(partial(where, condition), yes, no)


def _larger_part(z: Complex) -> Value:
    return at_least(abs(z.real), abs(z.imag))


def _normalised(z: Complex) -> tuple[Complex, Value]:
    """(m, k) with z = m 2^k, where the squares of m's parts cannot overflow or both underflow."""
    k = Scaled.of(_larger_part(z)).exponent
    scale = power_of_two(-k)
    return Complex(z.real * scale, z.imag * scale), k


def _dot(a: Value, b: Value, c: Value, d: Value) -> Value:
    """a b + c d. The rounding error of c d is put back, since the terms may cancel."""
    second = c * d
    total, error = fma(a, b, second), fma(c, d, -second)
    return where(abs(error) > 0, where(abs(second) < math.inf, total + error, total), total)


@formula_of("complex_divide")
def divide(_: Precision, x: Complex, y: Complex) -> Complex:
    (top, up), (bottom, down) = _normalised(x), _normalised(y)
    # An infinite divisor keeps only its direction, which gives the zeros their signs.
    direction = by_parts(
        lambda part: copysign(where(abs(part).equals(math.inf), 1.0, 0.0), part), y
    )
    vanishes = ~is_zero(direction)
    (a, b), (c, d) = top.words, _where(vanishes, direction, bottom).words
    square = where(vanishes, math.inf, _dot(c, c, d, d))
    parts = _dot(a, c, b, d), _dot(b, c, -a, d)
    general = Complex(*(ldexp(part / square, up - down) for part in parts))
    # A real divisor takes each part alone, so one that is infinite leaves the other as it is.
    return _where(y.imag.equals(0), Complex(x.real / y.real, x.imag / y.real), general)


def _exp(z: Complex) -> Complex:
    """An extreme modulus is in two factors, since it may overflow where a part does not."""
    halved = abs(z.real) > 700
    root = exp(_DOUBLE, where(halved, z.real * 0.5, z.real))
    other = where(halved, root, 1.0)
    x, y = root * cos(_DOUBLE, z.imag) * other, root * sin(_DOUBLE, z.imag) * other
    # An angle that is not finite leaves a modulus of 0 or infinity known.
    angled, zero = abs(z.imag) < math.inf, z.real.equals(-math.inf)
    x = where(~angled & (zero | z.real.equals(math.inf)), root, x)
    return Complex(x, where(z.imag.equals(0), z.imag, where(~angled & zero, 0.0, y)))


def exponential(_: Precision, z: Complex) -> Complex:
    return _exp(z)


def expm1(_: Precision, z: Complex) -> Complex:
    """Near 0 the real part is expm1(x) cos y - 2 sin²(y / 2)."""
    whole, half_sine = _exp(z), sin(_DOUBLE, z.imag * 0.5)
    near = fma(real.expm1(_DOUBLE, z.real), cos(_DOUBLE, z.imag), half_sine * half_sine * -2)
    # The standard has +0 for both zeros.
    near = where(is_zero(z), 0.0, near)
    return Complex(where(abs(z.real) < 1, near, whole.real - 1), whole.imag)


def _squared_modulus_plus(z: Complex, term: Value) -> Value:
    """|z|² + term, summed with twice the precision."""
    total, errors = term, constant(0)
    for part in z.words:
        square = part * part
        total, error = two_sum(total, square)
        errors = errors + error + fma(part, part, -square)
    return total + errors


def _log(z: Complex, excess: Value) -> Complex:
    """`excess` is |z|² - 1, which near the unit circle is known better than z."""
    mantissa, k = _normalised(z)
    far = fma(k, math.log(2), real.log(_DOUBLE, trigonometry.hypot(_DOUBLE, *mantissa.words)))
    near = real.log1p(_DOUBLE, excess) * 0.5
    on_ring = (excess > -0.75) & (excess < 3)
    return Complex(where(on_ring, near, far), trigonometry.atan2(_DOUBLE, z.imag, z.real))


def log(_: Precision, z: Complex) -> Complex:
    return _log(z, _squared_modulus_plus(z, constant(-1)))


def _log_to_base(base: int) -> Formula:
    """Each part is scaled alone, since a complex product would turn an infinite one to NaN."""
    return lambda precision, z: Complex(*(x / math.log(base) for x in log(precision, z).words))


def log1p(_: Precision, z: Complex) -> Complex:
    return _log(Complex(z.real + 1, z.imag), _squared_modulus_plus(z, z.real * 2))


def _hyperbolic(z: Complex, is_sine: bool) -> Complex:
    """sinh z or cosh z. An extreme modulus is in two factors, as for `_exp`."""
    x, y = z.words
    halved = abs(x) > 700
    root = where(halved, exp(_DOUBLE, abs(x) * 0.5), 1.0)
    odd = where(halved, copysign(root * 0.5, x), trigonometry.sinh(_DOUBLE, x))
    even = where(halved, root * 0.5, trigonometry.cosh(_DOUBLE, x))

    def part(size: Value, turn: Value) -> Value:
        """A factor of 0 wins over one that is not finite."""
        product = size * turn * root
        zero = copysign(0.0, size) * copysign(1.0, turn)
        return where(size.equals(0) | turn.equals(0), zero, product)

    along, across = (odd, even) if is_sine else (even, odd)
    # An angle that is not finite leaves an infinite modulus known.
    unturned = abs(x).equals(math.inf) & ~(abs(y) < math.inf)
    first = where(unturned, along, part(along, cos(_DOUBLE, y)))
    return Complex(first, part(across, sin(_DOUBLE, y)))


def sinh(_: Precision, z: Complex) -> Complex:
    return _hyperbolic(z, is_sine=True)


def cosh(_: Precision, z: Complex) -> Complex:
    return _hyperbolic(z, is_sine=False)


def tanh(_: Precision, z: Complex) -> Complex:
    """(sinh x cosh x + i sin y cos y) / (sinh² x + cos² y), in which nothing cancels."""
    x, y = z.words
    odd, cosine = trigonometry.sinh(_DOUBLE, x), cos(_DOUBLE, y)
    divisor, turn = fma(odd, odd, cosine * cosine), sin(_DOUBLE, y) * cosine
    # Far from the imaginary axis the divisor is exp(2 |x|) / 4, which may overflow.
    far, decay = abs(x) > 20, exp(_DOUBLE, -abs(x))
    first = where(far, copysign(1.0, x), odd * trigonometry.cosh(_DOUBLE, x) / divisor)
    second = where(far, turn * 4 * decay * decay, turn / divisor)
    angled, infinite = abs(y) < math.inf, abs(x).equals(math.inf)
    first = where(x.equals(0), x, where(angled | infinite, first, math.nan))
    return Complex(first, where(y.equals(0) | (infinite & ~angled), copysign(0.0, y), second))


def _turned(z: Complex) -> Complex:
    """iz."""
    return Complex(-z.imag, z.real)


def sine(precision: Precision, z: Complex) -> Complex:
    return -_turned(sinh(precision, _turned(z)))


def cosine(precision: Precision, z: Complex) -> Complex:
    return cosh(precision, _turned(z))


def tangent(precision: Precision, z: Complex) -> Complex:
    return -_turned(tanh(precision, _turned(z)))


def square_root(_: Precision, z: Complex) -> Complex:
    """The larger part is √((|z| + |x|) / 2), and the other follows from it."""
    x, y = z.words
    scale = where(_larger_part(z) > 1e300, 0.25, where(_larger_part(z) < 1e-300, 2.0**200, 1.0))
    modulus = trigonometry.hypot(_DOUBLE, x * scale, y * scale)
    larger = sqrt(fma(abs(x), scale, modulus) * 0.5) / sqrt(scale)
    smaller = where(is_zero(z), 0.0, abs(y) / (larger * 2))
    steep = abs(y).equals(math.inf)
    larger, smaller = where(steep, math.inf, larger), where(steep, math.inf, smaller)
    return Complex(where(x < 0, smaller, larger), copysign(where(x < 0, larger, smaller), y))


def _whole_power(x: Complex, n: Value) -> Complex:
    """x^|n|, by repeated squaring."""
    bits, product = (abs(n) + 2.0**52).view(np.uint64), _ONE
    for k in range(_EXPONENT_BITS):
        product = _where((bits & (1 << k)).equals(0), product, product * x)
        x = x * x
    return product


@formula_of("complex_pow")
def power(precision: Precision, x: Complex, y: Complex) -> Complex:
    """exp(y log x), but a small whole power is a product, which is exact where it can be."""
    n, is_real = y.real, y.imag.equals(0)
    product = _whole_power(x, n)
    size = _larger_part(product)
    in_range = (size >= 2.0**-1022) & (size < math.inf) & product.imag.equals(product.imag)
    multiplied = is_real & n.equals(rint(n)) & (abs(n) < 2**_EXPONENT_BITS) & in_range
    whole = by_parts(partial(rarely, n < 0), divide(precision, _ONE, product), product)

    logarithm = log(precision, x)
    exponent = _where(is_real, Complex(logarithm.real * n, logarithm.imag * n), logarithm * y)
    of_zero = where(n > 0, 0.0, math.nan)
    general = _where(is_zero(x), Complex(of_zero, of_zero), _exp(exponent))
    return by_parts(partial(rarely, ~multiplied), general, whole)


# Those of the op complex_function. The array library has the inverse circular and hyperbolic ones.
FUNCTIONS: dict[str, Formula] = {
    "exp": exponential,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "log2": _log_to_base(2),
    "log10": _log_to_base(10),
    "sqrt": square_root,
    "sin": sine,
    "cos": cosine,
    "tan": tangent,
    "sinh": sinh,
    "cosh": cosh,
    "tanh": tanh,
}
