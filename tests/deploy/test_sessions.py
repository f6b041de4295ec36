"""Where the shipped HAProxy configuration sends a session, as mock replicas come and go."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from support import gateways
from support.servers import needs, wait_for

pytestmark = pytest.mark.slow
# They differ only past the length at which a stick table would cut a string.
SESSIONS = [f"{'s' * 100}{number}" for number in range(24)]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/long":
            self.server.has_long_call.set()
            self.server.may_answer.wait(60)
        self.send_response(503 if self.path == "/readyz" and not self.server.is_ready else 200)
        self.send_header("x-replica", self.server.number)
        self.send_header("content-length", 0)
        self.end_headers()

    def log_message(self, *_):
        pass


class Replica(ThreadingHTTPServer):
    def __init__(self, number):
        super().__init__(("127.0.0.1", 0), Handler)
        self.number, self.is_ready = number, True
        self.address = f"127.0.0.1:{self.server_port}"
        self.has_long_call, self.may_answer = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()


@pytest.fixture
def replicas():
    needs(gateways.HAPROXY, "HAProxy")
    with Replica(0) as first, Replica(1) as second:
        yield first, second
        first.shutdown()
        second.shutdown()


def home(address, session, path="/"):
    with httpx.Client(trust_env=False, timeout=60, verify=False) as http:
        reply = http.get(f"http://{address}{path}", headers={"x-session-id": session})
    return int(reply.headers["x-replica"])


def homes(address):
    return [home(address, session) for session in SESSIONS]


def set_ready(replica, is_ready, *logs):
    replica.is_ready = is_ready
    line = f"by_session/replica-{replica.number} is {'UP' if is_ready else 'DOWN'}"
    wait_for(lambda: all(line in log() for log in logs))


def test_a_session_stays_on_its_new_replica_despite_a_late_answer_from_the_old(replicas):
    first = replicas[0]
    with (
        gateways.haproxy_before(*(each.address for each in replicas)) as (address, log),
        ThreadPoolExecutor(1) as pool,
    ):
        at_first = zip(SESSIONS, homes(address), strict=True)
        moved, late, idle, *_ = (session for session, number in at_first if number == 0)
        long_call = pool.submit(home, address, late, "/long")
        assert first.has_long_call.wait(60)
        set_ready(first, False, log)
        assert home(address, moved) == home(address, late) == 1
        first.may_answer.set()
        assert long_call.result() == 0
        set_ready(first, True, log)
        assert [home(address, session) for session in (moved, late, idle)] == [1, 1, 0]


def test_a_gateway_learns_the_sessions_from_its_peer(replicas):
    peers = {f"GATEWAY_{n}": f"gateway-{n} {gateways.free_address()}" for n in range(2)}
    addresses = [each.address for each in replicas]

    def gateway(number):
        return gateways.haproxy_before(*addresses, flags=("-L", f"gateway-{number}"), **peers)

    with ExitStack() as stack:
        used, log = stack.enter_context(gateway(0))
        unused, other_log = stack.enter_context(gateway(1))
        at_first = dict(zip(SESSIONS, homes(used), strict=True))
        assert set(at_first.values()) == {0, 1}
        moved = [session for session, number in at_first.items() if number == 0]
        set_ready(replicas[0], False, log, other_log)
        assert set(homes(used)) == {1}
        set_ready(replicas[0], True, log, other_log)
        # Peers may take seconds to connect. Asking too early sends that session back for good.
        while home(unused, moved.pop()) == 0:
            assert moved, "the sessions never arrived"
            time.sleep(2)
        assert {home(unused, session) for session in moved} == {1}
