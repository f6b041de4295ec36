"""Reductions inside fused kernels: their runs of steps, and the terms that logsumexp keeps."""

import numpy as np
import pytest
import scipy.special
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp


def run_fused(remote, f, *arrays):
    with gradwire.default_device(remote):
        assert "fused over" in str(gradwire.explain(f)(*arrays))
        return [np.asarray(each) for each in gradwire.jit(f)(*arrays)]


@pytest.mark.parametrize(("dtype", "length"), [("float32", 5), ("float32", 77), ("float64", 77)])
def test_a_gradient_beside_its_logsumexp_is_that_of_the_op(remote, rng, dtype, length):
    x = rng.normal(size=(140_001 // length, length)).astype(dtype)
    x[1] -= x[1].max()
    x[2], x[2, 1:3] = -40, 0  # ties at a peak of 0 are counted, and not added
    x[3] -= 5000
    x[4], x[5, ::2], x[6, 1:3], x[7, 2] = -inf, -inf, inf, nan
    weights = rng.uniform(0.5, 1.5, len(x)).astype(dtype)

    def f(negated, weights):
        value, pullback = gradwire.vjp(lambda y: xp.logsumexp(-y, axis=1), negated)
        return value, -pullback(weights)[0]

    value, gradient = run_fused(remote, f, -x, weights)
    tolerance = 4 * np.finfo(dtype).eps
    assert_allclose(value, remote.logsumexp(x, axis=1), tolerance)
    assert_allclose(gradient, remote.logsumexp_grad(x=x, out_grad=weights, axis=1), tolerance)


def test_a_gradient_does_not_take_the_terms_of_another_logsumexp(remote, rng):
    """The second operand is made when the first is dead, so it gets the same local buffer."""
    x = rng.normal(size=(2048, 4, 32)).astype(np.float32)

    def f(x):
        first = xp.logsumexp(xp.sum(x, axis=1), axis=1, keepdims=True)
        return (xp.softmax(xp.sum(x * first[:, None], axis=1), axis=1),)

    first = scipy.special.logsumexp(x.sum(1, float), 1, keepdims=True)
    shares = scipy.special.softmax(x.sum(1) * first, 1)
    assert_allclose(*run_fused(remote, f, x), shares, 1e-3, 1e-30)


@pytest.mark.parametrize("shape", [(20_011, 7), (1_031, 139)])
def test_sums_count_each_element_once_where_no_run_or_block_fits(remote, rng, shape):
    x = rng.integers(-9, 10, shape).astype(np.float32)

    def f(x):
        y = x * x
        return xp.sum(y, axis=0), xp.sum(y, axis=1), xp.mean(y)

    columns, rows, mean = run_fused(remote, f, x)
    assert_array_equal(columns, (x * x).sum(0))
    assert_array_equal(rows, (x * x).sum(1))
    assert mean == np.float32((x * x).mean(dtype=float))
