"""The pieces of a long loop, on a clock that counts steps."""

from types import SimpleNamespace

import httpx
import numpy as np
import pytest

import gradwire
import gradwire.array_api as xp
from gradwire._array import evaluation

LIMIT = 200


class StepClock(httpx.HTTPTransport):
    """Each step takes a second, and a program is stopped after LIMIT of them."""

    now = refusals = runs = 0

    def handle_request(self, request):
        steps = request.read().count(b"\xa2op") if request.url.path == "/v1/run" else 0
        self.now += min(steps, LIMIT)
        self.runs += bool(steps)
        if steps <= LIMIT:
            return super().handle_request(request)
        self.refusals += 1
        headers = {"content-type": "application/problem+json"}
        return httpx.Response(422, json={"code": "time_limit"}, headers=headers)


@pytest.fixture
def clock(monkeypatch):
    clock = StepClock()
    monkeypatch.setattr(evaluation, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def test_a_loop_runs_out_of_time_once_and_other_work_stays_whole(server, clock):
    with gradwire.Client(server.url, transport=clock) as remote:
        x, sums = remote.put(np.zeros(1000)), []
        for _ in range(3):
            for _ in range(100):
                x = xp.broadcast_to(x, (2, 1000))[1] + 1
            sums.append(float(x.sum()))
        assert sums == [100_000, 200_000, 300_000]
        assert clock.refusals == 1
        assert clock.runs < 40

        other, clock.runs = remote.put(0.0), 0
        assert float(sum([other + 1] * 100)) == 100
        assert clock.runs == 1


def test_unread_results_of_a_loop_that_is_cut(server, clock):
    with gradwire.Client(server.url, transport=clock) as remote:
        x, sums = remote.put(np.zeros(1000)), []
        for _ in range(150):
            x = x + 1
            sums.append(x.sum())
        assert [float(each) for each in sums[::-1]] == list(range(150_000, 0, -1000))
        assert clock.refusals <= 1


def test_one_step_that_is_too_long_raises(server, clock):
    with gradwire.Client(server.url, transport=clock) as remote:
        x = gradwire.checkpoint(lambda x: sum([x] * 300))(sum([remote.put(1.0)] * 50))
        with pytest.raises(gradwire.TimeLimitError):
            float(sum([x] * 50))
        assert clock.refusals <= 3
