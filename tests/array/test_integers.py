"""Integers are exact, or wrap as NumPy's do, or are refused."""

import operator

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradwire
import gradwire.array_api as xp

pytestmark = pytest.mark.every_backend
COMPARISONS = operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge
UNSIGNED = np.array([0, 1, 2**62 + 6, 2**62 + 7, 2**62 + 8, 2**63 - 1, 2**63, 2**64 - 1], "uint64")
SIGNED = np.array([-(2**63), -1, 0, 2**62 + 7, 2**63 - 1])
PAIRS = [
    (UNSIGNED, SIGNED),
    (UNSIGNED, np.int8([-128, -1, 0, 1])),
    (np.int32([-70_000, 2048, 2049, 70_000]), np.float16([-np.inf, 2048, np.inf])),
    (np.int64([2**24, 2**24 + 1]), np.float32([2**24])),
]


@pytest.mark.parametrize(("a", "b"), PAIRS)
def test_mixed_dtypes_compare_as_the_numbers_that_they_hold(a, b):
    for x, y in ((a, b), (b, a)):
        exact = x.astype(object)[:, None], y.astype(object)
        found = [compare(xp.asarray(x)[:, None], xp.asarray(y)) for compare in COMPARISONS]
        assert_array_equal(gradwire.compute(*found), [compare(*exact) for compare in COMPARISONS])
        for side, compare in (("left", operator.lt), ("right", operator.le)):
            assert_array_equal(xp.searchsorted(x, y, side=side), compare(*exact).sum(axis=0))


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_a_negative_power_of_an_integer_is_refused(remote, dtype):
    with pytest.raises(gradwire.InvalidArgumentError, match="the power -3;"):
        remote.call("integer_pow", x=np.ones(2, dtype), y=-3)
    powers = xp.arange(3, dtype=dtype)
    assert_array_equal(2**powers, [1, 2, 4])
    with pytest.raises(
        gradwire.InvalidArgumentError, match=r"the power -[12]; .* use floats"
    ) as error:
        np.asarray(2**-powers)
    assert __file__ in str(error.value)


@pytest.mark.parametrize("name", ["sum", "mean", "max", "logsumexp"])
@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_a_negative_segment_id_is_refused(remote, name, dtype):
    fields = {"x": [1.0, 2, 4], "indices": np.array([0, -1, 1], dtype), "num_segments": 300}
    with pytest.raises(gradwire.InvalidArgumentError, match="a segment id is -1"):
        remote.call(f"segment_{name}", **fields)
    with pytest.raises(gradwire.InvalidArgumentError, match="a segment id is -1"):
        remote.call(f"segment_{name}_grad", **fields, out_grad=np.ones(300))


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_sums_wrap(remote, rng, dtype):
    nine = np.full(9, 2**62, dtype)
    assert_array_equal(remote.sum(nine), np.sum(nine), strict=True)
    x = rng.integers(0, 2**64, (700, 300), "uint64").astype(dtype)
    for axis in (None, 0, 1):
        assert_array_equal(remote.sum(x, axis=axis), np.sum(x, axis=axis), strict=True)
    fused = xp.sum(xp.asarray(x) * 3 + 1, axis=0)
    assert_array_equal(np.asarray(fused), np.sum(x * 3 + 1, axis=0), strict=True)


def test_a_list_that_is_assigned_must_fit_the_dtype(remote):
    x = xp.zeros(2, dtype=xp.uint8)
    with pytest.raises(OverflowError):
        x[:] = [300, 1]
    x[:] = [255, x[1] + 1]
    assert x.tolist() == [255, 1]
    wide = xp.zeros(2, dtype=xp.int64)
    wide[:] = [2**53 + 1, 2.5]
    assert wide.tolist() == [2**53 + 1, 2]


def test_bounds_beyond_the_dtype_do_not_wrap(remote):
    x = xp.asarray([1, 200], dtype=xp.uint8)
    assert_array_equal(xp.clip(x, np.array([300, -5]), 400), np.uint8([255, 200]), strict=True)
    assert_array_equal(xp.clip(x, max=np.array([-5, 100])), np.uint8([0, 100]), strict=True)


def test_a_matrix_has_a_whole_number_of_rows():
    with pytest.raises(TypeError, match="integer"):
        xp.eye(2.5)
