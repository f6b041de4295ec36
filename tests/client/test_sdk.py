import asyncio
import email.utils
import gzip
import inspect
import pickle
import socket
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import httpx
import msgpack
import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

import gradwire
from gradwire import LoDTensor
from gradwire._array.programs import run_call
from gradwire._array.values import Value
from gradwire._core import FLOAT64, TensorSpec
from support.callers import metric
from support.servers import serve, wait_for

X = np.arange(1.0, 7.0).reshape(2, 3)
TWO = msgpack.packb(
    {"out": {"dtype": "float64", "shape": [], "data": np.float64(2).tobytes(), "new": 1}}
)


class Foreign:
    def __array__(self, dtype=None, copy=None):
        return X


class Recorder(httpx.HTTPTransport):
    sent = 0

    def handle_request(self, request):
        self.sent += int(request.headers.get("content-length", 0))
        return super().handle_request(request)


def scripted(*replies, **options):
    """A client whose requests get these replies, or raise these errors, in turn."""
    pending = list(replies)

    def answer(request):
        assert msgpack.unpackb(request.read()) == {"x": 1}
        reply = pending.pop(0)
        if isinstance(reply, Exception):
            raise reply
        return reply

    return gradwire.Client(transport=httpx.MockTransport(answer), **options)


def success(content=TWO, **headers):
    return httpx.Response(
        200, content=content, headers={"content-type": "application/msgpack", **headers}
    )


@pytest.fixture
def naps(monkeypatch):
    taken = []
    monkeypatch.setattr(time, "sleep", taken.append)
    return taken


@pytest.mark.parametrize(
    "x",
    [
        [[1, 2, 3], [4, 5, 6]],
        (range(1, 4), np.array([4, 5, 6])),
        np.asfortranarray(X),
        np.repeat(X, 2, 1)[:, ::2],
        X[::-1].copy()[::-1],
        X.astype(">f8"),
        np.frombuffer(b" " + X.tobytes(), offset=1).reshape(2, 3),
        memoryview(X),
        np.ma.masked_invalid(X),
        Foreign(),
    ],
    ids=lambda x: type(x).__name__,
)
def test_any_array_like_gives_a_writable_array(remote, x):
    out = remote.cumprod(x, np.int64(1))
    assert (type(out), out.dtype, out.flags.writeable) == (np.ndarray, np.float64, True)
    assert_array_equal(out, [[1, 2, 6], [4, 20, 120]])


def test_scalars(remote):
    assert [remote.digamma(x).dtype for x in (1, 2**70, np.float32(1))] == ["f8", "f8", "f4"]


@pytest.mark.parametrize(
    "x", [[[1], [2, 3]], "1.5", ["a"], None, [None], {1: 2}, np.ma.masked_equal(X, 2), X > 2]
)
def test_what_is_not_a_tensor_is_refused(remote, x):
    with pytest.raises(gradwire.CallError) as refusal:
        remote.digamma(x)
    assert refusal.value.field == "x"


def test_in_place(remote):
    whole = np.full((3, 4), 0.5, ">f4")
    part = whole[:, ::2]
    expected = remote.cumprod(remote.digamma(remote.erfinv(part)), 0)
    assert remote.cumprod_(remote.digamma_(remote.erfinv_(part)), 0) is part
    assert_array_equal(whole[:, ::2], expected)
    assert_array_equal(whole[:, 1::2], 0.5)


@pytest.mark.parametrize(
    ("x", "attributes", "error"),
    [
        (X.copy(), {}, gradwire.InvalidShapeError),
        (X.copy(), {"dim": 0, "dtype": "float32"}, gradwire.InvalidDTypeError),
        (np.broadcast_to(X, (2, 2, 3)), {"dim": 0}, gradwire.InvalidArgumentError),
        ([2.0, 3.0], {}, gradwire.InvalidArgumentError),
    ],
)
def test_in_place_leaves_x_alone_when_it_fails(remote, x, attributes, error):
    before = np.array(x)
    with pytest.raises(error):
        remote.cumprod_(x, **attributes)
    assert_array_equal(x, before)


