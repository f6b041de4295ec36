"""grad, vjp, jvp, the loops and checkpoint, alone and in one another."""

import collections
import itertools

import numpy as np
import pytest
import scipy.special

import gradwire
import gradwire.array_api as xp
from gradwire import checkpoint, grad, jit, jvp, scan, value_and_grad, vjp, while_loop

pytestmark = pytest.mark.every_backend
X = np.array([0.5, 1.5, 2.0])
close = np.testing.assert_allclose


def power(x, n=3):
    return scan(lambda p, _: (p * x, None), xp.ones_like(x), length=n)[0]


def forward(f):
    return lambda x: jvp(f, (x,), (1.0,))[1]


def backward(f):
    return lambda x: vjp(f, x)[1](1.0)[0]


@pytest.mark.parametrize(
    "transforms",
    [*itertools.permutations([grad, forward, jit, checkpoint], 3), [backward] * 3],
)
def test_they_compose_in_any_order(transforms):
    f, expected = (lambda x: power(x, 5)), np.polynomial.Polynomial.basis(5)
    for transform in transforms:
        f, expected = transform(f), expected.deriv(transform not in (jit, checkpoint))
    assert float(f(1.5)) == pytest.approx(expected(1.5), rel=1e-14)


def test_high_orders():
    f = xp.special.digamma
    for _ in range(5):
        f = grad(f)
    close(f(1.5), scipy.special.polygamma(5, 1.5), 1e-13)


def test_an_inner_derivative_does_not_confuse_its_variable_with_an_outer_one():
    assert float(grad(lambda x: x * grad(lambda y: x + y)(x))(3.0)) == 1


def test_trees_argnums_and_aux():
    Pair = collections.namedtuple("Pair", "a b")

    def f(parameters, scale, *, offset):
        a, b = parameters["pair"]
        return xp.sum(a * b[0]) * scale + offset, {"name": "f", "count": xp.sum(a > 1)}

    tree = {"pair": Pair(X, [np.float32(2)]), "none": None}
    (value, aux), (by_tree, by_scale) = value_and_grad(f, (0, -1), True)(tree, 3.0, offset=1)
    assert (float(value), aux["name"], int(aux["count"]), float(by_scale)) == (25, "f", 2, 8)
    assert (by_tree["none"], by_tree["pair"].a.tolist()) == (None, [6, 6, 6])
    assert (by_tree["pair"].b[0].dtype, float(by_tree["pair"].b[0])) == (xp.float32, 12)


def test_vjp_and_jvp_of_several_results():
    def f(x, y):
        return {"n": xp.sum(x > 1), "p": x * y}, "aux"

    result, pull_back, aux = vjp(f, X, 2.0, has_aux=True)
    by_x, by_y = pull_back({"n": 0, "p": np.ones(3)})
    assert (int(result["n"]), aux, by_x.tolist(), float(by_y)) == (2, "aux", [2, 2, 2], 4)
    _, tangent, _ = jvp(f, (X, 2.0), (np.ones(3), 1.0), has_aux=True)
    assert tangent["p"].tolist() == (2 + X).tolist()


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [0, 1, 2, 3])
def test_scan_is_a_python_loop(reverse, length):
    def step(carry, x):
        total, count = carry
        return (total * 0.5 + x["a"], count + 1), [total * x["b"], count]

    xs = {"a": np.float32(X[:length]), "b": np.ones((length, 2), np.float32)}
    (total, count), (products, counts) = scan(step, (0.0, 0), xs, reverse=reverse)
    carry, rows, way = (np.float32(0), 0), [], -1 if reverse else 1
    for k in range(length)[::way]:
        carry, row = step(carry, {name: each[k] for name, each in xs.items()})
        rows.append(row)
    assert (total.dtype, float(total), int(count)) == (xp.float32, *carry)
    assert products.tolist() == [row[0].tolist() for row in rows[::way]]
    assert counts.tolist() == [row[1] for row in rows[::way]]


def test_carries_may_swap():
    (a, b), _ = scan(lambda c, _: ((c[1], c[0] + c[1]), None), (0, 1), length=90)
    assert (int(a), int(b)) == (2880067194370816120, 4660046610375530309)


