"""Reductions and scans on every kind of layout, at sizes that are shared among threads."""

import itertools

import numpy as np
import pytest
from scipy import special

import exact
from test_elementwise import assert_within_one_ulp

pytestmark = pytest.mark.every_backend


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((300_001,), (0,)),
        ((3, 100_003), (1,)),
        ((100_003, 3), (0,)),
        ((100_003, 3), (1,)),
        ((531, 517), (0,)),
        ((531, 517), (1,)),
        ((61, 4999), (0,)),
        ((9001, 33), (1,)),
        ((7, 2003, 21), (1,)),
        ((20_001, 5, 3), (1,)),
        ((53, 47, 131), (0, 2)),
        ((30_001, 3, 3), (0, 2)),
        ((11, 13, 1, 17, 19, 7), (1, 2, 4)),
        ((2,) * 18, tuple(range(0, 18, 2))),
    ],
)
def test_logsumexp(remote, rng, shape, axes):
    x = (rng.normal(size=shape) * 3).astype(np.float32)
    wide = x.astype(np.float64)
    right = special.logsumexp(wide, axes, keepdims=True)
    out = remote.logsumexp(x, axes, keepdim=True)
    scale = np.maximum(np.maximum(abs(out), abs(x.max(axes, keepdims=True))), 1)
    assert np.all(abs(out - right) <= 4 * np.spacing(scale))
    out_grad = (2.0 ** rng.integers(-3, 3, out.shape)).astype(np.float32)
    x_grad = remote.logsumexp_grad(x=x, out_grad=out_grad, axis=axes, keepdim=True)
    allowed = (8 + x.max(axes, keepdims=True) - x) * np.spacing(x_grad)
    assert np.all(abs(x_grad - np.exp(wide - right) * out_grad) <= allowed)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("peak", "rest"), [(0, -13.1), (0, -0.1), (0.3, -12.1), (-12.3, -12.4)])
def test_rounding_errors_do_not_pile_up_along_a_line(remote, dtype, peak, rest):
    x = np.full(400_000, rest, dtype)
    x[123_456] = peak
    peak, rest = exact.numbers(x[123_456:123_458])
    out = peak + exact.mp.log1p((x.size - 1) * exact.mp.exp(rest - peak))
    scale = out if peak == 0 else max(abs(out), abs(peak), 1)
    for got in (remote.logsumexp(x), remote.logsumexp(np.stack([x] * 3, 1), 0)[1]):
        assert exact.ulps(got.item(), out, scale, dtype) <= 4


@pytest.mark.parametrize(
    ("shape", "dim"),
    [
        ((300_001,), 0),
        ((4096,), 0),
        ((3, 100_003), 1),
        ((100_003, 3), 0),
        ((100_003, 3), 1),
        ((531, 517), 0),
        ((531, 517), 1),
        ((61, 4999), 0),
        ((15_001, 17), 0),
        ((7, 2003, 21), 1),
        ((2, 40_001, 3), 1),
        ((20_001, 5, 3), 1),
    ],
)
def test_cumprod(remote, rng, shape, dim):
    x = np.exp(rng.normal(size=shape) / 100).astype(np.float32)
    out_grad = rng.uniform(0.5, 2, shape).astype(np.float32)
    for exclusive, reverse in itertools.product([False, True], repeat=2):

        def as_lines(array, reverse=reverse):
            return np.moveaxis(array, dim, 0)[:: -1 if reverse else 1]

        wide = as_lines(x).astype(np.float64)
        right = np.cumprod(wide, 0) / (wide if exclusive else 1)
        tails = np.cumsum((right * as_lines(out_grad))[::-1], 0)[::-1]
        if exclusive:
            tails = np.concatenate([tails[1:], 0 * tails[:1]])
        attributes = {"dim": dim, "exclusive": exclusive, "reverse": reverse}
        assert_within_one_ulp(as_lines(remote.cumprod(x, **attributes)), right)
        x_grad = remote.cumprod_grad(x=x, out_grad=out_grad, **attributes)
        assert_within_one_ulp(as_lines(x_grad), tails / wide)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("shape", [(200_001,), (300, 70)])
def test_integer_products_wrap(remote, rng, dtype, shape):
    x = rng.integers(-(2**30), 2**30, shape).astype(dtype) | 1
    np.testing.assert_array_equal(remote.cumprod(x, 0), np.cumprod(x, 0, dtype))


def test_a_long_complex_line(remote, rng):
    x = rng.choice([1, -1, 1j, -1j], 20_001).astype(np.complex64)
    products = np.cumprod(x)
    np.testing.assert_array_equal(remote.cumprod(x), products)
    x_grad = remote.cumprod_grad(x=x, out_grad=np.ones_like(x))
    np.testing.assert_array_equal(x_grad, np.conj(np.cumsum(products[::-1])[::-1] / x))


def test_a_large_diagonal(remote, rng):
    x = rng.normal(size=700)
    matrix = remote.diag(x, -3, padding_value=2)
    np.testing.assert_array_equal(matrix, np.where(np.eye(703, k=-3), np.diag(x, -3), 2))
    np.testing.assert_array_equal(remote.diag(matrix, -3), x)
