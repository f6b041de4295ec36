"""Fit the polynomials and rational functions that the formulas use.

Run `make coefficients` to rewrite formulas/coefficients.py. Each fit takes the lowest degree
whose weighted error meets its precision's tolerance. Given names, it prints only those fits.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field

import mpmath as mp

mp.mp.dps = 120

NODES = 160
ROUNDS = 14
TOLERANCES = {"SINGLE": 2.0**-28, "GUARDED": 2.0**-38, "DOUBLE": 2.0**-57}
# Where a single fit is evaluated in float32, whose rounding errors hide its own.
IN_FLOAT32 = TOLERANCES | {"SINGLE": 2.0**-25.5}
EVERY, SINGLE, DOUBLE = tuple(TOLERANCES), ("SINGLE",), ("DOUBLE",)
ROOT = mp.findroot(mp.digamma, 1.46)
HALF_SQRT_PI = mp.sqrt(mp.pi) / 2
CONSTANTS = {
    "DIGAMMA_ROOT": ROOT,
    "LN2": mp.ln2,
    "HALF_SQRT_PI": HALF_SQRT_PI,
    "INVERSE_SQRT_PI": 1 / mp.sqrt(mp.pi),
    "LOG2_E": 1 / mp.ln2,
    "LOG10_E": 1 / mp.ln10,
}
# Values of 1 - x^2: where the tails begin, and just short of the last float32 below 1.
TAIL_GAP, LEAST_GAP = mp.exp(-6.25), mp.mpf("1.19e-7")


@dataclass(frozen=True)
class Target:
    name: str
    meaning: str
    # Gives the value to fit, and the factor that turns its error into the formula's.
    sample: Callable[[mp.mpf], tuple[mp.mpf, mp.mpf]]
    low: float
    high: float
    rational: bool = True
    precisions: tuple[str, ...] = SINGLE + DOUBLE
    tolerances: dict[str, float] = field(default_factory=TOLERANCES.copy)


def exp(r):
    return (mp.expm1(r) - r) / r**2, r**2 / mp.exp(r)


def log(z):
    s = mp.sqrt(z)
    return 2 * (mp.atanh(s) - s) / s**3, z / 2


def digamma(x):
    t, psi = x - ROOT, mp.digamma(x)
    return (psi - mp.log1p(t / 2)) * x / t - mp.mpf(float(mp.ln2)), abs(t / x / psi)


def trigamma(x):
    factor = mp.polygamma(1, x) * x**2 / (x + 1)
    return factor - 1, 1 / factor


def trigamma_shift(x):
    rest = mp.polygamma(1, x + 1)
    return 1 / rest - x - 0.5, rest**2 / mp.polygamma(1, x)


def lgamma(t):
    factor = mp.loggamma(t + 1) / (t * (t - 1))
    return factor, 1 / factor


def stirling(z):
    x = 1 / mp.sqrt(z)
    whole = mp.loggamma(x)
    return (whole - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x, 1 / (x * whole)


def cotangent(z):
    r = mp.sqrt(z)
    return (1 / r - mp.pi * mp.cot(mp.pi * r)) / r, r


def cosecant(z):
    whole = (mp.pi / mp.sinpi(mp.sqrt(z))) ** 2
    return whole - 1 / z, 1 / whole


def erfinv_at(w):
    x = mp.sqrt(-mp.expm1(-w))
    return x, mp.erfinv(x)


def erfinv_centre(w):
    x, y = erfinv_at(w)
    return (y / x - HALF_SQRT_PI) / w - mp.mpf(15) / 64, w * x / y


def erfinv_in_gap(gap):
    x, y = erfinv_at(-mp.log(gap))
    return y / x, x / y


def erfinv_slope_in_gap(gap):
    factor = HALF_SQRT_PI * mp.exp(erfinv_at(-mp.log(gap))[1] ** 2) * gap
    return factor, 1 / factor


def erfinv_tail(t):
    s = t + 2.5
    y = erfinv_at(s * s)[1]
    return y - s, 1 / y


def erfinv_slope_centre(w):
    divisor = mp.exp(w - erfinv_at(w)[1] ** 2)
    return (divisor - 1) / w, w / divisor


def erfinv_slope_tail(t):
    w = (t + 2.5) ** 2
    divisor = mp.exp(w - erfinv_at(w)[1] ** 2)
    return divisor, 1 / divisor


def erfcx_ratio(x):
    value = mp.exp(x * x) * mp.erfc(x)
    ratio = value / (1 / mp.sqrt(mp.pi) - x * value)
    return ratio - 2 * x, 1 / ratio


def log1p(f):
    return (mp.log1p(f) - f) / f**2, f**2 / abs(mp.log1p(f))


def log_tail(z):
    return (log(z)[0] - mp.mpf(2) / 3) / z, z**2 / 2


def odd(function):
    """The sample of (f(x) / x - 1) / x^2 in x^2."""

    def sample(z):
        ratio = function(mp.sqrt(z)) / mp.sqrt(z)
        return (ratio - 1) / z, z / ratio

    return sample


def erf(z):
    ratio = mp.erf(mp.sqrt(z)) / mp.sqrt(z)
    return ratio - 1, 1 / ratio


def erf_tangent(z):
    sine = mp.erf(mp.sqrt(z))
    ratio = sine / mp.sqrt((1 - sine**2) * z)
    return ratio - 1, (1 - sine**2) / ratio


def erfc(x):
    divisor = mp.exp(-x * x) / mp.erfc(x)
    return (divisor - 1) / x - 1.5, x / divisor


def ndtr(x):
    divisor = mp.exp(-x * x / 2) / mp.ncdf(-x)
    return (divisor - 2) / x - 2, x / divisor


def lgamma_divisor(u):
    x, divisor = u + 0.5, 1 / lgamma(u - 0.5)[0]
    return (divisor - 1) / x - 0.5, x / divisor


def polynomial(*fields, **options):
    return Target(*fields, rational=False, **options)


TARGETS = [
    Target("EXP", "(exp(r) - 1 - r) / r^2", exp, -0.3475, 0.3475, rational=False),
    Target(
        "LOG", "2 (atanh(s) - s) / s^3 in s^2", log, 0, 0.02945, rational=False, precisions=EVERY
    ),
    Target(
        "DIGAMMA",
        "(psi(x) - log1p(t / 2)) x / t - ln 2, t = x - root",
        digamma,
        0,
        mp.inf,
        precisions=EVERY,
    ),
    Target("TRIGAMMA", "psi'(x) x^2 / (x + 1) - 1", trigamma, 0, mp.inf),
    Target(
        "TRIGAMMA_SHIFT",
        "1 / psi'(x + 1) - x - 1/2",
        trigamma_shift,
        0,
        mp.inf,
        precisions=SINGLE,
    ),
    Target("LGAMMA", "lgamma(x) / ((x - 1) (x - 2)) in x - 1", lgamma, 0, 7),
    Target(
        "STIRLING", "x times Stirling's remainder, in 1 / x^2", stirling, 0, 1 / 64, rational=False
    ),
    Target(
        "COTANGENT",
        "(1 / r - pi cot(pi r)) / r in r^2",
        cotangent,
        0,
        0.25,
        rational=False,
        precisions=EVERY[1:],
    ),
    Target("COSECANT", "(pi / sin(pi r))^2 - 1 / r^2 in r^2", cosecant, 0, 0.25, rational=False),
    Target(
        "ERFINV_CENTRE",
        "(erfinv(x) / x - sqrt(pi) / 2) / w - 15 / 64 in w = -log(1 - x^2)",
        erfinv_centre,
        0,
        6.25,
    ),
    Target(
        "ERFINV_IN_GAP", "erfinv(x) / x in 1 - x^2", erfinv_in_gap, TAIL_GAP, 1, precisions=SINGLE
    ),
    Target(
        "ERFINV_TAIL",
        "erfinv(x) - sqrt(w) in sqrt(w) - 2.5",
        erfinv_tail,
        0,
        3.51,
        precisions=DOUBLE,
    ),
    Target(
        "ERFINV_TAIL_IN_ROOT",
        "erfinv(x) / x in sqrt(1 - x^2)",
        lambda root: erfinv_in_gap(root**2),
        mp.sqrt(LEAST_GAP),
        mp.sqrt(TAIL_GAP),
        precisions=SINGLE,
    ),
    Target(
        "ERFINV_SLOPE_CENTRE",
        "(exp(w - erfinv(x)^2) - 1) / w in w",
        erfinv_slope_centre,
        0,
        6.25,
    ),
    Target(
        "ERFINV_SLOPE_IN_GAP",
        "erfinv'(x) (1 - x^2) in 1 - x^2",
        erfinv_slope_in_gap,
        TAIL_GAP,
        1,
        precisions=SINGLE,
    ),
    Target(
        "ERFINV_SLOPE_TAIL",
        "exp(w - erfinv(x)^2) in sqrt(w) - 2.5",
        erfinv_slope_tail,
        0,
        3.51,
        precisions=DOUBLE,
    ),
    Target(
        "ERFINV_SLOPE_TAIL_IN_ROOT",
        "erfinv'(x) (1 - x^2) in sqrt(1 - x^2)",
        lambda root: erfinv_slope_in_gap(root**2),
        mp.sqrt(LEAST_GAP),
        mp.sqrt(TAIL_GAP),
        precisions=SINGLE,
    ),
    Target(
        "ERFCX_RATIO", "-2 erfcx(x) / erfcx'(x) - 2x", erfcx_ratio, 0, mp.inf, precisions=DOUBLE
    ),
    polynomial("ERF", "erf(x) / x - 1 in x^2", erf, 0, 1, precisions=DOUBLE),
    polynomial(
        "ERF_TANGENT",
        "tan(asin(erf(x))) / x - 1 in x^2",
        erf_tangent,
        0,
        16,
        precisions=SINGLE,
        tolerances=IN_FLOAT32,
    ),
    Target("ERFC", "(exp(-x^2) / erfc(x) - 1) / x - 3 / 2", erfc, 0, 28, tolerances=IN_FLOAT32),
    Target("NDTR", "(exp(-x^2 / 2) / ndtr(-x) - 2) / x - 2", ndtr, 0, 40, tolerances=IN_FLOAT32),
    polynomial(
        "TANH", "(tanh(r) - r) / r^3 in r^2", odd(mp.tanh), 0, 0.0302, tolerances=IN_FLOAT32
    ),
    polynomial("LOG_WIDER", "2 (atanh(s) - s) / s^3 in s^2", log, 0, 0.04001, precisions=SINGLE),
    polynomial(
        "LOG1P_TO_ONE",
        "(log(1 + f) - f) / f^2",
        log1p,
        0,
        1,
        precisions=SINGLE,
        tolerances=IN_FLOAT32,
    ),
    polynomial(
        "LOG_TAIL",
        "2 (atanh(s) - s - s^3 / 3) / s^5 in s^2",
        log_tail,
        0,
        0.02945,
        precisions=DOUBLE,
        tolerances={"DOUBLE": 2.0**-66},
    ),
    polynomial("ATAN", "(atan(x) - x) / x^3 in x^2", odd(mp.atan), 0, 0.3907),
    Target(
        "LGAMMA_DIVISOR",
        "((x - 1) (x - 2) / lgamma(x) - 1) / x - 1 / 2 in x - 1 / 2",
        lgamma_divisor,
        0,
        7.5,
        precisions=SINGLE,
        tolerances=IN_FLOAT32,
    ),
    polynomial("ASIN", "(asin(x) - x) / x^3 in x^2", odd(mp.asin), 0, 0.25),
]


def nodes(low, high):
    """Chebyshev nodes; a half line is reached through x = 3u / (1 - u).

    A range that stops just short of a singularity at 0 has its nodes in the logarithm.
    """
    unit = [(1 - mp.cospi(mp.mpf(2 * k + 1) / (2 * NODES))) / 2 for k in range(NODES)]
    if low > 0:
        return [low * (high / low) ** u for u in unit]
    return [3 * u / (1 - u) if high == mp.inf else low + (high - low) * u for u in unit]


def fit(xs, values, weights, top, bottom):
    """Near-minimax P/Q of those degrees: linearised least squares with Lawson's reweighting."""
    columns = [[x**k for x in xs] for k in range(top + 1)]
    columns += [[-y * x**k for x, y in zip(xs, values, strict=True)] for k in range(1, bottom + 1)]
    emphasis, divisors, best = [1] * NODES, [1] * NODES, (mp.inf, [], [])
    for turn in range(ROUNDS):
        scales = [e * (w / d) ** 2 for e, w, d in zip(emphasis, weights, divisors, strict=True)]
        scaled = [[s * c for s, c in zip(scales, column, strict=True)] for column in columns]
        solution = list(
            mp.lu_solve(
                [[mp.fdot(row, column) for column in columns] for row in scaled],
                [mp.fdot(row, values) for row in scaled],
            )
        )
        p, q = solution[: top + 1], [1, *solution[top + 1 :]]
        divisors = [mp.polyval(q[::-1], x) for x in xs]
        errors = [
            abs(mp.polyval(p[::-1], x) / d - y) * w
            for x, d, y, w in zip(xs, divisors, values, weights, strict=True)
        ]
        # Positive coefficients mean that Q has no zero, and no cancellation, for x >= 0.
        if min(q) > 0 and max(errors) < best[0]:
            best = max(errors), p, q
        if turn >= 3:
            emphasis = [e * error / max(errors) for e, error in zip(emphasis, errors, strict=True)]
    return best


def degrees(target):
    for count in range(2, 26):
        if not target.rational:
            yield count, 0
        elif target.high != mp.inf or count % 2 == 0:
            yield count // 2, (count + 1) // 2


def main(names):
    print('"""Written by scripts/fit_coefficients.py; do not edit. Lowest power first."""\n')
    print("from .polynomials import Fit, Precision\n")
    for name, value in CONSTANTS.items():
        print(f"{name} = {float(value)!r}\n{name}_LOW = {float(value - float(value))!r}")
    for target in (each for each in TARGETS if each.name in names or not names):
        xs = nodes(target.low, target.high)
        values, weights = zip(*map(target.sample, xs), strict=True)
        fits = (fit(xs, values, weights, *pair) for pair in degrees(target))
        print(f"\n# {target.meaning}\n{target.name} = {{")
        for precision in target.precisions:
            error, p, q = next(found for found in fits if found[0] < target.tolerances[precision])
            parts = [tuple(map(float, part)) for part in (p, q) if len(part) > 1]
            print(f"    # weighted error 2^{float(mp.log(error, 2)):.1f}")
            print(f"    Precision.{precision}: Fit({', '.join(map(repr, parts))}),")
        print("}")


if __name__ == "__main__":
    main(sys.argv[1:])
