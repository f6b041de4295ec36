"""Calls that wait run as one vmap, and each still gets its own result or its own error."""

import asyncio
import runpy
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import gradwire
from gradwire_service.runtime.scheduling.lines import Line, Pace, Seat
from support.callers import bearer, metric, request, serve_altered
from support.servers import serve_on, wait_for
from support.team import Member, serve_team

FILE = Path(__file__).with_name("merged_ops.py")
W = runpy.run_path(FILE)["W"]


@pytest.fixture(scope="module")
def server(tmp_path_factory, backend):
    folder, start = tmp_path_factory.mktemp("merging"), partial(serve_on, backend)
    with serve_team(folder, f"--ops={FILE}", "--threads=1", start=start) as server:
        yield server
        assert "cannot merge" not in server.log


@pytest.fixture(scope="module")
def callers(server):
    with (
        gradwire.Client(server.url, api_key="a", retries=0) as ann,
        gradwire.Client(server.url, api_key="b", retries=0) as bob,
    ):
        yield ann, bob


def gauge(server, name):
    text = request(server, "GET", "/metrics", headers=bearer("s")).text
    return float(text.partition(f"\ngradwire_{name} ")[2].split()[0])


def until_merged(server, call, count=12, least=24):
    """Rounds of `count` calls at once, until so many have been merged."""
    before = gauge(server, "merged_calls_total")
    with ThreadPoolExecutor(count) as pool:

        def round_is_enough():
            list(pool.map(call, range(count)))
            return gauge(server, "merged_calls_total") >= before + least

        wait_for(round_is_enough)
    wait_for(lambda: gauge(server, "memory_reserved_bytes") <= gauge(server, "weights_bytes") + 1e6)


def point(k):
    return np.random.default_rng(k).normal(size=800)


def right(k):
    """The value and the gradient for point k and row k."""
    hidden = np.tanh(W @ point(k))
    gradient = W.T @ ((1 - hidden**2) * (2 * W @ (hidden @ W) + np.eye(1, 800, k)[0]))
    return np.sum((hidden @ W) ** 2) + hidden[k], gradient


RIGHT = list(map(right, range(12)))  # now, since BLAS's threads would starve the server


@pytest.mark.every_backend
def test_each_caller_gets_its_own_values_and_a_nan_stays_with_its_own(server, callers):
    def call(k):
        x, scale = point(k) * (np.nan if k == 5 else 1), k + 1
        found = callers[k % 2].call(
            "layer_value_and_grad", x=x / scale, row=k, scale=scale, out_grad=1
        )
        for got, expected in zip((found["out"], found["x_grad"] / scale), RIGHT[k], strict=True):
            assert_allclose(got, expected * (np.nan if k == 5 else 1), 1e-9, 1e-9)

    until_merged(server, call)


@pytest.mark.every_backend
def test_one_callers_error_reaches_no_other(server, callers):
    def call(k, bad=-1):
        if k == bad:
            with pytest.raises(gradwire.InvalidArgumentError, match="contains 7777"):
                callers[0].call("layer", x=point(k), row=7777)
        else:
            found = callers[1].call("layer", x=point(k), row=k)
            assert_allclose(found["out"], RIGHT[k][0], 1e-9)
            assert_array_equal(found["x"], point(k))

    until_merged(server, call)
    with ThreadPoolExecutor(12) as pool:
        for bad in range(12):
            list(pool.map(partial(call, bad=bad), range(12)))


def test_kept_data_is_shared_and_only_products_change_bits(server, callers):
    kept = [callers[0].put(np.random.default_rng(k).normal(size=3000)) for k in range(2)]

    def call(k):
        body = {"x": point(k)[:4], "data": {"id": kept[k % 2].id}}
        with Member(server, "a") as ann:
            return ann.call("POST", "/v1/ops/wander/forward", body)

    alone = list(map(call, range(12)))

    def same(k):
        assert call(k) == alone[k]

    until_merged(server, same)


def test_a_while_loop_is_not_merged(server, callers):
    before = gauge(server, "merged_calls_total")
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda k: callers[0].call("halve", x=point(k)), range(80)))
    assert all(0.5 < each.sum() <= 1 for each in found)
    assert gauge(server, "merged_calls_total") == before


def test_a_long_call_holds_up_no_other_key_and_a_waiting_one_can_be_stopped(server):
    body = {"x": np.ones(4), "data": np.ones(2), "steps": 10**12}

    def call(key):
        with Member(server, key) as member:
            return member.call("POST", "/v1/ops/wander/forward", body)

    with ThreadPoolExecutor(6) as pool, Member(server, "o") as admin:
        calls = [pool.submit(call, "a") for _ in range(5)]
        wait_for(lambda: len(admin.usage()["ann"]["running"]) == 5)
        before = admin.usage()["bob"]["compute_seconds"]
        calls.append(pool.submit(call, "b"))
        wait_for(lambda: admin.usage()["bob"]["compute_seconds"] > before + 0.1)
        for name in ("ann", "bob"):
            for each in reversed(admin.usage()[name]["running"]):
                admin.call("DELETE", f"/v1/calls/{each['request_id']}")
    assert [each.result()["code"] for each in calls] == ["cancelled"] * 6
    assert gauge(server, "queue_length") == 0


def test_a_group_takes_the_callers_in_turn_and_waits_for_nobody():
    async def main():
        groups = []

        def start(seats, size):
            groups.append("".join(each.owner for each in seats))
            return len(groups)

        line = Line(1, lambda waiting: min(waiting, 4), start)
        first, *others = [Seat(name, None) for name in "aaaaaaabc"]
        for each in (first, *others):
            line.join(each)
        assert first.served.done()
        line.leave(others[1])
        for finished in (first, 1):
            line.leave(finished)
        return groups

    assert asyncio.run(main()) == ["abca", "aaa"]


def test_groups_grow_only_while_they_stay_short():
    pace = Pace(most=128)
    assert pace.size_for(100) == 1
    pace.note(1, 0.045)
    assert [pace.size_for(n) for n in (1, 3, 100)] == [1, 4, 32]
    pace.note(32, 0.05)
    assert pace.size_for(500) == 128
    pace.note(64, 0.1)
    pace.note(128, 0.2)
    assert [pace.size_for(n) for n in (33, 64, 500)] == [32, 64, 64]
    assert 128 in [pace.size_for(500) for _ in range(50)]
    pace.refuse(64)
    assert pace.size_for(100) == 32


@pytest.mark.slow
def test_a_line_keeps_no_body_once_its_calls_have_ended():
    with serve_altered("watch_buffers", f"--ops={FILE}") as server:
        with gradwire.Client(server.url) as remote:
            for _ in range(3):
                remote.call("wander", x=np.ones(2), data=np.ones(40_000), steps=1)
        wait_for(lambda: metric(server, "lent_buffers") == 0, 5)


def test_a_call_of_kept_tensors_alone_does_not_end_merging(server, callers):
    x, data = point(0)[:3], np.ones(3000)
    kept = {
        "x": {"id": (a := callers[0].put(x)).id},
        "data": {"id": (b := callers[0].put(data)).id},
    }

    def call(body):
        with Member(server, "a") as ann:
            return ann.call("POST", "/v1/ops/wander/forward", body)

    expected = call(kept)
    until_merged(server, lambda _: assert_equal(call(kept | {"x": x}), expected), least=2)
    del a, b
