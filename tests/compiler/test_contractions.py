"""Sums of many small products, over a loop's steps or a vmap's lanes, that become one product."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradwire
import gradwire.array_api as xp


@pytest.fixture(autouse=True)
def default_device(remote):
    with gradwire.default_device(remote):
        yield


def by_python(step, h, xs):
    for k in range(xs.shape[0]):
        h, _ = step(h, xs[k])
    return h, None


STEPS = {
    "vector": (lambda w, h: w @ h, (32,)),
    "rows": (lambda w, h: h @ w + (h * h) @ w.T, (4, 32)),
    "columns": (lambda w, h: w @ h, (32, 4)),
}


@pytest.mark.slow
@pytest.mark.every_backend
@pytest.mark.parametrize("kind", STEPS)
def test_a_weights_gradient_is_one_product_after_the_loop(rng, kind):
    product, shape = STEPS[kind]
    w, xs = rng.normal(size=(32, 32)) / 8, rng.normal(size=(3, *shape))
    used = np.ones(shape, bool)
    if kind != "vector":  # a member of the batch that is NaN, and is left out
        member = np.s_[..., 1, :] if kind == "rows" else np.s_[..., 1]
        xs[member], used[member] = np.nan, False

    def loss(w, scan):
        h, _ = scan(lambda h, x: (xp.tanh(product(w, h) + x), None), xp.ones(shape), xp.asarray(xs))
        return xp.sum(xp.where(used, h, 0.0) ** 2)

    def derivatives(scan):
        found = gradwire.jvp(gradwire.grad(lambda w: loss(w, scan)), (w,), (w.T,))
        return np.array([np.asarray(each) for each in found])

    looped = derivatives(gradwire.scan)
    assert np.isfinite(looped[0]).all()
    assert_allclose(looped, derivatives(by_python), rtol=1e-10, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("has_zeros", [False, True])
def test_second_derivatives_through_a_matrix_under_vmap(rng, has_zeros):
    w, xs = rng.normal(size=(32, 32)) / 8, rng.normal(size=(1024, 32))
    w[:, 3] *= not has_zeros

    def slopes(w, f):
        return gradwire.vmap(lambda x: gradwire.jvp(lambda x: f(x @ w), (x,), (x,))[1])(xs)

    found = gradwire.grad(lambda w: xp.sum(slopes(w, xp.sin)))(w)
    y = xs @ w
    assert_allclose(np.asarray(found), xs.T @ (np.cos(y) - y * np.sin(y)), atol=1e-10)
    # A column of zeros does not move, so the root's infinite slope there does not count.
    roots = gradwire.jit(lambda w: slopes(w, lambda y: xp.sqrt(abs(y))))(w)
    assert_allclose(np.asarray(roots), np.sqrt(abs(y)) / 2, rtol=1e-8)
