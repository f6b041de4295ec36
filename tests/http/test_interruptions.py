"""Calls that are cancelled, interrupted or timed out leave nothing behind."""

import asyncio
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import msgpack
import numpy as np
import pytest

import gradwire
from support.callers import MSGPACK, metric
from support.forked import serve
from support.servers import ROOT, environment, wait_for

LARGE = np.arange(1000.0)  # so that results of its size are kept


@pytest.fixture(scope="module")
def server():
    """One of its own, so that every kept tensor is these tests'."""
    with serve() as running:
        yield running


def kept(server):
    return metric(server, "kept_tensors")


class Stalling(httpx.AsyncHTTPTransport):
    """Holds up the next request with the method `stall`: a POST's reply, or a DELETE itself."""

    def __init__(self):
        super().__init__()
        self.stall, self.stalled = None, asyncio.Event()

    async def handle_async_request(self, request):
        if request.method != self.stall:
            return await super().handle_async_request(request)
        self.stall = None
        if request.method == "POST":
            await (await super().handle_async_request(request)).aclose()
        self.stalled.set()
        return await asyncio.Future()

    async def cancel(self, method, awaitable):
        self.stall, task = method, asyncio.ensure_future(awaitable)
        await self.stalled.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task


KEEPING = {
    "put": lambda remote, x: remote.put([1]),
    "op": lambda remote, x: gradwire.compute(remote.negative(x)),
    "expression": lambda remote, x: gradwire.compute(-x, x + 1),
    "put of an array": lambda remote, x: remote.put(-x),
    "jit": lambda remote, x: gradwire.compute(gradwire.jit(lambda: (-x, x + 1))()),
    "map": lambda remote, x: remote.map("negative", [x]),
}


@pytest.mark.parametrize("start", KEEPING.values(), ids=KEEPING)
def test_a_call_cancelled_with_its_reply_on_the_way_keeps_nothing(server, start):
    async def main():
        transport = Stalling()
        async with gradwire.AsyncClient(server.url, transport=transport) as remote:
            x = await remote.put(LARGE)
            await transport.cancel("POST", start(remote, x))
            await asyncio.to_thread(wait_for, lambda: kept(server) == before + 1, 10)
            assert (await x.numpy()).tolist() == LARGE.tolist()

    before = kept(server)
    asyncio.run(main())


def test_a_call_cancelled_at_any_point_keeps_nothing(server):
    async def main():
        async with gradwire.AsyncClient(server.url) as remote:
            for turns in range(150):
                task = asyncio.create_task(remote.put(np.ones(turns * 1000)))
                for _ in range(turns):
                    await asyncio.sleep(0)
                task.cancel()
                await asyncio.wait([task])

    before = kept(server)
    asyncio.run(main())
    assert kept(server) == before


def test_a_deletion_that_is_cancelled_is_sent_again(server):
    async def main():
        transport = Stalling()
        async with gradwire.AsyncClient(server.url, transport=transport) as remote:
            await remote.put([1])
            await transport.cancel("DELETE", remote.info())

    before = kept(server)
    asyncio.run(main())
    assert kept(server) == before


@pytest.mark.parametrize(
    ("failure", "error"),
    [
        (httpx.ReadTimeout(""), gradwire.TimedOutError),
        (httpx.ReadError(""), gradwire.ConnectionFailedError),
        (SystemExit(), SystemExit),
    ],
)
def test_a_sync_call_that_loses_its_reply_keeps_nothing(server, failure, error):
    class Losing(httpx.HTTPTransport):
        def handle_request(self, request):
            response = super().handle_request(request)
            if request.method == "POST":
                response.close()
                raise failure
            return response

    before = kept(server)
    with gradwire.Client(server.url, transport=Losing(), retries=1) as remote:
        with pytest.raises(error):
            remote.put([1])
        wait_for(lambda: kept(server) == before, 10)


def test_a_sync_call_that_times_out_hangs_up():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        gradwire.Client(f"127.0.0.1:{listener.getsockname()[1]}", timeout=0.5) as remote,
    ):
        with pytest.raises(gradwire.TimedOutError):
            remote.negative(1)
        with listener.accept()[0] as connection, connection.makefile("rb") as received:
            connection.settimeout(20)
            assert received.read().startswith(b"POST")


def test_a_server_that_cannot_delete_by_key_does_no_harm():
    def answer(request):
        requests.append(request)
        if request.method == "POST":
            raise httpx.ReadTimeout("")
        if request.method == "DELETE":
            return httpx.Response(405)
        return httpx.Response(200, headers=MSGPACK, content=msgpack.packb({"device": "cpu"}))

    requests = []
    with gradwire.Client(transport=httpx.MockTransport(answer)) as remote:
        with pytest.raises(gradwire.TimedOutError):
            remote.put([1])
        assert remote.info() == {"device": "cpu"}
    assert [each.method for each in requests] == ["POST", "DELETE", "GET"]
    for name in ("idempotency-key", "x-session-id"):
        assert requests[0].headers[name] == requests[1].headers[name]


def test_a_call_that_was_refused_or_never_sent_needs_no_deletion(server):
    class Recorder(httpx.HTTPTransport):
        def handle_request(self, request):
            methods.append(request.method)
            return super().handle_request(request)

    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        for url in (server.url, f"127.0.0.1:{reserved.getsockname()[1]}"):
            methods = []
            with (
                gradwire.Client(url, transport=Recorder(), retries=0) as remote,
                pytest.raises(gradwire.GradwireError),
            ):
                remote.put(gradwire.LoDTensor([1], [[0, 7]]))
            assert methods == ["POST"]


@pytest.mark.parametrize("how", ["everywhere", "by_signal"])
@pytest.mark.slow
def test_ctrl_c_is_always_raised_and_spoils_nothing(server, how):
    command = [sys.executable, ROOT / "tests/support/interrupted_calls.py", how, server.url]
    subprocess.run(command, env=environment(), check=True, timeout=600)


def test_a_client_behind_a_proxy_works_after_ctrl_c(server):
    variables = {k: v for k, v in environment().items() if not k.lower().endswith("_proxy")}
    variables["HTTP_PROXY"] = server.url  # it takes absolute URLs, as a proxy does
    command = [sys.executable, ROOT / "tests/support/interrupted_calls.py", "while_resetting"]
    subprocess.run([*command, "127.0.0.2:9"], env=variables, check=True, timeout=120)


def test_threads_that_make_and_drop_tensors_leave_none_and_no_thread(server):
    def work(number):
        x = remote.put([number])
        for _ in range(10):
            x = remote.put(x + 1)
        return x.numpy().item()

    before, threads = kept(server), set(threading.enumerate())
    with gradwire.Client(server.url) as remote, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(24))) == list(range(10, 34))
        wait_for(lambda: kept(server) == before, 10)
    gradwire.Client(server.url), gradwire.AsyncClient(server.url)
    wait_for(lambda: set(threading.enumerate()) <= threads, 10)
