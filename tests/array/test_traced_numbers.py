"""A Python number that jit or a loop traces acts as it does untraced, or gets advice."""

import math

import numpy as np
import pytest

import gradwire
import gradwire.array_api as xp
from gradwire import jit, scan


def test_a_python_number_stays_one():
    assert (jit(lambda a: a * 2)(1.0) * xp.ones(1, dtype=xp.float32)).dtype == xp.float32


def test_traced_bools_count_as_pythons_do():
    def f(a, b):
        return a + b, a - b, -a, (a > 0) + (b > 0), a & b

    assert [each.item() for each in jit(f)(True, True)] == [2, 0, -1, 2, True]


@pytest.mark.parametrize("f", [lambda n: n * 2**57, lambda n: 2**n, lambda n: 1 << n])
def test_python_integers_that_outgrow_64_bits_are_refused(f):
    fast = jit(lambda n: xp.ones((), dtype=xp.float32) / f(n))
    assert (fast(62).dtype, float(fast(62))) == (
        xp.float32,
        pytest.approx(1 / f(62), abs=0, rel=1e-6),
    )
    with pytest.raises(OverflowError, match="64 bits"):
        fast(64)


def assigned(x, n):
    x = x.copy()
    x[0] = n
    return x


WITH_INTEGERS = {
    "divide": lambda x, n: x / n,
    "equal": lambda x, n: x == n,
    "less": lambda x, n: x < n + 1,
    "add": lambda x, n: x + n,
    "floor_divide": lambda x, n: x // (n * 1),
    "assign": assigned,
    "clip": lambda x, n: x.clip(None, n),
}


@pytest.mark.every_backend
@pytest.mark.parametrize("f", WITH_INTEGERS.values(), ids=WITH_INTEGERS)
@pytest.mark.parametrize(
    ("x", "numbers"),
    [
        (np.int16([-32768, 5]), [32768, 32767]),
        pytest.param(np.uint8([0, 255]), [256, -1, 255], marks=pytest.mark.slow),
        pytest.param(np.uint64([2**64 - 1, 1]), [-1, 2**63, 1], marks=pytest.mark.slow),
    ],
    ids=["int16", "uint8", "uint64"],
)
def test_a_traced_python_integer_does_not_wrap(f, x, numbers):
    fast = jit(f)
    for n in numbers:
        try:
            expected = f(x, n)
        except OverflowError:
            with pytest.raises(OverflowError, match=f"does not fit {x.dtype}"):
                fast(x, n)
        else:
            np.testing.assert_array_equal(fast(x, n), expected, strict=True)


@pytest.mark.every_backend
def test_a_loops_counter_does_not_wrap():
    data = np.full(300, 4, np.uint8)
    _, (equal, ratios) = scan(lambda k, x: (k + 1, (x == k, k / x)), 0, data)
    assert (np.flatnonzero(equal.tolist()).tolist(), float(ratios[-1])) == ([4], 299 / 4)
    assert int(scan(lambda k, x: (k + 1, x * 0 + k), 0, data[:256])[1][-1]) == 255
    with pytest.raises(OverflowError, match="does not fit uint8"):
        scan(lambda k, x: (k + 1, x + k), 0, data)[1].tolist()
    with pytest.raises(OverflowError, match="does not fit uint8"):
        scan(lambda total, x: (total + x, None), 300, data)[0].tolist()


@pytest.mark.parametrize(
    ("wrong", "advice"),
    [
        (lambda x, n: scan(lambda c, _: (c, None), x, length=n), "static_argnames"),
        (lambda x, n: xp.zeros(n), "static_argnames"),
        (lambda x, n: xp.arange(n), "static_argnames"),
        (lambda x, n: [x for _ in range(n)], "static_argnames"),
        (lambda x, n: np.ones(3)[n], r"xp\.asarray"),
        (lambda x, n: [1, 2][n], r"xp\.asarray"),
        (lambda x, n: x[n : n + 2], "index array"),
        (lambda x, n: x.__setitem__(slice(n), 0), "index array"),
        (lambda x, n: math.log(x[0]), r"xp\.log"),
    ],
)
def test_a_traced_value_in_the_wrong_place_gets_its_own_advice(wrong, advice):
    with pytest.raises(gradwire.TracingError, match=advice) as refusal:
        jit(wrong)(xp.ones(3), 1)
    assert "where" not in str(refusal.value)
