"""`save`, `load`, `saved` and `remove`."""

import asyncio
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradwire
import gradwire.array_api as xp
from gradwire import LoDTensor
from support.callers import MIB, watch_requests
from support.forked import serve

X = np.arange(6000.0).reshape(2, -1)
LARGE = np.arange(400_000.0)  # past the limits of a body and of a result
KEYS = "alice:alice-key\nbob:bob-key\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def server(folder, tmp_path_factory):
    (keys := tmp_path_factory.mktemp("keys") / "keys.txt").write_text(KEYS)
    limits = "--max-body-bytes=1MiB", "--max-result-bytes=1MiB", "--disk-budget-bytes=40MiB"
    with serve(f"--data-dir={folder}", f"--api-keys-file={keys}", *limits) as server:
        yield server


@pytest.fixture
def remote(server):
    with gradwire.Client(server.url, api_key="alice-key") as alice:
        yield alice
        for entry in alice.saved():
            alice.remove(entry["name"])


@pytest.fixture
def bob(server):
    with gradwire.Client(server.url, api_key="bob-key") as bob:
        yield bob


@contextmanager
def full_store(remote):
    ballast = []
    for size in (MIB // 2, MIB // 32, 1):
        with suppress(gradwire.StoreFullError):
            while True:
                ballast.append(remote.put(np.zeros(size, np.uint8)))
    yield
    for each in ballast:
        each.delete()


@pytest.mark.parametrize(
    "values",
    [
        X,
        X.T,
        np.float32(2),
        np.zeros((0, 3), bool),
        X.astype(ml_dtypes.bfloat16),
        LoDTensor(X, [[0, 1, 2]]),
        LARGE,
        LoDTensor(LARGE, [[0, 5, LARGE.size]]),
    ],
    ids=lambda x: f"{x.dtype}{x.shape}",
)
def test_what_is_saved_is_loaded(remote, values):
    for x in values, remote.put(values), xp.asarray(values):
        assert remote.save("x", x) is None
        loaded = remote.load("x")
        remote.remove("x")
        found = loaded.numpy()
        assert (found.dtype, found.shape) == (values.dtype, values.shape)
        assert found.tobytes() == values.tobytes()
        assert loaded.lod == getattr(values, "lod", [])


def test_saving_a_result_and_loading_it_move_no_data(remote):
    x, sent = remote.put(X), []
    with watch_requests(remote, sent.append):
        remote.save("doubled", x * 2)
        remote.save("total", x.sum())
        assert float(remote.load("doubled").sum()) == 2 * float(remote.load("total"))
    assert max(each.body.size for each in sent) < 500


def test_a_loaded_array_keeps_its_values(remote):
    remote.save("x", X)
    first = remote.load("x")
    remote.save("x", first + 1)
    second = remote.load("x")
    second[0] = 0
    assert_array_equal(remote.load("x").numpy(), X + 1)
    remote.load("x").delete()
    remote.remove("x")
    assert_array_equal(first.numpy(), X)
    for use in remote.load, remote.remove:
        with pytest.raises(gradwire.UnknownTensorError, match="'x'"):
            use("x")


def test_the_listing_and_who_may_do_what(remote, bob):
    remote.save("own", [1, 2])
    remote.save("shared/census", np.int8([[3]]))
    own, census = remote.saved()
    assert (own["name"], own["dtype"], own["shape"], own["maker"]) == (
        "own",
        "float64",
        [2],
        "alice",
    )
    assert abs(datetime.now(UTC) - datetime.fromisoformat(own["modified"])).total_seconds() < 600
    assert bob.saved() == [census]
    assert bob.load("shared/census").tolist() == [[3]]
    with pytest.raises(gradwire.UnknownTensorError):
        bob.load("own")
    for change in bob.remove, lambda name: bob.save(name, X):
        with pytest.raises(gradwire.ForbiddenError):
            change("shared/census")


@pytest.mark.parametrize("name", ["a/b/c", "50% of ?x=#1 & +", "%2E%2E", "größe ∑", "...", " a "])
def test_a_name_stays_text(remote, name):
    remote.save(name, 1.0)
    assert [each["name"] for each in remote.saved()] == [name]
    assert float(remote.load(name)) == 1


@pytest.mark.parametrize("name", ["", "..", "../tensors", "a/./b", "a/", "/a", "a\n", "\udc80", 7])
def test_a_name_that_could_be_another_path_is_not_sent(remote, name):
    sent = []
    with watch_requests(remote, sent.append):
        for use in remote.load, remote.remove, lambda name: remote.save(name, X):
            with pytest.raises(gradwire.InvalidArgumentError, match="the name"):
                use(name)
    assert not sent


def test_a_damaged_file(remote, folder):
    (folder / "shared").mkdir(exist_ok=True)
    (path := folder / "shared/cut.npy").write_bytes(b"\x93NUMPY")
    try:
        assert "error" in remote.saved()[0]
        with pytest.raises(gradwire.DamagedDataError, match="shared/cut"):
            remote.load("shared/cut")
    finally:
        path.unlink()


def test_a_traced_array_cannot_be_saved(remote):
    with pytest.raises(gradwire.TracingError):
        gradwire.jit(lambda x: remote.save("x", x))(remote.put(X))


def test_an_array_of_another_server_passes_through(remote, server_on):
    with gradwire.Client(server_on("cpu").url) as other:
        remote.save("x", other.put(X) + 1)
    assert_array_equal(remote.load("x").numpy(), X + 1)


def test_loading_and_reading_need_no_room(remote):
    for name, values in {"x": X, "large": LARGE, "lod": LoDTensor(X, [[0, 2]])}.items():
        remote.save(name, values)
    with full_store(remote):
        x, large = remote.load("x"), remote.load("large")
        assert_array_equal(x.numpy(), X)
        assert_array_equal(large.numpy(), LARGE)
        assert_array_equal((large * 2).numpy(), LARGE * 2)
        assert remote.load("lod").numpy().lod == [[0, 2]]
        assert str(large) == str(LARGE)
        assert float(gradwire.jit(xp.sum)(x)) == X.sum()
        remote.load("x").delete()
        with pytest.raises(gradwire.StoreFullError):
            _ = x.id
    assert x.id in {each.id for each in remote.tensors()}
    remote.remove("x")
    assert_array_equal(x.numpy(), X)


def test_an_array_that_had_no_room_never_takes_its_names_next_value(remote):
    remote.save("x", X)
    with full_store(remote):
        x = remote.load("x")
        remote.save("x", x + 1)
        assert_array_equal(remote.load("x").numpy(), X + 1)
        for read in x.numpy, x.sum().numpy:
            with pytest.raises(gradwire.UnknownTensorError, match="'x'"):
                read()


def test_with_an_async_client(server, remote):
    async def main():
        async with gradwire.AsyncClient(server.url, api_key="alice-key") as remote:
            values = LARGE.copy()
            saving = remote.save("x", values)
            values[:] = 0
            await saving
            x = await remote.load("x")
            saving = remote.save("y", x)
            x += 1
            await saving
            await remote.save("z", x * 2)
            await remote.remove("x")
            assert [each["name"] for each in await remote.saved()] == ["y", "z"]
            with pytest.raises(gradwire.InvalidArgumentError):
                await remote.save("..", x)
            return [await (await remote.load(name)) for name in "yz"]

    assert_array_equal(asyncio.run(main()), [LARGE, (LARGE + 1) * 2])


@pytest.mark.slow
def test_the_next_local_server_finds_what_one_saved(tmp_path):
    with gradwire.local(data_dir=tmp_path) as remote:
        remote.save("x", X)
    with gradwire.local(data_dir=tmp_path) as remote:
        assert_array_equal(remote.load("x").numpy(), X)
