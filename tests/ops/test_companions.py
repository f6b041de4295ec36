"""What docs/companions.md promises of particular companion ops."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
from support import exact

pytestmark = pytest.mark.every_backend


@pytest.mark.parametrize(
    ("x", "y", "dtype"),
    [
        (np.float16([3]), np.float32([2]), "float32"),
        (np.float16([3]), np.array([2], "bfloat16"), "float32"),
        (np.int64([3]), np.float32([2]), "float32"),
        (np.float32([3]), 2, "float32"),
        (3.0, np.float32([2]), "float32"),
        (np.float32([3]), np.float64(2), "float64"),
        (np.float32([3]), [2], "float64"),
        (np.int8([3]), np.int32([2]), "int32"),
        (np.complex64([3]), np.float32([2]), "complex64"),
    ],
)
def test_promotion(remote, x, y, dtype):
    assert_array_equal(remote.multiply(x, y), np.array([6], dtype), strict=True)
    if "int" not in str(np.asarray(x).dtype) + str(getattr(y, "dtype", "")):
        grads = remote.multiply_grad(x=x, y=y, out_grad=[1])
        assert [each.dtype for each in grads] == [getattr(v, "dtype", "float64") for v in (x, y)]


def test_integer_results(remote):
    big = np.int64([2**62 + 1, 2**62 - 3, -5])
    assert remote.sum(big).item() == 2**63 - 7
    assert remote.cumsum(big).tolist() == np.cumsum(big).tolist()
    assert remote.subtract(big, -big).tolist() == (big + big).tolist()
    assert remote.divide(big[2:], big[2:]).dtype == np.float64
    assert remote.cast([-2.7, 1e99, nan], "int32").tolist() == [-2, 2**31 - 1, 0]


def test_special_values(remote):
    assert_array_equal(remote.maximum([nan, 1], [1, nan]), [nan, nan])
    assert_array_equal(remote.polygamma([0, -1, inf], 2), [-inf, nan, 0])
    assert_array_equal(remote.sum([[inf, 1], [inf, -inf]], 1), [inf, nan])
    assert_array_equal(remote.cumsum([1, inf, 1]), [1, inf, inf])
    assert_array_equal(remote.softmax([[-inf, -inf], [1e4, 1e4]]), [[0, 0], [0.5, 0.5]])


def test_gradients_at_awkward_points(remote):
    ones = [1, 1, 1]
    assert_array_equal(remote.pow_grad(x=[0, 0, -3], y=[0, 2, 2], out_grad=ones)[0], [0, 0, -6])
    assert remote.pow_grad(x=0, y=2, out_grad=1)[1] == 0
    assert_array_equal(remote.maximum_grad(x=[0, 1, 2], y=1, out_grad=ones)[0], [0, 0.5, 1])
    assert_array_equal(remote.stop_gradient_grad(x=ones, out_grad=ones), [0, 0, 0])
    assert_allclose(remote.sigmoid_grad(x=[-700, 700], out_grad=[1, 1]), np.exp([-700, -700]))
    repeats = {"x": np.ones(1, np.float16), "indices": np.zeros(5000, int)}
    assert remote.take_grad(**repeats, out_grad=np.ones(5000, np.float16)) == 5000


def test_empty_tensors(remote):
    empty = np.ones((0, 3))
    assert_array_equal(remote.sum(empty, 0), [0, 0, 0])
    assert_array_equal(remote.mean(empty, 0), [nan] * 3)
    assert_array_equal(remote.matmul(empty.T, empty), np.zeros((3, 3)))
    assert_array_equal(remote.add_grad(x=empty, y=[1, 2, 3], out_grad=empty)[1], [0, 0, 0])
    assert_array_equal(remote.take_grad(x=[1, 2], indices=[], out_grad=[]), [0, 0])
    assert remote.reshape(empty, (3, 0)).shape == (3, 0)
    assert remote.mean_grad(x=empty, out_grad=1).shape == (0, 3)


def test_broadcasting_at_a_size_that_threads_share(remote, rng):
    x, y = rng.normal(size=(50_001, 1, 3)), rng.normal(size=(2, 3))
    assert_array_equal(remote.multiply(x, y), x * y)
    assert_array_equal(remote.transpose(x), x.T)


@pytest.mark.parametrize("length", [3, 70, 2047, 2048, 9000])
def test_float64_sums_do_not_overflow_on_the_way(remote, rng, length):
    huge = np.finfo(float).max
    rising = huge * rng.uniform(0.5, 1, length)
    half = rising[: length // 2]
    returning = np.concatenate([half, -half[::-1], [3.0] * (length % 2)])
    x = np.stack([rising, np.full(length, -huge), returning, rising * 2.0**-1000 * 2.0**-1060])
    totals, sizes = (np.cumsum(exact.numbers(each), 1) for each in (x, abs(x)))

    def bounded(values, ulps, scales):
        return np.frompyfunc(lambda *each: each, 3, 1)(values, ulps, scales)

    for lines, axis in [(x, 1), (np.tile(x.T, 5), 0)]:
        sums, means = remote.sum(lines, axis)[:4], remote.mean(lines, axis)[:4]
        exact.assert_accurate(sums, bounded(totals[:, -1], 1, sizes[:, -1]))
        exact.assert_accurate(means, bounded(totals[:, -1] / length, 2, sizes[:, -1] / length))
        some = slice(None, None, -1 - length // 200)
        running = np.moveaxis(remote.cumsum(lines, axis), axis, 1)[:4, some]
        exact.assert_accurate(running, bounded(totals[:, some], 1, sizes[:, some]))
    ends = np.zeros((4, length))
    ends[:, [0, -1]] = [[inf, -huge], [inf, -inf], [huge, nan], [-inf, -inf]]
    for got in (remote.sum(ends, 1), remote.mean(ends, 1), remote.cumsum(ends, 1)[:, -1]):
        assert_array_equal(got, [inf, nan, nan, -inf])


def test_sums_whose_first_terms_overflow(remote):
    x = np.array([1e308, 1e308, -1e308])
    assert remote.mean(x[:2]) == remote.jvp("mean", x=x[:2], x_tangent=x[:2]) == 1e308
    assert remote.sum(x) == remote.add_grad(x=x, y=[0], out_grad=x)[1] == 1e308
    assert remote.sum(x * (1 - 1j)) == remote.cumsum(x * (1 - 1j))[-1] == 1e308 * (1 - 1j)
    assert_array_equal(remote.cumsum(x), [1e308, inf, 1e308])


@pytest.mark.parametrize("source", ["int32", "int64", "uint64"])
@pytest.mark.parametrize(("dtype", "digits"), [("bfloat16", 8), ("float32", 24)])
def test_an_integer_is_rounded_once(remote, source, dtype, digits):
    """Beside and at the midpoints above an even and an odd float, in every binade."""
    cases = [
        (sign * (below + step // 2 + offset), sign * (below + step * up))
        for top in range(digits + 1, np.iinfo(source).max.bit_length())
        for step in [2 ** (top + 1 - digits)]
        for odd, below in enumerate([2**top, 2**top + step])
        for offset, up in [(-1, 0), (0, odd), (1, 1)]
        for sign in ([1] if source == "uint64" else [1, -1])
    ]
    x, right = zip(*cases, strict=True)
    assert remote.cast(np.array(x, source), dtype).tolist() == list(right)
    lines = np.array(x, source)[:, None]
    assert remote.cumprod(lines, 1, dtype).ravel().tolist() == list(right)
    for value, rounded in cases[-12:]:
        assert remote.diag(np.ones(2, dtype), padding_value=value)[0, 1].item() == rounded


@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize("indices", [0, [-1, 0], [[0]], []])
def test_take_from_a_0_d_tensor(remote, axis, indices):
    x, indices = np.array(2.5), np.array(indices, int)
    out = remote.take(x, indices, axis)
    assert_array_equal(out, np.take(x, indices, axis), strict=True)
    x_grad = remote.take_grad(x=x, indices=indices, axis=axis, out_grad=out)
    assert_array_equal(x_grad, x * indices.size, strict=True)
    with pytest.raises(gradwire.InvalidArgumentError, match="outside"):
        remote.take(x, 1, axis)


@pytest.mark.parametrize(
    ("dtype", "given", "right"),
    [
        ("bfloat16", 2**60 + 2**52 + 1, 2**60 + 2**53),
        ("bfloat16", -(2**60) - 2**53 - 2**52 + 1, -(2**60) - 2**53),
        ("bfloat16", 2**60 + 2**52, 2**60),
        ("bfloat16", 1 + 2**-8 + 2**-40, 1 + 2**-7),
        ("bfloat16", 2**-134 + 2**-170, 2**-133),
        ("float16", 1 + 2**-11 + 2**-40, 1 + 2**-10),
        ("float32", 2**60 + 2**36 + 1, 2**60 + 2**37),
        ("complex64", [2**60 + 2**36 + 1, 0], 2**60 + 2**37),
    ],
)
def test_a_number_in_a_list_is_rounded_once(http, dtype, given, right):
    x = {"dtype": dtype, "shape": [1], "data": given if dtype == "complex64" else [given]}
    reply = http.post("/v1/ops/stop_gradient/forward", json={"x": x})
    assert reply.json()["out"]["data"][0] == right
