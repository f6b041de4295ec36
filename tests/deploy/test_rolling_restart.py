"""Two replicas behind the shipped HAProxy configuration, restarted in turn."""

import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from support import gateways
from support.callers import DIGAMMA, MIB, MSGPACK, assert_digamma, pack, unpack, values
from support.servers import ROOT, needs, wait_for


@pytest.mark.slow
def test_no_call_fails_though_no_caller_retries():
    needs(gateways.HAPROXY, "HAProxy")
    compose = (ROOT / "deploy/compose.replicas.yaml").read_text()
    drain = re.search(r"GRADWIRE_DRAIN_SECONDS:-(\d+)", compose)[1]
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

    with gateways.haproxy(f"--drain-seconds={drain}") as gateway, ThreadPoolExecutor(6) as pool:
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
