"""Arrays and loops that are past the limits of one call."""

import asyncio
import itertools

import httpx
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp
from gradwire import LoDTensor
from support.callers import MIB, watch_requests
from support.forked import serve

LARGE = np.random.default_rng(0).normal(size=(701, 503))  # 2.7 MiB


@pytest.fixture(scope="module")
def server():
    limits = "--max-body-bytes=1MiB", "--max-result-bytes=1MiB", "--memory-budget-bytes=256MiB"
    with serve(*limits) as server:
        yield server


@pytest.fixture
def paths(remote):
    sent = []
    with watch_requests(remote, lambda request: sent.append(request.url.path)):
        yield sent


@pytest.mark.parametrize(
    "values",
    [
        LARGE,
        LARGE.T,
        LARGE.reshape(1, -1),
        np.tile(LARGE > 0, 5),
        np.tile(LARGE, 2).astype(ml_dtypes.bfloat16),
        np.resize([-0.0, np.nan, -np.inf, 5e-324], 300_001),
        np.arange(300_000) + 2**62,
        LARGE * 1j,
        LoDTensor(LARGE, [[0, 2], [0, 1, 701]]),
        LoDTensor(np.arange(1_200_000, dtype=np.int32), [[0, 7, 1_200_000]]),
        LoDTensor(np.tile(LARGE > 0, (4, 1, 1)), [[0, 1, 4]]),
    ],
    ids=lambda x: f"{x.dtype}{x.shape}",
)
def test_an_array_goes_up_and_comes_down_bit_for_bit(remote, values):
    before = {each.id for each in remote.tensors()}
    x = remote.put(values)
    assert {each.id for each in remote.tensors()} - before == {x.id}
    found = x.numpy()
    assert (found.dtype, found.shape) == (values.dtype, values.shape)
    assert found.tobytes() == values.tobytes()
    assert x.lod == getattr(found, "lod", []) == getattr(values, "lod", [])


def test_other_ways_up_and_down(remote):
    assert_array_equal(np.asarray(xp.asarray(LARGE, device=remote) * 2), LARGE * 2)
    assert_array_equal((remote.put(2.0) * LARGE + LARGE).numpy(), LARGE * 2 + LARGE)
    assert_array_equal(remote.put(xp.asarray(LARGE)).numpy(), LARGE)
    assert_array_equal(remote.subtract(remote.put(0.0), LARGE).numpy(), -LARGE)
    assert_array_equal(gradwire.jit(lambda x: x + LARGE)(LARGE).numpy(), LARGE * 2)
    assert_array_equal(xp.arange(400_000).numpy(), np.arange(400_000))


def test_operands_that_are_past_the_limit_only_together(remote):
    a, b = LARGE[:200], LARGE[200:400]
    assert_array_equal((xp.asarray(a) + b).numpy(), a + b)
    assert_array_equal(gradwire.jit(xp.add)(a, b).numpy(), a + b)


def test_an_operand_of_many_steps_goes_up_once(remote, paths):
    remote.put(LARGE)
    once, x = paths.count("/v1/tensors"), remote.put(0.0)
    paths.clear()
    for _ in range(12):
        x = x + LARGE
    assert_allclose(float(x[5, 5]), 12 * LARGE[5, 5])
    assert paths.count("/v1/tensors") == once


def test_with_an_async_client(server):
    async def main():
        async with gradwire.AsyncClient(server.url) as remote:
            return await (await remote.put(LARGE) + LARGE)

    assert_array_equal(asyncio.run(main()), LARGE * 2)


def test_a_call_that_fits_asks_for_no_limits(remote, paths):
    assert_array_equal((remote.put(LARGE[:200]) + LARGE[:200]).numpy(), LARGE[:200] * 2)
    assert [each for each in paths if not each.startswith("/v1/tensors")] == ["/v1/run"]


def test_pieces_shrink_to_a_gateways_limit(server):
    class Gateway(httpx.HTTPTransport):
        def handle_request(self, request):
            is_past = int(request.headers.get("content-length", 0)) > self.limit
            return httpx.Response(413) if is_past else super().handle_request(request)

    with gradwire.Client(server.url, transport=(gateway := Gateway())) as remote:
        gateway.limit = 200_000
        assert_array_equal(remote.put(LARGE).numpy(), LARGE)
        gateway.limit = 1000
        with pytest.raises(gradwire.TooLargeError, match="gateway"):
            remote.put(LARGE)


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), gradwire.StoreFullError("full")], ids=repr)
def test_an_upload_that_ends_halfway_leaves_no_pieces(remote, fault):
    before, count = {each.id for each in remote.tensors()}, itertools.count()

    def fail(request):
        if request.method == "POST" and next(count) >= 4:
            raise type(fault)(*fault.args)

    with watch_requests(remote, fail), pytest.raises(type(fault)) as caught:
        remote.put(LARGE)
    assert caught.tb  # which is still held, as in a notebook
    assert {each.id for each in remote.tensors()} <= before


def test_what_can_never_fit_is_refused_before_it_moves(remote, paths):
    with pytest.raises(gradwire.TooLargeError, match="GRADWIRE_MEMORY_BUDGET_BYTES"):
        remote.put(np.zeros(129 * MIB, np.uint8))
    assert paths.count("/v1/tensors") == 1
    with pytest.raises(gradwire.TooLargeError):
        xp.arange(2**44).numpy()


@pytest.fixture(scope="module")
def hurried():
    with serve("--run-seconds=1", "--threads=1") as server:
        yield server


@pytest.mark.slow
@pytest.mark.parametrize("kind", [gradwire.Client, gradwire.AsyncClient])
def test_an_eager_loop_outlasts_the_time_limit(hurried, kind):
    async def main(remote):
        turn = xp.asarray(np.roll(np.eye(600), 1, axis=1), device=remote)
        x = xp.asarray(np.eye(600), device=remote)
        for _ in range(500):  # 200 billion operations, on one thread
            x = x @ turn
        found = await x
        await remote.aclose() if kind is gradwire.AsyncClient else remote.close()
        return found

    assert_array_equal(asyncio.run(main(kind(hurried.url))), np.roll(np.eye(600), 500, axis=1))


@pytest.mark.slow
def test_an_endless_loop_is_not_tried_again(hurried):
    sent = []
    with gradwire.Client(hurried.url) as remote:
        endless = gradwire.while_loop(lambda x: x > 0, lambda x: x * 1, remote.put(1.0) + 1) + 1
        with watch_requests(remote, sent.append), pytest.raises(gradwire.TimeLimitError):
            float(endless)
    assert len(sent) == 1
