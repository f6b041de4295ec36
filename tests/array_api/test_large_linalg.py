"""Matrices that are large enough for the triangular routines and the blocked Cholesky gradient."""

import re

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp
from gradwire._core.primitives import factorisations
from gradwire.array_api import linalg
from gradwire_service.backends import blocks, routines

N = factorisations._MOST_UNBLOCKED + 3


def covariances(rng, *batch):
    x = rng.normal(size=(*batch, N, 2 * N))
    return x @ x.mT / N


def slope(f, x, along):
    return (np.asarray(f(x + 1e-6 * along)) - np.asarray(f(x - 1e-6 * along))) / 2e-6


@pytest.mark.every_backend
def test_the_cholesky_gradient_in_both_modes(rng):
    x, (along, weights) = covariances(rng, 2), rng.normal(size=(2, 2, N, N))
    expected = slope(np.linalg.cholesky, x, along)
    assert_allclose(gradwire.jvp(linalg.cholesky, [x], [along])[1], expected, 1e-5, 1e-7)
    gradient = np.asarray(gradwire.vjp(linalg.cholesky, x)[1](weights)[0])
    assert np.vdot(gradient, along) == pytest.approx(np.vdot(weights, expected), 1e-6)
    assert not np.triu(gradient, 1).any()


def test_second_derivatives_of_cholesky_and_a_map_of_its_gradient(rng):
    x, along = covariances(rng), rng.normal(size=(N, N))
    gradient = gradwire.grad(lambda x: xp.sum(xp.sin(linalg.cholesky(x))))
    expected = slope(gradient, x, along)
    assert_allclose(gradwire.jvp(gradient, [x], [along])[1], expected, 1e-5, 1e-6)
    assert_allclose(gradwire.vjp(gradient, x)[1](along)[0], expected, 1e-5, 1e-6)
    pull_back, seeds = gradwire.vjp(linalg.cholesky, xp.asarray(x))[1], np.stack([along, x])
    assert_array_equal(gradwire.vmap(pull_back)(seeds)[0], [pull_back(each)[0] for each in seeds])


def test_a_bad_matrix_spoils_only_its_own_gradient(rng):
    x = covariances(rng, 3) * np.array([1, -1, -1])[:, None, None]
    found = np.asarray(gradwire.grad(lambda x: linalg.cholesky(x, errors="nan")[:2].sum())(x))
    assert np.isfinite(found[0]).all()
    assert np.isnan(found[1][np.tril_indices(N)]).all()
    assert not found[2].any()


@pytest.mark.parametrize("lower", [True, False])
def test_a_triangular_matrix_is_not_factorised(monkeypatch, rng, lower):
    library = blocks.Library(np, scipy.linalg, lambda: None)
    library.panel = 50
    x, y = np.linalg.cholesky(covariances(rng, 2)), rng.normal(size=(2, N, 3))
    x = -x if lower else x.mT
    inputs = {"solve": (x, y), "slogdet": (x,), "det": (x,)}
    expected = {name: getattr(np.linalg, name)(*given) for name, given in inputs.items()}
    expected["cofactors"] = expected["det"][:, None, None] * np.linalg.inv(x).mT
    for name, given in inputs.items():
        monkeypatch.delattr(np.linalg, name)
        assert_allclose(routines._ROUTINES[name](library, *given), expected[name], 1e-9)
    found = routines._ROUTINES["cofactors"](library, x)[0]
    assert_allclose(found, expected["cofactors"], 1e-9, 1e-12 * abs(found).max())


@pytest.mark.every_backend
def test_a_batch_of_triangular_and_other_matrices(rng):
    x, y = np.linalg.cholesky(covariances(rng, 4)), rng.normal(size=(4, N, 2))
    x[1], x[2, 0, 1], x[3, N - 2, N - 1] = x[1].T.copy(), 1, 1
    assert_allclose(linalg.solve(x, y), np.linalg.solve(x, y), 1e-8)
    assert_allclose(linalg.solve(xp.asarray(x).mT, y), np.linalg.solve(x.mT, y), 1e-8)
    assert_allclose(linalg.det(x), np.linalg.det(x), 1e-9)
    x[0, 5, 5], x[1, 3, 7] = 0, np.nan
    assert_array_equal(linalg.det(x[:2]), [0, np.nan])
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        np.asarray(linalg.inv(x[0]))


def test_a_likelihood_by_cholesky_plans_under_four_matrices():
    def likelihood(scale, x):
        factor = linalg.cholesky(xp.exp(-scale * (x[:, None] - x) ** 2) + xp.eye(len(x)))
        return xp.sum(linalg.solve(factor, x) ** 2) + xp.sum(xp.log(linalg.diagonal(factor)))

    text = str(gradwire.explain(gradwire.grad(likelihood))(np.ones(()), np.arange(2048.0)))
    assert float(re.search(r"peak of memory is ([\d.]+) MiB", text)[1]) < 4 * 32


@pytest.mark.every_backend
def test_a_batch_of_slices_is_multiplied_where_it_is(rng):
    def scores(x):
        heads = xp.permute_dims(x, (2, 0, 3, 1, 4))
        return heads[0] @ heads[1].mT

    x = rng.integers(-9, 9, (3, 40, 2, 4, 16)).astype(float)
    assert_array_equal(
        gradwire.jit(scores)(x), np.einsum("bqhd,bkhd->bhqk", x[:, :, 0], x[:, :, 1])
    )
    assert "2. " not in str(gradwire.explain(scores)(x))
