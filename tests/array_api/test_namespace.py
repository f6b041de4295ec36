"""Each function of gradwire.array_api gives what NumPy's or SciPy's does."""

import numpy as np
import pytest
import scipy.special

import gradwire
import gradwire.array_api as xp

pytestmark = pytest.mark.every_backend

X = np.array([[0.5, -1.5, 2.0], [0.25, 3.0, -0.75]])
Y = np.array([2.0, -1.5, 0.5], np.float32)
N = np.array([[3, -128, 7], [127, 0, -1]], np.int8)
U = np.array([0, 200, 255], np.uint8)
BIG = np.array([2**62 + 1, 2**62 + 3, 2**62 + 2])
B = np.array([[True, False, True], [False, False, True]])
ODD = np.array([np.nan, -0.0, np.inf, -np.inf])

ARITHMETIC = "add", "subtract", "multiply", "divide", "maximum", "minimum"
COMPARISONS = "less", "less_equal", "greater", "greater_equal", "equal", "not_equal"
UNARY = "exp", "expm1", "log", "log1p", "sqrt", "square", "negative", "positive"
SPECIAL = "digamma", "erf", "erfinv", "expit", "gammaln", "softplus", "softmax"
REDUCTIONS = "sum", "mean", "max", "min", "any", "all"
# `L` is the namespace, and `S` its special functions.
EXPRESSIONS = [
    *(f"L.{name}(X, Y)" for name in ARITHMETIC + COMPARISONS),
    *(f"L.logical_{name}(B, B[0])" for name in ("and", "or", "xor")),
    *(f"L.{name}(X + 2)" for name in UNARY),
    *(f"S.{name}(X / 4)" for name in SPECIAL),
    *(f"L.{name}({x}, axis=0)" for name in REDUCTIONS for x in "XNB"),
    *(f"L.{name}_like(Y)" for name in ("zeros", "ones")),
    "L.logical_not(B)", "~B & (X > 0) | B[0]", "L.abs(N[1])", "L.abs(ODD)", "1 / abs(ODD[1:])",
    "L.pow(X + 2, Y)", "N[:, 2] ** 2", "N[0, ::2] ** 1", "2 ** X", "Y * 0.1", "Y + 1", "N + 1",
    "N * 0.5", "U + 1",
    "B * X", "B + 1", "Y * 1j", "BIG + 1", "BIG - (2**62 + 1)", "BIG == 2**62 + 1", "Y == 0.5",
    "ODD != ODD", "ODD <= 0", "L.minimum(U, 100)", "L.minimum(N, N[0])", "L.maximum(ODD, 0)",
    "L.where(B, X, 0.0)", "L.where(B, 1.0, Y)", "L.where(B, 1, 0)", "L.where(B, B, False)",
    "L.max(BIG)", "L.min(BIG)", "L.min(U)", "L.max(ODD)", "L.sum(U)", "L.sum(X, axis=())",
    "L.sum(X, axis=(0, 1), keepdims=True)", "L.sum(N, dtype=L.float32)", "L.all(X[:0])",
    "L.cumulative_sum(X, axis=1, include_initial=True)", "L.cumulative_sum(N, axis=1)",
    "L.cumulative_prod(Y)", "L.cumulative_prod(X, axis=0, include_initial=True)",
    "S.polygamma(2, X + 2)", "S.logsumexp(X, 1, keepdims=True)", "S.softmax(X, axis=0)",
    "S.softmax(X[:, :, None] * X[:, None], axis=(0, 2))",
    "X @ Y", "N[:, 2] @ N[:, 2]", "L.matmul(X.T, X)", "X.mT", "L.matrix_transpose(B)",
    "L.reshape(X, (-1, 2))", "L.reshape(X[:0], (3, 0))", "L.expand_dims(X, axis=-1)",
    "L.squeeze(X[:1], axis=0)", "L.permute_dims(X[None], (2, 0, 1))", "L.broadcast_to(Y, (2, 3))",
    "L.take(X, [2, -3], axis=1)", "L.diag(Y, k=1)", "L.astype(X, L.int32)", "X.astype(bool)",
    "L.arange(5)", "L.arange(7, -3, -4)", "L.arange(0, 1, 0.25, dtype=L.float32)", "L.arange(3, 1)",
    "L.linspace(-1, 2, 7)", "L.linspace(0, 1, 4, endpoint=False)", "L.linspace(3, 5, 1)",
    "L.eye(2, 3, k=1)", "L.tril(X)", "L.triu(N, k=1)", "L.zeros((2, 0))", "L.ones(3, dtype=L.bool)",
    "L.full((2,), 7)", "L.full(2, 2**62 + 1)", "L.full_like(X, 2.5)", "L.meshgrid(Y, U, Y)[1]",
    "L.meshgrid(Y, U[:2], indexing='ij')[0]", "L.asarray([[1, 2]])", "L.from_dlpack(X)",
    "X.cumsum()", "X.cumprod(1)", "X.flatten()", "X.transpose(1, 0).reshape(6)", "X.max(1)",
    # NumPy's own functions
    "np.exp(X)", "np.float32(2) * Y", "np.ones(3) - X", "np.add.reduce(X)", "np.sum(X, 1)",
    "np.where(X > 0, X, 0)", "np.transpose(X)", "np.mean(X)", "np.zeros_like(N)",
    "scipy.special.psi(X)", "np.expand_dims(X, (0, 2))", "np.isin(ODD, np.arange(-9.0, 9.0))",
    "np.fft.rfft(X, n=2, axis=0)", "np.fft.fftshift(X)",
    "L.isin(N, U, invert=True)", "L.isin(BIG, L.arange(20) + (2**62 + 2), invert=True)",
    "L.isin(U, 1000)", "L.isin(1000, U)", "L.isin(1000, L.tile(U, (4,)))", "L.isin(Y * 1j, X * 1j)",
    "L.pow(B, 2) + L.pow(B, 2)", "L.argmax(X, keepdims=np.True_)",
    "L.tensordot(X, X, axes=np.array([[0], [0]]))", "L.fft.ifftn(X, s=(4, 2), axes=(1, 1))",
]  # fmt: skip


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_as_numpy(expression):
    data = {"X": X, "Y": Y, "N": N, "U": U, "B": B, "BIG": BIG, "ODD": ODD}
    modules = {"np": np, "scipy": scipy}
    with np.errstate(all="ignore"):
        expected = np.asarray(eval(expression, {"L": np, "S": scipy.special, **modules, **data}))
    arrays = {name: xp.asarray(each) for name, each in data.items()}
    result = eval(expression, {"L": xp, "S": xp.special, **modules, **arrays})
    assert isinstance(result, gradwire.Array)
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "fc":
        np.testing.assert_allclose(result, expected, 8 * np.finfo(expected.dtype).eps, strict=True)
    else:
        np.testing.assert_array_equal(result, expected, strict=True)


