"""Printing an array, or reading a part of one, moves and keeps no more than that part."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradwire
import gradwire.array_api as xp
from gradwire._http.messages import Reply


@pytest.fixture
def received(monkeypatch):
    """The size of each part of a reply that arrives from here on."""
    sizes, count = [], Reply.received
    monkeypatch.setattr(Reply, "received", lambda *given: (sizes.append(given[1]), count(*given)))
    return sizes


@pytest.fixture
def new_bytes(remote):
    before = {each.id for each in remote.tensors()}
    return lambda: sum(each.nbytes for each in remote.tensors() if each.id not in before)


def assert_prints_as_numpy(array, values):
    text = np.array2string(values, separator=", ", prefix="Array(")
    assert repr(array) == f"Array({text}, dtype={values.dtype})"
    assert str(array) == f"{array}" == str(values)


@pytest.mark.parametrize(
    "shape", [(), (0, 5000), (1000,), (1001,), (6, 200), (7, 200), (200, 8), (2, 9, 1, 90)], ids=str
)
def test_the_text_is_numpys(remote, rng, shape):
    values = np.asarray(rng.normal(size=shape))
    values.flat[values.size // 2 :: max(values.size, 1)] = 1e30  # which counts only if it shows
    for array in remote.put(values), remote.put(values) * 1, xp.asarray(values):
        assert_prints_as_numpy(array, values)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, ml_dtypes.bfloat16, np.complex64])
def test_the_text_of_other_dtypes_and_with_a_lod(remote, rng, dtype):
    values = gradwire.LoDTensor(rng.integers(0, 99, (50, 40)).astype(dtype), [[0, 20, 50]])
    assert_prints_as_numpy(remote.put(values), values)


@pytest.mark.parametrize(
    "options",
    [{"edgeitems": 1}, {"edgeitems": 20}, {"threshold": 5}, {"threshold": 10**6}],
    ids=str,
)
def test_the_text_follows_the_print_options(remote, rng, options):
    values = rng.normal(size=(40, 50))
    with np.printoptions(precision=2, **options):
        assert_prints_as_numpy(remote.put(values), values)


def test_printing_fetches_the_corners_and_keeps_nothing(remote, rng, received, new_bytes):
    values = rng.normal(size=(500, 400))
    x = remote.put(values)
    y = x * 2
    received.clear()
    assert_prints_as_numpy(x, values)
    assert_prints_as_numpy(y, values * 2)
    assert 0 < sum(received) < 5000
    assert new_bytes() == x.nbytes


@pytest.mark.parametrize(
    "look",
    [
        lambda y: y[0, :2],
        lambda y: y[[3, 1]],
        lambda y: y.T[:20],
        lambda y: np.diag(y),
        lambda y: y.reshape(-1)[5] + y[1, 1],
        lambda y: np.take(y, [1, 2], axis=1),
    ],
)
def test_a_look_keeps_no_more_than_its_part(remote, rng, new_bytes, look):
    values = rng.normal(size=(500, 400))
    x = remote.put(values)
    between = x * 2
    y = between + 1
    for _ in range(3):
        part = look(y)
        assert_array_equal(part.numpy(), look(values * 2 + 1))
        assert new_bytes() <= x.nbytes + part.nbytes


def test_a_loop_over_the_rows_of_a_result_soon_keeps_it(remote, new_bytes):
    x = remote.put(np.ones((12, 1000)))
    y = x * 5
    assert [float(row[0]) for row in y] == [5] * 12
    assert new_bytes() == x.nbytes + y.nbytes


@pytest.mark.parametrize("start", [lambda r: r.put(np.zeros(2000)), lambda _: xp.zeros(2000)])
def test_a_loop_that_looks_at_its_state_does_not_start_afresh_each_time(remote, runs, start):
    x = start(remote)
    for k in range(60):
        x = x + 1
        assert float(x[0]) == k + 1
    assert max(runs[30:]) <= max(runs[:30])
