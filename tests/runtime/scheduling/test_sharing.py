"""Callers share compute, memory and the queue, and an admin sees and stops what each uses."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
import pytest

from gradwire._core import OverloadedError
from gradwire_service.backends.cancellation import Cancellation
from gradwire_service.buffers import BufferPool
from gradwire_service.runtime.scheduling import turns
from gradwire_service.runtime.scheduling.admission import Admission, Ticket
from gradwire_service.runtime.scheduling.workers import Workers
from support.callers import DIGAMMA, MIB, assert_digamma, bearer, request, values
from support.servers import serve_on, wait_for
from support.team import ENDLESS, Member, array_of, members, serve_team

# One kernel that would take hours, on every core.
PAIRS = {
    "inputs": {"x": np.ones((2_000_000, 1), np.float32), "y": np.ones(1_000_000, np.float32)},
    "steps": [
        {"op": "add", "inputs": {"x": "x", "y": "y"}, "out": "a"},
        {"op": "erf", "inputs": {"x": "a"}, "out": "b"},
        {"op": "sum", "inputs": {"x": "b"}, "out": "c"},
    ],
    "fetch": ["c"],
}


@contextmanager
def running(server, key, program, count):
    """Gives the futures of that many calls. They are stopped at the end."""

    def run():
        with Member(server, key) as member:
            return member.call("POST", "/v1/run", program)

    with ThreadPoolExecutor(count) as pool, Member(server, key) as member:

        def ids():
            (own,) = member.usage().values()
            return [each["request_id"] for each in own["running"]]

        calls = [pool.submit(run) for _ in range(count)]
        try:
            wait_for(lambda: len(ids()) == count)
            yield calls
        finally:
            for id in ids():
                member.call("DELETE", f"/v1/calls/{id}")


def metrics(server, key):
    return request(server, "GET", "/metrics", headers=bearer(key)).text


@pytest.fixture(scope="module")
def server(tmp_path_factory, backend):
    flags = "--threads=2", "--memory-budget-bytes=1GiB", "--disk-budget-bytes=64MiB"
    with serve_team(
        tmp_path_factory.mktemp("team"), *flags, start=partial(serve_on, backend)
    ) as it:
        yield it


@pytest.mark.every_backend
def test_endless_loops_and_a_full_store_keep_nobody_else_out(server):
    x = values(4 * MIB)
    with Member(server, "a") as ann:
        while "id" in ann.call("POST", "/v1/tensors", x):
            pass
    with members(server, "bo") as (bob, admin), running(server, "a", ENDLESS, 8) as calls:
        wait_for(lambda: "\ngradwire_queue_length 5" in metrics(server, "b"))
        assert_digamma(array_of(bob.call("POST", DIGAMMA, {"x": x})["out"]), x)
        np.testing.assert_array_equal(bob.fetch(kept := bob.keep(x)), x)
        assert admin.call("DELETE", "/v1/tensors", caller="ann") == {}
        usage = admin.usage()
        assert (usage["ann"]["kept_bytes"], usage["bob"]["kept_bytes"]) == (0, x.nbytes)
        assert bob.call("DELETE", "/v1/tensors", caller="bob") == {}
        assert "deleted" in bob.call("GET", f"/v1/tensors/{kept['id']}")["detail"]
    assert [(each.result()["status"], each.result()["code"]) for each in calls] == [
        (409, "cancelled")
    ] * 8


@pytest.mark.parametrize("program", [ENDLESS, PAIRS], ids=["loops", "kernels"])
def test_callers_that_compete_compute_in_turns(server, program):
    with Member(server, "o") as admin:

        def seconds():
            return np.array([admin.usage()[name]["compute_seconds"] for name in ("ann", "bob")])

        idle = seconds()
        with running(server, "a", program, 6), running(server, "b", program, 2):
            wait_for(lambda: (seconds() > idle + 0.2).all())
            before, started = seconds(), time.monotonic()
            wait_for(lambda: (seconds() > before + 0.5).all())
            gained, taken = seconds() - before, time.monotonic() - started
    assert gained.max() < 1.5 * gained.min()
    assert gained.sum() < 1.2 * taken  # so each was paused while the other ran


def test_a_key_sees_and_stops_only_its_own_calls(server):
    with members(server, "abo") as (ann, bob, admin), running(server, "a", ENDLESS, 1) as (call,):
        (seen,) = admin.usage()["ann"]["running"]
        assert (seen["op"], list(bob.usage()), list(ann.usage())) == ("run", ["bob"], ["ann"])
        other, unknown = (bob.call("DELETE", f"/v1/calls/{id}") for id in (seen["request_id"], "0"))
        assert (other["status"], other["code"]) == (unknown["status"], unknown["code"])
        for caller in ("ann", "nobody"):
            assert bob.call("DELETE", "/v1/tensors", caller=caller)["code"] == "forbidden"
        for key in "so":
            assert 'gradwire_caller_running_calls{caller="ann"} 1' in metrics(server, key)
        assert "caller=" not in metrics(server, "b")
        assert not call.done()
        assert admin.call("DELETE", f"/v1/calls/{seen['request_id']}") == {}
        assert call.result()["code"] == "cancelled"


def test_paused_work_stands_still_and_its_time_does_too():
    class Patient:
        owner = "ann"

        async def gone(self):
            await asyncio.Event().wait()

    async def main():
        workers, call = Workers(1, "test", 5, 0.2), Cancellation()
        call.pause()
        job = asyncio.create_task(workers.run(lambda each: each.check() or 7, Patient(), call))
        await asyncio.sleep(0.4)
        assert not job.done()
        call.resume()
        assert await job == 7
        workers.close()

    asyncio.run(main())


def test_a_thread_takes_the_callers_in_turn():
    async def main():
        workers, order, gate = Workers(1, "test", 5, 5), [], threading.Event()

        def submit(name):
            requester = type("Requester", (), {"owner": name, "gone": asyncio.Event().wait})
            return workers.run(lambda _: gate.wait() and order.append(name), requester)

        jobs = asyncio.gather(*map(submit, "aaaaaab"))
        await asyncio.sleep(0)
        gate.set()
        await jobs
        workers.close()
        return order

    assert asyncio.run(main()).index("b") <= 2


def test_a_loop_on_one_core_leaves_the_others_to_other_callers():
    async def main():
        shares, calls = turns.Turns(4), [Cancellation() for _ in range(4)]
        with ExitStack() as stack:
            paused = []
            for name, call in zip("abcd", calls, strict=True):
                stack.enter_context(shares.taking(name, 1, call))
                paused.append(shares.paused)
            stack.enter_context(shares.taking("e", 1, Cancellation()))
            return *paused, shares.paused

    assert asyncio.run(main()) == (0, 0, 0, 0, 1)


def test_a_crowd_from_one_caller_leaves_memory_and_queue_places_to_another():
    async def main():
        admission = Admission(64 * MIB, 0, 4, 5, BufferPool(0), lambda: True)

        async def call(owner, size):
            ticket = Ticket(admission)
            ticket.owner = owner
            await ticket.admit_body(size)
            return ticket

        crowd = [asyncio.create_task(call("ann", 7 * MIB)) for _ in range(7)]
        await asyncio.sleep(0.01)
        assert [each.done() for each in crowd] == [True] * 2 + [False] * 4 + [True]
        assert isinstance(crowd.pop().exception(), OverloadedError)
        first = await call("bob", 12 * MIB)
        second = asyncio.create_task(call("bob", 12 * MIB))
        await asyncio.sleep(0.01)
        assert (admission.queued, second.done()) == (5, False)
        first.close()
        await second
        for each in crowd:
            each.cancel()

    asyncio.run(main())
