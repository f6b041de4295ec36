"""Tensors that stay on the server."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradwire
from support.forked import serve
from support.servers import wait_for


@pytest.fixture(scope="module")
def keyed():
    budgets = "--memory-budget-bytes=64MiB", "--disk-budget-bytes=32MiB"
    with serve(*budgets, GRADWIRE_API_KEYS="one,two") as server:
        yield server


def connect(server, key="one", **options):
    return gradwire.Client(server.url, api_key=key, **options)


def gauge(server, name):
    text = httpx.get(
        f"{server.url}/metrics", headers={"authorization": "Bearer one"}, trust_env=False
    ).text
    return float(re.search(rf"^gradwire_{name} (.*)", text, re.M)[1])


@pytest.fixture
def mine(keyed):
    with connect(keyed) as remote:
        yield remote
    assert gauge(keyed, "kept_bytes") == 0
    wait_for(lambda: gauge(keyed, "memory_reserved_bytes") == 0)


@pytest.mark.every_backend
def test_kept_tensors_are_immutable_and_results_stay(remote):
    values = gradwire.LoDTensor(np.full(100_000, 0.5), [[0, 7, 100_000]])
    x = remote.put(values)
    (alias,) = (each for each in remote.tensors() if each.id == x.id)
    out = remote.digamma(x)
    assert (type(out), out.shape, out.dtype, out.lod) == (type(x), x.shape, "f8", values.lod)
    assert_array_equal(out.numpy(), remote.digamma(values))
    assert_array_equal(alias.numpy(), values)
    x_grad = remote.diag_grad(x=remote.put([1, 2]), out_grad=[[3, 4], [5, 6]])
    assert x_grad.numpy().tolist() == [3, 6]


def test_over_http(http):
    kept = http.post("/v1/tensors", json=[2, 3]).json()
    assert (kept["dtype"], kept["shape"], len(kept["id"])) == ("float64", [2], 24)
    assert kept in http.get("/v1/tensors").json()["tensors"]
    out = http.post("/v1/ops/cumprod/forward?keep=true", json={"x": kept}).json()["out"]
    assert http.get(f"/v1/tensors/{out['id']}").json()["data"] == [2, 6]
    reshaped = http.post("/v1/ops/exp/forward", json={"x": {**kept, "shape": [1, 2]}})
    assert reshaped.json()["code"] == "invalid_argument"
    for id in (out["id"], kept["id"], kept["id"]):
        assert http.delete(f"/v1/tensors/{id}").status_code == 204
    assert http.get(f"/v1/tensors/{kept['id']}").json()["code"] == "unknown_tensor"


def test_a_tensor_belongs_to_its_key(keyed, mine):
    x = mine.put([1, 2])
    with connect(keyed, "two") as other, connect(keyed, session=mine.session) as colleague:
        assert other.tensors() == []
        with pytest.raises(gradwire.UnknownTensorError, match="another API key"):
            other.digamma(x).numpy()
        url, key = f"{keyed.url}/v1/tensors/{x.id}", {"authorization": "Bearer two"}
        assert httpx.delete(url, headers=key, trust_env=False).status_code == 204
        assert [each.numpy().tolist() for each in colleague.tensors()] == [[1, 2]]
    assert x.numpy().tolist() == [1, 2]


def test_a_dropped_array_is_freed_without_another_call(keyed, mine):
    x = mine.put([1, 2])
    old_id = x.id
    assert mine.cumprod_(x) is x
    assert x.id != old_id
    assert [each.id for each in mine.tensors()] == [x.id]
    del x
    wait_for(lambda: gauge(keyed, "kept_tensors") == 0)


def test_the_async_client_frees_on_collection_and_on_close(keyed):
    async def main():
        async with gradwire.AsyncClient(keyed.url, api_key="one") as remote:
            held = await remote.put([1])
            await remote.put([2])
            await asyncio.to_thread(wait_for, lambda: gauge(keyed, "kept_tensors") == 1)
            return held

    held = asyncio.run(main())
    assert (held.shape, gauge(keyed, "kept_tensors")) == ((1,), 0)


def test_a_retried_call_leaks_nothing(keyed, mine):
    class LosingEveryOtherReply(httpx.HTTPTransport):
        lose = False

        def handle_request(self, request):
            response = super().handle_request(request)
            self.lose = not self.lose
            if self.lose:
                response.close()
                raise httpx.ReadError("lost")
            return response

    with connect(keyed, transport=LosingEveryOtherReply()) as flaky:
        x = flaky.put(np.ones(1000))
        made = [x, flaky.cumprod(x), x * 2]
        assert {each.id for each in made} == {each.id for each in mine.tensors()}


def test_a_full_store_refuses_and_evicts_nothing(mine):
    first = mine.put(np.ones(10 << 20, np.uint8))
    with pytest.raises(gradwire.StoreFullError, match="GRADWIRE_DISK_BUDGET_BYTES"):
        mine.put(np.ones(10 << 20, np.uint8))
    with pytest.raises(gradwire.StoreFullError):
        gradwire.compute(mine.negative(first))
    assert first.numpy().all()
    first.delete()
    assert mine.put(np.ones(10 << 20, np.uint8)).shape == (10 << 20,)


def test_concurrent_use_and_deletion_during_use(mine):
    @gradwire.jit
    def extremes(x):
        """Its results are small, so the calls keep nothing that could fill the store."""
        for _ in range(20):
            x = x + 1
        return x.min(), x.max()

    def use(x):
        try:
            return set(map(float, extremes(x)))
        except gradwire.UnknownTensorError:
            return None

    with ThreadPoolExecutor(8) as pool:
        for number in range(8):
            x = mine.put(np.full(500_000, float(number)))
            calls = [pool.submit(use, x) for _ in range(12)]
            assert calls[0].result() == {number + 20}
            x.delete()
            # New tensors would take the deleted one's memory, if that had been given up.
            mine.put(np.full(500_000, -1.0))
            assert all(call.result() in (None, {number + 20}) for call in calls)
