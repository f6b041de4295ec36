"""Stops, restarts and cut connections give a whole, right result or an error, and nothing else."""

import asyncio
import signal
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import numpy as np
import pytest

import gradwire
from support.callers import (
    DIAG,
    DIGAMMA,
    MIB,
    Caller,
    assert_digamma,
    head,
    metric,
    pack,
    read_replies,
    records,
    request,
    serve_altered,
    unpack,
    values,
    wait_until_queued,
    wait_until_reserved,
)
from support.forked import serve
from support.servers import wait_for

X = values(4 * MIB)


def wait_until_draining(server):
    wait_for(lambda: request(server, "GET", "/readyz").status_code == 503, 10)


def assert_clean_exit(server):
    assert server.process.wait(30) == 0
    assert not [record for record in records(server) if record["level"] == "error"]


def test_both_clients_carry_on_across_a_restart():
    with asyncio.Runner() as runner, serve() as first, gradwire.Client(first.url) as remote:
        other = gradwire.AsyncClient(first.url)
        assert_digamma(remote.digamma(X), X)
        assert_digamma(runner.run(other.digamma(X)), X)
        first.process.terminate()
        assert_clean_exit(first)  # idle connections do not hold it up
        with serve(f"--port={httpx.URL(first.url).port}"):
            assert_digamma(remote.digamma(X + 1), X + 1)
            assert_digamma(runner.run(other.digamma(X + 2)), X + 2)
            runner.run(other.aclose())


def test_sigterm_finishes_calls_that_are_uploading_queued_or_downloading():
    vector, large = values(8000), values(20 * MIB)
    with (
        serve("--memory-budget-bytes=64MiB") as server,
        gradwire.Client(server.url, retries=0) as remote,
        ThreadPoolExecutor() as threads,
        Caller(server, pack(vector), DIAG) as downloading,
        Caller(server, pack(large)) as uploading,
    ):
        downloading.send()
        uploading.send(MIB)
        wait_until_reserved(server, 35 * MIB)
        queued = threads.submit(remote.digamma, large + 1)
        wait_until_queued(server, 1)

        server.process.terminate()
        wait_until_draining(server)
        server.process.terminate()  # a second one changes nothing
        assert request(server, "GET", "/healthz").status_code == 200
        with pytest.raises(gradwire.UnavailableError, match="stopping"):
            remote.digamma(X)

        np.testing.assert_array_equal(downloading.result(), np.diag(vector))
        assert_digamma(uploading.send().result(), large)
        assert_digamma(queued.result(), large + 1)
        assert_clean_exit(server)


@pytest.mark.slow
def test_a_draining_server_serves_on_and_closes_each_connection_after_a_whole_request():
    small = head(DIGAMMA, len(pack(X[:4]))) + pack(X[:4])
    with serve("--drain-seconds=600", "--shutdown-seconds=0.01") as server:
        assert "connection" not in request(server, "GET", "/v1/info").headers
        server.process.terminate()
        wait_until_draining(server)
        assert request(server, "GET", "/healthz").status_code == 200

        with Caller(server, pack(X)) as caller, caller.send().reply() as reply:
            assert reply.headers["connection"] == "close"
            assert_digamma(unpack(reply.read()), X)
            assert caller.socket.recv(1) == b""

        with Caller(server, pack(X), "/nothing") as caller:
            with caller.send(MIB).reply() as reply:
                assert (reply.status, reply.headers["connection"]) == (404, None)
                reply.read()
            caller.send().socket.sendall(small * 3)
            replies = read_replies(caller.socket)
        assert [each.status for each in replies] == [200] * 3
        assert [each.headers["connection"] for each in replies] == [None, None, "close"]

        server.process.send_signal(signal.SIGINT)
        assert_clean_exit(server)


@pytest.mark.slow
def test_after_the_drain_new_calls_are_refused_and_old_ones_finish():
    with serve("--drain-seconds=0.3") as server, Caller(server, pack(X)) as uploading:
        uploading.send(MIB)
        wait_until_reserved(server, X.nbytes)
        server.process.terminate()
        wait_for(lambda: request(server, "POST", DIGAMMA, json={"x": 1}).status_code == 503)
        assert_digamma(uploading.send().result(), X)
        assert_clean_exit(server)


