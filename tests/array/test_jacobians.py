"""jacobian, hessian and custom_vjp, and forward mode through a while_loop."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp
from gradwire import custom_vjp, grad, hessian, jacobian, jvp, vmap, while_loop

A = np.arange(6.0).reshape(2, 3)


@pytest.mark.every_backend
@pytest.mark.parametrize("a", [A, A.T], ids=["reverse", "forward"])
def test_a_jacobian_has_the_results_shape_and_then_the_arguments(a):
    x = np.linspace(1, 2, a.shape[1], dtype=np.float32)
    found = jacobian(lambda x: (a @ xp.log(x))[:, None])(x).numpy()
    assert_allclose(found, (a / x).astype(np.float32)[:, None], 1e-6, strict=True)


def test_trees_argnums_and_aux():
    def f(scale, named, unit):
        return {"y": named["x"] * scale, "total": xp.sum(named["x"] ** 2)}, (unit, scale + 1)

    found, aux = jacobian(f, (1, 0), has_aux=True)(2.0, {"x": A[1]}, "m")
    assert_array_equal(found["y"][0]["x"], 2 * np.eye(3))
    assert_array_equal(found["y"][1], A[1])
    assert_array_equal(found["total"][0]["x"], 2 * A[1])
    assert (found["total"][1], aux) == (0, ("m", 3))
    blocks, aux = hessian(lambda x, y: (xp.sum(x**2 * y), 5), (0, 1), has_aux=True)(A[1], 2.0)
    assert [[each.shape for each in row] for row in blocks] == [[(3, 3), (3,)], [(3,), ()]]
    assert_array_equal(blocks[0][0], 4 * np.eye(3))
    assert_array_equal([blocks[0][1], blocks[1][0]], [2 * A[1]] * 2)
    assert aux == 5


@pytest.mark.parametrize("f", [xp.sum, lambda x: xp.sum(x) * xp.ones(10**6)])
def test_the_mode_follows_the_sizes(f):
    """The other mode would need a million by a million."""
    x = np.ones(10**6 if f is xp.sum else 1)
    assert xp.sum(jacobian(lambda x: f(xp.cumulative_sum(x)))(x)[0]) >= 1


def test_an_infinite_derivative_stays_in_its_own_place():
    for f in (xp.sqrt, lambda x: xp.sqrt(x)[:2]):
        found = jacobian(f)(np.array([0.0, 4.0, 1.0]))[:2]
        assert_array_equal(found, [[np.inf, 0, 0], [0, 0.25, 0]])


def test_a_complex_result_has_a_complex_jacobian():
    assert_allclose(jacobian(lambda x: xp.sum(x * x * 1j))(A[1]), 2j * A[1])


@pytest.mark.parametrize(
    ("f", "x", "words"),
    [(xp.abs, 1j, "by real values"), (xp.sin, 1, "integer"), (xp.argmax, A, "integer")],
)
def test_a_jacobian_is_refused_where_there_is_none(f, x, words):
    with pytest.raises(gradwire.InvalidDTypeError, match=words):
        jacobian(f)(x)


def iterate(step, x):
    """The fixed point of `step`."""
    start = x, step(x)
    return while_loop(
        lambda c: xp.max(abs(c[0] - c[1])) > 1e-14, lambda c: (c[1], step(c[1])), start
    )[1]


def root(a):
    return iterate(lambda x: (x + a / x) / 2, a)


def loops_in(f, *args):
    return gradwire.explain(f)(*args).count("while its condition")


def test_jvp_runs_a_while_loop_once():
    def twice(a):
        return xp.sin(root(root(a) + 2))

    def both(a):
        return jvp(twice, (a,), (1.0,))

    assert_allclose(both(4.0), (np.sin(2), np.cos(2) / 16))
    assert (loops_in(both, 4.0), loops_in(lambda a: jvp(both, (a,), (1.0,)), 4.0)) == (2, 2)
    assert_allclose(jvp(root, (a := xp.asarray(4.0),), (root(a),)), (2, 0.5))
    assert_allclose(
        hessian(lambda a: xp.sum(root(a)))(np.array([4.0, 1])), np.diag([-1 / 32, -1 / 4])
    )


@partial(custom_vjp, nondiff_argnums=(0,))
def fixed_point(f, a, guess):
    return iterate(lambda x: f(a, x), guess)


def fixed_point_forward(f, a, guess):
    x = fixed_point(f, a, guess)
    return x, (a, x)


def fixed_point_backward(f, residuals, x_grad):
    def adjoint_step(packed, u):
        a, x, x_grad = packed
        return x_grad + gradwire.vjp(lambda x: f(a, x), x)[1](u)[0]

    a, x = residuals
    u = fixed_point(adjoint_step, (a, x, x_grad), x_grad)
    return gradwire.vjp(lambda a: f(a, x), a)[1](u)[0], None


fixed_point.defvjp(fixed_point_forward, fixed_point_backward)


def implicit_root(a):
    return fixed_point(lambda a, x: (x + a / x) / 2, a, a)


@pytest.mark.every_backend
def test_a_rule_may_hold_a_while_loop():
    a = np.array([4.0, 9.0, 1.0])
    assert_allclose(vmap(grad(implicit_root))(a), 0.5 * a**-0.5)
    assert_allclose(grad(lambda a: xp.sum(vmap(implicit_root)(a)))(a), 0.5 * a**-0.5)
    assert loops_in(gradwire.value_and_grad(implicit_root), 4.0) == 2


def test_such_a_rule_serves_forward_mode_and_second_derivatives():
    a = np.array([4.0, 1.0])  # at 1 the loop takes no step, so its own derivative would be wrong
    assert_allclose(jvp(implicit_root, (a,), (a,))[1], 0.5 * a**0.5)
    assert_allclose(jacobian(implicit_root)(a), np.diag(0.5 * a**-0.5))
    assert_allclose(grad(grad(implicit_root))(4.0), -1 / 32)
    assert_allclose(hessian(implicit_root)(4.0), -1 / 32)


@custom_vjp
def clipped(x, limit=1.0):
    return x


clipped.defvjp(lambda x, limit: (x, limit), lambda limit, g: (xp.clip(g, -limit, limit), None))


def test_the_rule_is_used_under_every_transform():
    def f(x, **given):
        return 5 * clipped(x, **given)

    def in_scan(x):
        return gradwire.scan(lambda c, _: (f(c), None), x, length=2)[0]

    def in_cond(x):
        return gradwire.cond(x > 0, f, xp.sin, x)

    assert (f(2.0), grad(f)(2.0, limit=3.0), jacobian(f)(2.0)) == (10, 3, 1)
    assert [gradwire.jit(grad(g))(2.0) for g in (in_scan, in_cond, gradwire.checkpoint(f))] == [
        1
    ] * 3
    assert grad(lambda x: xp.sum(vmap(lambda k: f(x, limit=k))(A[0])))(2.0) == 3


def test_an_unused_result_passes_nothing_back():
    root = custom_vjp(xp.sqrt)
    root.defvjp(lambda x: (root(x), root(x)), lambda y, g: (g / (2 * y),))
    assert grad(lambda x: xp.where(x > 0, root(x), x))(-1.0) == 1
    assert_allclose(grad(grad(grad(root)))(4.0), 3 / 256)


@pytest.mark.parametrize(
    ("forward", "backward", "words"),
    [
        (lambda x: x, None, r"forward must return \(result, residuals\)"),
        (lambda x: (x[0], None), None, "a result like the function's own"),
        (lambda x: (x, None), lambda _, g: g, r"returned \*; expected \(\*,\), a tuple"),
        (lambda x: (x, None), lambda _, g: (g, g), r"returned \(\*, \*\)"),
        (lambda x: (x, None), lambda _, g: (g[0],), r"shape \[3\], but argument 0 has \[2, 3\]"),
    ],
)
def test_a_rule_of_the_wrong_shape_says_what_to_change(forward, backward, words):
    f = custom_vjp(xp.sin)
    with pytest.raises(gradwire.InvalidArgumentError, match="call its defvjp"):
        f(A)
    f.defvjp(forward, backward)
    with pytest.raises(gradwire.CallError, match=words):
        f(A)


def test_a_gradient_by_a_value_that_it_closes_over_is_refused():
    def f(x, w):
        scaled = custom_vjp(lambda x: x * w)
        scaled.defvjp(lambda x: (x * w, None), lambda _, g: (g * w,))
        return scaled(x)

    assert grad(f)(2.0, 3.0) == 3
    with pytest.raises(
        gradwire.InvalidArgumentError, match=r"line \d+: .*Pass the value as an arg"
    ):
        grad(f, 1)(2.0, 3.0).numpy()


def test_an_unused_lane_passes_nothing_back_through_a_rule():
    root = custom_vjp(lambda x, w: xp.sqrt(x * w))
    root.defvjp(
        lambda x, w: (y := root(x, w), (x, w, y)),
        lambda r, g: (g * r[1] / (2 * r[2]), g * r[0] / (2 * r[2])),
    )

    def total(xs, ws):
        table = vmap(lambda w: vmap(lambda x: root(xp.sqrt(x), w))(xs))(ws)
        return table[1, 2]

    by_x, by_w = grad(total, (0, 1))(np.array([-1.0, 0, 1]), np.array([-1.0, 4]))
    assert (by_x.tolist(), by_w.tolist()) == ([0, 0, 0.5], [0, 0.25])
    found = jacobian(vmap(root, (0, None)))(np.array([0.0, 4]), 1.0)
    assert found.tolist() == [[np.inf, 0], [0, 0.25]]


def test_a_rules_function_takes_arguments_as_other_functions_do():
    def ruled(**options):
        f = custom_vjp(lambda x, op, *, scale=2: scale * op(x), **options)
        f.defvjp(lambda x, op: (f(x, op), None), lambda op, _, g: (op(g),))
        return f

    assert gradwire.value_and_grad(ruled(nondiff_argnums=-1), np.int64(0))(3.0, abs) == (6, 1)
    with pytest.raises(gradwire.InvalidArgumentError, match="scale must be a positional"):
        ruled(nondiff_argnums=[1])(3.0, abs, scale=1)
    with pytest.raises(gradwire.InvalidArgumentError, match="positions among 2 arguments"):
        ruled(nondiff_argnums=[2])(3.0, abs)
    with pytest.raises(gradwire.InvalidArgumentError, match="its place in nondiff_argnums"):
        ruled()(3.0, abs)


@pytest.mark.parametrize(
    "doubled", [vmap(lambda x: 2 * x), jacobian(lambda x: xp.sum(x * x))], ids=["vmap", "jacobian"]
)
def test_a_result_has_no_lod_on_the_server_either(remote, doubled):
    x, other = (remote.put(gradwire.LoDTensor(A[0], [[0, k, 3]])) for k in (1, 2))
    found = remote.logsumexp(doubled(x) + other, by_sequence=True)
    assert_allclose(found, [np.logaddexp(0, 3), 6])