def test_only_what_a_gradient_reads_is_uploaded(server):
    x, recorder = np.full((200, 200), 0.5), Recorder()
    with gradwire.Client(server.url, transport=recorder) as remote:
        for call, tensors in [
            (lambda: remote.diag_grad(x=x, out_grad=x[0]), 0),
            (lambda: remote.erfinv_grad(x=x, out=x, out_grad=x), 2),
            (lambda: remote.cumprod_grad(x=x, out=x, out_grad=x, dim=0), 2),
            (lambda: remote.logsumexp_grad(x=x[None], out=x, out_grad=x, axis=0), 2),
        ]:
            recorder.sent = 0
            call()
            assert round(recorder.sent / x.nbytes, 1) == tensors


def test_the_methods_match_the_registry(remote):
    for forward in (op for op in remote.ops() if op["group"] in ("main", "companions")):
        assert hasattr(remote, f"{forward['name']}_") == forward["in_place"]
        for op in (forward, forward["grad"]):
            method = getattr(remote, op["name"])
            parameters = dict(inspect.signature(method).parameters)
            takes_aliases = parameters.pop("aliases", None) is not None
            assert method.__doc__
            assert takes_aliases == any(each["aliases"] for each in op["attributes"])
            assert set(parameters) == {each["name"] for each in op["inputs"] + op["attributes"]}
            for each in op["attributes"]:
                default = inspect.Parameter.empty if each["required"] else each["default"]
                assert parameters[each["name"]].default == default


def test_callers_that_share_a_client_get_their_own_results(remote):
    def call(number):
        x = np.full(700_000, 1.0)
        x[0] = number
        return set(np.unique(remote.cumprod(x))), set(remote.diag(np.full((600, 600), number)))

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(call, range(48))) == [({n}, {n}) for n in range(48)]


def test_the_async_client(server, remote):
    async def main():
        async with gradwire.AsyncClient(server.url) as client:
            with pytest.raises(gradwire.InvalidArgumentError):
                await client.cumprod(X, 5)
            assert (await client.infer_shape("diag", (2,))).shape == (2, 2)
            assert (await client.ops(), await client.info()) == (remote.ops(), remote.info())
            return await asyncio.gather(*(client.cumprod([n, *[1] * 300_000]) for n in range(8)))

    assert [set(out) for out in asyncio.run(main())] == [{n} for n in range(8)]
    assert {name for name in dir(gradwire.Client) if name[0] != "_"} - set(
        dir(gradwire.AsyncClient)
    ) == {"close"}


def test_errors_carry_the_problem_and_survive_pickling(remote):
    with pytest.raises(ValueError, match="axis is 7") as refusal:
        remote.logsumexp(X, 7)
    error = pickle.loads(pickle.dumps(refusal.value))
    assert (type(error), error.code) == (gradwire.InvalidArgumentError, "invalid_argument")
    assert (error.field, error.status, bool(error.request_id)) == ("axis", 422, True)


def test_a_lod_tensor_survives_copying():
    tensor = LoDTensor([1, 2, 3], np.array([[0, 1, 3]]))
    assert tensor.copy().lod == pickle.loads(pickle.dumps(tensor)).lod == [[0, 1, 3]]
    assert tensor[1:].lod == []
    with pytest.raises(gradwire.InvalidShapeError, match="list of levels"):
        LoDTensor([1, 2, 3], [0, 3])


def test_retries_back_off_and_honour_retry_after(naps):
    in_a_while = email.utils.formatdate(time.time() + 30, usegmt=True)
    with scripted(
        httpx.ReadError("reset"),
        httpx.Response(502),
        httpx.Response(503, headers={"retry-after": "7"}),
        httpx.Response(503, headers={"retry-after": in_a_while}),
        success(),
        retries=4,
    ) as remote:
        assert remote.digamma(1) == 2
    assert 0 < naps[0] <= naps[1] < 1
    assert 7 < naps[2] < 8
    assert 20 < naps[3] < 32


@pytest.mark.parametrize(
    ("replies", "error"),
    [
        ([httpx.Response(503)] * 6, gradwire.UnavailableError),
        ([httpx.Response(503, headers={"retry-after": "86400"})], gradwire.UnavailableError),
        ([httpx.ReadTimeout("")], gradwire.TimedOutError),
        ([httpx.Response(200, html="<p>Welcome")], gradwire.ServerError),
        ([success(TWO[:-3])], gradwire.ServerError),
    ],
)
def test_when_the_client_gives_up(naps, replies, error):
    with scripted(*replies) as remote, pytest.raises(error):
        remote.digamma(1)
    assert len(naps) == len(replies) - 1


