"""Two replicas behind the shipped HAProxy configuration, restarted in turn."""

import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp
from support import gateways
from support.callers import DIGAMMA, MIB, MSGPACK, assert_digamma, pack, unpack, values
from support.servers import ROOT, needs, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def gateway():
    needs(gateways.HAPROXY, "HAProxy")
    compose = (ROOT / "deploy/compose.replicas.yaml").read_text()
    drain = re.search(r"GRADWIRE_DRAIN_SECONDS:-(\d+)", compose)[1]
    with gateways.haproxy(f"--drain-seconds={drain}") as running:
        yield running


def test_no_call_fails_though_no_caller_retries(gateway):
    done, answers = threading.Event(), Counter()

    def load(size, keep_alive):
        x = values(size)
        headers = MSGPACK | {"authorization": f"Bearer {gateways.KEY}", "connection": keep_alive}
        with httpx.Client(headers=headers, timeout=60, trust_env=False) as http:
            while not done.is_set():
                reply = http.post(gateway.url + DIGAMMA, content=pack(x))
                assert reply.status_code == 200, reply.text
                assert_digamma(unpack(reply.content), x)
                answers[reply.headers["x-replica"]] += 1

    def await_replicas(count):
        def answering():
            return sum(calls >= 20 for calls in list(answers.values()))

        wait_for(lambda: answering() == count or any(each.done() for each in callers))

    with ThreadPoolExecutor(6) as pool:
        kinds = [(size, how) for size in (64, MIB // 16, MIB) for how in ("keep-alive", "close")]
        callers = [pool.submit(load, *kind) for kind in kinds]
        try:
            await_replicas(2)
            for number in range(2):
                gateway.restart(number)
                await_replicas(3 + number)
        finally:
            done.set()
        for caller in callers:
            caller.result()
    print(f"{answers.total()} calls, and none failed")
    assert len(answers) == 4


@gradwire.jit
def descend(w, x, y):
    return w - 1e-3 * gradwire.grad(lambda w: xp.mean((x @ w - y) ** 2) / 2)(w)


def test_eight_clients_train_on_kept_data_and_see_no_error(gateway):
    done, steps = threading.Event(), [0] * 8

    def train(number):
        rng = np.random.default_rng(number)
        x, y, expected = rng.normal(size=(500, 16)), rng.normal(size=500), np.zeros(16)
        with gradwire.Client(gateway.url, api_key=gateways.KEY, retries=0) as remote:
            data, w, snapshots = (remote.put(x), remote.put(y)), remote.put(expected), []
            while not done.is_set():
                w = descend(w, *data)
                assert w.id  # so that the next step needs what this one has kept
                expected = expected - 1e-3 * x.T @ (x @ expected - y) / len(y)
                steps[number] += 1
                if steps[number] % 25 == 0:  # these lie unused through a restart, or two
                    snapshots.append((remote.put(expected), expected))
            assert_allclose(w.numpy(), expected, atol=1e-12)
            for kept, values_then in snapshots:
                assert_array_equal(kept.numpy(), values_then)

    def await_steps():
        targets = np.add(steps, 50)
        wait_for(lambda: all(steps >= targets) or any(each.done() for each in clients))

    with ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(train, number) for number in range(8)]
        try:
            await_steps()
            for number in range(2):
                gateway.restart(number)
                await_steps()
        finally:
            done.set()
        for client in clients:
            client.result()
    print(f"{sum(steps)} steps, and none failed")
