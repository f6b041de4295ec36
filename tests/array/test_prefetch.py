"""A result that was read after one jit call comes with the reply to the next."""

import numpy as np
import pytest

import gradwire
import gradwire.array_api as xp
from support.callers import watch_requests

X = np.arange(5000.0)


@pytest.fixture
def requests(remote):
    """The paths of the requests from here on, but for deletions."""
    paths = []
    with watch_requests(remote, lambda r: r.method == "DELETE" or paths.append(r.url.path)):
        yield paths


@pytest.mark.every_backend
def test_only_what_was_read_last_time_needs_no_further_request(remote, requests):
    f, counts = gradwire.jit(lambda x: (x + 1, x * 2)), []
    for k, reads in enumerate([(0,), (0,), (0, 1), (0, 1), (), (0,)]):
        requests.clear()
        results = f(X + k)
        for each in reads:
            assert np.array_equal(results[each].numpy(), [X + k + 1, 2 * (X + k)][each])
        counts.append(len(requests))
    assert counts == [2, 1, 2, 1, 1, 2]


def test_it_is_still_kept_and_each_read_has_its_own_copy(remote, runs):
    f = gradwire.jit(lambda x: (x + 1, xp.sum(x)))
    np.asarray(f(X)[0])
    y, total = f(X)
    y.numpy()[:] = 0
    assert np.array_equal(y.numpy(), X + 1)
    assert total._value.data.base is None
    assert y.id in [each.id for each in remote.tensors()]
    assert float(xp.sum(y)) == (X + 1).sum()
    assert runs[-1] < 1000


def test_each_keeps_its_lod():
    f = gradwire.jit(lambda x: (x + 1, x * 2, x * 3))
    for _ in range(2):
        results = f(gradwire.LoDTensor(X, [[0, 2, 5000]]))
        assert [each.numpy().lod for each in results] == [[[0, 2, 5000]]] * 3


def test_an_assignment_or_a_deletion_comes_first():
    f = gradwire.jit(lambda x: x + 1)
    np.asarray(f(X))
    y = f(X)
    y[0] = 7
    assert y.numpy()[:2].tolist() == [7, 2]
    np.asarray(f(X))
    (y := f(X)).delete()
    with pytest.raises(gradwire.UnknownTensorError):
        y.numpy()


def test_a_limit_on_replies_refuses_no_call():
    with gradwire.local(device="cpu", max_result_bytes="64KiB") as small:
        f, x = gradwire.jit(lambda x: (x + 1, x * 2)), small.put(X)
        for _ in range(3):
            assert np.array_equal([each.numpy() for each in f(x)], [X + 1, X * 2])


def test_over_http_only_a_kept_name_can_also_be_fetched(http):
    steps = [{"op": "cumprod", "inputs": {"x": "x"}, "out": "y"}]
    program = {"inputs": {"x": [2.0, 3.0]}, "steps": steps, "keep": ["y"]}
    outputs = http.post("/v1/run", json=program | {"also_fetch": ["y"]}).json()["outputs"]
    assert outputs["y@DATA"]["data"] == [2, 6]
    assert http.get(f"/v1/tensors/{outputs['y']['id']}").json()["data"] == [2, 6]
    for wrong in ("x", 1, {}):
        reply = http.post("/v1/run", json=program | {"also_fetch": [wrong]})
        assert (reply.status_code, "names that are in keep" in reply.text) == (422, True)