@pytest.mark.parametrize("out", [None, {"dtype": "float64", "shape": [2], "data": bytes(8)}])
def test_a_reply_without_a_whole_result_is_the_servers_fault(out):
    with pytest.raises(gradwire.ServerError, match="corrupt"):
        scripted(success(msgpack.packb({"out": out}))).digamma(1)


def test_a_reply_that_a_gateway_has_chunked_and_compressed():
    packed = gzip.compress(TWO)
    with scripted(
        success(iter([packed[:30], packed[30:]]), **{"content-encoding": "gzip"})
    ) as remote:
        assert remote.digamma(1) == 2


def test_with_no_server_the_error_says_how_to_start_one(monkeypatch, naps):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        monkeypatch.setenv("GRADWIRE_URL", address)
        with gradwire.Client() as remote, pytest.raises(ConnectionError) as failure:
            remote.digamma(1)
    assert f"http://{address}" in str(failure.value)
    assert "gradwire serve" in str(failure.value)


def test_a_url_with_a_query_is_refused(server):
    with pytest.raises(gradwire.InvalidArgumentError, match="is not a URL like"):
        gradwire.Client(f"{server.url}/?key=1")


def test_local_starts_a_server_and_stops_it(tmp_path):
    before = set(psutil.Process().children())
    with gradwire.local(max_result_bytes=100, cache_dir=tmp_path) as remote:
        assert remote.info()["limits"]["max_result_bytes"] == 100
        (process,) = set(psutil.Process().children()) - before
    assert not process.is_running()
    with pytest.raises(gradwire.UnavailableError, match="--threads"), gradwire.local(threads=0):
        pass


def test_the_memory_of_dropped_results_is_reused_up_to_a_limit(remote):
    def address():
        return remote.diag(np.ones(300)).ctypes.data

    held = remote.diag(np.full(300, 2.0))[1:]
    assert address() == address()
    assert held.sum() == 2 * 299
    tracemalloc.start()
    try:
        results = [remote.diag(np.ones(2900)) for _ in range(5)]  # 64 MiB each
        assert tracemalloc.get_traced_memory()[0] > 300 << 20
        del results
        wait_for(lambda: tracemalloc.get_traced_memory()[0] < 257 << 20, 10)
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_110000_tensors_are_listed_and_freed():
    with serve("--memory-budget-bytes=2GiB") as server:
        with gradwire.Client(server.url) as remote:
            inputs = {f"x{k}": Value(TensorSpec(FLOAT64, ()), np.zeros(())) for k in range(10_000)}
            calls = (run_call(remote, {"keep": list(inputs)}, inputs, True) for _ in range(11))
            made = [each for call in calls for each in remote._send(call)["outputs"].values()]
            assert sorted(each.id for each in remote.tensors()) == sorted(each.id for each in made)
        assert metric(server, "kept_tensors") == 0


def listing(*ids, **fields):
    tensors = [{"id": id, "dtype": "float64", "shape": []} for id in ids]
    return success(msgpack.packb({"tensors": tensors, **fields}))


def listed(answer):
    """The ids that each kind of client lists, from a server that answers so."""

    async def main():
        async with gradwire.AsyncClient(transport=httpx.MockTransport(answer)) as client:
            return await client.tensors()

    with gradwire.Client(transport=httpx.MockTransport(answer)) as remote:
        return [[each.id for each in found] for found in (remote.tensors(), asyncio.run(main()))]


def test_a_listing_goes_on_past_short_pages_and_takes_any_cursor():
    def answer(request):
        ids, cursor = pages[request.url.params.get("after")]
        return listing(*ids, next=cursor)

    pages = {None: ("a", "1&+ "), "1&+ ": ("", "2"), "2": ("bc", None)}
    assert listed(answer) == [["a", "b", "c"]] * 2


def test_closing_gives_up_on_a_server_that_has_gone():
    def answer(request):
        if request.method == "DELETE":
            deletions.append(request)
            raise httpx.ConnectError("refused")
        return success(msgpack.packb({"id": str(len(made)), "dtype": "float64", "shape": []}))

    made, deletions = [], []
    with gradwire.Client(transport=httpx.MockTransport(answer), retries=0) as remote:
        made.extend(remote.put(1) for _ in range(1000))
    assert len(deletions) == 1
