"""jit traces once, sends an id, and outlasts what the server forgets."""

import socket

import numpy as np
import pytest

import gradwire
import gradwire.array_api as xp
from support.forked import serve

DATA = np.linspace(0, 1, 10_000)


def test_it_traces_once_for_each_signature_and_then_sends_an_id(runs):
    traced = []

    def f(x, scale, repeats=1):
        traced.append(repeats)
        for _ in range(repeats):
            x = x * scale
        return {"x": x, "label": "done"}

    fast, x = gradwire.jit(f, static_argnames="repeats"), np.ones(2, np.float32)
    results = [fast(x, 2.0, 40), fast(x, 0.5, 40), fast(x, 2.0, repeats=3), fast(x[:1], 2.0, 40)]
    assert traced == [40, 3, 40]
    assert [each["x"].tolist()[0] for each in results] == [2.0**40, 2.0**-40, 8, 2.0**40]
    assert (results[0]["x"].dtype, results[0]["label"]) == (xp.float32, "done")
    assert len(runs) == 4
    assert runs[1] < 250 < 1500 < runs[0]


def test_large_results_and_captured_arrays_stay_on_the_server(remote, runs):
    outside = xp.exp(xp.asarray(DATA, device=remote))
    step, w = gradwire.jit(lambda w: w + DATA * outside), xp.zeros(DATA.size)
    for _ in range(5):
        w = step(w)
    assert max(runs[-4:]) < 300
    np.testing.assert_allclose(w, 5 * DATA * np.exp(DATA))


def test_it_may_give_its_arguments_and_constants():
    @gradwire.jit
    def f(x, unused):
        y = x.copy()
        x += 1
        return y, x, x, 2.0, None

    x = xp.asarray(DATA)
    same, more, again, two, nothing = f(x, 1)
    np.testing.assert_array_equal([same, x, more, again], [DATA, *[DATA + 1] * 3])
    assert (float(two), nothing) == (2, None)


@pytest.mark.slow
def test_a_training_loop_carries_on_through_a_restart():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    @gradwire.jit
    def step(w, data):
        return w - 0.25 * gradwire.grad(lambda w: xp.mean((w - data * DATA) ** 2))(w)

    with gradwire.Client(f"127.0.0.1:{port}") as client, gradwire.default_device(client):
        with serve(f"--port={port}"):
            kept = xp.asarray(DATA, device=client)
            w = step(step(np.float64(0), DATA), kept)
        with serve(f"--port={port}"):
            w = step(w, DATA)
            assert float(w) == pytest.approx(np.mean(DATA**2) * 7 / 8)
            with pytest.raises(gradwire.UnknownTensorError, match="no kept tensor"):
                step(w, kept)


def test_explain_lists_kernels_bytes_and_the_peak():
    def f(x):
        return gradwire.scan(lambda c, _: (xp.exp(-c) * 2, None), x, length=7)[0].sum()

    text = gradwire.explain(gradwire.jit(f))(gradwire.TensorSpec(xp.float32, (1 << 20,)))
    assert "loop, 7 times" in text
    assert "moves 8 MiB: negative, exp, multiply" in text
    assert "The peak of memory is" in text


def test_dropped_results_make_way_in_a_full_store():
    with gradwire.local(
        device="cpu", memory_budget_bytes="32MiB", disk_budget_bytes="8MiB"
    ) as client:
        double, x = gradwire.jit(lambda x: x * 2), xp.ones(300_000, device=client)
        for _ in range(40):  # the store has room for three
            x = double(x)
        assert float(x.mean()) == 2.0**40


@pytest.mark.parametrize("static", [1, (1,), [-2]])
def test_a_static_position_is_static_by_name_too(static):
    def f(x, n, scale=2.0):
        return x[:n] * scale

    fast, x = gradwire.jit(f, static_argnums=static), np.arange(3.0)
    found = fast(x, 2), fast(x, n=3), fast(x, 1, 5.0)
    assert [each.tolist() for each in found] == [[0, 2], [0, 2, 4], [0]]
    assert "multiply" in gradwire.explain(fast)(x, 2)


def test_static_positions_among_any_number_of_arguments():
    fast = gradwire.jit(lambda *args, op: op(sum(args[1:-1]))[: args[-1]], "op", (0, -1))
    assert fast("unused", np.ones(3), np.ones(3), 2, op=xp.square).tolist() == [4, 4]


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"static_argnums": 2}, "2 positional"),
        ({"static_argnums": "n"}, "names go in static_argnames"),
        ({"static_argnames": 1}, "positions in static_argnums"),
    ],
)
def test_a_static_argument_that_is_none_of_the_parameters(options, advice):
    with pytest.raises(gradwire.TracingError, match=advice):
        gradwire.jit(lambda x, n: x, **options)
