"""Systems of one real matrix, whose LU factors are computed once."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp
from gradwire.array_api import linalg

pytestmark = pytest.mark.every_backend
SIZES = 17, 70, 250  # the last is past the CPU's native kernels


def calls(f, *args):
    """The routines that f would run: outside its loops, and inside them."""
    lines = [line for line in gradwire.explain(f)(*args).splitlines() if ". call" in line]
    inside = sum(line.startswith(" ") for line in lines)
    return len(lines) - inside, inside


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("form", [np.asarray, np.tril, np.triu, lambda x: np.diag(np.diag(x))])
def test_solutions_and_gradients_are_numpys(rng, n, form):
    x, (y, weights) = form(rng.normal(size=(n, n))), rng.normal(size=(2, 3, n, 2))
    x = x if form is np.asarray else x + n**0.5 * np.diag(np.sign(np.diag(x)))
    for turn in (lambda x: x), (lambda x: x.T):
        found, pull_back = gradwire.vjp(lambda x, y, turn=turn: linalg.solve(turn(x), y), x, y)
        right, by_y = np.linalg.solve(turn(x), y), np.linalg.solve(turn(x).T, weights)
        by_x = turn(-np.sum(by_y @ right.mT, axis=0))
        for got, expected in zip((found, *pull_back(weights)), (right, by_x, by_y), strict=True):
            assert_allclose(got, expected, 0, 1e-10 * abs(expected).max())


@pytest.mark.parametrize("n", SIZES)
def test_determinants_and_their_gradients_are_numpys(rng, n):
    x = rng.normal(size=(3, n, n))
    x[2] = np.tril(x[2]) - n**0.5 * np.eye(n)
    right = np.linalg.slogdet(x)
    assert_allclose(np.array([linalg.slogdet(each.T) for each in x]).T, right, 1e-12)
    assert_allclose(gradwire.vmap(linalg.slogdet)(x), right, 1e-12)
    slope = gradwire.grad(lambda x: linalg.slogdet(x)[1])
    assert_allclose(slope(x[0]), np.linalg.inv(x[0]).T, 0, 1e-10)
    assert calls(lambda x: (linalg.slogdet(x), linalg.solve(x, x[0])), x[0]) == (1 + 2, 0)


def test_float32_is_factorised_in_float64(rng):
    x = rng.normal(size=(30, 30)).astype(np.float32)
    assert_allclose(
        linalg.inv(x), np.linalg.inv(x.astype(float)).astype(x.dtype), 2e-7, strict=True
    )


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("form", [np.asarray, np.tril])
def test_a_singular_matrix_is_refused_and_nan_spreads(rng, n, form):
    x, y = form(rng.normal(size=(n, n))), np.zeros(n)
    x[:, 5] = 0
    with pytest.raises(np.linalg.LinAlgError, match=r"test_shared_factors.*singular"):
        linalg.solve(x, y).numpy()
    assert np.isnan(linalg.solve(x, y, errors="nan").numpy()).all()
    assert np.isnan(gradwire.grad(lambda x: linalg.slogdet(x)[1])(x).numpy()).all()
    x[5:, 5] = np.nan
    assert np.isnan(linalg.solve(x, y + 1).numpy()).any()


def test_a_triangle_whose_ratios_overflow_is_still_solved():
    x = np.eye(250)
    x[0, 0], x[1, 0] = 1e-300, 1e10
    assert_array_equal(linalg.solve(x, x[:, 2] * 3), x[:, 2] * 3)


def test_a_gradient_and_a_loop_factorise_nothing_again(rng):
    x, y = rng.normal(size=(40, 40)) + 9 * np.eye(40), rng.normal(size=40)

    def stepped(x, matrix):
        def step(y, _):
            return linalg.solve(matrix(x, y), y), None

        return xp.sum(gradwire.scan(step, xp.asarray(y), length=5)[0])

    def fixed(x):
        return stepped(x, lambda x, _: x)

    def changing(x):
        return stepped(x, lambda x, y: x + y)

    # One factorisation, two substitutions for each system, and a product for the matrix's gradient.
    assert calls(gradwire.grad(lambda x: xp.sum(linalg.solve(x, y) ** 2)), x) == (1 + 2 + 2 + 1, 0)
    assert calls(fixed, x) == (1, 2)
    assert calls(gradwire.grad(changing), x)[1] == 1 + 2 + 2 + 1
    along = rng.normal(size=x.shape)
    for f in fixed, changing:
        slope = float(f(x + 1e-5 * along) - f(x - 1e-5 * along)) / 2e-5
        assert np.vdot(gradwire.grad(f)(x).numpy(), along) == pytest.approx(slope, 1e-6)
