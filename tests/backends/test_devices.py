"""What a GPU is likely to get wrong, asked of every backend."""

import math
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import gradwire
from support.servers import serve_on

pytestmark = pytest.mark.every_backend

MIB = 1 << 18  # in float32 elements


def test_memory_that_earlier_calls_used_is_there_for_the_next(backend):
    with (
        serve_on(backend, "--device-budget-bytes=10MiB") as server,
        gradwire.Client(server.url, retries=0) as remote,
    ):
        side, kept = math.isqrt(7 * MIB), []
        x = np.zeros((9, MIB // 2), np.float32)
        for _ in range(6):
            assert remote.diag(np.ones(side, np.float32)).trace() == side
            kept.append(remote.put(np.ones(8, np.float32)))
            x_grad = remote.logsumexp_grad(x=x, out_grad=np.ones(9, np.float32), axis=1)
            assert_array_equal(x_grad, 2 / MIB)


@pytest.mark.parametrize(
    ("x_shape", "y_shape"),
    [
        ((2,), (2,)),
        ((1, 2), (2, 1)),
        ((1, 1, 2), (2,)),
        ((5, 2), (2,)),
        ((2,), (2, 5)),
        ((300, 2), (2, 200)),
        ((3, 4, 2), (2, 5)),
        ((3, 4, 2), (3, 2, 5)),
        ((100_000,), (100_000,)),
    ],
)
@pytest.mark.parametrize(("tiny", "other"), [(2.0**-140, 2.0**100), (2.0**-70, 2.0**-70)])
def test_matmul_keeps_subnormals(remote, x_shape, y_shape, tiny, other):
    x, y = np.zeros(x_shape, np.float32), np.full(y_shape, other, np.float32)
    x[..., 0] = tiny
    assert_array_equal(remote.matmul(x, y), np.float32(tiny * other))


def test_repeated_indices_add_up_alike_in_every_run(remote, rng):
    indices = rng.integers(-7, 7, 50_000)
    out_grad = rng.normal(size=(2, indices.size, 3)) * 10 ** rng.uniform(-6, 6, (indices.size, 3))
    first, *others = (
        remote.take_grad(x=np.zeros((2, 8, 3)), indices=indices, out_grad=out_grad, axis=1)
        for _ in range(4)
    )
    for other in others:
        assert other.tobytes() == first.tobytes()
    for outer, position, inner in np.ndindex(first.shape):
        terms = out_grad[outer, indices % 8 == position, inner]
        assert abs(first[outer, position, inner] - math.fsum(terms)) <= 1e-14 * abs(terms).sum()


@pytest.mark.parametrize(
    ("terms", "total"),
    [
        ([5e-324, 5e-324, 1e-320], 1e-320 + 1e-323),
        ([1.7e308, -1e308], 1.7e308 - 1e308),
        ([1.7e308, 1.7e308], np.inf),
        ([1 - 2**-53], 1 - 2**-53),
        ([-1, 2**-53, 0], 2**-53 - 1),
        ([3, -3], 0),
        ([1, -np.inf, 1e308], -np.inf),
        ([np.inf, 1, -np.inf], np.nan),
        ([2, np.nan], np.nan),
    ],
)
def test_repeated_indices_at_the_ends_of_the_range(remote, terms, total):
    indices, out_grad = [1] * len(terms) + [2], np.array([*terms, 1e-300])
    x_grad = remote.take_grad(x=np.zeros(3), indices=indices, out_grad=out_grad)
    assert_array_equal(x_grad, [0, total, 1e-300])


@pytest.mark.parametrize(
    ("dtype", "index"), [("int8", -4), ("int8", 3), ("int64", -(2**63)), ("uint64", 2**64 - 1)]
)
def test_an_index_outside_the_axis_is_named(remote, dtype, index):
    x, indices = np.ones(3), np.array([0] * 700 + [index], dtype)
    with pytest.raises(gradwire.InvalidArgumentError, match=f"contains {index},"):
        remote.take(x, indices)
    with pytest.raises(gradwire.InvalidArgumentError, match=f"contains {index},"):
        remote.take_grad(x=x, indices=indices, out_grad=np.ones(indices.size))


def test_no_index_is_inside_an_empty_axis(remote):
    with pytest.raises(gradwire.InvalidArgumentError, match="contains 0,"):
        remote.take(np.ones(0), [0])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("peak", [-2000, -1000, -3, 0, 1e-9, 5, 1000, 2000])
@pytest.mark.parametrize("depth", [30, 3000])
@pytest.mark.both_arithmetics
def test_logsumexp_of_lines_whose_peak_keeps_rising(remote, dtype, peak, depth):
    line = (peak - np.linspace(depth, 0, 20_000)).astype(dtype)
    line[:100] = -np.inf
    wide, eps = line.astype(np.float64), np.finfo(dtype).eps
    right, shares = special.logsumexp(wide), special.softmax(wide)
    for x, axis in (line[None], 1), (np.stack([line] * 3, 1), 0):
        out = remote.logsumexp(x, axis)
        assert_allclose(out, right, rtol=0, atol=4 * eps * max(abs(peak), abs(right), 1))
        x_grad = remote.logsumexp_grad(x=x, out_grad=np.ones_like(out), axis=axis)
        assert_allclose(np.take(x_grad, 0, 1 - axis), shares, rtol=0, atol=8 * eps * shares.max())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("op", ["digamma", "erfinv"])
@pytest.mark.both_arithmetics
def test_elementwise_results_have_the_cpus_bits_wherever_they_lie(
    remote, backend, server_on, rng, op, dtype
):
    any_bits = np.frombuffer(rng.bytes(400_000), dtype)
    usual = [rng.uniform(-reach, reach, 30_001).astype(dtype) for reach in (1, 30)]
    x = np.concatenate([any_bits, *usual])
    fields = {op: {"x": x}, f"{op}_grad": {"x": x, "out_grad": rng.permutation(x)}}
    with gradwire.Client(server_on(re.sub(r"^\w+", "cpu", backend)).url) as cpu:
        for name, given in fields.items():
            got = getattr(remote, name)(**given)
            right = getattr(cpu, name)(**{k: v[::-1] for k, v in given.items()})[::-1]
            assert_array_equal(got, right)
            assert_array_equal(np.signbit(got[got == 0]), np.signbit(right[right == 0]))
