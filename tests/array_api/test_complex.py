"""The complex functions that are our own formulas on every backend, and the derivatives of all."""

import itertools

import mpmath
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp
from gradwire._core.primitives.elementwise.complex import FUNCTIONS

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
    z = np.append(z, [complex(-1e9, inf), complex(-1e9, nan)])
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


CIRCULAR = "sin", "cos", "tan"
ROOT_AND_TRIGONOMETRY = "sqrt", *CIRCULAR, "sinh", "cosh", "tanh"


@pytest.mark.parametrize("name", ROOT_AND_TRIGONOMETRY)
def test_each_part_of_the_root_and_the_trigonometric_functions_is_accurate(rng, name):
    z = np.append(of_all_sizes(rng, -20, 2), [710.7 + 0.8j, -1e-9 + 1.5707963267948966j, 30 + 1e9j])
    if name == "sqrt":
        z = np.append(of_all_sizes(rng, -300, 300), [-1.7e308 + 1.7e308j, 5e-324 - 5e-324j])
    z = z * 1j if name in CIRCULAR else z
    right = exactly(getattr(mpmath, name), z)
    assert_allclose(parts(getattr(xp, name)(z)), parts(right), 1.5e-15)


@pytest.mark.parametrize("name", ROOT_AND_TRIGONOMETRY)
def test_their_zeros_and_infinities_are_those_of_c(name):
    ends = [-inf, -2000, -2, -0.0, 0, 1, 2000, inf, nan]
    z = np.array([complex(*each) for each in itertools.product(ends, repeat=2)])
    with np.errstate(all="ignore"):
        found, right = parts(getattr(xp, name)(z)), parts(getattr(np, name)(z))
    assert_allclose(abs(found), abs(right), 1.5e-15)
    # C leaves a sign open where the angle is not finite.
    has_angle = np.isfinite(z.real if name in CIRCULAR else z.imag) | (name == "sqrt")
    signed = np.repeat(has_angle & ~np.isnan(z), 2)
    assert_array_equal(np.signbit(found[signed]), np.signbit(right[signed]))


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


@pytest.mark.slow
@pytest.mark.parametrize("way", [{}, {"exclusive": True, "reverse": True}], ids=str)
@pytest.mark.parametrize(
    "x", [[1 + 2j, 0, 3 - 1j, -2j], [2.0, -1, 0.5, 3]], ids=["complex", "real"]
)
def test_a_running_product_has_second_derivatives(way, x):
    x, g = np.array(x), np.array([2 + 1j, -1j, 1 - 3j, 0.5 + 1j])
    h = np.array([1 - 1j, 2 + 1j, 3j, -1]) if x.dtype == complex else np.array([1.0, 2, -3, 4])

    def by_hand(x):
        x, products = x[::-1] if way else x, [xp.asarray(1 + 0j)]
        for each in x:
            products.append(products[-1] * each)
        return xp.stack(products[-2::-1] if way else products[1:])

    def second(f):
        def slope(x):
            return gradwire.vjp(f, x)[1](g)[0]

        return xp.stack([gradwire.jvp(slope, [x], [h])[1], *gradwire.vjp(slope, x)[1](h)])

    assert_allclose(second(lambda x: xp.cumprod(x, dtype="complex128", **way)), second(by_hand))


def in_mpmath(name):
    return (lambda z: mpmath.log(z, 2)) if name == "log2" else getattr(mpmath, name)


def forward(f):
    return lambda z: gradwire.jvp(f, [z], [xp.ones_like(z)])[1]


def reverse(f):
    """The derivative, as the conjugate of the gradient."""
    return lambda z: xp.conj(gradwire.vjp(f, z)[1](xp.ones_like(z))[0])


def derivative(f, order):
    return lambda z: mpmath.diff(f, z, order, h=mpmath.ldexp(min(abs(z), 1), -100))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_and_tangents_keep_their_digits(rng, name):
    z = np.append(of_all_sizes(rng, -20, 2)[:20], [1 + 1e-9j, 1e-9 - 1j, 300 + 1j, 1 - 300j])
    along, f = rng.normal(size=(len(z), 2)) @ [1, 1j], getattr(xp, name)
    right = exactly(derivative(in_mpmath(name), 1), z)
    assert_allclose(gradwire.vjp(f, z)[1](along)[0], along * right.conj(), 3e-15)
    assert_allclose(gradwire.jvp(f, [z], [along])[1], along * right, 3e-15)


