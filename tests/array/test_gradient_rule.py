"""A derivative is right or not finite, and a value that is not used passes nothing back."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp

pytestmark = pytest.mark.every_backend
special, linalg = xp.special, xp.linalg


def cases(**by_name):
    return pytest.mark.parametrize(("f", "x", "right"), by_name.values(), ids=by_name)


def forward(f, x):
    """The derivative along each coordinate, in the last axes."""
    directions = np.eye(x.size).reshape(-1, *x.shape)
    found = gradwire.compute(*(gradwire.jvp(f, (x,), (each,))[1] for each in directions))
    found = np.stack(found) if x.size > 1 else np.asarray(found)[None]
    return np.moveaxis(found, 0, -1).reshape(found.shape[1:] + x.shape)


def in_both_modes(f, x):
    x = np.array(x, float)
    return np.asarray(gradwire.grad(f)(x)), forward(f, x)


def hessians(f, x):
    x, slope = np.array(x, float), gradwire.grad(f)
    rows = np.eye(x.size).reshape(-1, *x.shape)
    by_reverse = [gradwire.vjp(slope, x)[1](row)[0] for row in rows]
    over_forward = [gradwire.grad(lambda x, v=v: gradwire.jvp(f, (x,), (v,))[1])(x) for v in rows]
    return [np.reshape(each, x.shape * 2) for each in (forward(slope, x), by_reverse, over_forward)]


def assert_right_or_not_finite(got, right):
    assert_allclose(np.where(np.isfinite(got), got, right), right, rtol=1e-9, atol=1e-12)


def rebuilt(x):
    values, vectors = linalg.eigh(x)
    return (vectors * values @ vectors.T)[1, 0]


WEIGHTS = np.exp([-1, -2, -0.5])


def tiny():
    """Two numbers that have underflowed, and that no variable of a function changes."""
    return xp.exp(xp.full(2, -800.0))


def with_a_factor(w, factor):
    return w, xp.log(w * factor)


@cases(
    mixture=(lambda w: xp.logaddexp(xp.log(w), xp.log1p(-w) - 1), 0, np.e - 1),
    mixture_by_logsumexp=(
        lambda w: special.logsumexp(xp.log(w) + np.log(WEIGHTS)),
        [0, 0.25, 0.75],
        WEIGHTS / (WEIGHTS @ [0, 0.25, 0.75]),
    ),
    mixture_by_segments=(
        lambda w: xp.segment_logsumexp(xp.log(w), np.array([0, 0]), 1)[0],
        [0, 2],
        [0.5, 0.5],
    ),
    square_of_root=(lambda x: xp.sqrt(x) ** 2, 0, 1),
    product_of_roots=(lambda x: xp.sqrt(x) * xp.sqrt(x), 0, 1),
    dot_of_roots=(lambda x: xp.sqrt(x) @ xp.sqrt(x), [0, 0], [1, 1]),
    matrix_of_roots=(
        lambda x: xp.sum(xp.sqrt(x) @ xp.sqrt(x)),
        [[0, 0], [0, 0]],
        np.full((2, 2), 2),
    ),
    running_product_of_roots=(lambda x: xp.cumulative_prod(xp.sqrt(xp.stack([x, x])))[1], 0, 1),
    exp_of_log=(lambda x: xp.exp(xp.log(x)), 0, 1),
    inverse_of_inverse=(lambda x: 1 / (1 / x), 0, 1),
    erf_of_erfinv=(lambda x: special.erf(special.erfinv(x)), 1, 1),
    inverse_of_digamma=(lambda x: 1 / special.digamma(x), 0, -1),
    cosine_of_root=(lambda x: xp.cos(xp.sqrt(x)), 0, -0.5),
    own_power=(lambda x: x**x, 0, -inf),
    softmax_of_log=(lambda w: special.softmax(xp.log(w))[0], [0, 2], [0.5, 0]),
    log_of_softmax=(lambda x: xp.log(special.softmax(x))[0], [-800, 0], [1, -1]),
    underflowed_factor=(lambda w: xp.log(xp.sum(w * xp.exp(w - 800))), [2], [1.5]),
    underflowed_base=(lambda x: xp.log(xp.exp(x) ** 2), -800, 2),
    underflowed_dividend=(lambda x: xp.log(xp.exp(x[0]) / x[1]), [-800, 2], [1, -0.5]),
    underflowed_terms=(lambda w: xp.log(xp.exp(w - 800) @ w), [1, 1], [1, 1]),
    underflowed_constant=(lambda w: xp.sum(xp.log(w * tiny())), [1, 1], [1, 1]),
    underflowed_multiple=(lambda w: xp.log(w * xp.sum(tiny() * tiny() / 2)), 1, 1),
    underflowed_in_a_loop=(lambda w: gradwire.scan(with_a_factor, w, tiny())[1][0], 1, 1),
    log_of_ndtr=(lambda x: xp.log(special.ndtr(x)), -40, 40.02496884720726),
    log_of_running_product=(lambda x: xp.log(xp.cumulative_prod(x))[1], [2, inf], [0.5, 0]),
    in_a_loop=(lambda x: gradwire.scan(lambda c, _: (xp.sqrt(c) ** 2, None), x, length=2)[0], 0, 1),
    repeated_eigenvalues=(rebuilt, [[0, 0], [0, 0]], [[0, 0], [1, 0]]),
)
def test_a_zero_from_arithmetic_hides_no_infinite_derivative(f, x, right):
    for got in in_both_modes(f, x):
        assert_right_or_not_finite(got, right)


@cases(
    squared_norm=(lambda x: linalg.vector_norm(x) ** 2, [0, 0], 2 * np.eye(2)),
    squared_hypot=(lambda x: xp.hypot(x[0], x[1]) ** 2, [0, 0], 2 * np.eye(2)),
    root_of_fourth_power=(lambda x: xp.sqrt(x**4), 0, 2),
    root_of_products=(lambda x: xp.sqrt(x * x) * xp.sqrt(x * x), 0, 2),
    squared_root_of_a_product=(
        lambda x: xp.sum(xp.sqrt((x * x) @ np.ones((2, 2))) ** 2),
        np.zeros((2, 2)),
        4 * np.eye(4).reshape(2, 2, 2, 2),
    ),
    squared_singular_values=(
        lambda x: xp.sum(linalg.svdvals(xp.stack([x, 0 * x, 0 * x])) ** 2),
        [0, 0],
        2 * np.eye(2),
    ),
    squared_eigenvalues=(
        lambda x: xp.sum(linalg.eigvalsh(xp.stack([x, x[::-1]])) ** 2),
        [0, 0],
        4 * np.eye(2),
    ),
)
def test_second_derivatives_are_right_or_not_finite(f, x, right):
    for got in hessians(f, x):
        assert_right_or_not_finite(got, right)


POINTS = np.array([[0.0, 1.0], [2.0, 0.5], [1.0, 3.0]])
GAPS = POINTS[:, None] - POINTS
DISTANCES = {
    "scaled gaps": lambda L, lengths: L.sqrt(L.sum((GAPS / lengths) ** 2, axis=2)),
    "scaled points": lambda L, lengths: linalg.vector_norm(
        (scaled := POINTS / lengths)[:, None] - scaled, axis=2
    ),
    "scaled squares": lambda L, lengths: L.sqrt(L.sum(GAPS**2 / lengths**2, axis=2)),
    "a product": lambda L, lengths: L.sqrt(GAPS**2 @ lengths**-2),
}


def matern(L, r):
    return L.sum((1 + 3**0.5 * r) * L.exp(-(3**0.5) * r))


def differences(f, x, step=1e-5):
    steps = step * np.eye(x.size).reshape(-1, *x.shape)
    found = np.array([(f(x + each) - f(x - each)) / (2 * step) for each in steps])
    return found.reshape(x.shape + found.shape[1:])


@pytest.mark.parametrize("form", DISTANCES)
def test_a_matern_kernel_by_its_lengths_with_the_zero_diagonal(form):
    lengths = np.array([0.7, 1.3])
    right = differences(lambda x: matern(np, DISTANCES["scaled gaps"](np, x)), lengths)
    for got in in_both_modes(lambda x: matern(xp, DISTANCES[form](xp, x)), lengths):
        assert_allclose(got, right, rtol=1e-7)


@pytest.mark.parametrize("form", ["scaled gaps", "scaled squares"])
def test_that_kernels_hessian(form):
    def f(lengths):
        return matern(xp, DISTANCES[form](xp, lengths))

    lengths = np.array([0.7, 1.3])
    right = differences(lambda x: np.asarray(gradwire.grad(f)(x)), lengths)
    for got in hessians(f, lengths)[:2]:
        assert_allclose(got, right, rtol=1e-6)


def test_a_hidden_markov_model_with_impossible_moves():
    emissions = np.array([[-1.0, -2.0], [-0.5, -3.0], [-2.0, -0.1]])

    def likelihood(moves):
        def advance(alpha, emission):
            return special.logsumexp(alpha[:, None] + moves, axis=0) + emission, None

        return special.logsumexp(gradwire.scan(advance, np.array([0, -inf]), emissions)[0])

    moves = np.array([[-0.3, -1.2], [-inf, 0]])
    right = differences(lambda x: float(likelihood(xp.asarray(x))), moves)
    for got in in_both_modes(likelihood, moves):
        assert_allclose(got, right, rtol=1e-7)


FIRST = np.array([True, False])
ROWS = [[1, 4], [0, -1]]  # the second row is at the pole and beyond the domain of sqrt
BY_FIRST_ROW = np.array([[0.5, 0.25], [0, 0]])
ONES = np.ones((2, 2))


def kept(values):
    return xp.sum(xp.where(FIRST, values, 0))


def looped(x):
    return gradwire.scan(lambda c, _: (-xp.sqrt(c * c), None), xp.sqrt(x), length=2)[0][0]


def skipped_steps(x):
    return gradwire.scan(lambda c, each: (c, xp.sqrt(each * c)), 1.0, x)[1][0]


def captured(x):
    roots = xp.sqrt(x)
    return gradwire.scan(lambda c, k: (c + roots[k], None), 0.0, np.array([0, 0]))[0]


def overwritten(x):
    roots = xp.sqrt(x)
    roots[1] = 5
    return xp.sum(roots)


UNUSED = {
    "maximum": (lambda x: xp.sqrt(xp.maximum(x, 0)), -1, 0),
    "maximum_above": (lambda x: xp.maximum(xp.log(x), -9), 0, 0),
    "clip": (lambda x: xp.sum(xp.clip(xp.log(x), -9, 9)), [0, 2], [0, 0.5]),
    "index": (lambda x: xp.log(x)[-1], [0, 2], [0, 0.5]),
    "norm": (lambda x: xp.sqrt(xp.sum(x**2)), [0, 0], [0, 0]),
    "norm_by_dot": (lambda x: xp.sqrt(x @ x), [0, 0], [0, 0]),
    "negation": (lambda x: kept(3 - abs(-xp.sqrt(x)) * -2), [4, 0], [0.5, 0]),
    "five_ops": (lambda x: kept(special.digamma(special.erfinv(x) + 1)), [0, 1], [1.45778485, 0]),
    "max": (lambda x: xp.max(xp.log(x)), [0, 2], [0, 0.5]),
    "take": (lambda x: xp.sum(xp.log(x)[np.array([1, 1])]), [0, 2], [0, 1]),
    "assignment": (overwritten, [4, 0], [0.25, 0]),
    "concat": (lambda x: xp.concat([xp.sqrt(x), xp.log(x)])[2], [2, 0], [0.5, 0]),
    "diagonal": (lambda x: xp.sum(xp.diag(xp.sqrt(x))), [[1, 0], [-1, 4]], [[0.5, 0], [0, 0.25]]),
    "sum": (lambda x: kept(xp.sum(xp.sqrt(x), axis=1)), ROWS, BY_FIRST_ROW),
    "mean": (lambda x: kept(xp.mean(xp.sqrt(x).T, axis=0)), ROWS, BY_FIRST_ROW / 2),
    "broadcast": (lambda x: xp.sum((xp.sqrt(x)[:, None] * ONES)[0]), [4, 0], [0.5, 0]),
    "logsumexp": (lambda x: kept(special.logsumexp(xp.log(x), axis=1)), ROWS, [[0.2] * 2, [0, 0]]),
    "softmax": (lambda x: special.softmax(xp.log(x), axis=1)[0, 0], ROWS, [[0.16, -0.04], [0, 0]]),
    "cumsum": (lambda x: xp.cumulative_sum(xp.sqrt(x))[0], [4, -1], [0.25, 0]),
    "cumprod": (lambda x: xp.cumulative_prod(xp.sqrt(x))[1], [4, 1, -1], [0.25, 1, 0]),
    "matrix_rows": (lambda x: xp.sum((xp.sqrt(x) @ ONES)[0]), ROWS, 2 * BY_FIRST_ROW),
    "missing_rows": (
        lambda w: xp.sum((np.array([[1, 2], [nan, inf]]) @ w)[0]),
        ONES,
        [[1, 1], [2, 2]],
    ),
    "missing_rows_by_vector": (lambda w: kept(np.array([[1, 2], [nan, inf]]) @ w), [1, 1], [1, 2]),
    "missing_columns": (
        lambda x: xp.sum((x @ np.array([[1, nan], [2, inf]]))[:, 0]),
        ONES,
        [[1, 2], [1, 2]],
    ),
    "segment_sum": (
        lambda x: xp.segment_sum(xp.sqrt(x), np.array([0, 1]), 2)[0],
        [4, 0],
        [0.25, 0],
    ),
    "segment_max": (lambda x: xp.segment_max(xp.log(x), np.array([0, 0]), 1)[0], [2, 0], [0.5, 0]),
    "determinants": (lambda x: linalg.slogdet(xp.sqrt(x)[:, None, None])[1][0], [2, 0], [0.25, 0]),
    "upper_triangle": (
        lambda x: linalg.cholesky(xp.sqrt(x))[0, 0],
        [[1, 0], [1, 16]],
        [[0.25, 0], [0, 0]],
    ),
    "carry": (looped, [4, 0], [-0.25, 0]),
    "steps": (skipped_steps, [4, 0], [0.25, 0]),
    "captured": (captured, [4, 0], [0.5, 0]),
    "checkpoint": (lambda x: gradwire.checkpoint(xp.negative)(xp.sqrt(x))[0], [4, 0], [-0.25, 0]),
    "entropy": (
        lambda x: xp.sum(special.xlogy(p := special.softmax(x + np.array([0, 0, -inf])), p)),
        [0, 0, 0],
        [0, 0, 0],
    ),
}


@cases(**UNUSED)
def test_what_is_not_used_passes_nothing_back(f, x, right):
    for got in in_both_modes(f, x):
        assert_allclose(got, right, rtol=1e-8, atol=1e-15, equal_nan=False)


@cases(
    where=(lambda x: xp.sum(xp.where(x > 0, xp.exp(xp.log(x)) ** 2, 0)), [0, 3], [[0, 0], [0, 2]]),
    line=(
        lambda x: xp.exp(special.logsumexp(xp.log(x)[:, None] * 2, axis=1))[1],
        [0, 3],
        [[0, 0], [0, 2]],
    ),
    loop=(lambda x: looped(x) ** 4, [3, 0], [[2, 0], [0, 0]]),
)
def test_nor_does_it_to_a_second_derivative(f, x, right):
    for got in hessians(f, x):
        assert_allclose(got, right, atol=1e-12, equal_nan=False)


def test_a_zero_that_the_caller_gives_is_not_used():
    x, first = np.array([4.0, 0.0]), np.array([1.0, 0.0])

    def f(x):
        return -xp.sqrt(x) * 2

    def loop(x):
        return gradwire.while_loop(lambda c: c[0] < 1, lambda c: (c[0] + 1, f(c[1])), (0, x))[1]

    assert_array_equal(gradwire.vjp(f, x)[1](first)[0], [-0.5, 0])
    assert_array_equal(gradwire.jvp(f, (x,), (first,))[1], [-0.5, 0])
    assert_array_equal(gradwire.jvp(loop, (x,), (first,))[1], [-0.5, 0])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.both_arithmetics
@pytest.mark.parametrize("n", [4, 300])
def test_so_is_one_in_the_five_ops_own_gradients(remote, dtype, n):
    x, zeros = np.zeros((2, n), dtype), np.zeros((2, n), dtype)
    x[0, 2], x[1, n * 2 // 3] = nan, inf
    assert_array_equal(remote.logsumexp_grad(x=x, out_grad=zeros[:, 0], axis=1), zeros)
    out_grad, right = zeros.copy(), zeros.copy()
    out_grad[:, 1], right[:, :2] = 1, 1
    assert_array_equal(remote.cumprod_grad(x=x + 1, out_grad=out_grad, dim=1), right)


@cases(
    max=(xp.max, [1, nan, 2], [nan] * 3),
    min=(xp.min, [1, nan, 2], [nan] * 3),
    segment_max=(
        lambda x: xp.segment_max(x, np.array([0, 0, 1]), 2)[0],
        [1, nan, 2],
        [nan, nan, 0],
    ),
    abs=(xp.abs, nan, nan),
)
def test_a_choice_that_a_nan_spoils_has_no_gradient(f, x, right):
    for got in in_both_modes(f, x):
        assert_array_equal(got, right)


@pytest.mark.parametrize("unused", [inf, -inf, nan])
def test_an_unused_row_does_not_spoil_the_tangent_of_a_later_layers_gradient(unused):
    w, v = np.array([[0.5, -0.3]]), np.array([[1.0, 2.0, 3.0], [0.5, 0.2, 0.1]])

    def tangent(x):
        by_v = gradwire.grad(lambda v, w: xp.sin((x @ w @ v)[1:]).sum())
        return gradwire.jvp(lambda w: by_v(v, w), (w,), (0.3 * w,))[1]

    x = np.array([[unused], [1.0], [2.0]])
    assert_allclose(tangent(x), tangent(np.nan_to_num(x, nan=0, posinf=0, neginf=0)), rtol=1e-13)


@pytest.mark.parametrize("unused", [inf, nan])
@pytest.mark.parametrize("form", ["rows", "columns", "vmap"])
def test_an_unused_row_does_not_spoil_second_derivatives_through_several_layers(rng, form, unused):
    clean, weights, direction = rng.normal(size=(3, 2, 3, 3))
    spoilt = clean.copy()
    spoilt[:, 1] = unused

    def loss(w, x):
        for layer in w:
            x = xp.tanh(((layer @ x.mT).mT if form == "columns" else x @ layer) + layer[0])
        return xp.sum(x[..., ::2, :] ** 2)

    def second_derivatives(x):
        def slope(w):
            if form == "vmap":
                return xp.sum(gradwire.vmap(gradwire.grad(loss), (None, 0))(w, x), axis=0)
            return gradwire.grad(loss)(w, xp.asarray(x))

        by_forward = gradwire.jvp(slope, (weights,), (direction,))[1]
        return np.stack([by_forward, *gradwire.vjp(slope, weights)[1](direction)])

    assert_allclose(second_derivatives(spoilt), second_derivatives(clean), equal_nan=False)


def mixture_of(w):
    return special.logsumexp(xp.log(w) + np.array([-1.0, -2.0]))


def in_a_loop(w):
    return gradwire.scan(lambda total, _: (total + mixture_of(w), None), 0.0, length=2)[0]


@cases(
    logsumexp=(mixture_of, [0, 0.5], [2 * np.e, 2]),
    cumprod=(lambda x: xp.cumulative_prod(xp.sqrt(x))[-1] ** 2, [0, 2], [2, 0]),
    solve=(lambda x: linalg.solve(np.eye(2), xp.sqrt(x))[0] ** 2, [0, 0], [1, 0]),
    loop=(in_a_loop, [0, 0.5], [4 * np.e, 4]),
)
def test_a_zero_seed_hides_nothing_from_a_derivative_by_that_seed(f, x, right):
    x, zeros, one = np.array(x, float), np.zeros(2), np.ones(())
    pull_back = gradwire.vjp(f, x)[1]
    by_tangent = gradwire.grad(lambda t: gradwire.jvp(f, (x,), (t,))[1])(zeros)
    by_out_grad = gradwire.jvp(lambda g: pull_back(g)[0], (0 * one,), (one,))[1]
    for got in by_tangent, by_out_grad:
        assert_right_or_not_finite(got.numpy(), right)


def test_a_zero_seed_that_moves_still_hides_its_value_from_the_other_arguments():
    def slopes(x, g):
        return gradwire.vjp(lambda x: special.softmax(xp.sqrt(x), 1), x)[1](g)[0][:, 0].sum()

    x, g = np.array([[0.0, 1.0], [1.0, 4.0]]), np.array([[0.0, 0.0], [1.0, 0.0]])
    by_x, by_g = gradwire.grad(slopes, argnums=(0, 1))(x, g)
    assert_array_equal(by_x[0], [0, 0])
    assert_array_equal(by_x, gradwire.grad(slopes)(x, g))
    assert not np.isfinite(by_g.numpy()[0]).any()