def test_loops_nest_and_have_gradients():
    def f(x):
        return xp.sum(scan(lambda p, k: (power(p, 2) * k, None), x, np.array([2.0, 3.0]))[0])

    close(grad(f)(X), 48 * X**3, 1e-14)


def newton(a):
    return while_loop(lambda x: xp.any(abs(x * x - a) > 1e-14), lambda x: (x + a / x) / 2, a)


def test_while_loop_has_forward_mode_and_nests():
    root, slope = jvp(newton, (X,), (np.ones(3),))
    close(root, X**0.5, 1e-14)
    close(slope, 0.5 / X**0.5, 1e-12)
    close(scan(lambda _, a: (None, newton(a)), None, np.array([1.0, 4.0, 9.0]))[1], [1, 2, 3])
    close(grad(lambda x: xp.sum(x * newton(xp.stop_gradient(x))))(X), X**0.5)


def test_reverse_mode_through_while_loop_names_scan():
    with pytest.raises(gradwire.InvalidArgumentError, match="scan"):
        grad(lambda x: xp.sum(newton(x)))(X)
    nested = grad(lambda x: xp.sum(scan(lambda c, _: (newton(c), None), x, length=2)[0]))(X)
    with pytest.raises(gradwire.InvalidArgumentError, match="scan"):
        nested.tolist()


def peak_of(f, *args):
    size, unit = gradwire.explain(f)(*args).split("memory is ")[1].split(",")[0].split()
    return float(size) * 1024 ** ["B", "KiB", "MiB", "GiB"].index(unit)


def test_checkpoint_trades_memory_for_work():
    def block(x, w):
        for _ in range(8):
            x = xp.special.erf(x @ w)
        return x

    def loss(wrap):
        def f(w, x):
            for _ in range(8):
                x = wrap(block)(x, w)
            return xp.sum(x)

        return grad(f)

    shapes = [gradwire.TensorSpec(xp.float32, shape) for shape in ((512, 512), (20_000, 512))]
    assert peak_of(loss(checkpoint), *shapes) < peak_of(loss(lambda f: f), *shapes) / 3
    w, x = np.eye(3) + 0.1, X[None]
    close(loss(checkpoint)(w, x), loss(lambda f: f)(w, x), 1e-14)


def test_pairwise_terms_are_not_stored():
    def density(centres, x):
        gaps = x[:, None] - centres
        return xp.mean(xp.special.logsumexp(-xp.sum(gaps * gaps, axis=2), axis=1))

    points = gradwire.TensorSpec(xp.float32, (30_000, 3))
    assert peak_of(grad(density, (0, 1)), points, points) < 100e6


def leak():
    inside = []
    jit(lambda x: inside.append(x * 2))(X)
    return inside[0] + 1


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda: grad(xp.exp)(X), "0-d"),
        (lambda: grad(lambda x: (x, x))(1.0), "has_aux"),
        (lambda: grad(lambda x: x * 1.0)(1), "integer"),
        (lambda: grad(xp.exp, 1)(1.0), "argnums"),
        (lambda: jvp(xp.exp, (X,), (X[:2],)), "shape"),
        (lambda: scan(lambda c, x: c, 0.0, X), r"\(carry, y\)"),
        (lambda: scan(lambda c, x: ((c, c), None), 0.0, X), r"\(\*, \*\)"),
        (lambda: scan(lambda c, x: (c * X, None), 0.0, X), "carry 0 has shape"),
        (lambda: scan(lambda c, x: (c * x, None), np.float32(1), X), "float64"),
        (lambda: scan(lambda c, x: (c, x), 0.0, X, 2), "disagree"),
        (lambda: while_loop(lambda x: x > 0, xp.exp, X), "0-d bool"),
        (lambda: jit(lambda x: x if x[0] > 0 else -x)(X), "while_loop"),
        (lambda: jit(lambda x, mode: x)(X, "fast"), "static_argnames"),
        (leak, "Return it"),
    ],
)
def test_a_mistake_raises_at_once(wrong, message):
    with pytest.raises(gradwire.CallError, match=message):
        wrong()
