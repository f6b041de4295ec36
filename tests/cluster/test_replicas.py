"""Two replicas behind the shipped HAProxy configuration, and under the shipped Ray application.

`test_ray` runs this file again in a network namespace, where its tests are Ray's.
"""

import json
import socket
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import digamma

import gradwire
from gradwire_service import machine
from support import gateways
from support.servers import needs, wait_for

pytestmark = pytest.mark.slow
ON_RAY = gateways.IS_RERUN


class Recording(httpx.HTTPTransport):
    """Counts each replica's answers, and the attempts that failed."""

    def __init__(self):
        super().__init__()
        self.answers, self.failures = [], 0

    def handle_request(self, request):
        try:
            response = super().handle_request(request)
        except httpx.TransportError:
            self.failures += 1
            raise
        if response.is_success:
            self.answers.append(response.headers["x-replica"])
        self.failures += response.is_server_error
        return response


class Stalling(Recording):
    """Each body waits for `flowing` before its last byte, so that its call stays in hand."""

    def __init__(self):
        super().__init__()
        self.flowing, self.stalled = threading.Event(), set()
        self.flowing.set()

    def handle_request(self, request):
        body = request.read()

        def pieces():
            yield body[:-1]
            if not self.flowing.is_set():
                self.stalled.add(threading.get_ident())
                self.flowing.wait()
            yield body[-1:]

        options = {"headers": request.headers, "extensions": request.extensions}
        stalling = httpx.Request(request.method, request.url, content=pieces(), **options)
        return super().handle_request(stalling)


@pytest.fixture(scope="class")
def gateway():
    needs(ON_RAY or gateways.HAPROXY, "HAProxy")
    with gateways.ray() if ON_RAY else gateways.haproxy() as running:
        yield running


def connect(gateway, transport=None, **options):
    return gradwire.Client(
        gateway.url, api_key=gateways.KEY, timeout=60, transport=transport, **options
    )


def values(number, size=1000):
    return np.linspace(2, 3, size, dtype=np.float32) + number


def sessions(gateway, stack):
    """Kept tensors of 24 sessions, and the transports that know where they went."""
    transports = [Recording() for _ in range(24)]
    clients = [stack.enter_context(connect(gateway, each)) for each in transports]
    tensors = [remote.put(values(number)) for number, remote in enumerate(clients)]
    assert len({each.answers[0] for each in transports}) == 2
    return tensors, transports


def stalled_upload(gateway, session):
    caller = socket.create_connection(("127.0.0.1", httpx.URL(gateway.url).port), 10)
    caller.sendall(
        f"POST /v1/tensors HTTP/1.1\r\nHost: gateway\r\nAuthorization: Bearer {gateways.KEY}\r\n"
        f"X-Session-Id: {session}\r\nContent-Length: 1000\r\n\r\n[".encode()
    )
    return caller


