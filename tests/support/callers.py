"""Callers that stop halfway, and what a server shows of them."""

import http.client
import json
import socket
import ssl
from typing import NamedTuple
from unittest import mock

import httpx
import msgpack
import numpy as np
import scipy.special
from prometheus_client.parser import text_string_to_metric_families

from support.forked import serve
from support.servers import ROOT, wait_for

MIB = 1 << 20
DIGAMMA, DIAG = "/v1/ops/digamma/forward", "/v1/ops/diag/forward"
MSGPACK = {"content-type": "application/msgpack"}
_NO_AUTHORITIES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading the usual ones takes a while


def serve_altered(alterations, *flags, **variables):
    program = (str(ROOT / "tests/support/altered_server.py"),)
    return serve(*flags, program=program, ALTER=alterations, **variables)


def request(server, method, path, **options):
    options = {"timeout": 60, "trust_env": False, "verify": _NO_AUTHORITIES, **options}
    return httpx.request(method, server.url + path, **options)


def watch_requests(remote, note):
    """A context in which `note` is given each request that the client sends."""
    builder = remote._sender.requests

    def build(*arguments, build=builder.build):
        note(request := build(*arguments))
        return request

    return mock.patch.object(builder, "build", build)


def samples(server):
    families = text_string_to_metric_families(request(server, "GET", "/metrics").text)
    return [sample for family in families for sample in family.samples]


def metric(server, name, **labels):
    """The sum of the series that have these labels."""
    named = [each for each in samples(server) if each.name == f"gradwire_{name}"]
    assert named or labels, f"there is no metric {name}"
    return sum(each.value for each in named if labels.items() <= each.labels.items())


def records(server):
    return [json.loads(line) for line in server.log.rpartition("\n")[0].splitlines()]


def logged(server, request_id):
    """A request's log lines, once it has ended."""

    def about():
        found = [each for each in records(server) if each.get("request_id") == request_id]
        return found if found and found[-1]["message"] == "request" else None

    return wait_for(about, 10)


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def values(size, seed=0):
    """`size` bytes of float32."""
    return np.random.default_rng(seed).random(int(size) // 4, np.float32) + np.float32(2)


def assert_digamma(result, x):
    assert result.shape == x.shape
    assert np.abs(result - scipy.special.digamma(x)).max() < 1e-6


def pack(x, **attributes):
    tensor = {"dtype": x.dtype.name, "shape": x.shape, "data": x.tobytes()}
    return msgpack.packb({"x": tensor, **attributes})


def unpack(body):
    out = msgpack.unpackb(body)["out"]
    return np.frombuffer(out["data"], out["dtype"]).reshape(out["shape"])


def connect(server):
    """With a small window, so that a reply which is not read soon backs up into the server."""
    url, connection = httpx.URL(server.url), socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    connection.settimeout(30)
    connection.connect((url.host, url.port))
    return connection


def head(path, length, *headers):
    framing = "Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}"
    lines = [f"POST {path} HTTP/1.1", "Host: x", "Content-Type: application/msgpack", framing]
    return "\r\n".join([*lines, *headers, "", ""]).encode()


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes


def read_replies(connection):
    """Every reply, until the server closes the connection."""
    replies = []
    with connection.makefile("rb") as stream:
        while line := stream.readline():
            headers = http.client.parse_headers(stream)
            body = stream.read(int(headers.get("content-length", 0)))
            replies.append(Reply(int(line.split()[1]), headers, body))
    return replies


class Caller:
    """One call, of which nothing but the head is sent, and nothing read, until that is asked."""

    def __init__(self, server, body, path=DIGAMMA, *headers, chunked=False):
        self.socket = connect(server)
        self._left, self._chunked = memoryview(body), chunked
        self.socket.sendall(head(path, None if chunked else len(body), *headers))

    def send(self, size=None):
        piece = self._left[:size]
        self._left = self._left[len(piece) :]
        if self._chunked:
            piece = b"%x\r\n%b\r\n%b" % (len(piece), piece, b"" if self._left else b"0\r\n\r\n")
        self.socket.sendall(piece)
        return self

    def reply(self):
        reply = http.client.HTTPResponse(self.socket)
        try:
            reply.begin()
        except BaseException:
            reply.close()
            raise
        return reply

    def result(self):
        with self.reply() as reply:
            body = reply.read()
        assert reply.status == 200, body
        return unpack(body)

    def problem(self):
        with self.reply() as reply:
            return json.loads(reply.read())

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.socket.close()


def wait_until_reserved(server, size):
    wait_for(lambda: metric(server, "memory_reserved_bytes") >= size, 30)


def wait_until_queued(server, calls):
    wait_for(lambda: metric(server, "queue_length") == calls, 15)
