"""A live client among forked and spawned processes."""

import asyncio
import gc
import multiprocessing
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import numpy as np
import pytest
import trustme

import gradwire
from support.forked import serve
from support.servers import environment, wait_for

# Python warns of any fork among threads, and JAX of any fork once another test has loaded it.
pytestmark = pytest.mark.filterwarnings(r"ignore:.*fork\(\)")

POOLED = 40_000  # elements of a reply whose buffer is reused


@contextmanager
def children(work, *arguments, count=1, method="fork"):
    """Runs `work(number, *arguments)` in each, and fails if one fails or hangs."""
    context = multiprocessing.get_context(method)
    started = [context.Process(target=work, args=(n + 1, *arguments)) for n in range(count)]
    try:
        for child in started:
            child.start()
        yield
        for child in started:
            child.join(60)
        assert [child.exitcode for child in started] == [0] * count
    finally:
        for child in started:
            child.kill()
            child.join()


def in_child(work):
    with children(lambda _: work()):
        pass


def check_replies(number, negative, calls=60):
    for call in range(calls):
        x = np.full(POOLED if call % 10 == 0 else 3, 1000.0 * number + call)
        assert np.array_equal(negative(x), -x)


def kept(remote):
    return {each.id for each in remote.tensors()}


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    pem = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
    pem.write_to_path(folder / "server.pem")
    with serve(f"--ssl-certfile={folder / 'server.pem'}") as server:
        yield {"url": server.url, "ca_file": folder / "ca.pem"}


@pytest.fixture(params=["direct", "https", "proxy"])
def route(request, server, monkeypatch):
    """A client's arguments, for each of the transports that it chooses among."""
    if request.param == "https":
        return request.getfixturevalue("tls")
    if request.param == "direct":
        return {"url": server.url}
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HTTP_PROXY", server.url)  # it takes absolute URLs, as a proxy does
    return {"url": "http://127.0.0.2:9"}


def test_forked_children_get_their_own_replies(route):
    with gradwire.Client(**route, retries=0, timeout=30) as remote:
        check_replies(0, remote.negative, 1)
        with children(check_replies, remote.negative, count=4):
            check_replies(0, remote.negative)
        check_replies(0, remote.negative, 1)


def test_forked_children_of_an_async_client_get_their_own_replies(route):
    remote = gradwire.AsyncClient(**route, retries=0, timeout=30)

    def work(number):
        with asyncio.Runner() as own:
            check_replies(number, lambda x: own.run(remote.negative(x)))
            own.run(remote.aclose())

    with asyncio.Runner() as runner:
        x = runner.run(remote.put([1, 2]))
        with children(work, count=3):
            check_replies(0, lambda x: runner.run(remote.negative(x)))
        in_child(lambda: asyncio.run(remote.aclose()))
        assert runner.run(x.numpy()).tolist() == [1, 2]
        runner.run(remote.aclose())


def test_a_given_httpx_transport_connects_anew_in_a_child(server):
    transport = httpx.HTTPTransport()
    with gradwire.Client(server.url, transport=transport, retries=0, timeout=30) as remote:
        check_replies(0, remote.negative, 1)
        with children(check_replies, remote.negative, count=3):
            check_replies(0, remote.negative)


def test_another_given_transport_is_refused_in_a_child_once_it_has_been_used(server):
    class Wrapper(httpx.BaseTransport):
        def __init__(self):
            inner = httpx.HTTPTransport()
            self.handle_request, self.close = inner.handle_request, inner.close

    def refused():
        with pytest.raises(gradwire.InvalidArgumentError, match="fork"):
            remote.negative(1)
        remote.close()

    with gradwire.Client(server.url, transport=Wrapper()) as remote:
        in_child(lambda: check_replies(1, remote.negative, 2))
        assert remote.negative(1) == -1
        in_child(refused)


@pytest.mark.parametrize("ending", ["close", "collect", "overwrite"])
def test_only_the_maker_frees_a_tensor(server, ending):
    def child():
        own = handles[0] * 2
        assert own.id in kept(remote)
        assert own.numpy().tolist() == [2, 4]
        if ending == "overwrite":
            assert remote.cumprod_(handles[0], reverse=True).numpy().tolist() == [2, 2]
        if ending == "close":
            remote.close()
        else:
            del own, handles[:]
            gc.collect()
            with gradwire.Client(server.url) as observer:
                wait_for(lambda: kept(observer) <= before, 20)  # with no further call

    with gradwire.Client(server.url) as remote:
        handles = [remote.put([1, 2])]
        before = kept(remote)
        in_child(child)
        assert kept(remote) == before
        assert handles[0].numpy().tolist() == [1, 2]


def test_a_closed_client_is_closed_in_a_child(server):
    def child():
        with pytest.raises(RuntimeError, match="closed"):
            remote.negative(1)

    with gradwire.Client(server.url) as remote:
        pass
    in_child(child)


def test_a_fork_among_busy_threads_inherits_no_held_lock(server):
    def churn(number):
        while not stop.is_set():
            check_replies(number, lambda x: (-remote.put(x)).numpy(), 2)

    def child():
        results.clear()
        check_replies(9, lambda x: (-remote.put(x)).numpy(), 2)
        remote.close()

    stop = threading.Event()
    with gradwire.Client(server.url, timeout=30) as remote, ThreadPoolExecutor() as pool:
        results = [remote.negative(np.ones(POOLED))]
        threads = [pool.submit(churn, number) for number in range(3)]
        try:
            for _ in range(12):
                in_child(child)
        finally:
            stop.set()
        for thread in threads:
            thread.result()


def test_a_call_that_is_given_up_hangs_up_though_a_child_has_its_socket():
    async def main(listener):
        async with gradwire.AsyncClient(f"127.0.0.1:{listener.getsockname()[1]}") as remote:
            call = asyncio.create_task(remote.negative(1))
            connection, _ = await asyncio.to_thread(listener.accept)
            connection.settimeout(20)
            await asyncio.to_thread(connection.recv, 1)
            done = multiprocessing.get_context("fork").Event()
            with connection, children(lambda _: done.wait()):
                call.cancel()
                await asyncio.wait([call])
                while connection.recv(1000):
                    pass
                done.set()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        asyncio.run(main(listener))


LEAVES_THE_BLOCK = """
import os, sys, gradwire

with gradwire.local() as remote:
    x = remote.put([1, 2])
    if not os.fork():
        print(x.numpy(), flush=True)
        sys.exit()
    assert os.wait()[1] == 0
    print(x.numpy())
"""


def test_a_child_that_exits_leaves_a_local_server_and_its_tensors():
    command = [sys.executable, "-c", LEAVES_THE_BLOCK]
    printed = subprocess.check_output(command, env=environment(), text=True, timeout=120)
    assert printed.splitlines() == ["[1. 2.]"] * 2


def share_by_session(number, url, session, id):
    with gradwire.Client(url, session=session) as remote:
        (x,) = (each for each in remote.tensors() if each.id == id)
        assert remote.multiply(x, number).numpy().tolist() == [number, 2 * number]


def test_spawned_children_share_tensors_by_session(remote):
    x = remote.put([1, 2])
    before = kept(remote)
    with children(share_by_session, remote.url, remote.session, x.id, count=2, method="spawn"):
        check_replies(0, remote.negative)
    assert kept(remote) == before
