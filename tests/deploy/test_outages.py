"""The shipped HAProxy configuration, while its name server and a replica fail without a word.

`test_outages` runs this file again in a network namespace, whose routes the tests may change.
All the outages happen at once, since each must outlast one of the configuration's timers.
"""

import signal
import socket
import socketserver
import struct
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import httpx
import pytest

import gradwire
from support import gateways
from support.servers import needs, serve, wait_for

pytestmark = pytest.mark.slow
VANISHING, STAYING = "127.0.0.2", "127.0.0.3"
SILENCE, SERVFAIL, NXDOMAIN, REFUSED = None, 2, 3, 5


@contextmanager
def name_server(answers):
    """`answers` has an IPv4 address, a DNS error code or SILENCE for each name's first label."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            query, listener = self.request
            question = query[12 : query.index(0, 12) + 5]
            answer = answers[question[1 : 1 + question[0]].decode()]
            if answer is SILENCE:
                return
            code, record = (answer if isinstance(answer, int) else 0), b""
            if not code and question.endswith(b"\0\1\0\1"):  # type A, class IN
                record = struct.pack("!HHHIH", 0xC00C, 1, 1, 5, 4) + socket.inet_aton(answer)
            head = query[:2] + struct.pack("!5H", 0x8180 | code, 1, bool(record), 0, 0)
            listener.sendto(head + question + record, self.client_address)

    with socketserver.UDPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def drop_packets_from(address):
    # The rule for local addresses comes first by default, so it must make way.
    rules = "add pref 2 lookup local", "del pref 0", f"add pref 1 from {address} blackhole"
    for rule in rules:
        subprocess.run([gateways.IP, "rule", *rule.split()], check=True)


@pytest.fixture(scope="module")
def outcome():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor())

        def replica(host):
            server = stack.enter_context(serve(f"--host={host}", GRADWIRE_API_KEYS=gateways.KEY))
            stack.callback(server.process.send_signal, signal.SIGCONT)
            return server

        def gateway(*replicas, **variables):
            address, log = stack.enter_context(gateways.haproxy_before(*replicas, **variables))
            return f"http://{address}", log

        def call(url, retries):
            with gradwire.Client(url, api_key=gateways.KEY, retries=retries, timeout=55) as remote:
                return remote.info()

        vanishing, healthy, busy = replica(VANISHING), replica(STAYING), replica(STAYING)
        address = {
            each.url: each.url.removeprefix("http://") for each in (vanishing, healthy, busy)
        }

        failures = {"silent": SILENCE, "failed": SERVFAIL, "refused": REFUSED, "gone": NXDOMAIN}
        answers = dict.fromkeys(failures, STAYING)
        names = [f"{name}.test:{httpx.URL(healthy.url).port}" for name in failures]
        resolving, resolver_log = gateway(
            *names, RESOLVER=stack.enter_context(name_server(answers))
        )
        wait_for(lambda: all(f"by_load/replica-{n} changed" in resolver_log() for n in range(4)))
        log_before = len(resolver_log())

        patient, patient_log = gateway(address[busy.url])
        # Each gateway gives its two replicas calls in turn.
        early, _ = gateway(address[vanishing.url], address[healthy.url])
        alone, _ = gateway(address[vanishing.url])
        connected = stack.enter_context(httpx.Client(trust_env=False, timeout=55))
        wait_for(lambda: connected.get(f"{alone}/readyz").is_success)
        wait_for(lambda: len(gateways.answering(early)) == 2 and gateways.answering(patient))

        # A stopped process's kernel still acknowledges, so these replicas have calls in hand.
        for each in (vanishing, busy):
            each.process.send_signal(signal.SIGSTOP)
        long_call = pool.submit(call, patient, retries=0)
        in_hand = [pool.submit(call, early, retries=5) for _ in range(4)]
        time.sleep(2)
        stuck = [each for each in in_hand if not each.done()]

        answers.update(failures)
        drop_packets_from(VANISHING)
        unacknowledged = pool.submit(connected.get, f"{alone}/readyz")
        wait([*stuck, unacknowledged])
        busy.process.send_signal(signal.SIGCONT)
        wait([long_call])
        yield SimpleNamespace(
            stuck=stuck,
            unacknowledged=unacknowledged,
            long_call=long_call,
            patient_log=patient_log(),
            resolving=resolving,
            resolver_log=resolver_log()[log_before:],
        )


if gateways.IS_RERUN:

    def test_calls_on_a_silent_replica_are_retried_on_another(outcome):
        assert outcome.stuck
        assert all("limits" in each.result() for each in outcome.stuck)

    def test_a_call_that_is_sent_into_the_silence_ends_too(outcome):
        """HAProxy answers 502, or hangs up if it had reused a connection. The SDK retries both."""
        if failure := outcome.unacknowledged.exception():
            assert isinstance(failure, httpx.RemoteProtocolError)
        else:
            assert outcome.unacknowledged.result().status_code == 502

    def test_a_long_call_finishes_on_a_replica_that_is_marked_down(outcome):
        assert "by_load/replica-0 is DOWN" in outcome.patient_log
        assert "limits" in outcome.long_call.result()

    def test_addresses_are_held_unless_the_name_is_gone(outcome):
        down = [n for n in range(4) if f"by_load/replica-{n} is going DOWN" in outcome.resolver_log]
        assert down == [3]
        assert gateways.answering(outcome.resolving)

else:

    def test_outages():
        needs(gateways.HAPROXY, "HAProxy")
        gateways.rerun_isolated(__file__, seconds=300)
