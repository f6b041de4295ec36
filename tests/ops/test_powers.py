"""Powers, in the tails and at the edges of each dtype's range."""

import mpmath as mp
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp
from support import exact
from support.derivatives import power, product
from support.samples import magnitudes

EXPONENTS = -16, -12, -5.5, -2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 6.5, 12, 15.5


def beside_overflow(n, dtype):
    edge = np.array(float(mp.mpf(float(np.finfo(dtype).max)) ** (1 / mp.mpf(n))), dtype)
    bits = edge.view(f"i{edge.itemsize}")
    return (bits + np.arange(-3, 4, dtype=bits.dtype)).view(dtype)


def judged(function, ulps, *arrays):
    values = (
        function(*map(mp.mpf, each)) for each in zip(*(a.tolist() for a in arrays), strict=True)
    )
    return np.fromiter(((each, ulps, each) for each in values), object)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
def test_constant_exponents(remote, rng, dtype):
    edges = [beside_overflow(n, dtype) for n in EXPONENTS if abs(n) > 1]
    x = [[-0.0, 0, inf, -inf, nan, -1.7], magnitudes(rng, dtype, 30), rng.uniform(0.5, 2, 30)]
    x = np.concatenate(x + edges).astype(dtype)
    g = magnitudes(rng, dtype, len(x)).astype(dtype)
    on_server = xp.asarray(x, device=remote)
    pairs = [gradwire.vjp(lambda x, n=n: x**n, on_server) for n in EXPONENTS]
    found = gradwire.compute(*((out, pull_back(g)[0]) for out, pull_back in pairs))
    for n, (out, gradient) in zip(EXPONENTS, found, strict=True):
        out, gradient = np.asarray(out), np.asarray(gradient)
        # mpmath has no -0
        exact.assert_accurate(out[1:], judged(lambda x, n=n: power(x, n), abs(n) + 1, x[1:]))
        right = judged(lambda x, g, n=n: product(n, power(x, n - 1), g), max(abs(n) + 1, 5), x, g)
        exact.assert_accurate(gradient[1:], right[1:])
        with np.errstate(all="ignore"):
            like_c = np.power(x, np.full_like(x, n))
        assert_array_equal(np.isinf(out), np.isinf(like_c))
        assert_array_equal(np.signbit(out)[out == out], np.signbit(like_c)[out == out])


@pytest.mark.parametrize(("dtype", "ulps"), [("float32", 1), ("float64", 2)])
def test_large_exponents_up_to_the_ends_of_the_range(remote, rng, dtype, ulps):
    x = np.concatenate([rng.uniform(0.6, 1.5, 200), magnitudes(rng, dtype, 100)]).astype(dtype)
    y = (rng.uniform(-1.2, 1.01, len(x)) * np.log(np.finfo(dtype).max) / np.log(x)).astype(dtype)
    exact.assert_accurate(remote.pow(x, y), judged(power, ulps, x, y))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_powers_and_logarithms_are_exact_where_they_can_be(remote, dtype):
    pairs = [
        (x, y)
        for x in range(-40, 41)
        for y in range(54)
        if abs(x**y) <= 2 / float(np.finfo(dtype).eps)
    ]
    assert remote.pow(*np.array(pairs, dtype).T).tolist() == [x**y for x, y in pairs]
    for logarithm, base in (xp.log2, 2), (xp.log10, 10):
        powers = xp.asarray(np.array([base**k for k in range(11)], dtype), device=remote)
        assert logarithm(powers).tolist() == list(range(11))


def test_a_square_is_a_product_whatever_the_exponent_comes_from(remote, rng):
    x = rng.normal(size=999)
    two = np.full_like(x, 2)
    assert_array_equal(remote.pow(x, two), x * x)
    assert_array_equal(remote.pow_grad(x=x, y=two, out_grad=x)[0], 2 * x * x)


@pytest.mark.every_backend
@pytest.mark.parametrize("name", ["pow", "atan2", "hypot", "remainder"])
def test_special_pairs_are_as_in_c(remote, name):
    sizes = [0, 5e-324, 0.5, 1, 2, 3, 2.0**60, 1.7e308, inf]
    x, y = np.meshgrid(*[[nan, *sizes, *np.negative(sizes)]] * 2)
    with np.errstate(all="ignore"):
        right = getattr(np, name)(x, y)
    found = np.asarray(getattr(xp, name)(xp.asarray(x, device=remote), y))
    assert_allclose(found, right, 4e-16)
    assert_array_equal(np.signbit(found)[found == found], np.signbit(right)[found == found])
