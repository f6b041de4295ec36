"""Results that a loop leaves unread take linear work and bounded memory, however they are read."""

import asyncio
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradwire
import gradwire.array_api as xp
from support.callers import MIB, metric
from support.servers import serve

RATE = 0.01


def loss(w):
    return xp.mean((w - 1) ** 2)


def train(count, size, device=None, result=loss):
    """An eager loop. Each step takes w a hundredth of the way to 1."""
    w, results = xp.asarray(np.zeros(size), device=device), []
    for _ in range(count):
        results.append(result(w))
        w = w - RATE * size / 2 * gradwire.grad(loss)(w)
    return results


def losses_of(count):
    return (1 - RATE) ** (2 * np.arange(count))


@pytest.mark.parametrize(
    ("order", "size", "count"),
    [
        ("forwards", 3, 30),
        *(
            pytest.param(order, size, 100, marks=pytest.mark.slow)
            for order in ("forwards", "backwards", "shuffled")
            for size in (3, 1000)
        ),
    ],
)
def test_losses_that_are_read_one_by_one_take_linear_work(runs, rng, order, size, count):
    gradwire.compute(train(count, size))
    all_at_once = sum(runs)
    runs.clear()
    losses, places = train(count, size), np.arange(count)
    places = {"forwards": places, "backwards": places[::-1]}.get(order, rng.permutation(count))
    assert_allclose([float(losses[k]) for k in places], losses_of(count)[places])
    assert sum(runs) < 5 * all_at_once


@pytest.mark.slow
def test_large_results_that_are_read_in_turn_take_linear_work(runs):
    def bytes_sent(count):
        runs.clear()
        squares = train(count, 20_000, result=lambda w: (w - 1) ** 2)
        assert_allclose([np.asarray(each)[0] for each in squares], losses_of(count))
        return sum(runs) - 8 * 20_000

    assert bytes_sent(60) < 2.6 * bytes_sent(30)


def test_a_state_that_has_no_input_is_not_computed_from_the_start_for_each_read(runs):
    x = xp.zeros(1000)
    for k in range(60):
        x = x + 1
        assert float(x.max()) == k + 1
    assert max(runs[30:]) <= max(runs[:30])


@pytest.mark.slow
def test_thousands_of_losses_are_stacked():
    assert_allclose(np.asarray(xp.stack(train(2600, 3))), losses_of(2600), atol=1e-15)


@pytest.mark.slow
def test_an_async_loop_may_be_longer_than_a_program(server):
    async def main():
        async with gradwire.AsyncClient(server.url) as remote:
            x, sums = xp.zeros(1000, device=remote), []
            for k in range(11_000):
                x = x + 1
                if not k % 1000:
                    sums.append(x.sum())
            return await xp.stack([*sums, x.sum()])

    assert asyncio.run(main()).tolist() == [*range(1000, 11_000_000, 1_000_000), 11_000_000]


@gradwire.jit
def step(w):
    return w - RATE * (w - 1)


@pytest.fixture(scope="module")
def cramped():
    """It keeps 16 MiB."""
    with serve(
        "--memory-budget-bytes=64MiB", "--disk-budget-bytes=16MiB", "--max-body-bytes=8MiB"
    ) as server:
        yield server


@pytest.mark.slow
def test_unread_losses_do_not_keep_every_steps_weights(server, remote):
    w, losses, before, most = xp.zeros(MIB // 2), [], metric(server, "kept_bytes"), 0
    for k in range(300):
        w = step(w)
        losses.append(loss(w))
        if not k % 7:
            most = max(most, metric(server, "kept_bytes") - before)
    assert most < 200 * MIB
    assert_allclose([float(each) for each in losses], losses_of(301)[1:])


@pytest.mark.slow
@pytest.mark.parametrize("kind", [gradwire.Client, gradwire.AsyncClient])
def test_unread_losses_make_way_in_a_full_store(cramped, kind):
    async def main(remote):
        w, losses = xp.zeros(MIB // 2, device=remote), []
        for _ in range(30):
            w = step(w)
            if kind is gradwire.AsyncClient:
                await gradwire.compute(w)
            losses.append(loss(w))
        found = await xp.stack(losses)
        await remote.aclose() if kind is gradwire.AsyncClient else remote.close()
        return found

    assert_allclose(asyncio.run(main(kind(cramped.url))), losses_of(31)[1:])


@pytest.mark.slow
def test_what_is_kept_only_to_save_work_does_not_fill_the_store(cramped):
    with gradwire.Client(cramped.url) as remote:
        states = [xp.asarray(np.zeros(MIB // 4), device=remote)]
        for _ in range(10):
            states.append(states[-1] + 1)
        assert float(states[-1].max()) == 10


@pytest.mark.slow
def test_batches_that_are_past_the_body_limit_together_go_in_several_calls(cramped):
    with gradwire.Client(cramped.url) as remote, gradwire.default_device(remote):
        means = [xp.mean(xp.asarray(np.full(MIB // 8, float(k)))) for k in range(12)]
        assert xp.stack(means).tolist() == list(range(12))


@pytest.mark.slow
def test_unread_losses_do_not_keep_every_batch():
    tracemalloc.start()
    losses = [loss(xp.asarray(np.full(MIB // 2, float(k)))) for k in range(100)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150 * MIB
    assert xp.stack(losses).tolist() == [(k - 1) ** 2 for k in range(100)]


@pytest.mark.slow
def test_a_faulty_value_raises_only_when_it_is_read(runs):
    singular = xp.linalg.inv(xp.zeros((2, 2)))
    losses = train(100, 3)
    assert_allclose([float(each) for each in losses[::-1]], losses_of(100)[::-1])
    assert len(runs) < 30
    with pytest.raises(gradwire.InvalidArgumentError, match="ingular"):
        singular.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 10_000])
def test_a_gradient_of_many_leaves_runs_a_few_times_at_most(runs, size):
    def total(leaves):
        return sum(xp.sum(each * each) for each in leaves)

    leaves = [xp.full(size, float(k)) for k in range(100)]
    leaves = [x - 0.25 * dx for x, dx in zip(leaves, gradwire.grad(total)(leaves), strict=True)]
    assert [np.asarray(each)[0] for each in leaves] == [k / 2 for k in range(100)]
    assert sum(sent > 10_000 for sent in runs) <= 3
