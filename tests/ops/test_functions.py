"""The accuracy of the functions in docs/companions.md against mpmath, in the tails too."""

import mpmath as mp
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import gradwire
import gradwire.array_api as xp
from support import exact
from support.samples import magnitudes

pytestmark = pytest.mark.every_backend


def ndtr(x):
    return mp.erfc(-x / mp.sqrt(2)) / 2


def log_ndtr(x):
    return mp.log1p(-ndtr(-x)) if x > 0 else mp.log(ndtr(x))


def ndtri(p):
    if p in (0, 1):
        return (2 * p - 1) * mp.inf
    x, q = mp.mpf(special.ndtri(float(min(p, 1 - p)))), min(p, 1 - p)
    for _ in range(2):
        x -= (ndtr(x) - q) / mp.npdf(x)
    return -x if p > 0.5 else x


def erfcx(x, order=0):
    """Or a derivative. On the right they are Tricomi's function, in which nothing cancels."""
    if x > 30:
        factor = (-1) ** order * mp.factorial(order) / mp.sqrt(mp.pi)
        return factor * mp.hyperu(mp.mpf(order + 1) / 2, 0.5, x * x)
    with mp.workdps(80):
        found = [mp.exp(x * x) * mp.erfc(x)]
        found.append(2 * x * found[0] - 2 / mp.sqrt(mp.pi))
        for k in range(1, order):
            found.append(2 * x * found[k] + 2 * k * found[k - 1])
    return found[order]


def logaddexp(x, y):
    return max(x, y) + mp.log1p(mp.exp(-abs(x - y)))


def betaln(x, y):
    return mp.loggamma(x) + mp.loggamma(y) - mp.loggamma(x + y)


REAL, POSITIVE, UNIT, SHARE = (-6e4, 6e4), (1e-300, 6e4), (-0.999, 0.999), (0, 1)
# The exact function, its domain, the ULPs allowed in float64, and its derivative by x.
FUNCTIONS = {
    xp.sin: (mp.sin, REAL, 2, mp.cos),
    xp.cos: (mp.cos, REAL, 2, lambda x: -mp.sin(x)),
    xp.tan: (mp.tan, REAL, 2, lambda x: mp.sec(x) ** 2),
    xp.asin: (mp.asin, UNIT, 2, lambda x: 1 / mp.sqrt(1 - x * x)),
    xp.acos: (mp.acos, UNIT, 2, lambda x: -1 / mp.sqrt(1 - x * x)),
    xp.atan: (mp.atan, REAL, 2, lambda x: 1 / (1 + x * x)),
    xp.sinh: (mp.sinh, REAL, 4, mp.cosh),
    xp.cosh: (mp.cosh, REAL, 4, mp.sinh),
    xp.tanh: (mp.tanh, REAL, 4, lambda x: mp.sech(x) ** 2),
    xp.asinh: (mp.asinh, REAL, 4, lambda x: 1 / mp.sqrt(1 + x * x)),
    xp.acosh: (mp.acosh, (1.001, 6e4), 4, lambda x: 1 / mp.sqrt(x * x - 1)),
    xp.atanh: (mp.atanh, UNIT, 4, lambda x: 1 / (1 - x * x)),
    xp.log2: (lambda x: mp.log(x, 2), POSITIVE, 4, lambda x: 1 / (x * mp.log(2))),
    xp.log10: (mp.log10, POSITIVE, 4, lambda x: 1 / (x * mp.log(10))),
    xp.special.erfc: (mp.erfc, REAL, 5, lambda x: -2 / mp.sqrt(mp.pi) * mp.exp(-x * x)),
    xp.special.erfcx: (erfcx, (-6e4, inf), 4, lambda x: erfcx(x, 1)),
    xp.special.log_expit: (lambda x: -logaddexp(0, -x), REAL, 4, lambda x: 1 / (1 + mp.exp(x))),
    xp.special.ndtr: (ndtr, REAL, 6, mp.npdf),
    xp.special.log_ndtr: (log_ndtr, REAL, 6, lambda x: mp.npdf(x) / ndtr(x)),
    xp.special.ndtri: (ndtri, SHARE, 8, None),
    xp.special.logit: (lambda p: mp.log(p / (1 - p)), SHARE, 4, lambda p: 1 / (p * (1 - p))),
}
GRADIENT_ULPS = 8
# The ULPs allowed in float32, by the functions that compute in float32.
IN_FLOAT32 = dict.fromkeys(
    [xp.tanh, xp.logaddexp, xp.special.erfc, xp.special.ndtr, xp.special.log_expit], 4
)
every_function = pytest.mark.parametrize("f", FUNCTIONS, ids=lambda f: f.__name__)


