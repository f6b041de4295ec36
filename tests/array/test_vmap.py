"""vmap's interface, and lanes that disagree. tests/core/test_batching.py has a row for each op."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp
from gradwire import cond, grad, vmap, while_loop

X = np.arange(24.0).reshape(2, 3, 4)
MATRICES = np.stack([np.eye(2) * 2, np.zeros((2, 2)), np.eye(2) * 4])


def test_axes_follow_the_structure_of_the_arguments_and_the_results():
    def f(pair, named, unit, *, shift):
        return {"sum": pair[0] + pair[1] * named["scale"] + shift, "fixed": named["scale"]}, unit

    axes = (1, -2), {"rows": 0, "scale": None}, None
    out, unit = vmap(f, axes, ({"fixed": None, "sum": -1}, None))(
        (X, X), {"scale": np.float64(2), "rows": np.ones(3)}, "m", shift=np.arange(3.0)
    )
    assert_array_equal(out["sum"], np.moveaxis(3 * X, 1, -1) + np.arange(3.0))
    assert (out["fixed"], unit, list(out)) == (2, "m", ["sum", "fixed"])


def test_it_nests_and_repeats_a_result_that_does_not_vary():
    table = vmap(vmap(lambda a, b: (a - b, 7, a), (None, 0)), (0, None))(X[0, 0], X[0, :, 0])
    assert_array_equal(table[0], X[0, 0][:, None] - X[0, :, 0])
    assert_array_equal(table[1], np.full((4, 3), 7), strict=True)
    assert_array_equal(table[2], np.repeat(X[0, 0][:, None], 3, 1))


def test_it_is_no_loop():
    def f(x):
        return xp.sum(xp.special.digamma(x) * x)

    text = gradwire.explain(vmap(grad(f)))(gradwire.TensorSpec("float32", (512, 1000)))
    assert ("loop" in text, len(text.splitlines())) == (False, 2)


def test_a_matrix_that_the_lanes_share_is_not_repeated():
    def f(a, v):
        return xp.sum(xp.tanh(a @ xp.linalg.solve(a, v))[:100])

    specs = gradwire.TensorSpec("float64", (500, 500)), gradwire.TensorSpec("float64", (4000, 500))
    text = gradwire.explain(vmap(grad(f, 1), (None, 0)))(*specs)
    assert "GiB" not in text


def test_no_lanes_give_no_rows_and_no_error():
    found = vmap(lambda x: x @ xp.linalg.inv(xp.zeros((2, 2))))(np.ones((0, 3, 2)))
    assert found.numpy().shape == (0, 3, 2)


def test_it_works_on_copies_and_refuses_to_assign_outside():
    def clear(row, shared):
        row[0] = shared[0] = 0
        return row

    x, outer = xp.asarray(X[0]), xp.ones(4)
    assert_array_equal(vmap(clear, (0, None))(x, outer)[:, 0], 0)
    assert (x[1, 0], outer[0]) == (4, 1)
    with pytest.raises(gradwire.TracingError, match="vmap's function cannot assign"):
        vmap(lambda row: outer.__iadd__(row))(x)


@pytest.mark.parametrize(
    ("axes", "words"),
    [
        ({"in_axes": (0, 1)}, r"sizes 2 \(axis 0 of \[2, 3, 4\]\) and 3"),
        ({"in_axes": (0,)}, r"in_axes is \[0\], but the arguments are \(\*, \*\)"),
        ({"in_axes": (0, "1")}, "give an axis or None"),
        ({"in_axes": 3}, "in_axes has 3 for rank 3; expected from -3 to 2"),
        ({"in_axes": None}, "no argument to map"),
        ({"out_axes": 3}, "out_axes has 3 for rank 3"),
        ({"out_axes": (0, 0)}, r"but the results are \*"),
        ({"out_axes": None}, "depends on a mapped argument"),
    ],
)
def test_wrong_axes_say_what_to_change(axes, words):
    with pytest.raises(gradwire.CallError, match=words):
        vmap(xp.add, **axes)(X, X)


def inverse_or_zeros(a):
    return cond(a[0, 0] != 0, xp.linalg.inv, xp.zeros_like, a)


@pytest.mark.every_backend
def test_a_lane_gets_no_error_or_gradient_from_a_branch_that_it_does_not_take():
    expected = np.stack([np.eye(2) / 2, np.zeros((2, 2)), np.eye(2) / 4])
    assert_array_equal(vmap(inverse_or_zeros)(MATRICES), expected)
    assert_array_equal(vmap(inverse_or_zeros)(0 * MATRICES), 0 * MATRICES)
    slopes = np.array([-1 / 4, 0, -1 / 16])[:, None, None] * np.ones((2, 2))
    assert_allclose(vmap(grad(lambda a: xp.sum(inverse_or_zeros(a))))(MATRICES), slopes)
    assert_allclose(grad(lambda a: xp.sum(vmap(inverse_or_zeros)(a)))(MATRICES), slopes)

    def total(w):
        table, root = xp.asarray([1.0, 4.0]), xp.sqrt
        pick = vmap(lambda i, x: cond(i < 2, lambda: root(w * table[i] * x), lambda: x))
        return xp.sum(pick(np.array([0, 9, 1]), np.array([1.0, -1.0, 1.0])))

    assert gradwire.value_and_grad(total)(1.0) == (2, 1.5)


@pytest.mark.every_backend
def test_a_lane_that_takes_a_bad_branch_raises_on_the_users_line():
    with pytest.raises(np.linalg.LinAlgError, match=r"test_vmap.py, line \d+"):
        vmap(lambda a: cond(a[0, 0] < 3, xp.linalg.inv, xp.zeros_like, a))(MATRICES).numpy()


@pytest.mark.every_backend
def test_a_lane_gets_nothing_from_a_loop_that_it_has_left():
    def tail(x, start):
        def step(carry):
            i, total = carry
            # A further step would read past the end, never finish, and have a NaN tangent.
            inner = while_loop(lambda k: k != 4, lambda k: k + 1, i + 1)
            return i + 1, total + xp.sqrt(x[i] * (4 - i)) * (inner / 4)

        return while_loop(lambda carry: carry[0] < 4, step, (start, 0.0))[1]

    starts, x = np.array([0, 3, 4, 9]), np.ones(4)
    expected = np.array([np.sqrt(np.arange(1, 5 - min(k, 4))).sum() for k in starts])
    value, tangent = gradwire.jvp(lambda x: vmap(tail, (None, 0))(x, starts), (x,), (x,))
    assert_allclose([value, tangent], [expected, expected / 2])


def test_a_nan_of_a_shared_matrix_spoils_only_the_lanes_that_use_it():
    data = np.array([[1.0, 2.0], [np.inf, 3.0], [4.0, 5.0]])
    found = gradwire.jacobian(lambda w: (data @ w)[:, 0])(np.ones((2, 2))).numpy()
    assert_array_equal(found[::2, :, 0], data[::2])
    assert not np.isfinite(found[1, 0, 0])


def test_one_lanes_bad_id_does_not_land_in_the_next_lane():
    with pytest.raises(gradwire.InvalidArgumentError, match="a segment id is 2"):
        vmap(lambda ids: xp.segment_sum(xp.ones(2), ids, 2))(np.array([[0, 2], [0, 1]])).numpy()


@pytest.mark.every_backend
def test_gradients_through_a_shared_matrix_are_one_product_in_which_zeros_still_count(rng):
    a, vectors = rng.uniform(1, 2, (130, 140)), rng.uniform(1, 2, (2, 32, 140))

    def each_gradient(a, vectors):
        return vmap(vmap(grad(lambda v: xp.sum(xp.sqrt(a @ v)))), 1, 1)(vectors)

    assert "loop" in gradwire.explain(each_gradient)(a, vectors)
    for rows in (a, np.concatenate([a[1:], 0 * a[:1]])):
        used = rows[rows[:, 0] > 0]
        assert_allclose(
            each_gradient(xp.asarray(rows), vectors), 0.5 / np.sqrt(vectors @ used.T) @ used
        )


def test_reverse_mode_through_a_while_loop_is_refused_under_vmap_too():
    def halved(x):
        return gradwire.scan(
            lambda c, _: (while_loop(lambda y: y > 1, lambda y: y / 2, c), None), x, length=2
        )[0]

    with pytest.raises(gradwire.InvalidArgumentError, match="reverse mode cannot"):
        vmap(grad(halved))(np.array([3.0, 9.0])).numpy()
    assert_array_equal(
        vmap(lambda x: gradwire.jvp(halved, (x,), (1.0,))[1])(np.array([3.0, 9.0])), [1 / 4, 1 / 16]
    )


@pytest.mark.slow
@pytest.mark.every_backend
def test_lanes_that_leave_a_loop_stop_assigning_and_the_loop_copies_nothing():
    def step(carry):
        k, x = carry[0], carry[1].copy()
        x[k + 1] = following = x[k] + 1
        x[xp.stack([-k, -k])] = xp.stack([following, following * 2])
        return k + 1, x

    def filled(x, count):
        return while_loop(lambda carry: carry[0] < count, step, (count * 0, x))[1]

    rows, counts = np.sin(np.arange(40_000.0)).reshape(4, -1), np.array([3, 0, 9, 1])
    expected = rows.copy()
    for x, count in zip(expected, counts, strict=True):
        for k in range(count):
            x[k + 1] = x[k] + 1
            x[-k] = x[k + 1] * 2
    assert_array_equal(vmap(filled)(rows, counts), expected)
    lines = gradwire.explain(vmap(filled))(rows, counts).splitlines()
    in_loop = [line for line in lines if line.startswith("   ") and "moves" in line]
    assert in_loop
    assert not [line for line in in_loop if re.search(r"\d{3}(\.\d+)? KiB|MiB", line)]


@pytest.mark.every_backend
@pytest.mark.parametrize("sign", [1, -1])
def test_a_choice_between_an_array_and_its_update_is_made_by_element(sign):
    def chosen(xp, x, places, flags):
        y = x.copy()
        y[places] = xp.asarray([[5.0], [6.0], [7.0], [8.0]])
        y[3, 1:] = 9.0
        return xp.where(flags, *(y, x)[::sign])

    x = np.arange(900.0).reshape(300, 3)
    given = x, np.array([3, -1, 4, 4]), x % 2 == 0
    assert_array_equal(chosen(xp, *map(xp.asarray, given)), chosen(np, *given))
