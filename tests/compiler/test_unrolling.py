"""Tiny loops and factorisations give the same unrolled as from single kernels and LAPACK."""

import itertools
import os
import random
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp

pytestmark = [pytest.mark.every_backend, pytest.mark.slow]
SEEDS = int(os.getenv("SEEDS", "0"))


def run(client, f, *inputs):
    with gradwire.default_device(client):
        return [np.asarray(each) for each in gradwire.jit(f)(*inputs)]


def plan(client, f, *inputs):
    with gradwire.default_device(client):
        return gradwire.explain(f)(*inputs)


def outcome(client, f, *inputs):
    """Its results, or its error's message."""
    try:
        return run(client, f, *inputs)
    except gradwire.InvalidArgumentError as error:
        return str(error), error.field


EXACT = [
    lambda x, y: x * 0.3 + y,
    lambda x, y: xp.tanh(x - y[::-1]),
    lambda x, y: x / (1 + y[0] * y[-1] * y[0] * y[-1]),
    lambda x, y: xp.roll(x, 1) - 0 * y,
    lambda x, y: xp.concat([y[1:], x[:1]]),
    lambda x, y: xp.stack([xp.maximum(x[k], y[0]) for k in range(len(x))]),
    lambda x, y: xp.where(xp.arange(len(x)) % 2 == 0, x, -y),
    lambda x, y: xp.where(x > y, x * y, 0.0),
    lambda x, y: x - xp.max(y),
]
SUMMING = [
    lambda x, y: x * xp.mean(xp.sin(y)),
    lambda x, y: xp.special.softmax(x) + xp.special.logsumexp(y) / 4,
    lambda x, y: xp.sin(x[:, None] + y) @ y / 4,
    lambda x, y: xp.linalg.solve(definite(x), y),
    lambda x, y: xp.linalg.cholesky(definite(y))[-1] * xp.linalg.slogdet(definite(x))[1] / 4,
]


def definite(x):
    return x[:, None] * x + xp.eye(len(x), dtype=x.dtype)


def random_loop(seed, dtype, functions):
    """A function of a first carry, a captured value and slices, which may be mapped, and those."""
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    size, length, reverse = pick.randint(1, 4), pick.choice([1, 2, 64, 77]), pick.random() < 0.5
    steps = [(pick.choice(functions), pick.randrange(4 + k)) for k in range(4)]
    lanes, axes = pick.choice([0, 0, 5, 19, 600]), [0, *pick.choices([0, None], k=2)]

    def model(start, weights, xs):
        def step(carries, x):
            values = [weights, x, *carries[:2]]
            for function, other in steps:
                values.append(function(values[-1], values[other]))
            return (carries[1], values[-1], carries[2] + 1), values[-2]

        carries, ys = gradwire.scan(step, (weights, start, 0), xs, reverse=reverse)
        return *carries, ys

    shapes = zip([(size,), (size,), (length, size)], axes, strict=True)
    inputs = [rng.normal(size=(lanes, *x) if lanes and axis == 0 else x) for x, axis in shapes]
    mapped = gradwire.vmap(model, in_axes=tuple(axes)) if lanes else model
    return mapped, [each.astype(dtype) for each in inputs]


def seeds(backend, count):
    return range(SEEDS or (1 if backend.startswith("emulated") else count))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_without_sums_every_bit_of_a_loop_is_the_same(backend, fused, unfused, dtype):
    for seed in seeds(backend, 8):
        f, inputs = random_loop(seed + 1000 * np.dtype(dtype).itemsize, dtype, EXACT)
        for got, want in zip(run(fused, f, *inputs), run(unfused, f, *inputs), strict=True):
            assert got.tobytes() == want.tobytes() or backend == "cuda", f"seed {seed}"
            assert_allclose(got, want, 0, 64 * np.finfo(dtype).eps, strict=True)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-13)])
def test_the_gradients_of_a_loop_agree(backend, fused, unfused, dtype, tolerance):
    for seed in seeds(backend, 5):
        f, inputs = random_loop(seed + 1000 * (dtype == "float32"), dtype, EXACT + SUMMING)

        def loss(*inputs, f=f):
            _, last, _, ys = f(*inputs)
            return xp.sum(last) + xp.sum(ys)

        gradients = gradwire.grad(loss, (0, 1, 2))
        got, wanted = (run(client, gradients, *inputs) for client in (fused, unfused))
        for each, want in zip(got, wanted, strict=True):
            scale = max(abs(want).max(), 1)
            assert_allclose(each, want, 0, tolerance * scale, err_msg=f"seed {seed}")


