"""The Fourier transforms against NumPy's, and their derivatives against the matrices they apply."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp
from gradwire.array_api import fft

ONE_AXIS = "fft", "ifft", "rfft", "irfft", "hfft", "ihfft"
SEVERAL = "fftn", "ifftn", "rfftn", "irfftn"
CALLS = [
    *(
        (name, options)
        for name in ONE_AXIS
        for options in ({}, {"n": 7, "axis": 0, "norm": "ortho"}, {"n": 2, "norm": "forward"})
    ),
    *(
        (name, options)
        for name in SEVERAL
        for options in ({}, {"s": (5, 2), "axes": (2, 0), "norm": "ortho"})
    ),
]


def signal(rng, name, shape=(3, 2, 4)):
    x, y = rng.normal(size=(2, *shape))
    return x if name in ("rfft", "rfftn", "ihfft") else x + 1j * y


@pytest.mark.every_backend
@pytest.mark.parametrize(
    ("name", "options"),
    [
        pytest.param(*each, marks=[pytest.mark.slow] if k % 4 else [])
        for k, each in enumerate(CALLS)
    ],
)
def test_values_and_derivatives(rng, name, options):
    x, along = signal(rng, name), signal(rng, name)
    right, slope = (getattr(np.fft, name)(each, **options) for each in (x, along))
    weights = rng.normal(size=right.shape) + right

    def f(x):
        return getattr(fft, name)(x, **options)

    @gradwire.jit
    def everything(x):
        return *gradwire.jvp(f, [x], [along]), *gradwire.vjp(f, x)[1](weights)

    value, tangent, gradient = map(np.asarray, everything(x))
    assert_allclose(value, right, atol=1e-13, strict=True)
    assert_allclose(tangent, slope, atol=1e-13, strict=True)
    assert np.vdot(gradient, along).real == pytest.approx(np.vdot(weights, slope).real)


@pytest.mark.parametrize("name", [*ONE_AXIS, *SEVERAL])
def test_single_precision_is_rounded_once(rng, name):
    x = signal(rng, name)
    x = x.astype("complex64" if x.dtype.kind == "c" else "float32")
    right = getattr(np.fft, name)(x.astype(np.promote_types(x.dtype, float)))
    narrow = right.astype("complex64" if right.dtype.kind == "c" else "float32")
    assert_allclose(getattr(fft, name)(x), narrow, 1e-7, 1e-12, strict=True)


def test_other_dtypes_and_empty_arrays():
    assert_array_equal(fft.fft([1, 2]), np.complex128([3, -1]), strict=True)
    assert_array_equal(fft.rfft(np.float16([6e4, 6e4])), np.complex64([12e4, 0]), strict=True)
    assert_array_equal(fft.irfft([4.0], n=1), [4])
    assert_array_equal(fft.fft(np.ones((2, 0)), n=3), np.zeros((2, 3)))
    assert np.asarray(fft.rfft(np.ones((0, 4)))).shape == (0, 3)
    assert fft.irfftn(np.ones((3, 3)), s=(-1, -1), axes=(0, 1)).shape == (3, 4)


def test_third_derivatives(rng):
    x, along = rng.normal(size=(2, 6))
    slope = gradwire.grad(lambda x: xp.sum(xp.sin(fft.irfft(fft.rfft(x) * fft.rfft(x * x)))))
    second = gradwire.jit(gradwire.grad(lambda x: slope(x) @ along))
    right = np.asarray(second(x + 1e-6 * along) - second(x - 1e-6 * along)) / 2e-6
    assert_allclose(gradwire.jvp(second, [x], [along])[1], right, 1e-5)


def test_a_line_that_is_not_used_passes_nothing_back():
    def f(x):
        return xp.real(fft.rfft(xp.sqrt(x)))[:, 0]

    x = np.array([[4.0, 1], [0, -1]])
    assert_array_equal(gradwire.grad(lambda x: f(x)[0])(x), [[0.25, 0.5], [0, 0]])
    assert_array_equal(gradwire.jvp(f, [x], [np.array([[1.0, 1], [0, 0]])])[1], [0.75, 0])


@pytest.mark.parametrize("n", [1, 4, 5])
def test_frequencies_and_shifts(n):
    x = np.arange(3 * n).reshape(3, n)
    for name in ("fftfreq", "rfftfreq"):
        assert_allclose(getattr(fft, name)(n, d=0.1), getattr(np.fft, name)(n, 0.1), strict=True)
        assert getattr(fft, name)(n, dtype=xp.float32).dtype == xp.float32
    for name in ("fftshift", "ifftshift"):
        for axes in (None, -1, [0]):
            assert_array_equal(getattr(fft, name)(x, axes=axes), getattr(np.fft, name)(x, axes))


@pytest.mark.parametrize(
    ("wrong", "kind", "words"),
    [
        (lambda: fft.fft([1.0], n=0), ValueError, "1 or more"),
        (lambda: fft.irfft([1.0]), ValueError, "1 or more"),
        (lambda: fft.fft([1.0], axis=1), IndexError, "out of bounds"),
        (lambda: fft.hfft([1.0, 2], norm="unit"), ValueError, "ortho"),
        (lambda: fft.rfft([1j]), TypeError, "complex128"),
        (lambda: fft.fftn([1.0], s=(1, 2), axes=(0,)), ValueError, "a size for each"),
        (lambda: fft.fftfreq(0), ValueError, "1 or more"),
        (lambda: fft.fftfreq(2, dtype=xp.int32), TypeError, "int32"),
    ],
)
def test_mistakes_are_refused_on_their_line(wrong, kind, words):
    with pytest.raises(kind, match=words):
        wrong()
