"""Reductions and scans on every kind of layout, at sizes that are shared among threads."""

import itertools
from functools import partial

import numpy as np
import pytest
from scipy import special

from support import exact

pytestmark = pytest.mark.every_backend


def cumprod_and_grad(x, out_grad, dim, exclusive, reverse):
    """For an x without zeros."""
    way = slice(None, None, -1 if reverse else 1)
    x, out_grad = (np.moveaxis(each, dim, 0)[way] for each in (x, out_grad))
    products = np.cumprod(x, 0) / (x if exclusive else 1)
    tails = np.cumsum((products * out_grad)[::-1], 0)[::-1]
    if exclusive:
        tails = np.concatenate([tails[1:], 0 * tails[:1]])
    return [np.moveaxis(each[way], 0, dim) for each in (products, tails / x)]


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
@pytest.mark.both_arithmetics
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
        attributes = {"dim": dim, "exclusive": exclusive, "reverse": reverse}
        products, slopes = cumprod_and_grad(x.astype(np.float64), out_grad, **attributes)
        exact.assert_within_one_ulp(remote.cumprod(x, **attributes), products)
        exact.assert_within_one_ulp(
            remote.cumprod_grad(x=x, out_grad=out_grad, **attributes), slopes
        )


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


@pytest.mark.parametrize("padding", [0.0, -0.0, 5e-324])
def test_only_a_padding_of_all_zero_bits_is_written_as_that(remote, padding):
    matrix = remote.diag(np.ones(67), padding_value=padding)
    assert matrix.tobytes() == np.where(np.eye(67), 1, padding).tobytes()


def random_shape(rng):
    """Sizes on both sides of a vector, a stretch and a block."""
    while True:
        shape = rng.choice(
            [1, 2, 3, 4, 5, 7, 8, 9, 16, 31, 33, 64, 67, 259, 1030], rng.integers(1, 5)
        )
        if shape.prod() < 40_000:
            return tuple(shape.tolist())


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.both_arithmetics
def test_random_layouts(remote, rng, dtype):
    close = partial(np.testing.assert_allclose, rtol=max(4 * np.finfo(dtype).eps, 1e-13))
    for _ in range(60):
        shape = random_shape(rng)
        x = np.exp(rng.normal(size=shape) / 100).astype(dtype)
        wide, dim = x.astype(np.float64), int(rng.integers(len(shape)))
        axes = tuple({dim, *np.flatnonzero(rng.random(len(shape)) < 0.3).tolist()})
        right = special.logsumexp(wide, axes, keepdims=True)
        close(remote.logsumexp(x, axes, keepdim=True), right)
        close(remote.mean(x, axes), wide.mean(axes))
        out_grad = rng.uniform(500, 2000, right.shape).astype(dtype)
        x_grad = remote.logsumexp_grad(x=x, out_grad=out_grad, axis=axes, keepdim=True)
        close(x_grad, np.exp(wide - right) * out_grad)

        exclusive, reverse = (rng.random(2) < 0.5).tolist()
        attributes = {"dim": dim, "exclusive": exclusive, "reverse": reverse}
        out_grad = rng.uniform(0.5, 2, shape).astype(dtype)
        products, slopes = cumprod_and_grad(wide, out_grad, **attributes)
        close(remote.cumprod(x, **attributes), products)
        close(remote.cumprod_grad(x=x, out_grad=out_grad, **attributes), slopes)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [2, 4, 7, 100, 300])
@pytest.mark.both_arithmetics
def test_products_at_the_limits_of_plain_arithmetic(remote, rng, dtype, n):
    """Ordinary lines share vectors with lines that only a separate exponent can follow."""
    edge = 2.0 ** np.array([4.99, 5.01, 19.99, 20.01, 31, 100])[:, None]
    there_and_back = np.where(np.arange(n) < n // 2, 1, -1)
    lines = np.concatenate([edge**there_and_back, edge**-there_and_back, np.ones((11, n))])
    lines = (lines * rng.uniform(0.999, 1.001, lines.shape))[rng.permutation(len(lines))]
    lines[rng.random(lines.shape) < 0.002] = 0
    for order in (slice(None), np.argsort(lines[:, 0]).repeat(3)):
        for x, dim in (lines[order].astype(dtype), 1), (lines[order].T.astype(dtype), 0):
            exact.assert_accurate(remote.cumprod(x, dim), exact.cumprod(x, dim=dim))
            x_grad = remote.cumprod_grad(x=x, out_grad=np.ones_like(x), dim=dim)
            exact.assert_accurate(x_grad, exact.cumprod_grad(x, dim=dim))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("n", [2, 3, 4])
def test_short_rows_that_are_not_finite_have_the_gradients_of_columns(remote, dtype, n):
    """Each row is repeated, so that the lanes beside it cannot send it the long way."""
    factors = itertools.product([2, 0, np.inf, np.nan], repeat=n)
    lines = np.array(list(itertools.product(factors, itertools.product([0, 3], repeat=n))), dtype)
    x, out_grad = lines.repeat(8, 0).transpose(1, 0, 2)
    columns = remote.cumprod_grad(x=x.T, out_grad=out_grad.T, dim=0)
    np.testing.assert_array_equal(remote.cumprod_grad(x=x, out_grad=out_grad, dim=1), columns.T)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.both_arithmetics
def test_a_gradient_that_starts_far_out_of_range_comes_back(remote, dtype):
    x = np.repeat([2.0**15, 2.0**-15], 200).astype(dtype)
    out_grad = np.zeros_like(x)
    out_grad[-1] = 3
    for shape, dim in ((9, 400), 1), ((400, 9), 0):
        tiled = [np.broadcast_to(np.expand_dims(each, 1 - dim), shape) for each in (x, out_grad)]
        x_grad = remote.cumprod_grad(x=tiled[0], out_grad=tiled[1], dim=dim)
        np.testing.assert_array_equal(x_grad, 3 / tiled[0])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [1, 2, 8, 9, 75])
@pytest.mark.both_arithmetics
def test_logsumexp_of_every_kind_of_peak_side_by_side(remote, rng, dtype, n):
    sizes = [0, 1e-30, 2**-20.01, 2**-19.99, 0.062, 0.063, 1, 30, 700, 1023.99, 1024, 3e7, 1e30]
    peaks = np.outer(sizes, [1, -1]).reshape(-1, 1, 1)
    gaps = rng.exponential([[0], [1], [8], [60]], (len(peaks), 4, n)) * (np.arange(n) > 0)
    lines = (peaks - gaps).reshape(-1, n).astype(dtype)
    for x, axis in (lines, 1), (lines.T, 0):
        out = remote.logsumexp(x, axis)
        exact.assert_accurate(out, exact.logsumexp(x, axis=axis))
        x_grad = remote.logsumexp_grad(x=x, out_grad=np.ones_like(out), axis=axis)
        exact.assert_accurate(x_grad, exact.logsumexp_grad(x, axis=axis))
        order = rng.permutation(len(lines))
        np.testing.assert_array_equal(remote.logsumexp(x.take(order, 1 - axis), axis), out[order])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.both_arithmetics
def test_logsumexp_of_one_unmasked_element_is_that_element(remote, rng, dtype):
    kept = (rng.normal(size=300) * 10 ** rng.uniform(-8, 5, 300)).astype(dtype)
    x = np.where(np.eye(300, dtype=bool), kept, -np.inf)
    for axis in 0, 1:
        np.testing.assert_array_equal(remote.logsumexp(x, axis), kept)
