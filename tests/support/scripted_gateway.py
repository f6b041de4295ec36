"""A gateway that sends the bytes that a test gives it, and the two clients that call it."""

import asyncio
import http.server
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from itertools import chain, repeat

import msgpack

import gradwire

SMALL = msgpack.packb({"out": {"dtype": "float32", "shape": [], "data": bytes(4)}})
HANG_UP, STALL = b"hang up", b"neither read nor close"


def head(*headers, status=200, media_type="application/msgpack"):
    lines = [
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}",
        f"Content-Type: {media_type}",
        *headers,
        "",
        "",
    ]
    return "\r\n".join(lines).encode("latin-1")


def sized(body, *headers, **start):
    return head(f"Content-Length: {len(body)}", *headers, **start) + body


@dataclass
class Gateway:
    url: str = ""
    requests: list = field(default_factory=list)  # the path and headers of each
    ports: set = field(default_factory=set)  # one for each connection


@contextmanager
def gateway(*replies, tls=None, tunnel_tls=None, reads_body=True):
    """Sends these in turn, and then the last again. A reply is a list of writes.

    With `tunnel_tls` it is a proxy, and also the HTTPS server at the end of each tunnel.
    """
    ended = threading.Event()
    seen, pending = Gateway(), chain(replies, repeat(replies[-1]))

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def handle(self):
            with suppress(OSError):
                try:
                    super().handle()
                except ssl.SSLError:
                    # Closing with bytes unread would reset the connection, and lose the alert.
                    socket.socket.shutdown(self.connection, socket.SHUT_WR)
                    while socket.socket.recv(self.connection, 1 << 16):
                        pass

        def do_CONNECT(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            with tunnel_tls.wrap_socket(self.connection.dup(), server_side=True) as inner:
                Handler(inner, self.client_address, self.server)

        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]) if reads_body else 0)
            seen.requests.append((self.path, self.headers))
            seen.ports.add(self.client_address[1])
            for data in next(pending):
                if data is HANG_UP:
                    self.close_connection = True
                elif data is STALL:
                    self.close_connection = ended.wait()
                else:
                    self.wfile.write(data)

    class Listener(http.server.ThreadingHTTPServer):
        request_queue_size = 256

    with Listener(("127.0.0.1", 0), Handler) as listener:
        if tls:
            listener.socket = tls.wrap_socket(
                listener.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=listener.serve_forever, args=(0.01,)).start()
        seen.url = f"{'https' if tls else 'http'}://127.0.0.1:{listener.server_port}"
        try:
            yield seen
        finally:
            ended.set()
            listener.shutdown()


@contextmanager
def sync_caller(url, **options):
    with gradwire.Client(url, retries=0, **options) as remote:
        yield lambda x=1: remote.digamma(x)


@contextmanager
def async_caller(url, **options):
    with asyncio.Runner() as runner:
        remote = gradwire.AsyncClient(url, retries=0, **options)
        try:
            yield lambda x=1: runner.run(remote.digamma(x))
        finally:
            runner.run(remote.aclose())
