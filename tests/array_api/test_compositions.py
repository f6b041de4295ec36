"""Functions made of several ops promote first, and only their result has to be in range.

test_ranges.py sweeps the values of every function. These are the known traps, and the gradients.
"""

import math

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp
from gradwire.array_api import linalg, special

ORDERS = [2, 1, 3, 1.5, 0.5, -1, -2.5, 0, math.inf, -math.inf]
MASK = np.array([[1, 1, 1], [1, 1, 0]], bool)
f16, f32, f64, bf16 = (
    lambda x, dtype=dtype: xp.asarray(np.array(x, float), dtype=dtype)
    for dtype in (xp.float16, xp.float32, xp.float64, xp.bfloat16)
)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def close(got, right, places=4):
    tolerance = places * xp.finfo(got).eps if got.dtype.kind not in "biu" else 0
    wide = np.asarray(got).astype(complex if got.dtype.kind == "c" else float)
    assert_allclose(wide, right, tolerance, equal_nan=False)


@pytest.mark.every_backend
@pytest.mark.parametrize(
    ("expression", "right", "dtype"),
    [
        ("xp.einsum('bt,b->', MASK, [2.0, 10.0])", 26, "float64"),
        ("linalg.vector_norm(f16([300, 400]))", 500, "float16"),
        ("xp.std(f16([-300, 300]))", 300, "float16"),
        ("xp.vecdot(f16([300, 300, 1]), f16([300, -300, 1]))", 1, "float16"),
        ("xp.linspace(-1e308, 1e308, 3)", [-1e308, 0, 1e308], "float64"),
        ("special.logsumexp(f32([0, -120]), b=[1e-60, 1])", -120 + math.exp(120) / 1e60, "float64"),
        ("linalg.matrix_rank(xp.eye(128, dtype=xp.bfloat16))", 128, "int64"),
    ],
)  # fmt: skip
def test_values(expression, right, dtype):
    got = eval(expression)
    assert got.dtype == dtype
    close(got, right)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("expression", "right", "dtype"),
    [
        ("xp.einsum('ij,k->', np.int8([[100, 100]]), [1.0])", 200, "float64"),
        ("xp.einsum('i,i,i', f16([300]), f16([300]), f16([2**-8]))", 351.5, "float16"),
        ("xp.einsum('i,->i', f32([2]), 3.0)", [6], "float32"),
        ("xp.asarray([70000]) @ f16([0.5])", 35008, "float16"),
        ("(x := xp.full(2**22 + 1, -1, dtype=xp.int16)) @ x", 1, "int16"),
        ("xp.sum(f64([2.0**62] * 5), dtype=xp.int64)", 2**62, "int64"),
        ("linalg.vector_norm(f64([3e200, 4e200]))", 5e200, "float64"),
        ("linalg.vector_norm(f32([3, 4]), ord=1000)", 4, "float32"),
        ("linalg.matrix_norm(f64([[3e-200], [4e-200]]))", 5e-200, "float64"),
        ("xp.var(f32([2**24, 2**24 + 2]))", 1, "float32"),
        ("xp.var(f64([1, 1 + 2**-52]))", 2.0**-106, "float64"),
        ("xp.var(f64([-1e154, 1e154] * 8))", 1e308, "float64"),
        ("xp.std(np.array([2**62, 2**62 + 2]))", 1, "float64"),
        ("xp.vecdot(f64([1e200, 1, 1e200]), f64([1e200, 1, -1e200]))", 1, "float64"),
        ("linalg.cross(f16([300, 300, 0]), f16([300, 301, 0]))", [0, 0, 300], "float16"),
        ("xp.diff(f16([-40000, 32000, 52000]), n=2)", [-52000], "float16"),
        ("xp.sign(xp.asarray(1.2e308 + 1.6e308j))", 0.6 + 0.8j, "complex128"),
        ("xp.clip(MASK[1], 0.25, 0.5)", [0.5, 0.5, 0.25], "float64"),
        ("xp.linspace(np.int8(-128), np.int8(127), 3)", [-128, -0.5, 127], "float64"),
        ("xp.linspace(0, 1e-323, 9)[4]", 5e-324, "float64"),
        ("xp.linspace(-3, 0, 3, dtype=xp.int64)", [-3, -2, 0], "int64"),
        ("xp.arange(-1e308, 1.5e308, 1e308)", [-1e308, 0, 1e308], "float64"),
        ("xp.arange(2**64 - 1, 0, -(2**63), dtype=xp.uint64) % 10", [5, 7], "uint64"),
        ("special.logsumexp(f32([0, -120]), b=f32([1e-40, 1e30]))", -50.92245, "float32"),
        ("special.logsumexp(f32([0, 0]), b=1e-60)", math.log(2e-60), "float32"),
        ("special.logsumexp([0, -800], b=[5e-324, 1e308])", math.log(1e308) - 800, "float64"),
        ("special.logsumexp(f64([0, -40]), b=[1, 2])", 2 * math.exp(-40), "float64"),
        ("special.logsumexp(f64([np.nan, 1e9, 1]), b=[0, 0, 1])", 1, "float64"),
        ("special.logsumexp(f64([0, 0]), b=[1j, 1j])", np.log(2j), "complex128"),
        ("linalg.matrix_rank(f32([[3e38, 3e38], [3e38, 3e38]]))", 1, "int64"),
        ("linalg.matrix_rank(bf16(np.outer(*[np.linspace(1, 2, 128)] * 2)))", 1, "int64"),
        ("linalg.pinv(f16([[60000], [60000]])) * 2**14", [[0.1367] * 2], "float16"),
        ("linalg.matrix_power(f16(np.eye(3, k=1) * 300), 3).max()", 0, "float16"),
        ("xp.segment_mean(f64([1e308, 1e308]), [0, 0], 1)", [1e308], "float64"),
        ("xp.segment_sum(np.uint64([2**63, 1]), [0, 0], 1)", [2.0**63], "uint64"),
        ("xp.scatter_add(f16([1]), [0, 0], f64([1e5, -1e5]))", [1], "float16"),
        ("xp.scatter_add(xp.asarray([1]), [0, 0], 0.25)", [1.5], "float64"),
    ],
)  # fmt: skip
def test_more_values(expression, right, dtype):
    test_values(expression, right, dtype)


