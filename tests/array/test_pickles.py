"""A pickle of an Array holds its values, and names no server."""

import asyncio
import copy
import multiprocessing
import pickle
import socket
from pathlib import Path

import numpy as np
import pytest

import gradwire
import gradwire.array_api as xp

LARGE = np.arange(2000.0)
# Written at commit 01cee91, when a pickle named its server, and a large array's held no values.
OLDER = Path(__file__).parent / "pickles"


@pytest.fixture
def offline(monkeypatch):
    """Call it, and any later attempt to connect fails the test."""

    def refuse(*address):
        pytest.fail(f"tried to connect to {address}")

    return lambda: monkeypatch.setattr(socket.socket, "connect", refuse)


@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "complex64", "uint64", "bool"])
def test_a_pickle_outlasts_its_client_and_names_no_server(server, offline, dtype):
    with gradwire.Client(server.url, api_key="a-secret-key") as client:
        x = xp.asarray(LARGE, device=client).astype(dtype)
        arrays = [x, x[::-1], x[:3], x[1], x[:0], client.put(LARGE.astype(dtype))]
        expected = [np.asarray(each) for each in arrays]
        texts = [pickle.dumps(arrays, protocol) for protocol in (2, 5)]
    offline()
    for text in texts:
        for word in (server.url.removeprefix("http://"), client.session, "secret"):
            assert word.encode() not in text
        for loaded, values in zip(pickle.loads(text), expected, strict=True):
            assert isinstance(loaded, gradwire.Array)
            np.testing.assert_array_equal(loaded, values, strict=True)


@pytest.mark.parametrize("size", [3, 2000])
def test_a_loaded_array_joins_any_client(server, remote, size):
    with gradwire.Client(server.url) as client:
        text = pickle.dumps(xp.ones(size, device=client) * 2)
    loaded = pickle.loads(text)
    assert (loaded.device, float(loaded.sum())) == (remote, 2 * size)


def test_a_python_number_still_takes_the_dtype_that_it_meets():
    loaded = pickle.loads(pickle.dumps(xp.add(1.0, 2.0)))
    product = loaded * xp.ones(1, dtype=xp.float32)
    assert (product.dtype, product.tolist()) == (xp.float32, [3])


def test_an_older_pickle_of_values_loads_without_its_server(remote, offline):
    offline()
    loaded = pickle.loads((OLDER / "by_value.pickle").read_bytes())
    assert {name: (x.dtype.name, x.tolist(), x.device) for name, x in loaded.items()} == {
        "computed": ("float64", [0, 2, 4], remote),
        "no_device": ("int16", [[1, 2], [3, 4]], remote),
        "bfloat16": ("bfloat16", [1.5, -2], remote),
        "scalar": ("float64", 4, remote),
    }


def test_an_older_pickle_of_a_reference_is_refused(offline):
    offline()
    with pytest.raises(gradwire.InvalidArgumentError, match="holds no values"):
        pickle.loads((OLDER / "by_reference.pickle").read_bytes())


def test_a_client_does_not_pickle(remote):
    with pytest.raises(TypeError, match="pickle"):
        pickle.dumps(remote)


def test_an_async_clients_array_is_awaited_first(server):
    async def main():
        async with gradwire.AsyncClient(server.url) as client:
            x = await gradwire.compute(xp.asarray(LARGE, device=client) * 2)
            with pytest.raises(gradwire.InvalidArgumentError, match="pickle `await array`"):
                pickle.dumps(x)
            return pickle.dumps(await gradwire.compute(x[:2]))

    assert pickle.loads(asyncio.run(main())).tolist() == [0, 2]


def test_copies_move_no_data(remote, runs):
    x = xp.asarray(LARGE, device=remote)
    shallow, deep = copy.copy(x), copy.deepcopy({"x": x})["x"]
    x += 1
    assert not runs
    assert float(shallow[1]) == float(deep[1]) == 1


def doubled(x):
    return x * 2


@pytest.mark.slow
def test_arrays_go_to_a_worker_process_and_come_back(server, remote, monkeypatch):
    monkeypatch.setenv("GRADWIRE_URL", server.url)
    x = xp.asarray(LARGE, device=remote) + 1
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        large, small = pool.map(doubled, [x, x[:2]])
    assert (float(large.sum()), small.tolist()) == (2 * (LARGE + 1).sum(), [2, 4])


@pytest.mark.slow
@pytest.mark.parametrize("mmap_mode", [None, "r"])
def test_joblib_stores_the_values(server, tmp_path, mmap_mode):
    import joblib  # only the dev extra has it

    with gradwire.Client(server.url) as client:
        joblib.dump(xp.ones(5000, dtype=xp.bfloat16, device=client), tmp_path / "x")
    loaded = joblib.load(tmp_path / "x", mmap_mode)
    assert (loaded.dtype, loaded.tolist()) == (xp.bfloat16, [1] * 5000)
