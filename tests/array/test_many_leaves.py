"""The client's work is linear in the number of leaves. It is counted in calls, not timed."""

import cProfile

import numpy as np
import pytest

import gradwire
import gradwire.array_api as xp


def descend(leaves):
    gradients = gradwire.grad(lambda leaves: sum(xp.sum(x * x) for x in leaves))(leaves)
    return [x - 0.25 * gradient for x, gradient in zip(leaves, gradients, strict=True)]


def halve(leaves):
    return [x * 0.5 for x in leaves]


def loop(leaves):
    return gradwire.scan(lambda carry, _: (halve(carry), None), leaves, length=1)[0]


def calls(step, count):
    leaves = [xp.asarray(np.full(2, float(k))) for k in range(count)]
    with cProfile.Profile() as profile:
        results = gradwire.compute(step([x * 2 for x in leaves]))
    assert [each.tolist() for each in results] == [[k, k] for k in range(count)]
    return sum(each.callcount for each in profile.getstats())


@pytest.mark.slow
@pytest.mark.parametrize(("step", "count"), [(descend, 700), (loop, 1100)])
def test_twice_the_leaves_take_about_twice_the_calls(step, count):
    """Both sizes are past the backlog at which the client starts to compute on its own."""
    assert calls(step, 2 * count) < 2.5 * calls(step, count)