def test_polygamma_takes_an_array_of_orders():
    orders, x = np.array([[0], [2]]), np.array([0.5, 3.0])
    close(special.polygamma(xp.asarray(orders), x), scipy.special.polygamma(orders, x), 16)
    with pytest.raises(gradwire.InvalidArgumentError, match="0 to 8"):
        special.polygamma([1, 9], x)


@pytest.mark.slow
def test_polygamma_takes_traced_orders():
    orders, x = np.array([1, 8, 9]), np.array([0.5, 3.0, 1.0])
    found = gradwire.jit(special.polygamma)(orders, x)
    assert_allclose(found, np.where(orders < 9, scipy.special.polygamma(orders, x), np.nan), 1e-13)


@pytest.mark.slow
def test_linspace_takes_traced_ends():
    f = gradwire.value_and_grad(lambda start, stop: xp.linspace(start, stop, 5)[1], (0, 1))
    value, gradients = f(-1e308, 1e308)
    close(xp.stack([value, *gradients]), [-5e307, 0.75, 0.25])


@pytest.mark.parametrize(
    "expression",
    [
        "np.linspace(x[0], 4, 3)",
        "np.linspace(x[:1, 0], x[1, :1], 4, endpoint=False)",
        "np.linspace(np.array([[1], [2]]), x[0], 2)",
        "np.argsort(x, axis=None)",
        "x.argsort(None)",
        "np.sort(x, axis=None)",
        "np.fft.hfft(x, norm=None)",
        "np.fft.ihfft(x, norm=None)",
    ],
)
def test_an_argument_that_only_numpy_allows_means_what_it_does_there(expression):
    x = np.array([[3, 1, 2], [-1, 5, 0.5]])
    got, right = (eval(expression, {"np": np, "x": each}) for each in (xp.asarray(x), x))
    assert_allclose(np.asarray(got), right, rtol=1e-14, strict=True)


def test_a_matrix_has_no_fractional_power():
    with pytest.raises(gradwire.InvalidArgumentError, match="expected a whole number"):
        linalg.matrix_power(xp.eye(2) * 4, 1.5)


def test_a_count_that_would_wrap_is_refused():
    with pytest.raises(OverflowError, match="does not fit int64"):
        xp.arange(2**63 - 2, 2**63 + 2)
    with pytest.raises(gradwire.GradwireError, match="shape"):
        xp.repeat(f64([1, 2, 3]), [2**63 - 1, 2**63 - 1, 3])


SIZES = [
    (f32, 1e20),
    *(slow(*each) for each in [(f16, 100), (bf16, 2.0**-100), (f32, 1e-30), (f64, 4e307)]),
    *(slow(f64, size) for size in (1e200, 1e-200, 2.0**-1070)),
]


@pytest.mark.every_backend
@pytest.mark.parametrize(("make", "size"), SIZES)
def test_the_slopes_of_a_norm_do_not_depend_on_its_size(make, size):
    x, direction = make([3 * size, -4 * size]), make([1, 0])
    close(gradwire.grad(linalg.vector_norm)(x), [0.6, -0.8])
    close(gradwire.jvp(linalg.vector_norm, [x], [direction])[1], 0.6)


