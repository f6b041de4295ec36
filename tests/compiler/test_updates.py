"""Indexing, joins and `arange` fuse, and an assignment works in place where that is safe."""

import re

import numpy as np
import pytest

import gradwire
import gradwire.array_api as xp
from gradwire import explain, grad, jit, scan

STEPS = 1000


@pytest.fixture(autouse=True)
def default_device(remote):
    with gradwire.default_device(remote):
        yield


def in_bytes(amount, unit):
    return float(amount) * 1024 ** ["B", "KiB", "MiB", "GiB", "TiB"].index(unit)


def kernels(text):
    return re.findall(r"^ *\d+\. (\w+)", text, re.M)


def peak(text):
    return in_bytes(*re.search(r"memory is (\S+) (\w+),", text).groups())


def moved_by_a_step(text):
    found = re.findall(r"^ +\d+\. .* moves (\S+) (\w+):", text, re.M)
    assert found
    return sum(in_bytes(*each) for each in found)


def count_on(x):
    def step(x, i):
        x[i] = x[i - 1] + 1
        return x, None

    return scan(step, x, xp.arange(STEPS))[0]


def reads(x):
    return scan(lambda total, i: (total + xp.sqrt(x[i]), None), 0.0, xp.arange(STEPS))[0]


def reads_of_a_carry(x):
    def step(carry, i):
        return (carry[0], carry[1] + carry[0][i] ** 2 + carry[0][0]), None

    return scan(step, (x, 0.0), xp.arange(STEPS))[0][1]


def reads_of_windows(x):
    def step(total, i):
        return total + xp.sum(x[i + xp.arange(3)] ** 2) + xp.sum(x[xp.stack([i, i, i // 2])]), None

    return scan(step, 0.0, xp.arange(STEPS))[0]


def old_values(x):
    def step(x, i):
        old, first = x[i], x[0]
        x[i] = 2
        x[i + 1] = first
        return x, old

    return scan(step, x, xp.arange(STEPS))


def nested(x):
    def rows(x, i):
        def cells(x, j):
            x[40 * i + j] += 1
            return x, None

        return scan(cells, x, xp.arange(40))[0], None

    return scan(rows, x, xp.arange(25))[0]


def until(x):
    def step(carry):
        x, i = carry
        x[i] = x[i - 1] * 2
        return x, i + 1

    return gradwire.while_loop(lambda carry: carry[1] < 9, step, (x, 1))[0]


@pytest.mark.parametrize(
    "f",
    [
        count_on,
        old_values,
        nested,
        until,
        grad(reads),
        grad(reads_of_a_carry),
        grad(reads_of_windows),
        grad(lambda x: xp.sum(count_on(xp.sqrt(x)) ** 2)),
    ],
)
def test_a_step_moves_only_the_elements_that_it_touches(f):
    text = explain(f)(xp.ones(10**6))
    assert moved_by_a_step(text) < 2000, text
    assert peak(text) < 3 * 8 * 10**6, text


@pytest.mark.every_backend
@pytest.mark.gpu_sample
def test_a_loop_leaves_the_array_that_it_was_given_alone(remote):
    kept = remote.put(np.zeros(2000))
    for _ in range(2):
        assert count_on(kept).numpy().tolist() == [*range(1, STEPS + 1), *[0] * 1000]
    assert not kept.numpy().any()
    last, olds = old_values(kept + 5)
    assert olds.numpy().tolist() == [5, 5, *[2] * (STEPS - 2)]
    assert last.numpy().tolist() == [2] * (STEPS + 1) + [5] * 999


@pytest.mark.every_backend
def test_an_index_that_leaves_its_axis_stops_a_loop():
    with pytest.raises(IndexError, match=r"test_updates.py.* 700, which is outside .* 700"):
        count_on(xp.zeros(700)).numpy()
    with pytest.raises(IndexError, match="700, which is outside"):
        grad(reads)(xp.ones(700)).numpy()


def test_an_assignment_to_an_array_that_dies_makes_no_copy():
    def f(x, indices):
        y = xp.exp(x)
        y[indices], y[5:9] = 0, 1
        y[3] += y[4]
        return y

    text = explain(f)(xp.ones(10**6), np.array([7, 2, 7]))
    assert peak(text) < 1.01 * 8 * 10**6, text


def by_rolls(u, xp=xp):
    return sum(xp.roll(u, shift, axis=axis) for shift in (1, -1) for axis in (0, 1)) - 4 * u


def by_slices(u, xp=xp):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def with_arange(u, xp=xp):
    return xp.tril(u) * xp.arange(3, 3 + 2 * u.shape[1], 2) + 1


def with_a_concatenation(u, xp=xp):
    return xp.concat([u[100:], u[:60], u[60:100]]) - u


@pytest.mark.every_backend
@pytest.mark.parametrize("f", [by_rolls, by_slices, with_arange, with_a_concatenation])
def test_it_is_one_kernel_that_stores_only_its_result(f, rng):
    u = rng.integers(-9, 9, (400, 601)).astype(float)
    np.testing.assert_array_equal(jit(f)(u), f(u, np))
    text = explain(f)(u)
    assert kernels(text) == ["fused"], text
    assert peak(text) < 1.6 * u.nbytes, text


@pytest.mark.every_backend
def test_a_gather_fuses_with_what_reads_it(rng):
    table, indices = rng.integers(-9, 9, (50, 30)).astype(float), rng.integers(-50, 50, 9000)

    def f(table, indices):
        return (table[indices] ** 2).sum(axis=1)

    np.testing.assert_array_equal(jit(f)(table, indices), f(table, indices))
    assert kernels(explain(f)(table, indices)) == ["fused"]


def test_a_stack_of_many_copies_each_piece_once():
    text = explain(lambda rows: xp.stack(rows))([np.ones(100) * k for k in range(16)])
    assert kernels(text) == ["map"] * 16


def test_explain_names_the_ops_that_were_written():
    def f(x, i):
        x = xp.roll(x, 1) * xp.arange(1, 7)
        x[i] = 0
        return xp.sum(xp.where(x > 1, xp.log(x), xp.special.softmax(x))[i])

    text = explain(gradwire.value_and_grad(f))(np.ones(6), np.array([1, 2]))
    names = set(re.findall(r"moves .*: (\w+)$", text, re.M))
    written = {
        "roll",
        "arange",
        "multiply",
        "assign",
        "greater",
        "log",
        "softmax",
        "where",
        "index",
    }
    assert written <= names <= {*written, "sum", *(f"{name}_grad" for name in written)}