@pytest.mark.parametrize(("length", "reverse"), [(64, False), (65, True), (127, False)])
def test_work_before_and_after_the_carries_has_the_same_bits(fused, unfused, rng, length, reverse):
    """A CPU does that work for several steps at once."""

    def f(table, xs, places):
        def step(level, given):
            x, shock = given[0], xp.log1p(xp.abs(given[0][0] * table[given[1]]))
            new = xp.where(xp.sin(x[1]) > 0, level * 0.9, -level) + shock.astype(level.dtype)
            chosen = table[(new > 0).astype(xp.int32)]
            return new, (
                xp.special.gammaln(new * new + x[1] ** 2),
                xp.exp(chosen) > 1,
                shock,
                level,
            )

        last, ys = gradwire.scan(
            step, xp.zeros((), dtype=xp.float32), (xs, places), reverse=reverse
        )
        return last, *ys

    inputs = rng.normal(size=5), rng.normal(size=(length, 2)), rng.integers(-5, 5, length)
    for got, want in zip(run(fused, f, *inputs), run(unfused, f, *inputs), strict=True):
        assert_array_equal(got, want, strict=True)


def test_a_filter_and_its_gradient_are_one_kernel_a_step(fused, rng):
    def likelihood(moves, observations):
        def step(spread, y):
            spread = moves @ spread @ moves.T + xp.eye(3)
            gain = xp.linalg.solve(spread + xp.eye(3), spread)
            return gain, y @ gain @ y + xp.linalg.slogdet(spread)[1]

        return xp.sum(gradwire.scan(step, xp.eye(3), observations)[1])

    text = plan(fused, gradwire.grad(likelihood), np.eye(3), rng.normal(size=(50, 3)))
    assert re.findall(r"^ +(\d+)\. (\w+)", text, re.MULTILINE) == [("1", "fused")] * 2


def factors(x, y):
    square = x @ x.mT + xp.eye(x.shape[-1], dtype=x.dtype)
    triangular = (xp.linalg.solve_triangular(square, y, lower=each) for each in (False, True))
    found = xp.linalg.cholesky(square), xp.linalg.det(x), *xp.linalg.slogdet(x), *triangular
    return xp.linalg.solve(x, y), xp.linalg.inv(x), *found


def test_factorisations_agree_with_lapack(backend, fused, unfused, rng):
    cases = [((7,), 2), ((), 1), ((3, 11), 3), ((), 5)]
    for batch, n in cases[:1] if backend == "emulated" else cases:
        x, y = rng.normal(size=(*batch, n, n)), rng.normal(size=(*batch, n, 2))
        x[..., 0, 0] *= 1e-20 if n > 1 else 1  # so that it needs pivoting
        assert "call" not in plan(fused, factors, x, y)
        for got, want in zip(run(fused, factors, x, y), run(unfused, factors, x, y), strict=True):
            assert_allclose(got, want, 0, 1e-12 * abs(want).max(), strict=True)


ODD = [
    np.array(each, float).reshape(2, 2)
    for each in [
        (2, 1, 1, 3),
        (0, 1, 1, 0),
        (1, 2, 2, 4),
        (1, 1, 3, 3),
        (0, 0, 0, 0),
        (1, 0, 0, 0),
        (-1, 0, 0, 1),
        (1, 0, 0, 1e-307),
        (1e200, 0, 0, 1e200),
        (1e-200, 0, 0, 1e-200),
        (np.nan, 1, 1, 3),
        (2, 1, 1, np.nan),
        (2, np.nan, 1, 3),
        (2, 1, 1, np.inf),
    ]
]
REFUSING = {
    "solve": lambda x, y, **errors: xp.linalg.solve(x, y, **errors),
    "triangular": lambda x, y, errors: xp.linalg.solve_triangular(x, y, lower=True),
    "cholesky": lambda x, _, **errors: xp.linalg.cholesky(x, **errors),
}