@pytest.mark.slow
@pytest.mark.parametrize(("make", "size"), SIZES)
def test_nor_do_those_of_other_norms_and_std(make, size):
    x = make([3 * size, -4 * size])
    close(gradwire.grad(xp.std)(x), [0.5, -0.5])
    cubic = gradwire.grad(lambda x: linalg.vector_norm(x, ord=3))(x)
    close(cubic, np.array([9, -16]) / 91 ** (2 / 3), 64)


@pytest.mark.slow
def test_gradients_where_the_value_is_out_of_range():
    for size in (1e-200, 1e200):
        x = f64([3 * size, -size])
        close(gradwire.grad(xp.var)(x), [2 * size, -2 * size])
        close(gradwire.grad(lambda x: xp.vecdot(x, x))(x), [6 * size, -2 * size])


@pytest.mark.parametrize("ord", [2, 1, *map(slow, ORDERS[2:])])
def test_a_norm_has_no_slope_at_the_origin(ord):
    def norm(x):
        return linalg.vector_norm(x, ord=ord)

    value, gradient = gradwire.value_and_grad(norm)(xp.zeros(3))
    tangent = gradwire.jvp(norm, [xp.zeros(3)], [xp.ones(3)])[1]
    assert_array_equal(xp.concat([value[None], tangent[None], gradient]), np.zeros(5))


@pytest.mark.parametrize("ord", [2, *map(slow, [1, 3, 0.5, math.inf])])
def test_the_hessian_of_a_squared_norm_at_the_origin_is_right_or_not_finite(ord):
    gradient = gradwire.grad(lambda x: linalg.vector_norm(x, ord=ord) ** 2)
    forward = gradwire.jvp(gradient, [xp.zeros(1)], [xp.ones(1)])[1]
    reverse = gradwire.grad(lambda x: gradient(x)[0])(xp.zeros(1))
    for second in (forward.item(), reverse.item()):
        assert second == 2 or not math.isfinite(second)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("expression", "right"),
    [
        ("xp.std(x * 0 + 1) + xp.std(x[:1])", [0, 0]),
        ("linalg.vector_norm((x[:, None] - x)[..., None], axis=-1).sum()", [-2, 2]),
        ("linalg.vector_norm(x * 0j) + linalg.matrix_norm(x[None] * 0, ord=1)", [0, 0]),
        ("special.log_softmax(x + np.array([[0, -np.inf], [-np.inf] * 2]), axis=1)[0, 0]", [0, 0]),
        ("special.logsumexp(x + np.array([0, -np.inf]), b=x + 1)", [2, 0]),
        ("special.logsumexp(x, axis=1, b=np.array([[1, 0], [0, 0]]))[0]", [1, 0]),
        ("xp.vecdot(x, np.array([[2, 3], [np.inf, np.nan]]))[0]", [2, 3]),
    ],
)  # fmt: skip
def test_zeros_and_unused_lines_leave_a_gradient_finite(expression, right):
    close(gradwire.grad(lambda x: eval(expression, globals(), {"x": x}))(f64([0, 1])), right)


@pytest.mark.parametrize(
    ("make", "gap"), [(f32, 18), slow(f32, 60), slow(f64, 40), slow(f64, 700), slow(bf16, 30)]
)
def test_the_slopes_of_log_softmax_beside_a_share_of_nearly_1(make, gap):
    def first(x):
        return special.log_softmax(x)[0]

    x, share = make([gap, 0]), scipy.special.expit(-gap)
    close(gradwire.grad(first)(x), [share, -share])
    close(gradwire.jvp(first, [x], [make([1, 0])])[1], share)


@pytest.mark.slow
def test_the_gradient_of_log_softmax_with_ties_masks_and_small_shares():
    x = np.float32([[2, 2, 0, -np.inf] + [0] * 996, np.linspace(0, 0.1, 1000)])
    gradient = gradwire.grad(lambda x: special.log_softmax(x, axis=1)[:, 0].sum())(x)
    close(gradient, np.eye(1, 1000) - scipy.special.softmax(x.astype(float), axis=1), 8)


@pytest.mark.slow
def test_the_gradients_of_logsumexp_by_weights_that_are_tiny_or_0():
    f = gradwire.grad(lambda a, b: special.logsumexp(a, b=b), (0, 1))
    by_a, by_b = f(f64([0, -700, -690, 2000]), f64([1e-320, 1, 0, 0]))
    close(by_a, [1e-320 * math.exp(700), 1, 0, 0], 1000)
    close(by_b, [math.exp(700), 1, math.exp(10), math.inf], 1000)
