"""Python integers that an integer array's dtype cannot hold."""

import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import gradwire
import gradwire.array_api as xp

COMPARISONS = [getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")]


def ends(dtype):
    info = np.iinfo(dtype)
    return np.array([info.min, 1, info.max], dtype), [info.min - 1, info.max + 1, 10**30]


@pytest.mark.every_backend
@pytest.mark.parametrize(
    "dtype", ["uint8", "int16", pytest.param("uint64", marks=pytest.mark.slow)]
)
def test_they_compare_and_divide_as_in_numpy(dtype):
    data, numbers = ends(dtype)

    def results(x, search):
        found = [f(x, n) for f in COMPARISONS for n in numbers]
        found += [x / n for n in numbers] + [n / x[1:] for n in numbers]
        return found + [search(x, n) for n in numbers]

    got = gradwire.compute(results(xp.asarray(data), xp.searchsorted))
    for each, right in zip(got, results(data, lambda _, n: np.int64(3 * (n > 0))), strict=True):
        assert_array_equal(np.asarray(each), right, strict=True)


@pytest.mark.slow
def test_functions_that_give_floats_take_them():
    data = np.uint8([1, 200])
    pairs = [(getattr(xp, name), getattr(np, name)) for name in ("atan2", "hypot", "logaddexp")]
    pairs += [(xp.special.xlogy, special.xlogy), (xp.special.betaln, special.betaln)]
    got = gradwire.compute([f(xp.asarray(data), 300) for f, _ in pairs])
    assert_allclose(got, [f(data.astype(float), 300) for _, f in pairs], 1e-12)
    assert xp.copysign(data, -1).tolist() == [-1, -200]


def test_clip_takes_a_bound_that_limits_nothing():
    for clip in (xp.clip, gradwire.jit(xp.clip)):
        assert clip(np.uint8([1, 200]), -5, 300).tolist() == [1, 200]


def test_a_traced_one_widens_no_dtype():
    def ones(x, n):
        return xp.ones(1, dtype=xp.result_type(x, n))

    assert gradwire.jit(ones)(np.uint8([1]), 3).dtype == xp.uint8


@pytest.mark.parametrize(
    "f",
    [
        *(operator.add, operator.mul, operator.floordiv, operator.mod, operator.and_),
        *(xp.maximum, xp.clip, lambda x, n: xp.where(x > 1, x, n)),
    ],
)
def test_an_integer_result_refuses_them_as_numpy_does(f):
    with pytest.raises(OverflowError, match="300 does not fit uint8"):
        f(xp.asarray(np.uint8([1, 200])), 300)