@pytest.mark.parametrize(
    ("name", "errors"),
    [*((name, "raise") for name in REFUSING), ("solve", "nan"), ("cholesky", "nan")],
)
def test_bad_matrices_are_refused_as_by_lapack(fused, unfused, name, errors):
    def f(x, y):
        return [REFUSING[name](x * 1, y, errors=errors) + 0]

    sides = np.array([[1, 1], [1, 1e3]]), np.array([[1, np.inf], [1, 1]])
    assert "call" not in plan(fused, f, np.stack([ODD[0]] * 5), sides[0])
    for matrix, y in itertools.product(ODD, sides):
        x = np.stack([*[ODD[0]] * 4, matrix])
        got, want = (outcome(client, f, x, y) for client in (fused, unfused))
        if isinstance(want, tuple) or isinstance(got, tuple):
            assert got == want, matrix
            continue
        # How far a NaN spreads depends on the pivots that it leads to.
        finite, axes = np.isfinite(got[0]), (1, 2) if np.isnan(matrix).any() else ()
        assert_array_equal(finite.all(axes), np.isfinite(want[0]).all(axes), f"{matrix} {y}")
        assert_allclose(got[0][finite], want[0][finite], 1e-14)


def test_determinants_at_the_ends_of_the_range(fused, unfused):
    def f(x):
        return xp.linalg.det(x * 1), *xp.linalg.slogdet(x * 1)

    wide = np.stack([np.diag([1e200, -1e200, 1e-300]), np.diag([1e-200, 1e-200, 1e300])])
    for x in np.stack(ODD), wide:
        for got, want in zip(run(fused, f, x), run(unfused, f, x), strict=True):
            assert_allclose(got, want, 1e-12)


@pytest.mark.parametrize("n", [1, 2, 3, 4])
def test_the_determinants_derivatives_at_singular_and_badly_scaled_matrices(fused, unfused, rng, n):
    def f(x):
        return gradwire.jvp(gradwire.grad(lambda x: xp.sum(xp.linalg.det(x))), (x,), (x * x,))

    x = rng.normal(size=(6, n, n))
    x[1, 0], x[2, -1], x[3, 0, 0] = 0, x[2, 0], np.nan
    x[4] *= np.array([1e150, 1e-150, 1e100, 1e-100])[:n, None]
    x[5] *= np.array([1e-160, 1e150, 1e-30, 1e40])[:n]
    assert "call" not in plan(fused, f, x)
    (first, second), (want_first, want_second) = (run(each, f, x) for each in (fused, unfused))
    assert_allclose(first[[0, 3, 4, 5]], want_first[[0, 3, 4, 5]], 1e-11)
    assert_allclose(first[1:3], want_first[1:3], 0, 1e-13)
    assert_allclose(second[:4], want_second[:4], 1e-10, 1e-13)


@pytest.mark.parametrize("lanes", [(), (21,)])
def test_a_loop_stops_at_its_first_fault_even_if_the_value_is_not_used(fused, lanes):
    def endless(table, start):
        def step(state):
            at, total = state
            return at + 1, total + xp.stack([table[at], start * 1.0])[1]

        return gradwire.while_loop(lambda state: xp.asarray(True), step, (start, start * 1.0))

    with pytest.raises(gradwire.InvalidArgumentError, match="contains 5, which is outside"):
        run(fused, endless, np.ones(5), np.zeros(lanes, int))


def test_newtons_method_inside_a_scan(fused, unfused, rng):
    def roots(weights, targets):
        def improve(target, z, _):
            slopes = xp.eye(3) + 0.2 * xp.cos(weights @ z)[:, None] * weights
            residual = z + 0.2 * xp.sin(weights @ z) - target
            return z - xp.linalg.solve(slopes, residual), xp.sum(residual**2)

        def step(z, target):
            first = z, xp.where(target[0] > 1, 0.0, 1.0)  # which may take no step
            z, _ = gradwire.while_loop(lambda s: s[1] > 1e-22, lambda s: improve(target, *s), first)
            return z, z

        return gradwire.scan(step, xp.zeros(3), targets)

    inputs = rng.normal(size=(3, 3)), rng.normal(size=(20, 3))
    for got, want in zip(run(fused, roots, *inputs), run(unfused, roots, *inputs), strict=True):
        assert_allclose(got, want, 0, 1e-13)
