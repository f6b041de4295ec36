"""jit(f) and checkpoint(f) do what f does, to its arguments and to what it closes over."""

import asyncio

import numpy as np
import pytest

import gradwire
import gradwire.array_api as xp
from gradwire import checkpoint, grad, jit, jvp, scan, vjp, while_loop

WRAPS = {
    "jit": jit,
    "checkpoint": checkpoint,
    "jit of jit": lambda f: jit(jit(f)),
    "jit of checkpoint": lambda f: jit(checkpoint(f)),
}
each_wrap = pytest.mark.parametrize("wrap", WRAPS.values(), ids=WRAPS)


def lower(w):
    w -= 0.5
    return w


@each_wrap
@pytest.mark.parametrize("size", [2, 1000])
def test_an_assignment_to_an_argument_reaches_the_caller(wrap, size):
    w, step = xp.zeros((2, size)), wrap(lower)
    row = w[0]
    assert step(w) is step(w) is w
    step(w[1])
    assert (row.tolist(), w[1].tolist()) == ([-1] * size, [-1.5] * size)


@each_wrap
def test_an_assignment_to_a_numpy_argument_reaches_the_caller(wrap):
    w = np.zeros(2)
    assert wrap(lower)(w).tolist() == w.tolist() == [-0.5, -0.5]


@each_wrap
def test_an_array_that_is_reached_twice_is_one_array(wrap):
    def f(x, y):
        x -= 0.5
        return y + w

    w, fast = xp.zeros(2), wrap(f)
    assert fast(xp.zeros(2), xp.zeros(2)).tolist() == [0, 0]
    assert fast(w, xp.zeros(2)).tolist() == [-0.5, -0.5]
    v = xp.zeros(2)
    assert fast(v[:1], v).tolist() == [-1, -0.5]


def test_assignments_that_cannot_be_made_are_refused(server):
    host, shared = np.zeros(2), {"w": 1.0}
    with pytest.raises(gradwire.TracingError, match="twice"):
        jit(lambda x, y: lower(x) + y)(host, host[::-1])
    with pytest.raises(gradwire.TracingError, match="twice"):
        jit(lambda x, y: x.pop("w") + len(y))(shared, shared)
    with pytest.raises(gradwire.TracingError, match=r"xp\.asarray"):
        grad(lambda x: xp.sum(checkpoint(lambda h, x: h.__iadd__(x))(host, x)))(host)
    assert (host.tolist(), shared) == ([0, 0], {"w": 1})


def test_an_async_clients_arguments_are_assigned_too(server):
    async def main():
        async with gradwire.AsyncClient(server.url) as client:
            w = xp.zeros(2, device=client)
            jit(lower)(w)
            with pytest.raises(gradwire.TracingError, match="NumPy argument"):
                jit(lambda host, w: host.__iadd__(w))(np.zeros(2), w)
            return await w

    assert asyncio.run(main()).tolist() == [-0.5, -0.5]


@each_wrap
def test_changes_to_lists_and_dicts_reach_the_caller(wrap):
    def f(state):
        state["w"] = state["w"] + 1
        state["log"].append(state.pop("old") * 2)
        state["new"] = state["log"]

    fast = wrap(f)
    for start in (0, 5):
        w, kept, log = xp.asarray([start]), np.ones(1), []
        state = {"w": w, "old": xp.asarray([start + 3]), "kept": kept, "log": log}
        fast(state)
        assert list(state) == ["w", "kept", "log", "new"]
        assert state["log"] is state["new"] is log
        assert state["kept"] is kept
        assert [int(x[0]) for x in (w, state["w"], *log)] == [start, start + 1, 2 * start + 6]


@each_wrap
def test_a_view_that_is_returned_writes_through(wrap):
    def f(x, k):
        y = x + 1
        return x[k], outside[1:], y, y.T[0]

    fast, outside = wrap(f), xp.zeros(2)
    for k in (0, 1):
        x = xp.zeros((2, 2))
        row, tail, y, column = fast(x, k)
        row += 3
        tail += 1
        column[1] = 7
        assert (x[k].tolist(), x[1 - k].tolist()) == ([3, 3], [0, 0])
        assert (outside.tolist(), y.tolist()) == ([0, k + 1], [[1, 1], [7, 1]])


