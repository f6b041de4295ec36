"""Connections that take and do not give: unread pipelines, and more idle ones than files."""

import resource
import select
import socket
import ssl
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from http.client import parse_headers

import psutil
import pytest
import trustme

import gradwire
from support.callers import (
    DIAG,
    DIGAMMA,
    MIB,
    Caller,
    assert_digamma,
    connect,
    head,
    metric,
    pack,
    request,
    serve_altered,
    unpack,
    values,
    wait_until_queued,
    wait_until_reserved,
)
from support.servers import needs, wait_for

FILES = 256
X = values(64)
CALL = head(DIGAMMA, len(pack(X))) + pack(X)
PROBE = b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"
UPGRADE = b"GET /healthz HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n"


def chunked(body):
    return head(DIGAMMA, None) + b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)


def read_reply(replies):
    assert replies.readline() == b"HTTP/1.1 200 OK\r\n"
    return replies.read(int(parse_headers(replies)["content-length"]))


def serve_with_files(soft, hard, *flags):
    return serve_altered("limit_files", *flags, FILE_LIMITS=f"{soft} {hard}")


@pytest.fixture(scope="module")
def cramped():
    flags = "--stall-seconds=600", "--memory-budget-bytes=64MiB"
    with serve_with_files(FILES, FILES, *flags) as server:
        with gradwire.Client(server.url) as remote:
            remote.digamma(X)
        yield server
        assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def narrow():
    with serve_altered("shrink_send_buffers", "--stall-seconds=600") as server:
        with gradwire.Client(server.url) as remote:
            remote.digamma(X)
        yield server
        assert "Traceback" not in server.log


def crowd(stack, server, sent=b""):
    """Half as many connections again as the server has files. Each sends this, and no more."""
    connections = []
    for _ in range(FILES * 3 // 2):
        connections.append(stack.enter_context(connect(server)))
        with suppress(ConnectionError):
            connections[-1].sendall(sent)
    return connections


def is_closed(connection):
    connection.setblocking(False)
    try:
        while connection.recv(MIB):
            pass
    except BlockingIOError:
        return False
    except ConnectionError:
        pass
    return True


@pytest.mark.parametrize(
    "one", [PROBE, CALL, chunked(pack(X)), UPGRADE], ids=["probe", "call", "chunked", "upgrade"]
)
def test_reading_pauses_while_replies_are_not_read(narrow, one):
    most = 24 * MIB  # well past what the sockets' buffers hold
    process = psutil.Process(narrow.process.pid)
    with connect(narrow) as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 16)
        before, stream, sent = process.memory_info().rss, memoryview(one * (most // len(one))), 0
        while select.select([], [connection], [], 1)[1]:
            sent += connection.send(stream[sent : sent + MIB])
            assert sent < len(stream)
            assert process.memory_info().rss - before < 8 * MIB
        assert request(narrow, "GET", "/healthz").status_code == 200


def test_a_long_pipeline_of_every_framing_is_answered_in_order(server):
    sizes = [64, 1000, 64, 5000, 64, 64, 70_000, 64, 64, 600_000] * 5
    inputs = [values(size, seed) for seed, size in enumerate(sizes)]
    offer = "Connection: Upgrade", "Upgrade: h2c"
    framings = [
        lambda body: head(DIGAMMA, len(body)) + body,
        lambda body: head(DIGAMMA, len(body), *offer) + body,
        chunked,
    ]
    calls = [framings[n % 3](pack(x)) + PROBE * 60 for n, x in enumerate(inputs)]
    with (
        ThreadPoolExecutor(1) as thread,
        connect(server) as connection,
        connection.makefile("rb") as replies,
    ):
        sending = thread.submit(connection.sendall, b"".join(calls))
        for x in inputs:
            assert_digamma(unpack(read_reply(replies)), x)
            assert {read_reply(replies) for _ in range(60)} == {b'{"status":"ok"}'}
        sending.result()


def test_a_caller_that_leaves_is_noticed_with_requests_behind_its_call(cramped):
    body = pack(values(12_800))  # its result takes over half of the budget
    with Caller(cramped, body, DIAG) as holder:
        holder.send()
        wait_until_reserved(cramped, 32 * MIB)
        with Caller(cramped, body, DIAG) as leaver:
            leaver.send()
            wait_until_queued(cramped, 1)
            leaver.socket.sendall(PROBE * 100)
        wait_until_queued(cramped, 0)


def test_the_soft_limit_on_files_is_raised():
    with serve_with_files(FILES, 4 * FILES) as server, ExitStack() as stack:
        connections = crowd(stack, server)
        assert request(server, "GET", "/healthz").status_code == 200
        assert not any(map(is_closed, connections))


@pytest.mark.parametrize(
    "sent",
    [b"", PROBE, PROBE[:20], head("/nothing", 1000), CALL[:-10]],
    ids=["silent", "answered", "half a head", "refused", "half a body"],
)
def test_the_oldest_connections_make_way_for_probes_and_calls(cramped, sent):
    with ExitStack() as stack:
        connections = crowd(stack, cramped, sent)
        assert request(cramped, "GET", "/healthz").status_code == 200
        with gradwire.Client(cramped.url, retries=0) as remote:
            assert_digamma(remote.digamma(X), X)
        assert all(map(is_closed, connections[:20]))
        assert not any(map(is_closed, connections[-20:]))
    wait_for(lambda: metric(cramped, "memory_reserved_bytes") == 0)


def test_idle_connections_do_not_displace_calls(cramped):
    large, vector = values(4 * MIB), values(8000)
    with (
        Caller(cramped, pack(large)) as uploading,
        Caller(cramped, pack(vector), DIAG) as downloading,
        ExitStack() as stack,
    ):
        uploading.send(MIB)
        downloading.send()
        wait_until_reserved(cramped, 19 * MIB)
        crowd(stack, cramped)
        assert request(cramped, "GET", "/healthz").status_code == 200
        assert_digamma(uploading.send().result(), large)
        assert (downloading.result().diagonal() == vector).all()


def test_when_every_connection_has_a_call_new_ones_wait_and_none_is_cut(tmp_path):
    needs(sys.platform == "linux", "Linux, to limit a running process")
    hold, x = tmp_path / "hold", values(100_000)
    with serve_altered("hold_kernels", HOLD=str(hold)) as server, ExitStack() as stack:
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (FILES, FILES))
        callers = [stack.enter_context(Caller(server, pack(x))).send() for _ in range(FILES)]
        wait_for(lambda: psutil.Process(server.process.pid).num_fds() > FILES // 2)
        time.sleep(0.5)  # long enough for a stalled transfer to be cut

        def release_kernels(caller):
            hold.unlink(missing_ok=True)
            return select.select([caller.socket], [], [], 0)[0]

        for caller in callers:
            wait_for(partial(release_kernels, caller))
            with caller:
                assert_digamma(caller.result(), x)


@pytest.mark.parametrize("sent", [b"", b"\x16\x03\x01\x02\x00\x01"], ids=["silent", "half a hello"])
def test_unfinished_tls_handshakes_make_way_too(tmp_path, sent):
    authority, trust = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(trust)
    pem = tmp_path / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    with serve_with_files(FILES, FILES, f"--ssl-certfile={pem}") as server, ExitStack() as stack:
        connections = crowd(stack, server, sent)
        assert request(server, "GET", "/healthz", verify=trust).status_code == 200
        assert all(map(is_closed, connections[:20]))
        server.process.terminate()
        assert server.process.wait(30) == 0
        assert '"error"' not in server.log
