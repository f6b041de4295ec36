"""Short transforms and small factorisations, which the CPU computes with no call of NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp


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


def test_a_transform_with_an_infinity_is_numpys():
    x = np.array([np.inf, 1, 2, 3, 4, 5, 6, 7])
    with np.errstate(invalid="ignore"):
        assert_array_equal(np.asarray(xp.fft.rfft(x)), np.fft.rfft(x))


@pytest.mark.parametrize("shape", [(45, 45), (3, 40, 11), (3, 11, 40), (200, 2, 2)])
def test_factorisations(rng, shape):
    x = rng.normal(size=shape)
    square = x @ x.mT + np.eye(shape[-2])
    calls = [
        ("qr", [x], {}),
        ("qr", [x], {"mode": "complete"}),
        ("svd", [x], {}),
        ("svd", [x], {"full_matrices": False}),
        ("eigh", [square], {}),
        ("cholesky", [square], {}),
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


def test_a_refusal_in_the_middle_of_a_loop_ends_it_and_not_the_next_call():
    def last(scales, errors="raise"):
        def step(y, scale):
            return xp.linalg.solve(scale * xp.eye(12), y, errors=errors), None

        return np.asarray(gradwire.scan(step, xp.ones(12), np.array(scales))[0])

    with pytest.raises(gradwire.InvalidArgumentError, match="singular"):
        last([2.0, 0.0, 2.0])
    assert_array_equal(last([2.0, 1.0, 2.0]), np.full(12, 0.25))
    assert np.isnan(last([2.0, 0.0, 2.0], "nan")).all()