def points(rng, dtype, low, high):
    sizes = magnitudes(rng, dtype, 150)
    spans = [rng.uniform(max(low, -top), min(high, top), 100) for top in (1.5, 6, 40, 720)]
    x = np.concatenate([sizes, -sizes, 1 - sizes, *spans]).astype(dtype)
    return x[(x > max(low, -6e4)) & (x < high) & (x != 0)]


@every_function
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_values_and_gradients(remote, rng, f, dtype):
    value, domain, ulps, slope = FUNCTIONS[f]
    x = points(rng, dtype, *domain)
    out, pull_back = gradwire.vjp(f, xp.asarray(x, device=remote))
    out, (gradient,) = gradwire.compute(out, pull_back(np.ones_like(x)))
    exact.assert_accurate(
        np.asarray(out), exact.pointwise(value, ulps, single=IN_FLOAT32.get(f, 1))(x=x)
    )
    if slope:
        right = exact.pointwise(
            slope, GRADIENT_ULPS, single=GRADIENT_ULPS if f in IN_FLOAT32 else 1
        )
        exact.assert_accurate(np.asarray(gradient), right(x=x))
    else:  # the slope of ndtri magnifies the error of its result by that result's square
        right = exact.pointwise(
            lambda p: 1 / mp.npdf(ndtri(p)), 8, lambda s, p: s * (1 + ndtri(p) ** 2)
        )
        exact.assert_accurate(np.asarray(gradient), right(x=x))


@every_function
def test_ends_of_the_domain_and_zero_gradients(remote, f):
    x = np.array([-inf, -1e300, -2, -1, -0.0, 0, 1, 2, 1e300, inf, nan])
    name = f.__name__
    with np.errstate(all="ignore"):
        right = getattr(np if hasattr(np, name) else special, name)(x)
    out, pull_back = gradwire.vjp(f, xp.asarray(x, device=remote))
    assert_allclose(out, right, 1e-15)
    assert_array_equal(pull_back(np.zeros_like(x))[0], 0)


BINARY = {
    xp.atan2: (mp.atan2, REAL, 2, None),
    xp.hypot: (mp.hypot, REAL, 2, None),
    xp.logaddexp: (logaddexp, REAL, 4, lambda out, x, y: max(abs(out), abs(max(x, y)))),
    xp.special.xlogy: (lambda x, y: x * mp.log(y), POSITIVE, 4, None),
    xp.special.xlog1py: (lambda x, y: x * mp.log1p(y), (-1, 6e4), 4, None),
    xp.special.betaln: (betaln, POSITIVE, 64, lambda out, x, y: max(abs(out), 1)),
}


@pytest.mark.parametrize("f", BINARY, ids=lambda f: f.__name__)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_of_two(remote, rng, f, dtype):
    value, domain, ulps, scale = BINARY[f]
    x = points(rng, dtype, *domain)
    y = rng.permutation(x)
    found = np.asarray(f(xp.asarray(x, device=remote), y))
    exact.assert_accurate(
        found, exact.pointwise(value, ulps, scale, IN_FLOAT32.get(f, 1))(x=x, y=y)
    )


@pytest.mark.parametrize("name", ["betaln", "xlogy", "xlog1py"])
def test_gradients_of_two(remote, name):
    x, y = np.array([0.3, 2, 1e9, 50, 1e-8]), np.array([4, 1e12, 0.5, 60, 7])
    f, value = getattr(xp.special, name), BINARY[getattr(xp.special, name)][0]
    found = gradwire.grad(lambda *a: f(*a).sum(), (0, 1))(xp.asarray(x, device=remote), y)
    for gradient, order in zip(found, [(1, 0), (0, 1)], strict=True):
        right = [
            float(mp.diff(value, (mp.mpf(a), mp.mpf(b)), order)) for a, b in zip(x, y, strict=True)
        ]
        assert_allclose(gradient, right, 1e-13)


def test_betaln_of_negative_numbers(remote):
    def logarithm(x, y):
        with mp.workdps(120):  # beside a pole, in the direction in which y stays whole
            x = mp.mpf(x) + mp.mpf("1e-60")
            return float(mp.log(abs(mp.gamma(x) * mp.gamma(y) * mp.rgamma(x + y))))

    x, y = np.transpose(
        [
            (-3, 2),
            (-2, 2),
            (-1e9, 3),
            (-1e12 + 0.5, 2.25),
            (-9.5, 1e10),
            (-20.25, -1e9 - 0.5),
            (-0.5, 3),
        ]
    )
    for a, b in ((x, y), (y, x)):
        found = xp.special.betaln(xp.asarray(a, device=remote), b)
        assert_allclose(found, list(map(logarithm, x, y)), 1e-14)
    poles = xp.special.betaln(
        xp.asarray([-3, -3, -3, 0, -8.5], device=remote), [4, 1.5, -2, 2, 1.5]
    )
    assert_array_equal(poles, [inf, inf, inf, inf, -inf])


