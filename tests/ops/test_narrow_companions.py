"""The companions that compute in float32, on whole ranges, against SciPy in float64."""

import ml_dtypes
import numpy as np
import pytest
from scipy import special

import gradwire
import gradwire.array_api as xp
from gradwire_service.backends.cpu.expressions import bind, emit, symbols
from gradwire_service.backends.llvm.builder import Builder
from gradwire_service.formulas import FORMULAS
from gradwire_service.formulas.polynomials import Precision


def bell(x):
    return 2 / np.sqrt(np.pi) * np.exp(-x * x)


# The function in float64 and its bound in float32, and then the same for its derivative.
FUNCTIONS = {
    xp.exp: (np.exp, 1, np.exp, 3),
    xp.expm1: (np.expm1, 2, np.exp, 3),
    xp.log: (np.log, 1, lambda x: 1 / x, 0.5),
    xp.log1p: (np.log1p, 2, lambda x: 1 / (1 + x), 2),
    xp.sqrt: (np.sqrt, 0.5, lambda x: 0.5 / np.sqrt(x), 2),
    xp.tanh: (np.tanh, 3, lambda x: np.cosh(x) ** -2, 8),
    xp.special.expit: (special.expit, 3, lambda x: special.expit(x) * special.expit(-x), 5),
    xp.special.softplus: (lambda x: np.logaddexp(0, x), 3, special.expit, 5),
    xp.special.erf: (special.erf, 4, bell, 5),
    xp.special.erfc: (special.erfc, 4, lambda x: -bell(x), 5),
    xp.special.ndtr: (special.ndtr, 4, lambda x: bell(x / np.sqrt(2)) / np.sqrt(8), 5),
}


def assert_within(got, right, ulps, scale=None):
    got, info = np.asarray(got), ml_dtypes.finfo(got.dtype)
    np.testing.assert_array_equal(np.isnan(got), np.isnan(right))
    top = 2.0 ** int(info.maxexp)
    got, right = (np.clip(each.astype(np.float64), -top, top) for each in (got, right))
    size = np.clip(abs(right if scale is None else scale), float(info.smallest_normal), top)
    errors = abs(got - right) / 2.0 ** (np.frexp(size)[1] - 1 - int(info.nmant))
    assert np.nanmax(errors) <= (ulps if info.bits == 32 else 1)


def sweep(rng, dtype):
    if dtype != "float32":
        return np.arange(2**16).astype(np.uint16).view(dtype)
    spread = np.arange(0, 2**32, 65537, np.int64).astype(np.uint32).view(dtype)
    near = [rng.uniform(-top, top, 20_000) for top in (1, 15, 200)]
    return np.concatenate([spread, [-0.0, np.inf, -np.inf, 1, -1], *near], dtype=dtype)


@pytest.mark.parametrize("f", FUNCTIONS, ids=lambda f: f.__name__)
@pytest.mark.parametrize("dtype", [pytest.param("bfloat16", marks=pytest.mark.slow), "float32"])
@np.errstate(all="ignore")
def test_a_sweep_of_values_and_gradients(remote, rng, f, dtype):
    value, value_ulps, slope, slope_ulps = FUNCTIONS[f]
    x = sweep(rng, dtype)
    g = (2.0 ** rng.uniform(-100, 100, len(x))).astype(dtype)
    out, pull_back = gradwire.vjp(f, xp.asarray(x, device=remote))
    out, (gradient,) = gradwire.compute(out, pull_back(g))
    x, g = x.astype(np.float64), g.astype(np.float64)
    assert_within(out, value(x), value_ulps)
    assert_within(gradient, slope(x) * g, slope_ulps)
    zeros = x == 0
    np.testing.assert_array_equal(np.signbit(np.asarray(out)[zeros]), np.signbit(value(x[zeros])))


def test_a_sweep_of_gammaln(remote, rng):
    x = abs(sweep(rng, "float32"))
    with np.errstate(invalid="ignore"):
        assert_within(remote.lgamma(x), special.gammaln(x.astype(np.float64)), 4)


