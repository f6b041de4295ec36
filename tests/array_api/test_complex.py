"""Complex division, powers, expm1 and logarithms, which are our own formulas on every backend."""

import itertools

import mpmath
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp

pytestmark = pytest.mark.every_backend


def parts(z):
    return np.asarray(z).view(np.float64)


def of_all_sizes(rng, least, most):
    real, imag = rng.normal(size=(2, 300)) * 10.0 ** rng.uniform(least, most, 300)
    return real + 1j * imag * 10.0 ** rng.choice([0, 0, -8], 300)


def exactly(f, *arrays):
    with mpmath.workprec(1200):
        return np.array([complex(f(*map(mpmath.mpc, z))) for z in zip(*arrays, strict=True)])


def test_each_part_of_a_quotient_is_accurate_at_every_size(rng):
    x = np.append(of_all_sizes(rng, -300, 300), [1.7e308 + 1.7e308j, 5e-324 + 1e-323j, 0.1 + 0.7j])
    y = np.append(x[:-3] * of_all_sizes(rng, -5, 5), x[-3:])
    assert_allclose(parts(xp.divide(x, y)), parts(exactly(mpmath.fdiv, x, y)), 1e-15)


def test_quotients_of_zeros_and_infinities():
    x, y, right = np.array(
        [
            (1 + 1j, inf, 0),
            (1e308 + 1e308j, complex(inf, -inf), 0),
            (1 + 1j, complex(nan, inf), 0),
            (1 - 1j, 0, complex(inf, -inf)),
            (complex(inf, 1), 2, complex(inf, 0.5)),
            (complex(inf, 1), 1 + 1j, complex(inf, -inf)),
            (0, 1 + 1j, 0),
            (0, 0, complex(nan, nan)),
            (complex(inf, inf), complex(inf, inf), complex(nan, nan)),
            (1, complex(nan, 1), complex(nan, nan)),
        ]
    ).T.copy()
    assert_array_equal(parts(xp.divide(x, y)), parts(right))


@pytest.mark.parametrize("name", ["expm1", "log1p"])
def test_nothing_cancels_near_zero(rng, name):
    z = np.append(
        of_all_sizes(rng, -30, 2), [1e-20, 1e-20j, 709.9 + 0.8j, -1 + 1e-310j, -2 + 1e-9j]
    )
    assert_allclose(getattr(xp, name)(z), exactly(getattr(mpmath, name), z), 1e-15)
    assert_array_equal(
        getattr(xp, name)(np.complex64([1e-20, 1e-40])), np.complex64([1e-20, 1e-40])
    )


def test_expm1_and_log1p_at_the_ends():
    z = np.array([complex(*each) for each in itertools.product([-inf, -1, 0, inf, nan], repeat=2)])
    with np.errstate(all="ignore"):
        assert_allclose(parts(xp.log1p(z)), parts(np.log(z + 1)))
        assert_allclose(abs(parts(xp.expm1(z))), abs(parts(np.exp(z) - 1)))


@pytest.mark.parametrize(("name", "base"), [("log", mpmath.e), ("log2", 2), ("log10", 10)])
def test_logarithms(rng, name, base):
    z = np.concatenate([of_all_sizes(rng, -300, 300), of_all_sizes(rng, -1, 1)])
    z = np.append(z, [0.6 + 0.8j, 1 + 1e-10j, 5e-324 + 5e-324j, 1.7e308 + 1.7e308j])
    right = exactly(lambda z: mpmath.log(z, base), z)
    assert_allclose(parts(getattr(xp, name)(z)), parts(right), 1e-15)
    ends = [-inf, -1, -0.0, 0, inf, nan]
    z = np.array([complex(*each) for each in itertools.product(ends, repeat=2)])
    with np.errstate(all="ignore"):
        assert_allclose(parts(getattr(xp, name)(z)), parts(getattr(np, name)(z)), 1e-15)


def test_whole_powers_are_exact():
    x, y, right = np.array(
        [
            (-2, 3, -8),
            (1j, 127, -1j),
            (1 + 1j, -4, -0.25),
            (1 + 2j, 5, 41 - 38j),
            (0, 0, 1),
            (complex(nan, nan), 0, 1),
            (0, 3, 0),
            (0, 0.5 + 1j, 0),
            (0, -1, complex(nan, nan)),
            (1e200, -3, 0),
            (1e200, 3, inf),
            (inf, 1, inf),
        ]
    ).T.copy()
    assert_array_equal(parts(xp.pow(x, y)), parts(right))


def test_other_powers(rng):
    x = np.append(of_all_sizes(rng, -3, 3), [1e160 + 1e160j, 1.7e308 + 1.7e308j, 1 + 1e-10j, -4])
    y = np.append(of_all_sizes(rng, -1, 1), [-1.5, 0.5, 1e9, 0.5])
    assert_allclose(xp.pow(x, y), exactly(mpmath.power, x, y), 2e-13)


def test_division_has_derivatives_of_any_order():
    x, y, along = np.array([[1 + 2j], [3 - 1j], [2 + 1j]])
    by_x, by_y = gradwire.vjp(xp.divide, x, y)[1](along)
    assert_allclose(by_x, along / y.conj())
    assert_allclose(by_y, along * (-x / y**2).conj())

    def slope(f):
        return lambda y: gradwire.jvp(f, [y], [along])[1]

    assert_allclose(slope(slope(slope(lambda y: x / y)))(y), -6 * x * along**3 / y**4)
    second = gradwire.grad(gradwire.grad(lambda t: xp.imag((1 + 2j) / t)))
    assert float(second(np.array(2.0))) == pytest.approx(0.5)
