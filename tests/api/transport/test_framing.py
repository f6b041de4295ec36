"""What RFC 9110 and 9112 ask of Host, Expect, Upgrade and closing."""

import json
import socket

import pytest

from support.callers import DIAG, MIB, connect, head, pack, read_replies, unpack, values

X = values(8)
BODY = pack(X)
LAST = b"GET /healthz HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n"
EXPECT = "Expect: 100-continue"
UPGRADE = "Connection: Upgrade", "Upgrade: h2c"


def exchange(server, sent):
    with connect(server) as connection:
        connection.sendall(sent)
        return read_replies(connection)


def probe(version, *headers):
    return "\r\n".join([f"GET /healthz HTTP/{version}", *headers, "", ""]).encode()


@pytest.mark.parametrize(
    "sent",
    [
        probe("1.1"),
        probe("1.1", *UPGRADE),
        probe("1.1", "Host: x", "Host: x"),
        probe("1.1", "Host: y", "host: x"),
        probe("1.0", "Host: x", "Host: y"),
        *(probe("1.1", f"Host: {host}") for host in ("a b", "a/b", "u@a", "a:b", "[::1", "é")),
    ],
    ids=repr,
)
def test_a_missing_repeated_or_invalid_host_is_refused_in_its_turn(server, sent):
    before, refusal = exchange(server, probe("1.1", "Host: x") + sent + LAST)
    assert (before.status, refusal.status, refusal.headers["connection"]) == (200, 400, "close")
    assert b"exactly one Host" in refusal.body


@pytest.mark.parametrize(
    "host", ["", "a_b.example", "A.example.:80", "[::1]:80", "127.0.0.1:", "a "]
)
def test_valid_hosts(server, host):
    sent = probe("1.1", f"Host: {host}", "Accept: */*", "Accept: text/plain")
    assert [each.status for each in exchange(server, sent + LAST)] == [200, 200]


def test_http_1_0_needs_no_host(server):
    assert [each.status for each in exchange(server, probe("1.0"))] == [200]


@pytest.mark.parametrize("headers", [UPGRADE, [EXPECT]], ids=["upgrade", "expect"])
def test_http_1_0_has_no_upgrade_no_continue_and_one_request(server, headers):
    sent = head(DIAG, len(BODY), *headers).replace(b"HTTP/1.1", b"HTTP/1.0")
    (reply,) = exchange(server, sent + BODY)
    assert (reply.status, reply.headers["connection"]) == (200, "close")
    assert (unpack(reply.body).diagonal() == X).all()


def test_a_call_that_waits_for_continue_gets_it_and_keeps_its_connection(server):
    with connect(server) as connection:
        connection.sendall(head(DIAG, len(BODY), EXPECT))
        assert connection.recv(4096) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(BODY + LAST)
        assert [each.status for each in read_replies(connection)] == [200, 200]


@pytest.mark.parametrize("length", [5, 8 * MIB, None], ids=["short", "long", "chunked"])
@pytest.mark.parametrize("then", [LAST, bytes(8 * MIB)], ids=["a request", "the body"])
def test_a_refusal_in_place_of_continue_is_the_last_reply(server, length, then):
    with connect(server) as connection:
        connection.sendall(head("/nothing", length, EXPECT))
        connection.recv(1, socket.MSG_PEEK)
        connection.sendall(then)
        (reply,) = read_replies(connection)
    assert (reply.status, reply.headers["connection"]) == (404, "close")


def test_a_caller_that_did_not_wait_for_continue_keeps_its_connection(server):
    with connect(server) as connection:
        connection.sendall(head("/nothing", 10, EXPECT) + bytes(5))
        connection.recv(1, socket.MSG_PEEK)
        connection.sendall(bytes(5) + LAST)
        assert [each.status for each in read_replies(connection)] == [404, 200]


def test_a_caller_that_asks_to_close_can_finish_its_upload_and_read_the_refusal(server):
    """Python's urllib does this, and so does nginx by default."""
    (reply,) = exchange(server, head("/nothing", 16 * MIB, "Connection: close") + bytes(16 * MIB))
    assert json.loads(reply.body)["code"] == "not_found"
