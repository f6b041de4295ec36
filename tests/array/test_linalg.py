"""What the table in test_standard.py leaves out: errors, second derivatives and einsum."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradwire
import gradwire.array_api as xp
from gradwire.array_api import linalg

SINGULAR = np.array([[1.0, 2], [2, 4]])


@pytest.mark.every_backend
@pytest.mark.parametrize("dtype", ["float16", "float64", "int64"])
@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        (linalg.inv, "singular"),
        (lambda x: linalg.solve(xp.stack([xp.eye(2), x]), xp.ones(2)), "singular"),
        (lambda x: linalg.cholesky(-x), "not positive definite"),
        (lambda x: linalg.eigvalsh(x / 0), "NaN or an infinity"),
        (lambda x: linalg.det(x[:1]), "square"),
        (lambda x: gradwire.grad(linalg.det)(x * 1.0), "singular"),
    ],
)
def test_a_bad_matrix_is_numpys_error(dtype, wrong, words):
    with pytest.raises(np.linalg.LinAlgError, match=words) as raised:
        np.asarray(wrong(xp.asarray(SINGULAR, dtype=dtype)))
    assert isinstance(raised.value, gradwire.GradwireError)


def test_the_error_names_the_users_line():
    with pytest.raises(np.linalg.LinAlgError, match=r"test_linalg\.py, line \d+"):
        gradwire.jit(lambda x: linalg.inv(x + 0))(SINGULAR)


@pytest.mark.parametrize("f", [lambda x: linalg.qr(x).R, lambda x: linalg.svd(x).U, linalg.pinv])
def test_a_missing_gradient_is_an_error(f):
    with pytest.raises(gradwire.InvalidArgumentError, match="has no gradient"):
        np.asarray(gradwire.grad(lambda x: f(x).sum())(SINGULAR))


def test_a_factorisation_that_could_not_be_stopped_is_refused_at_once(runs):
    with pytest.raises(gradwire.TooLargeError, match="4096 by 4096"):
        linalg.inv(xp.ones((5000, 5000)))
    assert not runs


@pytest.mark.parametrize(
    "f", [linalg.cholesky, linalg.inv, linalg.det, linalg.eigvalsh, lambda x: linalg.slogdet(x)[1]]
)
def test_second_derivatives(rng, f):
    x, along = rng.normal(size=(2, 3, 3))
    gradient = gradwire.grad(lambda x: xp.sum(xp.sin(f(x @ x.T + np.eye(3)))))
    slope = (gradient(x + 1e-6 * along) - gradient(x - 1e-6 * along)) / 2e-6
    assert_allclose(gradwire.jvp(gradient, [x], [along])[1], slope, 1e-5, 1e-7)


def test_eigenvalues_that_repeat_have_a_gradient():
    assert_allclose(gradwire.grad(lambda x: linalg.eigvalsh(x).sum())(np.eye(3)), np.eye(3))


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("bqd,bkd->bqk", [(2, 3, 4), (2, 5, 4)]),
        ("ii", [(3, 3)]),
        ("iji->j", [(2, 3, 2)]),
        ("...j, j", [(2, 3, 4), (4,)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("i,j,->ji", [(2,), (3,), ()]),
        ("...i,...i->...", [(2, 1, 3), (4, 3)]),
    ],
)
def test_einsum(rng, subscripts, shapes):
    arrays = [rng.normal(size=shape) for shape in shapes]
    value, gradient = gradwire.value_and_grad(lambda *a: xp.einsum(subscripts, *a).sum())(*arrays)
    assert_allclose(xp.einsum(subscripts, *arrays), np.einsum(subscripts, *arrays), strict=True)
    assert float(value) == pytest.approx(np.vdot(np.asarray(gradient), arrays[0]))