@pytest.mark.slow
def test_ctrl_c_does_not_wait_for_a_drain():
    with serve("--drain-seconds=600") as server:
        server.process.send_signal(signal.SIGINT)
        assert_clean_exit(server)


@contextmanager
def computing(tmp_path, x, retries):
    """A server whose kernel is in the middle of `digamma_(x)`, until the file is deleted."""
    hold = tmp_path / "hold"
    with (
        ThreadPoolExecutor() as threads,
        serve_altered("hold_kernels", HOLD=str(hold)) as server,
        gradwire.Client(server.url, retries=retries) as remote,
    ):
        call = threads.submit(remote.digamma_, x)
        wait_for(hold.exists)
        yield server, call, hold


def test_sigterm_finishes_a_call_that_is_computing(tmp_path):
    x = X.copy()
    with computing(tmp_path, x, 0) as (server, call, hold):
        server.process.terminate()
        wait_until_draining(server)
        np.testing.assert_array_equal(x, X)
        hold.unlink()
        assert call.result() is x
        assert_digamma(x, X)
        assert_clean_exit(server)


def test_a_call_whose_server_is_killed_is_sent_to_the_next(tmp_path):
    x = X.copy()
    with computing(tmp_path, x, 12) as (server, call, _):
        server.process.kill()
        server.process.wait()
        np.testing.assert_array_equal(x, X)
        with serve(f"--port={httpx.URL(server.url).port}"):
            assert_digamma(call.result(), X)


@pytest.mark.parametrize(
    ("seconds", "signals"),
    [(0.3, [signal.SIGTERM]), (100, [signal.SIGINT] * 2)],
    ids=["deadline", "second interrupt"],
)
def test_calls_that_outlast_the_drain_are_cut_so_that_they_are_retried(seconds, signals):
    with serve(f"--shutdown-seconds={seconds}") as server, Caller(server, pack(X)) as caller:
        caller.send(MIB)
        wait_until_reserved(server, X.nbytes)
        for number, each in enumerate(signals):
            if number:
                wait_until_draining(server)
            server.process.send_signal(each)
        with pytest.raises(ConnectionError):
            caller.problem()
        assert_clean_exit(server)


@contextmanager
def cutting(server, direction, after):
    """The URL of a relay to `server`, which cuts its first connection after so many bytes."""
    url, allowances = httpx.URL(server.url), iter([{direction: after}])

    def pump(source, sink, left):
        with suppress(OSError):
            while left and (data := source.recv(min(left, MIB))):
                sink.sendall(data)
                left -= len(data)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def relay(client, address, listener):
        allowed = {"upload": 2**60, "download": 2**60} | next(allowances, {})
        with socket.create_connection((url.host, url.port)) as upstream:
            back = threading.Thread(target=pump, args=(upstream, client, allowed["download"]))
            back.start()
            pump(client, upstream, allowed["upload"])
            back.join()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), relay) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{listener.server_address[1]}"
        finally:
            listener.shutdown()


def in_place_sync(url, x, retries):
    with gradwire.Client(url, retries=retries) as remote:
        remote.digamma_(x)


def in_place_async(url, x, retries):
    async def call():
        async with gradwire.AsyncClient(url, retries=retries) as remote:
            await remote.digamma_(x)

    asyncio.run(call())


@pytest.mark.parametrize("in_place", [in_place_sync, in_place_async])
@pytest.mark.parametrize("direction", ["upload", "download"])
@pytest.mark.parametrize("after", [5, 12, 60, 150, MIB, X.nbytes])
def test_a_cut_transfer_leaves_x_alone_and_is_retried(server, in_place, direction, after):
    x = X.copy()
    with cutting(server, direction, after) as url, pytest.raises(gradwire.ConnectionFailedError):
        in_place(url, x, 0)
    np.testing.assert_array_equal(x, X)
    with cutting(server, direction, after) as url:
        in_place(url, x, 1)
    assert_digamma(x, X)
    wait_for(lambda: metric(server, "memory_reserved_bytes") == 0, 10)
