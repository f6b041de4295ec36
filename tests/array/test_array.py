"""When an Array is computed, where, and what is sent."""

import asyncio
import tracemalloc

import numpy as np
import pytest

import gradwire
import gradwire.array_api as xp
from support.servers import serve, wait_for

LARGE = np.arange(100_000.0)


def test_ops_are_only_recorded_and_one_round_trip_computes_them(remote, runs):
    x = xp.asarray(LARGE, device=remote)
    y, z = xp.sum(x * 2), x[:3] + 1
    assert (y.shape, z.dtype, len(z), z.device, runs) == ((), xp.float64, 3, remote, [])
    assert gradwire.compute(y, {"z": z})[0] is y
    assert (float(y), z.tolist(), f"{y:.0f}") == (LARGE.sum() * 2, [1, 2, 3], "9999900000")
    assert repr(z) == "Array([1., 2., 3.], dtype=float64)"
    assert len(runs) == 1
    assert runs[0] < 1000


def test_what_was_computed_or_sent_is_not_again(runs):
    x = xp.asarray(LARGE)
    for _ in range(50):
        x = xp.sqrt(x + 1)
    data = xp.asarray(LARGE)
    float(xp.sum(x * data))
    first = np.asarray(x * data)
    float(xp.mean(x))
    assert runs[0] > 2 * LARGE.nbytes
    assert max(runs[1:]) < 400
    np.testing.assert_allclose(first, LARGE * (1 + 5**0.5) / 2)


def test_values_are_captured_when_they_are_used():
    host = np.ones(3)
    x = xp.asarray(host)
    y = x + host
    host[:] = 5
    x += 1
    np.asarray(y)[:] = 0
    assert (y.tolist(), x.tolist()) == ([2] * 3, [2] * 3)


@pytest.mark.parametrize(
    ("wrong", "error"),
    [
        (lambda x: x + xp.ones(4), gradwire.InvalidShapeError),
        (lambda x: x.reshape(2, -1), gradwire.InvalidShapeError),
        (lambda x: xp.sum(x, axis=1), gradwire.InvalidArgumentError),
        (lambda x: x << 1, gradwire.InvalidDTypeError),
        (lambda x: x.astype("U3"), gradwire.InvalidDTypeError),
        (lambda x: x.astype(int).__iadd__(0.5), gradwire.InvalidDTypeError),
        (lambda x: x.astype(xp.int8) + 300, OverflowError),
        (lambda x: xp.asarray([[1], [2, 3]]), gradwire.InvalidShapeError),
        (lambda x: xp.asarray(x, device="cpu"), gradwire.InvalidArgumentError),
        (bool, gradwire.InvalidShapeError),
    ],
)
def test_a_mistake_raises_at_once(runs, wrong, error):
    with pytest.raises(error):
        wrong(xp.ones(3))
    assert not runs


@pytest.mark.parametrize(
    "call",
    [np.median, np.cbrt, np.linalg.cond, lambda x: np.ones(3).__iadd__(x), lambda x: xp.sum([x])],
)
def test_nothing_downloads_silently(runs, call):
    with pytest.raises(TypeError, match=r"np\.asarray"):
        call(xp.ones(3))
    assert not runs


@pytest.mark.slow
@pytest.mark.parametrize("size", [3, 100_000])
def test_a_loop_that_never_reads_does_not_grow(remote, runs, size):
    x, host, steps = xp.zeros(size), np.ones(size), 12_000 if size == 3 else 1000
    tracemalloc.start()
    for _ in range(steps):
        x = (x + x) / 2 + host
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert float(x[0]) == steps
    assert peak < 100 << 20
    assert 3 < len(runs) < 60


def test_kept_results_are_freed(remote):
    before = {each.id for each in remote.tensors()}
    x = gradwire.compute(xp.asarray(LARGE, device=remote) * 2)
    wait_for(lambda: len({each.id for each in remote.tensors()} - before) == 1)
    del x
    wait_for(lambda: {each.id for each in remote.tensors()} <= before)


def test_two_servers_meet_only_through_to_device(remote, monkeypatch):
    with serve() as server, gradwire.Client(server.url) as other:
        x, y = xp.ones(2, device=remote), xp.asarray([1.0, 2.0], device=other)
        with pytest.raises(gradwire.InvalidArgumentError, match="to_device"):
            x + y
        with pytest.raises(gradwire.InvalidArgumentError, match="to_device"):
            other.exp(x)
        assert (x.to_device(other) + y).tolist() == (other.put(x) + y).tolist() == [2, 3]
        free = xp.asarray(LARGE)
        assert [float(xp.sum(free * each[0])) for each in (x, y, x)] == [LARGE.sum()] * 3
        monkeypatch.setenv("GRADWIRE_URL", server.url)
        with gradwire.default_device(None):
            z = xp.ones(2) * 3
            assert (z.device.url, z.tolist()) == (server.url, [3, 3])
            z.device.close()


def test_dlpack_refuses_to_promise_no_copy():
    x = xp.ones(2)
    assert np.from_dlpack(x).tolist() == np.from_dlpack(x, copy=True).tolist() == [1, 1]
    with pytest.raises(BufferError, match="copy"):
        x.__dlpack__(copy=False)


@pytest.mark.parametrize(
    "make",
    [
        lambda: xp.asarray(LARGE),
        lambda: xp.asarray(LARGE) * 1,
        lambda: xp.arange(float(LARGE.size)),
    ],
    ids=["given", "computed", "counted"],
)
@pytest.mark.parametrize(
    "use",
    ["eager", *(pytest.param(x, marks=pytest.mark.slow) for x in ("read", "argument", "closure"))],
)
def test_a_large_array_with_no_device_works_with_one_client_after_another(server, make, use):
    x = make()
    total = {
        "eager": lambda ones: xp.sum(x * ones),
        "read": lambda ones: np.asarray(x).sum() * 0 + xp.sum(x * ones),
        "argument": lambda ones: gradwire.jit(xp.vecdot)(x, ones),
        "closure": gradwire.jit(lambda ones: xp.vecdot(x, ones)),
    }[use]
    for _ in range(2):
        with gradwire.Client(server.url) as client, gradwire.default_device(client):
            assert float(total(xp.asarray(np.ones(LARGE.size), device=client))) == LARGE.sum()


def test_an_async_client_reads_with_await(server):
    async def main():
        async with gradwire.AsyncClient(server.url) as client:
            x = xp.asarray(LARGE, device=client)
            with pytest.raises(gradwire.InvalidArgumentError, match="await"):
                float(x.sum())
            step = gradwire.jit(gradwire.value_and_grad(lambda x, by: xp.sum(x * by)))
            value, gradient = await gradwire.compute(*step(x, 2.0))
            assert "exp" in await gradwire.explain(xp.exp)(x)
            return float(value), await gradient, await step(x, np.float64(3))[0]

    value, gradient, other = asyncio.run(main())
    assert (value, set(gradient), other) == (2 * LARGE.sum(), {2}, 3 * LARGE.sum())