@each_wrap
def test_a_traced_index_gives_a_view_as_an_int_does(wrap):
    def f(x, k):
        x[k][0] = 5

    x = xp.zeros((2, 2))
    wrap(f)(x, 1)
    assert x.tolist() == [[0, 0], [5, 0]]


USES = {
    "directly": lambda x, w: x + w[0],
    "as a number": lambda x, w: x + float(w[0]),
    "in a loop": lambda x, w: scan(lambda c, _: (c + w[0], None), x, length=1)[0],
    "in a gradient": lambda x, w: x + grad(lambda y: y * w[0])(x),
    "in a jit": lambda x, w: jit(lambda y: y + w[0])(x),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize(("make", "size"), [(xp.ones, 2), (xp.ones, 1000), (np.ones, 2)])
def test_jit_follows_an_array_that_it_closes_over(use, make, size):
    w, traced = make(size), []
    seen = w[:]
    fast = jit(lambda x: traced.append(x) or use(x, seen if make is xp.ones else xp.asarray(seen)))
    found = [fast(0.0), fast(0.0)]
    w += 10
    found += [fast(0.0), fast(0.0)]
    w[:1][0] = 3
    assert ([float(each) for each in (*found, fast(0.0))], len(traced)) == ([1, 1, 11, 11, 3], 3)


def test_jit_follows_an_array_that_was_replaced_or_that_it_made():
    held = {"w": xp.ones(1)}
    fast = jit(lambda x: x + held["w"] + held.setdefault("made", xp.zeros(1)))
    found = [fast(0.0)]
    held["made"] += 100
    found.append(fast(0.0))
    held["w"] = held["w"] + 10
    assert [each.item() for each in (*found, fast(0.0))] == [1, 101, 111]


DERIVATIVES = {
    "grad": grad,
    "vjp": lambda f: lambda x: vjp(f, x)[0],
    "jvp": lambda f: lambda x: jvp(f, (x,), (1.0,))[0],
    "jit of grad": lambda f: jit(grad(f)),
}


@pytest.mark.parametrize("wrap", (WRAPS | DERIVATIVES).values(), ids=WRAPS | DERIVATIVES)
def test_an_assignment_to_an_array_from_outside_happens_at_each_call(wrap):
    def f(x):
        totals[0] += x
        count[...] += 1
        return x * x

    totals, count, wrapped = xp.zeros(2), xp.zeros(()), wrap(f)
    for x in (1.0, 2.0, 4.0):
        wrapped(x)
    assert (totals.tolist(), float(count)) == ([7, 0], 3)


def test_a_loop_refuses_to_assign_to_an_array_from_outside():
    count = xp.zeros(())
    with pytest.raises(gradwire.TracingError, match="carry"):
        scan(lambda c, _: (c, count.__iadd__(1)), 0.0, length=3)
    with pytest.raises(gradwire.TracingError, match="carry"):
        while_loop(lambda c: count.__iadd__(c) < 3, lambda c: c + 1, 0.0)
    assert float(count) == 0


def test_gradients_and_carries_work_on_copies_and_explain_changes_nothing():
    w, other = xp.ones(2), xp.ones(2)
    assert grad(lambda w, other: xp.sum(lower(w) * lower(other)))(w, other).tolist() == [0.5, 0.5]
    assert scan(lambda c, _: (lower(c), None), w, length=4)[0].tolist() == [-1, -1]
    gradwire.explain(lambda w: lower(w) + lower(other))(w)
    assert w.tolist() == other.tolist() == [1, 1]


def test_an_assignment_in_a_checkpoint_has_its_gradient():
    def f(x):
        checkpoint(lambda y: y.__imul__(y))(x[1:])
        return xp.sum(x)

    assert grad(f)(np.array([3.0, 4.0])).tolist() == [1, 8]
