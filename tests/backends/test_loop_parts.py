"""A batch whose members do not interact goes through a loop in parts, and gives the same."""

import threading

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp
from gradwire_service.backends.cancellation import Cancellation, Cancelled
from gradwire_service.backends.cpu.threads import Threads
from gradwire_service.buffers import BufferPool
from gradwire_service.runtime.devices import open_cpu
from gradwire_service.runtime.execution import execute
from gradwire_service.settings import Settings
from support.traced import program_of

# For each: how a step mixes the states, and whether the sequences stay apart.
MIXINGS = {
    "apart": (lambda _, alpha: alpha, True),
    "centred": (lambda xp, alpha: alpha - xp.mean(alpha, axis=1, keepdims=True), True),
    "reversed": (lambda _, alpha: alpha[::-1], False),
    "from the first": (lambda _, alpha: alpha - alpha[0] / 2, False),
    "from the peak": (lambda xp, alpha: alpha - xp.max(alpha), False),
}


@pytest.fixture
def run(monkeypatch):
    """Gives a function's results on so many threads, and how many loops were taken in parts."""
    shared, for_each = [], Threads.for_each
    monkeypatch.setattr(Threads, "for_each", lambda *given: shared.append(for_each(*given)))

    def run(threads, f, *inputs):
        shared.clear()
        backend = open_cpu(Settings(threads=threads), BufferPool(1 << 20))
        fetched = execute(backend, program_of(f, *inputs, fetches_all=True)).fetched
        return sorted((each.data for each in fetched.values()), key=np.ndim), len(shared)

    return run


@pytest.mark.parametrize("mixing", MIXINGS)
def test_only_independent_sequences_are_taken_apart(run, rng, mixing):
    (mix, is_apart), moves = MIXINGS[mixing], rng.normal(size=(16, 16))
    emissions = rng.normal(size=(200 + len(mixing), 12, 16))  # of both odd and even lengths

    def advance(xp, logsumexp, alpha, emission):
        return logsumexp(mix(xp, alpha)[:, :, None] + moves, axis=1) + emission

    def forward(emissions):
        def step(alpha, emission):
            return advance(xp, xp.special.logsumexp, alpha, emission), alpha

        return gradwire.scan(step, emissions[0], emissions, reverse=True)

    alphas = [emissions[0]]
    for emission in emissions[::-1]:
        alphas.append(advance(np, scipy.special.logsumexp, alphas[-1], emission))
    (last, stacked), loops = run(2, forward, emissions)
    assert loops == is_apart
    assert_allclose(last, alphas.pop(), 1e-12, 1e-12)
    assert_allclose(stacked, alphas[::-1], 1e-12, 1e-12)


def test_the_gradient_by_what_the_sequences_share_is_in_parts_on_any_threads(run, rng):
    def likelihood(moves, emissions):
        def step(alpha, emission):
            return xp.special.logsumexp(alpha[:, :, None] + moves, axis=1) + emission, None

        return xp.sum(xp.special.logsumexp(gradwire.scan(step, emissions[0], emissions)[0], axis=1))

    inputs = rng.normal(size=(16, 16)), rng.normal(size=(300, 8, 16))
    ((alone,), _), ((counts,), loops) = (run(n, gradwire.grad(likelihood), *inputs) for n in (1, 3))
    assert loops == 2
    assert_array_equal(counts, alone)
    assert counts.sum() == pytest.approx(300 * 8, rel=1e-12)  # the expected number of each move


@pytest.mark.parametrize("shape", [(1, 2), (70, 2), (64, 64)], ids=["one row", "rows", "parts"])
def test_a_loop_that_never_leaves_native_code_is_cancelled(shape):
    def endless(x):
        def step(x, _):
            return xp.tanh(x - xp.mean(x, axis=1, keepdims=True)), None

        return gradwire.scan(step, x, length=1 << 40)[0]

    backend, cancellation = open_cpu(Settings(threads=2), BufferPool(1 << 20)), Cancellation()
    program = program_of(endless, np.ones(shape))
    program.plan.prepare(backend, cancellation.check)
    threading.Timer(0.05, cancellation.cancel).start()
    with pytest.raises(Cancelled):
        execute(backend, program, cancellation)
