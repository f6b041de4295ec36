"""Pairwise terms take linear memory, and tiled work gives what untiled work does."""

import re

import numpy as np
import pytest
import scipy.special

import gradwire
import gradwire.array_api as xp
from gradwire import TensorSpec, explain, grad, jit, value_and_grad
from support.servers import serve_fusing

logsumexp, softmax = xp.special.logsumexp, xp.special.softmax


def squares(x, y):
    return xp.sum((x[:, None] - y) ** 2, axis=2)


def three_way(x, y):
    return logsumexp(
        -squares(x, y)[:, :, None] - squares(y, y) - squares(x, y)[:, None], axis=(1, 2)
    )


def sinkhorn(x, y):
    cost = squares(x, y)

    def iterate(rows, _):
        return -logsumexp(-logsumexp(rows[:, None] - cost, axis=0) - cost, axis=1), None

    return gradwire.scan(iterate, x[:, 0], length=3)[0]


def chosen(x, y):
    labels = xp.arange(len(x)) * 7 % len(y)
    return xp.take_along_axis(xp.special.log_softmax(x @ y.T, axis=1), labels[:, None], axis=1)


MODELS = {
    "mixture": lambda x, y: logsumexp(-squares(x, y), axis=1),
    "both axes": lambda x, y: sum(xp.mean(logsumexp(-squares(x, y), axis=k)) for k in (0, 1)),
    "all axes": lambda x, y: logsumexp(-squares(x, y)),
    "three ways": three_way,
    "attention": lambda x, y: softmax(x @ y.T, axis=1) @ y,
    "two softmaxes": lambda x, y: xp.sum(softmax(x @ y.T, axis=0) * softmax(x @ y.T, axis=1)),
    "symmetric": lambda x, y: xp.sum(xp.exp(-squares(x, x)).T * (x @ x.T), axis=0) + y[0, 0],
    "chamfer": lambda x, y: xp.mean(xp.min(squares(x, y), axis=0)) + xp.min(squares(x, y), axis=1),
    "variance": lambda x, y: xp.var(squares(x, y)) + xp.max(squares(x, y)),
    "masked": lambda x, y: xp.sum(xp.sqrt(xp.where(x @ y.T > 0, x @ y.T, 0)), axis=0),
    "counted": lambda x, y: x * xp.sum(x @ y.T > 0),
    "neighbours": lambda x, y: xp.sort(squares(x, y), axis=1)[:, :3],
    "running": lambda x, y: xp.mean(
        xp.cumulative_sum(xp.roll(x @ y.T, 1, axis=1), axis=1) ** 2, axis=1
    ),
    "chosen": chosen,
    "sinkhorn": sinkhorn,
}


def with_gradients(name):
    return value_and_grad(lambda x, y: xp.sum(xp.sin(MODELS[name](x, y))), (0, 1))


def peak(f, *arguments):
    size, unit = re.search(r"memory is (\S+) (\w+)", explain(f)(*arguments)).groups()
    return float(size) * 1024 ** "BKMGT".index(unit[0])


@pytest.mark.parametrize(
    ("name", "points", "features"),
    [("mixture", 87_382, 3), ("mixture", 10**6, 3), ("mixture", 30_000, 16)]
    + [(name, 20_011 if name == "three ways" else 200_003, 3) for name in MODELS],
)
def test_memory_is_linear(remote, name, points, features):
    spec = TensorSpec("float32", (points, features))
    with gradwire.default_device(remote):
        assert peak(with_gradients(name), spec, spec) < (48 << 20) + 64 * 4 * points * features


def test_a_large_one_is_right_with_the_default_limits(remote):
    x, y = np.random.default_rng(0).standard_normal((2, 3001, 8))
    shares = scipy.special.softmax(x @ y.T, axis=1)
    f = grad(lambda x, y: xp.sum(logsumexp(x @ y.T, axis=1)), (0, 1))
    with gradwire.default_device(remote):
        assert peak(f, x, y) < shares.nbytes
        for found, right in zip(jit(f)(x, y), (shares @ y, shares.T @ x), strict=True):
            np.testing.assert_allclose(found, right, 0, 1e-12 * abs(right).max())


@pytest.mark.slow
@pytest.mark.every_backend
class TestSmallTiles:
    @pytest.fixture(scope="class")
    @classmethod
    def tiled(cls, backend):
        with serve_fusing(backend, "tiled") as server, gradwire.Client(server.url) as client:

            def run(f, *arguments):
                with gradwire.default_device(client):
                    assert "loop" in explain(f)(*arguments)
                    return jit(f)(*arguments)

            yield run

    @pytest.mark.parametrize("name", MODELS)
    def test_values_and_gradients_are_those_without_tiles(self, tiled, server_on, name):
        x, y = (np.random.default_rng(n).standard_normal((n, 2)) for n in (37, 30))
        value, grads = tiled(with_gradients(name), x, y)
        with gradwire.Client(server_on("cpu").url) as plain, gradwire.default_device(plain):
            assert "loop" not in explain(with_gradients(name))(x, y) or name == "sinkhorn"
            right, right_grads = jit(with_gradients(name))(x, y)
            for found, each in zip((value, *grads), (right, *right_grads), strict=True):
                np.testing.assert_allclose(found, each, 1e-11, 1e-11)

    @pytest.mark.parametrize("dtype", ["float32", "float64"])
    @pytest.mark.parametrize("special", [0, 1e30, -np.inf, np.inf, np.nan, "all -inf"])
    def test_logsumexp_across_blocks_keeps_its_edges(self, tiled, remote, dtype, special):
        x, y = np.linspace(-70, -30, 41, dtype=dtype), np.linspace(-3, 0, 30, dtype=dtype)
        x[slice(None) if special == "all -inf" else [3, 40][: 1 + (special != 0)]] = (
            -np.inf if special == "all -inf" else special
        )
        y[:-1] -= 25  # so that with a peak of 0 the result is tiny
        f = value_and_grad(lambda x, y: logsumexp(x[:, None] + y))
        value, by_x = tiled(f, x, y)
        terms, ulp = x[:, None] + y, np.finfo(dtype).eps
        shares = remote.logsumexp_grad(x=terms, out_grad=np.ones((), dtype))
        np.testing.assert_allclose(value, remote.logsumexp(terms), 4 * ulp)
        np.testing.assert_allclose(by_x, shares.sum(axis=1), 80 * ulp)

    def test_a_sum_across_blocks_is_accurate_and_outlasts_an_overflow(self, tiled):
        def total(x, y):
            return xp.sum(x[:, None] * y)

        ones = np.ones(64)
        assert tiled(total, np.r_[2.0**54, np.ones(1024), 0], ones) == 64 * (2**54 + 1024)
        assert tiled(total, np.repeat([2.0**1023, -(2.0**1023), 1], 100), ones) == 6400
        assert tiled(total, np.r_[ones, np.inf], ones) == np.inf