def test_corners_of_the_standard():
    assert not np.signbit(np.asarray(xp.sign(xp.asarray(-0.0))))
    assert xp.asarray([1.0])[xp.zeros(0, dtype=xp.bool)].shape == (0,)
    ends = xp.asarray([complex(np.inf, 0), complex(-np.inf, np.inf)])
    assert xp.expm1(ends).tolist() == [np.inf, -1]


@pytest.mark.parametrize("axis", [(), [], range(0), np.arange(0)], ids=repr)
def test_no_axes_reduce_nothing_however_they_are_listed(axis):
    for reduce in xp.sum, xp.mean, xp.max, xp.var, xp.special.logsumexp, xp.linalg.vector_norm:
        assert reduce(xp.asarray(X), axis=axis).shape == X.shape


OPS_BY_NAME = [
    *(f"L.{name}(X / 4)" for name in ("digamma", "erfinv", "erf", "lgamma", "sigmoid", "softplus")),
    "L.cumprod(X)", "L.cumprod(X, 1, exclusive=True)", "L.cumsum(X, axis=0, reverse=True)",
    "L.logsumexp(X, 1, True)", "L.softmax(X)", "L.polygamma(X + 2, 3)", "L.cast(X, 'int32')",
    "L.transpose(X)", "L.unsqueeze(X, -1)", "L.slice(X, [1], [0], [None], strides=[2])",
    "L.diag(X[0], offset=1, padding_value=7)", "L.diag(X[0], -1, 7)", "L.diag(X, offset=1)",
    *(f"L.{name}_grad(x=X / 4, out_grad=X)" for name in ("digamma", "erfinv")),
    "L.cumprod_grad(x=X, out_grad=X, dim=1)", "L.diag_grad(x=X, out_grad=X[0, :2])",
    "L.logsumexp_grad(x=X, out_grad=X[0], axis=0)",
]  # fmt: skip


def test_ops_by_name_take_the_arguments_of_the_methods(remote):
    for expression in OPS_BY_NAME:
        right = eval(expression, {"L": remote, "X": X})
        found = eval(expression, {"L": xp, "X": xp.asarray(X)})
        np.testing.assert_allclose(found, right, 1e-14, strict=True, err_msg=expression)
    gradient = gradwire.grad(lambda x: xp.cumprod(x, reverse=True).sum())(np.array([2.0, 3, 4]))
    assert gradient.tolist() == [12, 12, 10]


@pytest.mark.parametrize(
    ("expression", "error"),
    [
        ("L.erf(X, 1)", TypeError),
        ("L.cumprod(X, 0, dim=1)", TypeError),
        ("L.cumprod(X, backwards=True)", ValueError),
        ("L.unsqueeze(X)", ValueError),
        ("L.einsum('ii', X[:1])", ValueError),
        ("L.sum(X, axis=0.5)", ValueError),
        ("L.diag(X, 1, offset=2)", ValueError),
        ("L.expand_dims(X, (0, -4))", ValueError),
        ("L.expand_dims(X, (0, 4))", IndexError),
        ("L.broadcast_shapes((2,), (3,))", ValueError),
        ("L.broadcast_shapes((-1,), (3,))", ValueError),
    ],
)
def test_wrong_arguments_are_refused_at_once(expression, error):
    with pytest.raises(error):
        eval(expression, {"L": xp, "X": xp.asarray(X)})