def test_higher_derivatives_of_log_ndtr_far_to_the_left(remote):
    x = np.array([-1e8, -1e3, -40, -5.5, -4.5, 0, 3])
    f = gradwire.grad(lambda x: xp.sum(xp.special.log_ndtr(x)))
    for order, tolerance in ((2, 1e-13), (3, 1e-10)):
        f = gradwire.grad(lambda x, f=f: xp.sum(f(x)))
        with mp.workdps(120):
            right = [float(mp.diff(log_ndtr, mp.mpf(each), order)) for each in x]
        assert_allclose(f(xp.asarray(x, device=remote)), right, tolerance)


@pytest.mark.slow
def test_higher_derivatives_of_erfcx(remote):
    x = np.array([-20, -1, -1e-9, 0, 0.7, 1.5, 1.999, 2, 3, 10, 1e3, 1e8, 1e60])
    f = gradwire.grad(lambda x: xp.sum(xp.special.erfcx(x)))
    for order, tolerance in ((2, 1e-14), (3, 5e-14), (4, 2e-13)):
        f = gradwire.grad(lambda x, f=f: xp.sum(f(x)))
        right = [float(erfcx(mp.mpf(each), order)) for each in x]
        assert_allclose(f(xp.asarray(x, device=remote)), right, tolerance)


def test_only_the_gradient_of_erfcx_has_to_be_in_range(remote):
    x, along = np.array([-30, 1e200]), np.array([1e-300, 1e300])
    right = [float(erfcx(mp.mpf(a), 1) * b) for a, b in zip(x, along, strict=True)]
    found = gradwire.jvp(xp.special.erfcx, [xp.asarray(x, device=remote)], [along])[1]
    assert_allclose(found, right, 1e-15)


def test_xlog1py_where_x_is_zero(remote):
    x, y = xp.zeros(4, device=remote), np.array([-1, -2, inf, nan])
    assert_array_equal(xp.special.xlog1py(x, y), [0, 0, 0, nan])
    assert_array_equal(gradwire.grad(lambda y: xp.special.xlog1py(x, y).sum())(y)[:3], 0)


@pytest.mark.slow
@pytest.mark.parametrize("d", [1, 2, 7])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_multigammaln(remote, rng, d, dtype):
    def terms(f, a):
        return [f(a - mp.mpf(j) / 2) for j in range(d)]

    a = (points(rng, dtype, 0, 6e4)[::6] + (d - 1) / 2).astype(dtype)
    a = a[a > (d - 1) / 2]
    out, pull_back = gradwire.vjp(
        lambda a: xp.special.multigammaln(a, d), xp.asarray(a, device=remote)
    )
    out, (gradient,) = gradwire.compute(out, pull_back(np.ones_like(a)))
    value = exact.pointwise(
        lambda a: sum(terms(mp.loggamma, a)) + d * (d - 1) * mp.log(mp.pi) / 4, 8
    )
    slope = exact.pointwise(
        lambda a: sum(terms(mp.digamma, a)), 8, lambda _, a: sum(map(abs, terms(mp.digamma, a)))
    )
    exact.assert_accurate(np.asarray(out), value(x=a))
    exact.assert_accurate(np.asarray(gradient), slope(x=a))


def test_multigammaln_outside_its_domain(remote):
    a = xp.asarray([1, 0.75, -inf, nan, inf], device=remote)
    assert_array_equal(xp.special.multigammaln(a, 3), [nan, nan, nan, nan, inf])
    assert np.isnan(gradwire.grad(lambda a: xp.special.multigammaln(a, 3))(a[1]).numpy())
    for d in (0, 1.5, nan, a[0], None):
        with pytest.raises(gradwire.InvalidArgumentError, match="positive whole"):
            xp.special.multigammaln(a, d)


def test_log_softmax_and_weighted_logsumexp(remote):
    x = np.array([[40, 0, -inf], [1e4, 1e4 - 1, 3], [-800, -801, -802]])
    on_server, b = xp.asarray(x, device=remote), np.array([1, -3, 0.0])
    found = xp.special.log_softmax(on_server, 1)
    assert float(found[0, 0]) == pytest.approx(-np.exp(-40), rel=1e-15, abs=0)
    assert_allclose(found, special.log_softmax(x, 1), 1e-15, 1e-17)
    for got, right in zip(
        xp.special.logsumexp(on_server, 1, b, return_sign=True),
        special.logsumexp(x, 1, b, return_sign=True),
        strict=True,
    ):
        assert_allclose(got, right, 1e-14)
