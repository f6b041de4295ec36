"""digamma and erfinv on whole ranges of inputs. SciPy's float64 is exact enough to judge these."""

import numpy as np
import pytest
from scipy import special

from support import exact

pytestmark = pytest.mark.every_backend


def trigamma(x):
    direct = special.polygamma(1, np.where(x < 0, 1 - x, abs(x)))
    return np.where(x < 0, (np.pi / np.sin(np.pi * (x - np.rint(x)))) ** 2 - direct, direct)


def erfinv_slope(out):
    return np.sqrt(np.pi) / 2 * np.exp(out**2)


FUNCTIONS = {
    "digamma": (lambda r, x, g: r.digamma(x), special.digamma),
    "digamma_grad": (lambda r, x, g: r.digamma_grad(x=x, out_grad=g), trigamma),
    "erfinv": (lambda r, x, g: r.erfinv(x), lambda x: np.copysign(special.erfinv(x), x)),
    "erfinv_grad": (
        lambda r, x, g: r.erfinv_grad(x=x, out_grad=g),
        lambda x: erfinv_slope(special.erfinv(x)),
    ),
    "erfinv_grad_from_out": (lambda r, x, g: r.erfinv_grad(out=x, out_grad=g), erfinv_slope),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.both_arithmetics
def test_every_16_bit_input_and_a_sweep_of_float32(remote, name, dtype):
    if dtype == "float32":
        x = np.arange(0, 2**32, 16411, np.int64).astype(np.uint32).view(dtype)
    else:
        x = np.arange(2**16).astype(np.uint16).view(dtype)
    call, reference = FUNCTIONS[name]
    with np.errstate(all="ignore"):
        exact.assert_within_one_ulp(
            call(remote, x, np.ones_like(x)), reference(x.astype(np.float64))
        )


@pytest.mark.both_arithmetics
def test_float32_digamma_where_it_comes_closest_to_its_negative_roots(remote):
    poles = -np.arange(1, 2**21, dtype=np.float64)
    roots = poles + np.arctan(np.pi / np.log(1.5 - poles)) / np.pi
    for _ in range(6):
        roots -= special.digamma(roots) / trigamma(roots)
    x = roots.astype(np.float32)
    x = x[np.argsort(abs(special.digamma(x.astype(np.float64))))[:300]]
    exact.assert_accurate(remote.digamma(x), exact.digamma(x))


@pytest.mark.both_arithmetics
def test_a_value_does_not_depend_on_its_neighbours(remote, rng):
    x = rng.uniform(0, 0.99, 1000).astype(np.float32)
    mixed = np.stack([x, np.full_like(x, -0.99999)], 1)
    for function in (remote.digamma, remote.erfinv):
        np.testing.assert_array_equal(function(mixed)[:, 0], function(x))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.both_arithmetics
def test_erfinv_keeps_the_sign_of_zero(remote, dtype):
    assert np.signbit(remote.erfinv(np.array([-0.0, 0.0], dtype))).tolist() == [True, False]


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_rounding_to_16_bits_beside_every_midpoint(remote, source, dtype):
    steps = np.arange(np.array(np.inf, dtype).view(np.uint16) + 1, dtype=np.uint16)
    values = steps.view(dtype).astype(np.float64)
    values[-1] = 2 * values[-2] - values[-3]  # where infinity would lie
    middles = ((values[:-1] + values[1:]) / 2).astype(source)
    x = np.stack([np.nextafter(middles, 0), middles, np.nextafter(middles, np.inf)])
    right = np.stack([steps[:-1], steps[:-1] + steps[:-1] % 2, steps[1:]])
    np.testing.assert_array_equal(remote.cast(x, dtype).view(np.uint16), right)
    np.testing.assert_array_equal(remote.cast(-x, dtype).view(np.uint16), right | 0x8000)
    nans = (~np.zeros(2, f"u{x.itemsize}") >> np.uint8([0, 1])).view(source)
    assert np.isnan(remote.cast(nans, dtype)).all()
