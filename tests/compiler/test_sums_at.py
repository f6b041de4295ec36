"""The gradient of a gather is added up by the kernel that makes its terms."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradwire
import gradwire.array_api as xp
from gradwire import grad, jit
from gradwire_service.ir.kernels import Fused
from gradwire_service.runtime.reading.documents import read_program
from support.programs_over_http import step

COUNT = 140_003  # so that the last block repeats rows


@pytest.fixture(autouse=True)
def default_device(remote):
    with gradwire.default_device(remote):
        yield


def pairs(table, left, right):
    return xp.sum(table[left] * table[right])


@pytest.mark.every_backend
@pytest.mark.parametrize(
    ("row", "dtype", "index"),
    [((), "float64", "int64"), ((3,), "float32", "int16"), ((3, 5), "float64", "int32")],
    ids=str,
)
def test_each_term_is_added_once(rng, row, dtype, index):
    table = rng.integers(-9, 9, (301, *row)).astype(dtype)
    left = np.sort(rng.integers(0, 301, COUNT)).astype(index)
    right = rng.integers(0, 301, COUNT).astype(index)
    right[::97] -= 301
    expected = np.zeros_like(table)
    np.add.at(expected, left, table[right])
    np.add.at(expected, right, table[left])
    by_table = jit(grad(pairs))
    assert_array_equal(by_table(table, left, right), expected, strict=True)
    right[COUNT // 2] = 301
    with pytest.raises(gradwire.InvalidArgumentError, match="contains 301"):
        np.asarray(by_table(table, left, right))


@pytest.mark.slow
@pytest.mark.every_backend
@pytest.mark.parametrize("row", [(), (3,)], ids=str)
def test_a_row_may_have_several_indices_and_compute_them(rng, row):
    table = rng.integers(-9, 9, (301, *row)).astype(float)
    corners = rng.integers(0, 300, (COUNT // 4, 3))
    expected = np.zeros_like(table)
    np.add.at(expected, corners + 1, 2 * table[corners + 1].sum(1, keepdims=True))
    found = jit(grad(lambda table, at: xp.sum(table[at + 1].sum(1) ** 2)))(table, corners)
    assert_array_equal(found, expected)


@pytest.mark.parametrize(("size", "sums"), [(1000, 1), (COUNT, 0)])
@pytest.mark.parametrize("indices", ["i", "computed"])
def test_only_a_table_far_smaller_than_its_terms_is_kept_for_each_piece(size, sums, indices):
    def zeros(count, dtype):
        return {"dtype": dtype, "shape": [count], "data": bytes(8 * count)}

    steps = [
        step("add", "computed", x="i", y="i"),
        step("take", "t", x="x", indices=indices),
        step("exp", "e", x="t"),
        step("sum", "s", x="e"),
    ]
    inputs = {"x": zeros(size, "float64"), "i": zeros(COUNT, "int64")}
    plan = read_program({"inputs": inputs, "steps": steps, "loss": "s", "fetch": ["x@GRAD"]}).plan
    assert sum(len(s.kernel.sums_at) for s in plan.steps if isinstance(s.kernel, Fused)) == sums


@pytest.mark.every_backend
def test_rows_that_no_index_names_have_a_gradient_of_0_through_an_infinite_derivative():
    table, rows = np.array([[4.0, 1], [0, 0], [0, 16], [-1, 0]]), np.array([2, 0, -4] * 30)
    found = jit(grad(lambda table, rows: xp.sum(xp.sqrt(table)[rows])))(table, rows)
    assert_array_equal(found, [[15, 30], [0, 0], [np.inf, 3.75], [0, 0]])
