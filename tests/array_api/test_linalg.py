"""What the table in test_standard.py leaves out: errors, second derivatives and einsum."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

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
        (lambda x: linalg.solve_triangular(x - 1, xp.zeros(2)), "singular"),
        (lambda x: linalg.eigvals(x / 0), "NaN or an infinity"),
        (lambda x: linalg.eigvalsh(x / 0), "NaN or an infinity"),
        (lambda x: linalg.det(x[:1]), "square"),
    ],
)
def test_a_bad_matrix_is_numpys_error(dtype, wrong, words):
    with pytest.raises(np.linalg.LinAlgError, match=words) as raised:
        np.asarray(wrong(xp.asarray(SINGULAR, dtype=dtype)))
    assert isinstance(raised.value, gradwire.GradwireError)


def test_the_error_names_the_users_line():
    with pytest.raises(np.linalg.LinAlgError, match=r"test_linalg\.py, line \d+"):
        gradwire.jit(lambda x: linalg.inv(x + 0))(SINGULAR)


def test_only_a_factorisation_that_could_not_be_stopped_is_refused_for_its_size(runs):
    for f, side in ((linalg.eigh, 8192), (linalg.svd, 8192), (linalg.eigvals, 2048)):
        with pytest.raises(gradwire.TooLargeError, match=f"at most {side}"):
            f(xp.ones((side + 1, side + 1)))
    for f in (linalg.cholesky, linalg.inv, linalg.slogdet, linalg.qr):
        f(xp.ones((50_000, 50_000)))
    assert linalg.svdvals(xp.ones((10**7, 500))).shape == (500,)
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


def test_an_empty_matrix_has_an_empty_gradient():
    gradient = gradwire.grad(lambda x: linalg.eigvalsh(x).sum())(np.ones((2, 0, 0)))
    assert np.asarray(gradient).shape == (2, 0, 0)


def random_matrix(rng, shape, dtype="float64"):
    x, y = rng.normal(size=(2, *shape))
    return x + 1j * y if dtype == "complex128" else x


def check_slopes(f, x, along, rng):
    """Both modes against a central difference."""
    slope = (np.asarray(f(x + 1e-6 * along)) - np.asarray(f(x - 1e-6 * along))) / 2e-6
    assert_allclose(gradwire.jvp(f, [x], [along])[1], slope, 1e-5, 1e-6)
    weights = random_matrix(rng, slope.shape, slope.dtype)
    (gradient,) = gradwire.vjp(f, x)[1](weights)
    expected = np.vdot(weights, slope).real
    assert np.vdot(np.asarray(gradient), along).real == pytest.approx(expected, 1e-5, 1e-6)


def with_spectrum(rng, values):
    q, _ = np.linalg.qr(rng.normal(size=(len(values),) * 2))
    return q * values @ q.T


def test_cholesky_has_a_gradient_by_the_triangle_that_it_reads():
    gradient = gradwire.grad(lambda x: linalg.cholesky(x)[1, 0])(np.array([[4.0, 0], [1, 9]]))
    assert_allclose(gradient, [[-1 / 16, 0], [0.5, 0]])


@pytest.mark.parametrize("dtype", ["float64", pytest.param("complex128", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "f",
    [
        linalg.cholesky,
        lambda x: linalg.cholesky(x, upper=True),
        linalg.eigvalsh,
        lambda x: xp.square(linalg.eigh(x).eigenvectors),
    ],
)
def test_derivatives_are_those_of_the_triangle_that_is_read(rng, f, dtype):
    x, along = random_matrix(rng, (2, 2, 3, 3), dtype)
    check_slopes(f, x + np.diag([6, 9, 12]), along, rng)


def test_the_other_triangle_may_hold_anything():
    x = np.array([[2, np.nan], [1, 2]])
    value, gradient = gradwire.value_and_grad(lambda x: linalg.eigvalsh(x)[1])(x)
    assert float(value) == pytest.approx(3)
    assert_allclose(gradient, [[0.5, 0], [1, 0.5]])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_vectors_of_repeated_eigenvalues_have_no_finite_and_wrong_derivative(rng, dtype):
    def rebuilt(x):
        w, v = linalg.eigh(x)
        return (v * w) @ v.mT

    weights = rng.normal(size=(3, 3)).astype(dtype)
    right = np.tril(weights) + np.triu(weights, 1).T
    for x in (0.7 * np.eye(3) + 0.3, np.eye(3), with_spectrum(rng, [1.3, 1.3, 5])):
        x = x.astype(dtype)
        gradient = np.asarray(gradwire.vjp(rebuilt, x)[1](weights)[0])
        assert (np.isnan(gradient) | np.isclose(gradient, right, 1e-2)).all()
        tangent = np.asarray(gradwire.jvp(rebuilt, [x], [right + right.T])[1])
        assert (np.isnan(tangent) | np.isclose(tangent, right + right.T, 1e-2)).all()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: linalg.eigh(x).eigenvectors[:, -1] ** 2,
        lambda x: xp.sum(xp.exp(linalg.eigvalsh(x))),
    ],
)
def test_values_that_repeat_leave_the_others_derivatives_alone(rng, f):
    for x in (0.7 * np.eye(3) + 0.3, np.diag([0.0, 0, 2])):
        check_slopes(f, x, rng.normal(size=(3, 3)), rng)


@pytest.mark.parametrize(
    "largest", [lambda x: linalg.eigvalsh(x)[-1], lambda x: linalg.svdvals(x)[0]]
)
def test_a_second_derivative_beside_values_that_repeat_is_right_or_nan(rng, largest):
    slope, along = gradwire.grad(largest), rng.normal(size=(3, 3))
    for x in (0.7 * np.eye(3) + 0.3, np.diag([0.0, 0, 2])):
        right = np.asarray(slope(x + 1e-6 * along) - slope(x - 1e-6 * along)) / 2e-6
        for second in gradwire.jvp(slope, [x], [along])[1], gradwire.vjp(slope, x)[1](along)[0]:
            assert (np.isnan(second) | np.isclose(np.asarray(second), right, 1e-5, 1e-6)).all()


def cofactors_by_minors(x):
    found = np.zeros_like(x)
    for i, j in itertools.product(range(len(x)), repeat=2):
        found[i, j] = (-1) ** (i + j) * np.linalg.det(np.delete(np.delete(x, i, 0), j, 1))
    return found


@pytest.mark.every_backend
@pytest.mark.parametrize(
    "x",
    [
        np.array([[2.0, 6], [1, 3]]),
        np.float32(1e-25) * np.eye(2, dtype="float32"),
        1e-200 * np.eye(2),
        1e200 * np.eye(2),
        np.array([[1e200, 1e-200], [1e200, 2e-200]]),
        np.array([[1e-200, 3e-200], [0, 0]]),
        np.array([[1, 1j], [2j, -2]]),
        np.zeros((1, 1)),
        np.zeros((3, 3)),
        np.diag([1e-200, 0, 1e200]),
        np.arange(1.0, 10).reshape(3, 3),
        np.arange(1.0, 10).reshape(3, 3) / 10,
    ],
)
def test_the_gradient_of_det_is_the_cofactors(x):
    right = cofactors_by_minors(x)
    gradient = gradwire.grad(lambda x: xp.real(linalg.det(x)))(x)
    assert_allclose(gradient, right.conj(), 1e-6 if x.dtype == "float32" else 1e-12)
    along = np.zeros_like(x)
    along[-1, 0] = 1
    assert_allclose(gradwire.jvp(linalg.det, [x], [along])[1], right[-1, 0], 1e-6)


@pytest.mark.parametrize(
    "x", [[[0, 2, 1], [0, 1, 0], [0, 0, 1]], [[1, 2, 1], [0, 1, 0], [1, 0, 1]], np.triu([1, 2, 3])]
)
def test_the_cofactors_do_not_depend_on_the_units_of_rows_or_columns(x):
    x, units = np.array(x, float), np.array([1e-9, 1e14, 0.03])
    right, factors = cofactors_by_minors(x), units.prod() / units
    gradient = gradwire.grad(linalg.det)
    assert_allclose(gradient(x * units) / factors, right, atol=1e-13)
    assert_allclose(gradient((x * units).T).T / factors, right, atol=1e-13)


def test_each_matrix_of_a_batch_has_its_own_cofactors(rng):
    x = np.stack([rng.normal(size=(3, 3)), np.ones((3, 3)), with_spectrum(rng, [0, 1, 2])])
    with_nan = np.stack([*x, x[0] * np.nan])
    gradient = np.asarray(gradwire.grad(lambda x: linalg.det(x).sum())(with_nan))
    assert_allclose(gradient[:3], [cofactors_by_minors(each) for each in x], atol=1e-14)
    assert np.isnan(gradient[3]).all()


@pytest.mark.parametrize("gap", [0, 1e-15, 1e-12, 1e-9, 1e-3])
def test_the_second_derivative_of_det_is_right_or_not_finite(gap):
    x, along = np.array([[0.2, 0.6], [0.1, 0.3 + gap]]), np.array([[1.0, 2], [3, 4]])
    second = np.asarray(gradwire.jvp(gradwire.grad(linalg.det), [x], [along])[1])
    assert np.allclose(second, [[4, -3], [-2, 1]], 1e-4) or (gap < 1e-9 and np.isnan(second).all())


def test_slogdet_has_no_finite_gradient_at_a_singular_matrix():
    x = np.stack([SINGULAR, 2 * np.eye(2)])
    gradient = np.asarray(gradwire.grad(lambda x: linalg.slogdet(x).logabsdet.sum())(x))
    assert not np.isfinite(gradient[0]).any()
    assert_array_equal(gradient[1], np.eye(2) / 2)
    unused = gradwire.grad(lambda x: linalg.slogdet(x).logabsdet[1])(x)
    assert_array_equal(unused, [np.zeros((2, 2)), np.eye(2) / 2])


@pytest.mark.parametrize(
    ("f", "shape", "dtype", "order"),
    [
        (linalg.svdvals, (3, 2), "float64", 2),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (linalg.svdvals, (2, 2, 3), "float64", 3),
                (linalg.svdvals, (3, 3), "float64", 2),
                (linalg.svdvals, (3, 2), "complex128", 3),
                (linalg.svdvals, (2, 3), "complex128", 2),
                (linalg.eigvalsh, (3, 3), "complex128", 3),
                (linalg.det, (2, 3, 3), "complex128", 3),
                (lambda x: linalg.slogdet(x).sign, (3, 3), "complex128", 2),
            ]
        ),
    ],
)
def test_higher_derivatives(rng, f, shape, dtype, order):
    x, along, weights = random_matrix(rng, (3, *shape), dtype)
    f = gradwire.grad(lambda x, f=f: xp.sum(xp.sin(xp.real(f(x)))))
    for _ in range(order - 2):
        f = gradwire.grad(lambda x, f=f: xp.sum(xp.real(f(x) * weights)))
    check_slopes(gradwire.jit(f), x, along, rng)


@pytest.mark.every_backend
@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize(
    ("of_a", "of_b", "dtype"),
    [
        ((), (3,), "float64"),
        ((2,), (3, 2), "complex128"),
        ((9,), (9, 3, 1), "float64"),
        ((1,), (2, 4, 3, 2), "float64"),
    ],
)
def test_a_triangular_solve_reads_one_triangle(rng, lower, of_a, of_b, dtype):
    a = random_matrix(rng, (*of_a, 3, 3), dtype) + 4 * np.eye(3)
    b, read = (
        random_matrix(rng, of_b, dtype),
        np.tri(3, dtype=bool) if lower else ~np.tri(3, k=-1, dtype=bool),
    )
    found = linalg.solve_triangular(np.where(read, a, np.nan), b, lower=lower)
    assert_allclose(found, np.linalg.solve(a * read, b), strict=True)


@pytest.mark.parametrize(("lower", "dtype"), [(False, "float64"), (True, "complex128")])
def test_the_derivatives_of_a_triangular_solve(rng, lower, dtype):
    x, along = random_matrix(rng, (2, 3, 5), dtype)
    f = gradwire.jit(lambda x: linalg.solve_triangular(x[:, :3], x[:, 3:], lower=lower))
    check_slopes(f, x + 3 * np.eye(3, 5), along, rng)


@pytest.mark.every_backend
@pytest.mark.parametrize(
    "f",
    [
        linalg.cholesky,
        linalg.inv,
        lambda x, **errors: linalg.solve(x, x.mT + 1, **errors),
    ],
)
def test_with_errors_as_nan_a_bad_matrix_spoils_only_itself(rng, f):
    x = random_matrix(rng, (7, 2, 2)) / 9 + np.eye(2)
    x[1], x[5], x[6], good = SINGULAR, 0, np.nan, [0, 2, 3, 4]

    def results(x, errors):
        def g(x):
            return f(x, errors=errors)

        return *gradwire.jvp(g, [x], [xp.ones_like(x)]), gradwire.grad(lambda x: g(x).sum())(x)

    results = gradwire.jit(results, static_argnames="errors")
    for found, right in zip(results(x, "nan"), results(x[good], "raise"), strict=True):
        assert_allclose(np.asarray(found)[good], right)
        assert np.isnan(np.asarray(found)[[1, 5, 6], 1]).all()
    unused = np.asarray(gradwire.grad(lambda x: f(x, errors="nan")[0].sum())(x))
    assert unused[0].any()
    assert_array_equal(unused[1:], 0)


def test_a_pivot_too_small_to_divide_by_is_a_bad_matrix():
    x, y = np.stack([np.diag([1, 1e-320]), np.eye(2), np.full((2, 2), np.nan)]), np.ones(2)
    assert_array_equal(linalg.solve(x, y, errors="nan"), [[np.nan] * 2, y, [np.nan] * 2])
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        np.asarray(linalg.solve(x, y))
    with pytest.raises(ValueError, match="raise, nan"):
        linalg.inv(x, errors="ignore")


def flattened(factors):
    return xp.concat([xp.reshape(each, (-1,)) for each in factors])


FACTORS = {
    "qr": lambda x: flattened(linalg.qr(x)),
    "complete qr": lambda x: flattened(linalg.qr(x, mode="complete")),
    "svd": lambda x: flattened(linalg.svd(x, full_matrices=False)),
    "full svd": lambda x: flattened(linalg.svd(x)),
    "pinv": linalg.pinv,
    "cut pinv": lambda x: linalg.pinv(x, rtol=0.7),
    "eig": lambda x: flattened(linalg.eig(x)),
}
SHAPES = [(3, 3), (2, 4, 2), (2, 4)]
QUICK = [
    ("complete qr", (2, 4, 2)),
    ("qr", (2, 4)),
    ("full svd", (2, 3)),
    ("pinv", (2, 4)),
    ("eig", (3, 3)),
]


@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [
        *((*each, "float64") for each in QUICK),
        *(
            pytest.param(*each, marks=pytest.mark.slow)
            for each in [
                *itertools.product(["complete qr", "svd", "pinv"], SHAPES, ["complex128"]),
                ("full svd", (2, 4, 3), "float64"),
                ("cut pinv", (4, 3), "float64"),
                ("eig", (2, 3, 3), "complex128"),
            ]
        ),
    ],
)
def test_the_derivatives_of_every_factor(rng, name, shape, dtype):
    check_slopes(gradwire.jit(FACTORS[name]), *random_matrix(rng, (2, *shape), dtype), rng)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "shape"), QUICK)
def test_the_second_derivatives_of_every_factor(rng, name, shape):
    slope = gradwire.grad(lambda x: xp.sum(xp.sin(xp.real(FACTORS[name](x)))))
    check_slopes(gradwire.jit(slope), *random_matrix(rng, (2, *shape)), rng)


def test_pinv_has_derivatives_at_a_constant_rank_though_values_repeat(rng):
    def f(x):
        return linalg.pinv(x[:5] @ x[5:].mT, rtol=1e-9)

    x = np.concatenate([np.linalg.qr(rng.normal(size=(n, 2))).Q for n in (5, 4)])
    check_slopes(gradwire.jit(f), x, rng.normal(size=x.shape), rng)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: linalg.qr(x).Q, np.outer([0.1, 0.7, 0.3], [1, 3])),
        (lambda x: linalg.qr(x, mode="complete").Q[:, 2], np.eye(3, 2)),
        (lambda x: linalg.svd(x).U, np.eye(2)),
        (lambda x: linalg.svd(x).U[:, 2], np.array([[1.0], [2], [3]])),
        (lambda x: xp.real(linalg.eigvals(x))[0], np.array([[0.3, 0.1], [-0.1, 0.1]])),
    ],
)
def test_a_factor_that_has_no_derivative_gives_nan(f, x):
    gradient = gradwire.grad(lambda x: xp.sum(xp.exp(f(x))))(x)
    assert np.isnan(np.asarray(gradient)).all()


@pytest.mark.parametrize(
    "f", [lambda x: linalg.svd(x).U[:, 0], lambda x: linalg.qr(x + 1, mode="complete").R]
)
def test_vectors_that_are_not_used_need_no_derivative(rng, f):
    x = np.eye(5, 3) * [3, 1, 1]
    check_slopes(gradwire.jit(lambda x: f(x) ** 2), x, rng.normal(size=x.shape), rng)


@pytest.mark.every_backend
@pytest.mark.parametrize("dtype", ["float16", "float32", "int64", "complex128"])
def test_eig_gives_complex_factors(dtype):
    x = np.array([[[0, -1], [1, 0]], [[2, 1], [0, 3]]], dtype)
    values, vectors = map(np.asarray, linalg.eig(x))
    assert values.dtype == vectors.dtype == np.promote_types(dtype, "complex64")
    assert_allclose(np.sort(values.round(6)), [[-1j, 1j], [2, 3]], atol=1e-7)
    assert_allclose(x @ vectors, vectors * values[:, None], atol=1e-6)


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