class TestGateway:
    """These share a gateway, so those that kill or replace replicas come last."""

    def test_every_replica_gets_work(self, gateway):
        inputs, transport = [values(number) for number in range(100)], Recording()
        with connect(gateway, transport, retries=0) as remote:
            assert_allclose(remote.map("digamma", inputs), digamma(inputs), rtol=1e-5)
        assert len(set(transport.answers)) == 2

    def test_large_bodies_pass_both_ways(self, gateway):
        inputs = [values(number, 1 << 22) for number in range(4)]
        with connect(gateway, retries=0) as remote:
            for x, out in zip(inputs, remote.map("digamma", inputs), strict=True):
                assert_allclose(out, digamma(x), rtol=1e-5)

    def test_a_body_is_refused_before_it_has_been_sent(self, gateway):
        head = "POST /v1/tensors HTTP/1.1\r\nHost: gateway\r\nContent-Length: 100000000\r\n\r\n"
        with socket.create_connection(("127.0.0.1", httpx.URL(gateway.url).port), 10) as caller:
            caller.sendall(head.encode())
            assert caller.recv(12) == b"HTTP/1.1 401"

    def test_an_error_keeps_its_code_and_its_request_id(self, gateway):
        with connect(gateway) as remote, pytest.raises(gradwire.InvalidShapeError) as caught:
            remote.diag(np.ones((1, 1, 1), np.float32))
        assert len(bytes.fromhex(caught.value.request_id)) == 8

    def test_every_replica_sees_a_saved_name_change(self, gateway):
        headers, path = {"authorization": f"Bearer {gateways.KEY}"}, "/v1/data/runs/a%20b%3F%25"
        with httpx.Client(base_url=gateway.url, headers=headers, trust_env=False) as http:
            for value in 1, 2:
                assert http.put(path, json={"data": [value]}).json()["name"] == "runs/a b?%"
                replies = [http.get(path, headers={"x-session-id": str(n)}) for n in range(24)]
                assert len({each.headers["x-replica"] for each in replies}) == 2
                assert all(each.json()["data"] == [value] for each in replies)

    def test_concurrent_calls_find_their_kept_tensors(self, gateway):
        with ExitStack() as stack, ThreadPoolExecutor(24) as pool:
            tensors, transports = sessions(gateway, stack)
            # More at once than Ray lets a replica have, so that some must wait for theirs.
            numbers = [0] * 72 + list(range(24)) * 2
            results = pool.map(lambda n: tensors[n].device.digamma(tensors[n]).numpy(), numbers)
            assert_allclose(list(results), [digamma(values(n)) for n in numbers], rtol=1e-5)
        assert all(len(set(each.answers)) == 1 for each in transports)

    if ON_RAY:

        def test_each_node_has_a_replica(self, gateway):
            assert len({replica.ppid() for replica in gateway.replicas()}) == 2

        def test_a_replica_takes_its_share_of_the_node(self, gateway):
            with connect(gateway) as remote:
                budget = remote.info()["limits"]["memory_budget_bytes"]
            assert budget == machine.memory_bytes() // 2 // gateways.GPUS

        @pytest.mark.parametrize(("count", "calls"), [(1, 20), (1, 200), (5, 16)])
        def test_sessions_that_fill_their_replica_hold_up_no_other(self, gateway, count, calls):
            with ExitStack() as stack:
                tensors, transports = sessions(gateway, stack)
                homes = defaultdict(list)
                for tensor, transport in zip(tensors, transports, strict=True):
                    homes[transport.answers[0]].append(tensor.device.session)
                others, crowded = sorted(homes.values(), key=len)
                http = stack.enter_context(httpx.Client(timeout=30, trust_env=False))

                def assert_others_go_on():
                    for headers in {"x-session-id": others[0]}, {}:
                        assert http.get(f"{gateway.url}/healthz", headers=headers).is_success

                uploads = []
                for number, session in enumerate(crowded[:count] * calls, 1):
                    uploads.append(stack.enter_context(stalled_upload(gateway, session)))
                    if number in (16, count * calls):
                        time.sleep(1)  # the first 16 fill the replica, and the rest wait for it
                assert_others_go_on()
                for abandoned in uploads[16:]:
                    abandoned.close()
                time.sleep(1)
                assert_others_go_on()

    def test_killing_a_replica_loses_only_its_kept_tensors(self, gateway):
        before, transport, done = gateways.answering(gateway.url), Stalling(), threading.Event()

        def load(remote, number):
            x = values(number, 100_000)
            while not done.is_set():
                assert_allclose(remote.digamma(x), digamma(x), rtol=1e-5)

        def await_answers(count):
            target = len(transport.answers) + count
            wait_for(lambda: len(transport.answers) > target or any(c.done() for c in callers))

        with ExitStack() as stack, ThreadPoolExecutor(8) as pool:
            tensors, transports = sessions(gateway, stack)
            remote = stack.enter_context(connect(gateway, transport))
            callers = [pool.submit(load, remote, number) for number in range(8)]
            try:
                await_answers(30)
                transport.flowing.clear()
                wait_for(lambda: len(transport.stalled) == len(callers))
                time.sleep(0.5)  # for the gateway to share them out
                gateway.replicas()[0].kill()
                transport.flowing.set()
                await_answers(60)
            finally:
                transport.flowing.set()
                done.set()
            for caller in callers:
                caller.result()
            assert transport.failures

            if ON_RAY:
                wait_for(lambda: gateways.answering(gateway.url) - before)
            else:
                wait_for(lambda: "by_session/replica-0 is DOWN" in gateway.log())
            (survivor,) = before & gateways.answering(gateway.url)
            found = set()
            for number, tensor in enumerate(tensors):
                try:
                    assert_array_equal(tensor.numpy(), values(number))
                    found.add(number)
                except gradwire.UnknownTensorError:
                    assert_array_equal(tensor.device.put(values(number)).numpy(), values(number))
            spared = {n for n, each in enumerate(transports) if each.answers[0] == survivor}
            assert found == spared

    if ON_RAY:

        def test_a_replica_that_ray_removes_leaves_its_tensors_to_the_next(self, gateway):
            with ExitStack() as stack:
                tensors, _ = sessions(gateway, stack)
                old = gateway.replicas()
                gateway.serve_run("gradwire_service.cluster.replica:application", "--name=gradwire")
                wait_for(lambda: not any(each.is_running() for each in old), 120)
                wait_for(lambda: gateways.answering(gateway.url))
                for number, tensor in enumerate(tensors):
                    assert_array_equal(tensor.numpy(), values(number))

        def test_a_replica_reloads_an_op(self, gateway, tmp_path):
            def publish(factor):
                function = f"def f(x):\n    return {factor} * x"
                (tmp_path / "f.py").write_text(f"import gradwire\n@gradwire.op\n{function}")

            def all_give(value):
                """Gives the version, once they do."""
                replies = [http.post("/v1/ops/f/forward", json={"x": 1}) for _ in range(24)]
                if all(x.is_success and x.json()["out"]["data"] == [value] for x in replies):
                    return {each.headers["x-op-version"] for each in replies}
                return None

            publish(2)
            variables = json.dumps({"env_vars": {"GRADWIRE_OPS": str(tmp_path)}})
            application = "gradwire_service.cluster.replica:application"
            gateway.serve_run(application, "--name=gradwire", f"--runtime-env-json={variables}")
            headers = {"authorization": f"Bearer {gateways.KEY}"}
            options = {"headers": headers, "trust_env": False, "timeout": 60}
            with httpx.Client(base_url=gateway.url, **options) as http:
                (first,) = wait_for(lambda: all_give(2), 120)
                publish(3)
                assert wait_for(lambda: all_give(3)) != {first}

        def test_a_replica_without_a_key_refuses_to_start(self, gateway):
            log = gateway.serve_run(
                "gradwire_service.cluster.replica:application",
                "--name=gradwire",
                '--runtime-env-json={"env_vars": {"GRADWIRE_API_KEYS": ""}}',
            )
            wait_for(lambda: "anyone who can reach 0.0.0.0" in log())


if not ON_RAY:

    def test_ray():
        needs(gateways.HAS_RAY, "Ray, from the ray extra")
        gateways.rerun_isolated(__file__, seconds=600)