@np.errstate(all="ignore")
def test_logaddexp_where_it_cancels_and_in_its_tail(remote, rng):
    x = np.concatenate([rng.uniform(-0.8, 0, 50_000), 2.0 ** rng.uniform(-40, 5, 50_000)])
    gap = np.concatenate([rng.uniform(-1, 1, 50_000), rng.uniform(-120, 120, 50_000)])
    x, y, g = np.float32([x, x + gap, 2.0 ** rng.uniform(-60, 60, len(x))])
    out, pull_back = gradwire.vjp(xp.logaddexp, *(xp.asarray(v, device=remote) for v in (x, y)))
    out, (by_x, by_y) = gradwire.compute(out, pull_back(g))
    x, y = np.float64([x, y])
    right = np.logaddexp(x, y)
    assert_within(out, right, 4, np.maximum(abs(right), abs(np.maximum(x, y))))
    assert_within(by_x, special.expit(x - y) * g, 5)
    assert_within(by_y, special.expit(y - x) * g, 5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@np.errstate(all="ignore")
def test_16_bit_arithmetic_is_rounded_as_if_once(remote, rng, dtype):
    x = sweep(rng, dtype)
    y = rng.permutation(x)
    for name in ("add", "multiply", "divide"):
        right = remote.cast(getattr(np, name)(x.astype(np.float64), y.astype(np.float64)), dtype)
        np.testing.assert_array_equal(*np.float32([getattr(remote, name)(x, y), right]))


def test_second_derivatives_of_ndtr_and_logaddexp(remote):
    def both_modes(f, x):
        slope, x = gradwire.grad(lambda x: xp.sum(f(x))), xp.asarray(x, device=remote)
        reverse = gradwire.grad(lambda x: xp.sum(slope(x)))(x)
        return np.array([reverse, gradwire.jvp(slope, [x], [np.ones(x.shape)])[1]])

    x = np.array([-30, -1.5, 0, 0.25, 20])
    right = -x * bell(x / np.sqrt(2)) / np.sqrt(8)
    np.testing.assert_allclose(both_modes(xp.special.ndtr, x), [right] * 2, 1e-12)
    right = 9 * special.expit(3 * x) * special.expit(-3 * x)
    np.testing.assert_allclose(both_modes(lambda x: xp.logaddexp(x, -2 * x), x), [right] * 2, 1e-14)


def test_the_gradient_of_logaddexp_at_infinities(remote):
    x, y = (
        xp.asarray(v, device=remote) for v in ([np.inf, -np.inf, 0], [np.inf, -np.inf, -np.inf])
    )
    found = gradwire.grad(lambda x, y: xp.sum(xp.logaddexp(x, y)), (0, 1))(x, y)
    assert [each.tolist() for each in found] == [[0.5, 0.5, 1], [0.5, 0.5, 0]]


@pytest.mark.parametrize(
    ("op", "gradient", "operands", "shared"),
    [
        ("exp", FORMULAS["_exp_grad"], 1, 12),
        ("tanh", FORMULAS["_tanh_grad"], 1, 8),
        ("sigmoid", FORMULAS["_sigmoid_grad"], 1, 12),
        ("softplus", FORMULAS["_softplus_grad"], 1, 12),
        ("erfc", FORMULAS["_erf_grad"], 1, 12),
        ("ndtr", FORMULAS["_ndtr_grad"], 1, 12),
        ("logaddexp", FORMULAS["_logaddexp_grad"](-1), 2, 12),
        ("pow", FORMULAS["_base_grad"](1), 2, 34),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_kernel_computes_once_what_an_op_and_its_gradient_share(op, gradient, operands, shared):
    *inputs, g = words = symbols([np.dtype(float)] * (operands + 1))
    value, slope = FORMULAS[op](Precision.DOUBLE, *inputs), gradient(Precision.DOUBLE, *inputs, g)

    def multiply_adds(*results):
        b = Builder(len(words))
        bind(b, words, [b.load("<8 x double>", address) for address in b.arguments])
        emit(b, results)
        return b.text("kernel").count("= call <8 x double> @llvm.fma")

    assert multiply_adds(value) + multiply_adds(slope) - multiply_adds(value, slope) >= shared


@pytest.mark.parametrize("shape", [(300_001,), (70_001, 3), (5003, 40)])
def test_a_fused_sum_adds_the_very_values_of_the_op(remote, rng, shape):
    x = xp.asarray(rng.normal(size=shape).astype(np.float32), device=remote)
    found = gradwire.jit(lambda x: xp.sum(xp.exp(x), axis=0))(x)
    assert_within(found, np.asarray(xp.exp(x)).sum(0, np.float64), 0.501)
