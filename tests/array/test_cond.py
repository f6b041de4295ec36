"""cond: only the branch that is taken runs, raises, or passes a gradient back."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp
from gradwire import cond, grad

SINGULAR = np.zeros((2, 2))


def forever(x):
    return gradwire.while_loop(lambda y: y == y, xp.sin, x)


@pytest.mark.every_backend
def test_only_the_branch_that_is_taken_runs():
    outer, table = xp.asarray(SINGULAR), xp.arange(3.0)
    branches = [
        lambda x: x + xp.linalg.inv(outer)[0, 0],
        lambda x: xp.linalg.inv(xp.zeros((2, 2)))[0, 0],
        lambda x: table[xp.asarray(7) + 1],
        lambda x: forever(table[1]) * x,
    ]
    for bad in branches:
        f = gradwire.jit(
            lambda x, bad=bad: gradwire.jvp(lambda x: cond(x < 0, bad, xp.sqrt, x), (x,), (1.0,))
        )
        assert f(4.0) == (2, 0.25)
    assert grad(lambda x: cond(x > 0, xp.sqrt, branches[0], x))(4.0) == 0.25
    with pytest.raises(np.linalg.LinAlgError, match=r"test_cond.py, line \d+"):
        cond(True, branches[0], xp.sqrt, 1.0).numpy()


def test_costly_work_on_values_from_outside_stays_in_its_branch():
    def f(flag, x):
        return cond(flag, lambda: xp.sum(xp.special.erfinv(x)), lambda: 0.0)

    lines = gradwire.explain(f)(True, np.ones(10**6)).splitlines()
    assert [line.startswith("   ") for line in lines if "erfinv" in line] == [True]


@pytest.mark.parametrize("size", [1, 20_000])
def test_derivatives_follow_the_branch(size):
    def f(x):
        wide = x * xp.ones(size)
        return xp.mean(cond(x > 0, lambda y: xp.sqrt(y) * x, lambda y: xp.log(-y), wide))

    found = [[g(x) for g in (f, grad(f), grad(grad(f)), gradwire.hessian(f))] for x in (4.0, -2.0)]
    assert_allclose(found, [[8, 3, 3 / 8, 3 / 8], [np.log(2), -0.5, -0.25, -0.25]])


def test_it_chooses_anew_on_each_step_of_a_scan():
    def total(table, places):
        def step(carry, i):
            return cond(i < 3, lambda c: c * table[i], lambda c: c + 1, carry), None

        return gradwire.scan(step, 1.0, places)[0]

    value, gradient = gradwire.value_and_grad(total)(np.array([2.0, 3, 5]), np.array([0, 8, 2]))
    assert (value, gradient.numpy().tolist()) == (15, [5, 0, 3])


def test_results_are_trees_and_a_python_number_takes_the_other_dtype():
    x = np.float32(2)
    for flag, expected in ((True, (0, 2)), (0, (2, 1)), (np.float64(-0.5), (0, 2))):
        out = cond(
            flag,
            lambda x, u: {"a": 0, "b": x, "u": u},
            lambda x, u: {"u": u, "b": 1, "a": x},
            x,
            "m",
        )
        assert_array_equal([out["a"].numpy(), out["b"].numpy()], np.float32(expected), strict=True)
        assert out["u"] == "m"


@pytest.mark.parametrize(
    ("pred", "other", "words"),
    [
        (np.ones(2, bool), xp.sin, r"pred has shape \[2\].*use where"),
        (True, xp.sum, r"false branch's result 0 has shape \[\], but the true branch's has \[3\]"),
        (True, lambda x: x > 0, "is bool, but the true branch's is float64"),
        (True, lambda x: (x, x), r"the branches give \* and \(\*, \*\)"),
    ],
)
def test_branches_that_disagree_say_how(pred, other, words):
    with pytest.raises(gradwire.CallError, match=words):
        cond(pred, xp.cos, other, np.ones(3))


def test_a_branch_works_on_copies_and_cannot_assign_outside():
    x = xp.ones(2)
    assert_array_equal(cond(True, lambda y: y.__iadd__(1), xp.negative, x), x + 1)
    with pytest.raises(gradwire.TracingError, match="a branch of cond cannot assign"):
        cond(False, lambda: x.__iadd__(1), lambda: x)
    assert_array_equal(x, 1)


@pytest.mark.parametrize("pred", [True, False])
def test_a_program_may_spell_out_a_bool(http, pred):
    step = {
        "op": "cond",
        "inputs": {"pred": pred},
        "if_true": {"outputs": [1, False]},
        "if_false": {"outputs": [2, True]},
        "out": ["number", "flag"],
    }
    found = http.post("/v1/run", json={"steps": [step], "fetch": step["out"]}).json()["outputs"]
    assert found["number"]["data"] == [1 if pred else 2]
    assert found["flag"] == {"dtype": "bool", "shape": [], "data": [not pred]}


def _exchanges(choose, table, places):
    """Each step reads a table in one branch, and assigns to a copy of it in both."""

    def step(state, pair):
        def swapped(x):
            x = x.copy()
            x[pair[0]], x[pair[1]] = x[pair[1]] * table[pair[0]] * table[pair[1]], x[pair[0]] + 1
            return x, xp.sum(x[pair] ** 2)

        def halved(x):
            x = x.copy()
            x[pair] = xp.sin(x[pair]) * xp.asarray([0.5, 0.25])
            x[3:5] = x[pair[0]]
            return x, table[7]

        return choose(state[pair[0]] > 0, swapped, halved, state)

    last, found = gradwire.scan(step, table, places)
    return xp.sum(xp.cos(last)) + xp.sum(found)


def _both_sides(pred, true_f, false_f, x):
    return tuple(xp.where(pred, a, b) for a, b in zip(true_f(x), false_f(x), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    "transform",
    [
        lambda f: lambda x: gradwire.jvp(grad(f), (x,), (x,)),
        lambda f: gradwire.value_and_grad(lambda x: xp.sum(gradwire.vmap(f)(xp.stack([x, -x])))),
    ],
)
def test_small_updates_of_a_large_array_equal_a_choice_between_both_sides(transform):
    table = xp.asarray(np.sin(np.arange(300.0) * 2))
    places = xp.asarray([[1, 2], [2, 2], [0, -1], [3, 0], [-1, 299], [5, 5], [2, 1], [0, 4]])
    found, expected = (
        transform(lambda x, choose=choose: _exchanges(choose, x, places))(table)
        for choose in (cond, _both_sides)
    )
    for each in zip(found, expected, strict=True):
        assert_allclose(*each, rtol=1e-12, atol=1e-14)


@pytest.mark.slow
@pytest.mark.every_backend
def test_an_update_that_is_not_made_raises_nothing_and_uses_nothing():
    def f(x, flag, i):
        def assigned(y):
            y = y.copy()
            y[i] = xp.log(y[i] - 1)
            return y

        roots = xp.sqrt(x)  # whose derivative is infinite at x[0]
        read = cond(flag, lambda: roots[i], lambda: 0.0)
        return read + xp.sum(cond(flag, assigned, lambda y: y, roots)[1:])

    x, g = np.arange(300.0), gradwire.jit(gradwire.value_and_grad(f))
    slopes = np.append(0, 0.5 / np.sqrt(x[1:]))
    value, gradient = g(x, xp.asarray(False), xp.asarray(1000))
    assert_allclose(value, np.sqrt(x).sum())
    assert_allclose(gradient, slopes)
    slopes[9] *= 1.5
    assert_allclose(g(x, xp.asarray(True), xp.asarray(9))[1], slopes)
    with pytest.raises(IndexError, match="1000"):
        g(x, xp.asarray(True), xp.asarray(1000))[0].numpy()


def test_a_bad_assignment_in_a_branch_raises_on_the_users_line():
    def assigned(x, i):
        x = x.copy()
        x[i + 1] = xp.sum(x)
        return x

    line = assigned.__code__.co_firstlineno + 2
    with pytest.raises(IndexError, match=rf"test_cond.py, line {line}"):
        cond(True, assigned, lambda x, _: x, np.ones(20_000), np.array(20_000)).numpy()


def test_a_loop_does_not_copy_an_array_that_a_branch_reads_or_updates():
    def f(table, places):
        def step(state, i):
            def lowered(x):
                x = x.copy()
                x[i] -= table[i] ** 2
                return x

            return cond(state[i] > 0, lowered, lambda x: x, state), state[i]

        return xp.sum(gradwire.scan(step, table, places)[1])

    text = gradwire.explain(gradwire.value_and_grad(f))(np.ones(10**5), np.arange(50))
    in_loops = [line for line in text.splitlines() if line.startswith("   ") and "moves" in line]
    assert in_loops
    assert not [line for line in in_loops if "KiB" in line or "MiB" in line]