@pytest.mark.parametrize(
    "name", [pytest.param(f, marks=[pytest.mark.slow] * (f != "asinh")) for f in FUNCTIONS]
)
def test_higher_derivatives(name):
    z, f = np.array([0.3 + 0.6j, -2 + 0.5j, -0.7 - 3j, 25 - 30j]), getattr(xp, name)
    second, third = (exactly(derivative(in_mpmath(name), n), z) for n in (2, 3))
    assert_allclose(reverse(forward(f))(z), second, 1e-14)
    assert_allclose(forward(reverse(reverse(f)))(z), third, 1e-13)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sqrt", "asin", "acos", "asinh", "acosh"])
def test_on_a_branch_cut_the_derivative_is_that_of_the_same_side(name):
    def beside(gap):
        pairs = itertools.product([-3, -0.5, 0.5, 3], [gap, -gap])
        return np.array([z for a, b in pairs for z in (complex(a, b), complex(b, a))])

    right = exactly(derivative(in_mpmath(name), 1), beside(1e-20))
    assert_allclose(reverse(getattr(xp, name))(beside(0.0)), right, 2e-15)


@pytest.mark.slow
def test_far_away_the_derivatives_underflow():
    z = np.array([800 + 1j, -800 + 1j, 1e300 + 1j])
    assert_array_equal(reverse(reverse(xp.tanh))(z), 0)
    assert_allclose(reverse(xp.asin)(z[2:]), 1e-300j)
    assert_array_equal(reverse(xp.atanh)(z[2:]), 0)


def test_derivatives_of_powers():
    x, y = np.array([[1 + 2j, -0.5 + 0.1j, 3], [0.5 - 1j, 3, 0]])
    by_x, by_y = reverse(lambda x: x**y), reverse(lambda y: x**y)
    assert_allclose(by_x(x), y * x ** (y - 1), 1e-14)
    assert_allclose(by_y(y), x**y * np.log(x), 1e-14)
    assert_allclose(forward(by_x)(x), y * (y - 1) * x ** (y - 2), 1e-14)
    assert_allclose(reverse(by_y)(y), x**y * np.log(x) ** 2, 1e-14)
    mixed = forward(lambda y: reverse(lambda x: x**y)(x))
    assert_allclose(mixed(y), x ** (y - 1) * (1 + y * np.log(x)), 1e-14)

    zeros, whole = np.zeros(4, complex), np.arange(4) + 0j
    assert_array_equal(reverse(lambda x: x**whole)(zeros), [0, 1, 0, 0])
    assert_array_equal(forward(reverse(lambda x: x**whole))(zeros), [0, 0, 2, 0])
    assert_array_equal(reverse(lambda y: zeros[1:] ** y)(whole[1:]), 0)


def test_real_and_narrow_inputs_keep_their_dtype():
    t = np.float32([0.5, 2])
    found = gradwire.grad(lambda t: xp.sum(xp.exp(1j * t).imag + (t ** (2 + 0j)).real))(t)
    assert_allclose(found, np.cos(t) + 2 * t, 3e-7, strict=True)


@pytest.mark.parametrize("mode", [pytest.param(forward, marks=pytest.mark.slow), reverse])
@pytest.mark.parametrize(
    ("f", "z", "right"),
    [
        (lambda z: xp.where(z == 0, 0, xp.log(z)), 0, 0),
        (lambda z: xp.where(z == 1, z, xp.atanh(z) + xp.acosh(z)), 1, 1),
        (lambda z: xp.where(z == 0, 0, z**-0.5), 0, 0),
        (lambda z: 0 * xp.sqrt(z), 0, nan),
        (lambda z: xp.sqrt(z) ** 4.0, 0, nan),
        (lambda z: xp.sqrt(z**3), 0, 0),
        (lambda z: xp.sqrt(xp.cosh(z) - 1), 0, 0),
        (lambda z: xp.log(z**3), 1e-200, nan),
        (lambda z: xp.log(xp.exp(z)), -800, nan),
        (lambda z: xp.log(xp.exp(z - z.real - 800) * z.real), 1, nan),
    ],
)
def test_a_derivative_is_right_or_not_finite(mode, f, z, right):
    found = complex(mode(f)(np.array(z, complex)))
    assert not np.isfinite(found) if np.isnan(right) else found == right
