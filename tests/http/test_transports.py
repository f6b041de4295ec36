"""Both clients' direct transports, against whatever a gateway might send."""

import asyncio
import gzip
import subprocess
import sys

import msgpack
import numpy as np
import pytest

import gradwire
from support.callers import MIB, assert_digamma, values
from support.scripted_gateway import HANG_UP, SMALL, async_caller, gateway, head, sized, sync_caller
from support.servers import ROOT, environment, needs

OUT = values(MIB)
BODY = msgpack.packb({"out": {"dtype": "float32", "shape": OUT.shape, "data": OUT.tobytes()}})


def chunked(body):
    pieces = (body[at : at + 70_000] for at in range(0, len(body), 70_000))
    framed = b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces)
    return head("Transfer-Encoding: chunked") + framed + b"0\r\nA: trailer\r\n\r\n"


@pytest.fixture(params=[sync_caller, async_caller])
def caller(request):
    return request.param


WHOLE = {
    "sized": ([sized(BODY)], 1),
    "chunked": ([chunked(BODY)], 1),
    "compressed": ([sized(gzip.compress(BODY, 1), "Content-Encoding: gzip")], 1),
    "in drips": ([*(bytes([byte]) for byte in sized(BODY)[:200]), sized(BODY)[200:]], 1),
    "after hints": ([b"HTTP/1.1 103 Early Hints\r\nContent-Type: a/b\r\n\r\n", sized(BODY)], 1),
    "not ASCII": ([sized(BODY, "Via: caf\xe9")], 1),
    "closing": ([sized(BODY, "Connection: close")], 3),
    "up to the close": ([head() + BODY, HANG_UP], 3),
}


@pytest.mark.parametrize(("reply", "connections"), WHOLE.values(), ids=WHOLE)
def test_every_framing_is_read_and_connections_are_reused(caller, reply, connections):
    with gateway(reply) as seen, caller(seen.url) as call:
        for _ in range(3):
            np.testing.assert_array_equal(call(), OUT)
    assert len(seen.ports) == connections


def test_a_connection_that_has_long_been_idle_is_not_used(caller, monkeypatch):
    monkeypatch.setattr("gradwire._http.pool._IDLE_SECONDS", 0)
    with gateway([sized(SMALL)]) as seen, caller(seen.url) as call:
        assert call() == call() == 0
    assert len(seen.ports) == 2


BROKEN = {
    "nothing": [HANG_UP],
    "half a head": [sized(BODY)[:40], HANG_UP],
    "short": [sized(BODY)[:-1], HANG_UP],
    "short chunks": [chunked(BODY)[:-30], HANG_UP],
    "not HTTP": [b"SSH-2.0-OpenSSH\r\n"],
    "two lengths": [sized(SMALL, "Content-Length: 1")],
    "two replies": [sized(SMALL) * 2],
    "an endless head": [b"HTTP/1.1 200 OK\r\nA: ", b"a" * 4 * MIB],
}


@pytest.mark.parametrize("reply", BROKEN.values(), ids=BROKEN)
def test_a_broken_reply_fails_and_spoils_no_other(caller, reply):
    with gateway(reply, [sized(BODY)]) as seen, caller(seen.url) as call:
        with pytest.raises(gradwire.ConnectionFailedError):
            call()
        np.testing.assert_array_equal(call(), OUT)


@pytest.mark.parametrize("sent", [0, 40, 1000])
def test_silence_times_out(caller, sent):
    with (
        gateway([sized(BODY)[:sent]]) as seen,
        caller(seen.url, timeout=0.2) as call,
        pytest.raises(gradwire.TimedOutError),
    ):
        call()


def test_a_gateways_cookies_come_back_until_it_clears_them(caller):
    cookies = "route=a", "route=b", "route=; Max-Age=0"
    replies = ([sized(SMALL, f"Set-Cookie: {cookie}; Path=/")] for cookie in cookies)
    with gateway(*replies) as seen, caller(seen.url) as call:
        for _ in range(4):
            call()
    assert [headers["cookie"] for _, headers in seen.requests] == [None, "route=a", "route=b", None]


def test_the_callers_own_cookie_is_sent_beside_a_gateways(caller):
    reply = [sized(SMALL, "Set-Cookie: route=a; Path=/")]
    with gateway(reply) as seen, caller(seen.url, headers={"Cookie": "login=b"}) as call:
        assert call() == call() == 0
    assert [headers["cookie"] for _, headers in seen.requests] == ["login=b", "login=b; route=a"]


def test_a_urls_prefix_and_credentials_are_used(caller):
    with gateway([sized(SMALL)]) as seen, caller(seen.url.replace("//", "//a:b@") + "/gpu") as call:
        call()
    ((path, headers),) = seen.requests
    assert (path, headers["authorization"]) == ("/gpu/v1/ops/digamma/forward", "Basic YTpi")
    assert f"http://{headers['host']}" == seen.url


def test_a_host_name_is_resolved(caller):
    with (
        gateway([sized(SMALL)]) as seen,
        caller(seen.url.replace("127.0.0.1", "localhost")) as call,
    ):
        assert call() == 0


def test_many_async_calls_share_a_bounded_number_of_connections():
    async def main():
        async with gradwire.AsyncClient(seen.url, retries=0) as remote:
            return await asyncio.gather(*map(remote.digamma, range(300)))

    with gateway([sized(SMALL)]) as seen:
        assert asyncio.run(main()) == [0] * 300
    assert len(seen.ports) <= 100


def test_a_busy_async_client_works_in_one_event_loop_after_another(server, monkeypatch):
    monkeypatch.setattr("gradwire._http.async_transport._MAX_CONNECTIONS", 2)
    remote = gradwire.AsyncClient(server.url)

    async def main():
        await remote.put([1.0])  # dropped, so the next calls all wait for its deletion
        await asyncio.sleep(0)
        return await asyncio.gather(*map(remote.cumprod, [[2.0]] * 4))

    for _ in range(3):
        assert asyncio.run(main()) == [2] * 4
    asyncio.run(remote.aclose())


def test_a_call_that_is_cancelled_at_any_point_spoils_no_other(server):
    async def main():
        async with gradwire.AsyncClient(server.url, retries=0) as remote:
            for turns in range(120):
                task = asyncio.create_task(remote.digamma(OUT))
                for _ in range(turns):
                    await asyncio.sleep(0)
                task.cancel()
                await asyncio.wait([task])
                x = values(64, turns)
                assert_digamma(await remote.digamma(x), x)

    asyncio.run(main())


@pytest.mark.slow
def test_a_call_to_a_host_that_vanishes_ends_as_a_broken_connection():
    from support import gateways  # which needs the dev extra

    needs(gateways.can_isolate(), "network namespaces")
    command = gateways.isolated(sys.executable, ROOT / "tests/support/vanishing_host.py")
    subprocess.run(command, env=environment(), check=True, timeout=120)
