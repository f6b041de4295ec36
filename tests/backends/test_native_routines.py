"""Short sorts and transforms, and small factorisations, which the CPU has kernels for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp

SHAPES = (63, 63), (3, 40, 11), (200, 2, 2)


@pytest.fixture(autouse=True)
def default_device(remote):
    with gradwire.default_device(remote):
        yield


@pytest.mark.parametrize("n", [1, 2, 6, 15, 32, 250, 360, 8192])
def test_transforms_of_every_radix(rng, n):
    z = rng.normal(size=(3, n)) + 1j * rng.normal(size=(3, n))
    norms = "backward", "ortho", "forward", "backward"
    for name, norm in zip(("fft", "ifft", "rfft", "irfft"), np.roll(norms, n), strict=True):
        x, options = z.real if name == "rfft" else z, {"n": n, "norm": str(norm)}
        expected = getattr(np.fft, name)(x, **options)
        found = np.asarray(getattr(xp.fft, name)(x, **options))
        assert_allclose(found, expected, rtol=0, atol=1e-15 * abs(expected).max())


@pytest.mark.every_backend
@pytest.mark.parametrize("shape", [(5, 12, 7), (2, 7, 3), (1, 30, 2)])
def test_a_line_is_transformed_alike_along_any_axis_and_alone(rng, shape):
    z = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    found = np.asarray(xp.fft.fft(z, axis=1))
    assert_allclose(found, np.fft.fft(z, axis=1), rtol=0, atol=1e-14)
    assert_array_equal(np.asarray(xp.fft.fft(z[-1, :, -1].copy())), found[-1, :, -1])


def test_wide_columns_are_transformed_in_pieces(rng):
    z = rng.normal(size=(2, 7, 40_000)) + 1j
    assert_allclose(xp.fft.ifft(z, axis=1), np.fft.ifft(z, axis=1), rtol=0, atol=1e-14)


def test_a_transform_with_an_infinity_is_numpys():
    x = np.array([np.inf, 1, 2, 3, 4, 5, 6, 7])
    with np.errstate(invalid="ignore"):
        assert_array_equal(np.asarray(xp.fft.rfft(x)), np.fft.rfft(x))


@pytest.mark.parametrize(
    "shape", [(3, 11, 40), *(pytest.param(x, marks=pytest.mark.slow) for x in SHAPES)]
)
def test_factorisations(rng, shape):
    x = rng.normal(size=shape)
    square = x @ x.mT + np.eye(shape[-2])
    z = x + 1j * rng.normal(size=shape)
    hermitian = z @ z.conj().mT + np.diag(1 + np.arange(shape[-2]))
    calls = [
        ("qr", [x], {}),
        ("qr", [x], {"mode": "complete"}),
        ("svd", [x], {}),
        ("svd", [x], {"full_matrices": False}),
        ("eigh", [square], {}),
        ("cholesky", [square], {}),
        ("svdvals", [x], {}),
        ("det", [square[..., ::-1, :] / shape[-1]], {}),
        ("solve", [hermitian, x * 1j], {}),
        ("cholesky", [hermitian], {}),
        ("eigh", [hermitian], {}),
        ("slogdet", [square[..., ::-1, :]], {}),
        ("solve", [square[..., ::-1, :], x], {}),
    ]
    for name, given, options in calls:
        found, expected = (getattr(m.linalg, name)(*given, **options) for m in (xp, np))
        pairs = (
            zip(found, expected, strict=True) if isinstance(found, tuple) else [(found, expected)]
        )
        for ours, numpys in pairs:
            assert_allclose(np.asarray(ours), numpys, atol=1e-10, err_msg=name)


def test_cofactors_of_a_batch_in_which_some_need_more_care(rng):
    x = rng.normal(size=(5, 6, 6))
    x[1, 0], x[2, 0], x[3] = x[1, 1], x[2, 0] * 1e100, x[3] * 1e-55
    minors = [[np.delete(np.delete(x, i, 1), j, 2) for j in range(6)] for i in range(6)]
    signs = (-1) ** np.add.outer(np.arange(6), np.arange(6))
    expected = np.moveaxis(np.linalg.det(minors), -1, 0) * signs
    found = np.asarray(gradwire.grad(lambda x: xp.sum(xp.linalg.det(x)))(x))
    peaks = abs(expected).max((1, 2), keepdims=True)
    assert_allclose(found / peaks, expected / peaks, atol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_sorts_are_stable(rng, dtype):
    odd = [np.nan, -np.nan, np.inf, -np.inf, -0.0, 1e-40] if "float" in dtype else [-(2**31)]
    for n in (1, 2, 77, 8192):
        x = rng.choice(np.array([*odd, *range(-9, 9)], dtype), (3, n))
        assert_array_equal(np.asarray(xp.argsort(x)), np.argsort(x, kind="stable"))


def test_the_complex_exponential(rng):
    edges = [0.0, -0.0, 1.0, 710.0, -720.0, -2000.0, np.inf, -np.inf, np.nan]
    z = np.array([complex(x, y) for x in edges for y in (0.0, 0.8, -1e22, np.inf, np.nan)])
    z = np.append(z, rng.normal(0, 20, 400).view(complex))
    with np.errstate(all="ignore"):
        expected = np.exp(z)
    assert_allclose(np.asarray(xp.exp(z)).view(float), expected.view(float), 7e-16, atol=1e-323)


def test_a_refusal_in_the_middle_of_a_loop_ends_it_and_not_the_next_call():
    def last(scales, errors="raise"):
        def step(y, scale):
            return xp.linalg.solve(scale * xp.eye(12), y, errors=errors), None

        return np.asarray(gradwire.scan(step, xp.ones(12), np.array(scales))[0])

    with pytest.raises(gradwire.InvalidArgumentError, match="singular"):
        last([2.0, 0.0, 2.0])
    assert_array_equal(last([2.0, 1.0, 2.0]), np.full(12, 0.25))
    assert np.isnan(last([2.0, 0.0, 2.0], "nan")).all()
