"""What docs/ops.md promises of particular ops."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy import inf, nan
from numpy.testing import assert_array_equal

import gradwire
from gradwire import LoDTensor

pytestmark = pytest.mark.every_backend

LOD = [[0, 1, 3], [0, 2, 2, 4]]


@pytest.mark.parametrize(
    ("exclusive", "reverse", "out", "x_grad"),
    [
        (False, False, [2, 6, 24], [16, 10, 6]),
        (False, True, [24, 12, 4], [12, 12, 10]),
        (True, False, [1, 2, 6], [4, 2, 0]),
        (True, True, [12, 4, 1], [0, 4, 4]),
    ],
)
def test_cumprod_flags(remote, exclusive, reverse, out, x_grad):
    flags = {"exclusive": exclusive, "reverse": reverse}
    assert_array_equal(remote.cumprod([2, 3, 4], **flags), out)
    assert_array_equal(remote.cumprod_grad(x=[2, 3, 4], out_grad=[1, 1, 1], **flags), x_grad)


def test_a_complex_gradient_is_conjugate(remote):
    assert_array_equal(remote.cumprod_grad(x=[1 + 2j, 3 + 4j], out_grad=[1, 1]), [4 - 4j, 1 - 2j])


@pytest.mark.parametrize("ones", [0, 5000])
@pytest.mark.both_arithmetics
def test_cumprod_follows_ieee_from_a_non_finite_input_on(remote, ones):
    def products(*x):
        return remote.cumprod([*x[:2], *[1] * ones, *x[2:]])[ones + 2 :]

    assert_array_equal(products(1e-200, 1e-200, inf, -2, 0), [inf, -inf, nan])
    assert_array_equal(products(2, 0, inf, 1), [nan, nan])
    assert_array_equal(products(2, nan, 0), [nan])
    assert np.signbit(products(-1, 0, 3, -3)).tolist() == [True, False]
    x = [2, *[1] * ones, inf]
    assert_array_equal(remote.cumprod_grad(x=x, out_grad=np.ones(len(x)))[[0, -1]], [inf, 2])
    x_grad = remote.cumprod_grad(x=x, out_grad=np.ones(len(x)), exclusive=True)
    assert_array_equal(x_grad[[0, -1]], [ones + 1, 0])


@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        ("float64", "float16"),
        ("float32", "bfloat16"),
        ("float16", "float64"),
        ("float64", "int32"),
        ("uint8", "int64"),
        ("float32", "complex128"),
    ],
)
@pytest.mark.both_arithmetics
def test_cumprod_casts_first(remote, rng, source, dtype):
    x = rng.uniform(0.3, 2.9, (40, 9)).astype(source)
    out = remote.cumprod(x, 1, dtype)
    assert out.dtype == dtype
    assert_array_equal(out, remote.cumprod(x.astype(dtype), 1))
    if "int" not in dtype:
        x_grad = remote.cumprod_grad(x=x, out_grad=np.ones(x.shape).tolist(), dim=1, dtype=dtype)
        cast_first = remote.cumprod_grad(x=x.astype(dtype), out_grad=np.ones_like(out), dim=1)
        assert x_grad.dtype == source
        assert_array_equal(x_grad, cast_first.real.astype(source))


@pytest.mark.both_arithmetics
def test_logsumexp_of_non_finite_and_empty_lines(remote):
    x = np.array(
        [[-inf, -inf, -inf], [inf, 1, inf], [1, nan, inf], [-inf, nan, -inf], [0, -inf, 0]]
    )
    assert_array_equal(remote.logsumexp(x, 1), [-inf, inf, nan, nan, np.log(2)])
    assert_array_equal(
        remote.logsumexp_grad(x=x, out_grad=np.full(5, 4.0), axis=1),
        [[0, 0, 0], [2, 0, 2], [nan] * 3, [nan] * 3, [2, 0, 2]],
    )
    assert_array_equal(remote.logsumexp(np.ones((0, 3)), 0), [-inf] * 3)


def test_logsumexp_reduces_everything_by_default(remote):
    x = np.zeros((2, 4))
    for attributes in ({}, {"axis": []}, {"axis": 0, "reduce_all": True}, {"dim": (1, -2)}):
        out = remote.logsumexp(x, **attributes)
        assert (out.shape, out) == ((), pytest.approx(np.log(8)))
    for spelling in ("keepdim", "keep_dim", "keepdims"):
        assert remote.logsumexp(x, **{spelling: True}).shape == (1, 1)


def test_out_is_only_checked(remote):
    x, wrong = np.zeros((2, 2)), np.full(2, nan)
    assert_array_equal(remote.logsumexp_grad(x=x, out=wrong, out_grad=[2, 2], axis=0), x + 1)
    with pytest.raises(gradwire.InvalidShapeError, match="out has shape"):
        remote.cumprod_grad(x=x, out=wrong, out_grad=x, axis=0)


def test_erfinv_grad_prefers_out(remote):
    assert remote.erfinv_grad(x=[0.9], out=[0.0], out_grad=[1]) == pytest.approx(np.sqrt(np.pi) / 2)
    with pytest.raises(gradwire.InvalidArgumentError, match="needs out or x"):
        remote.erfinv_grad(out_grad=[1])


def test_diag_padding_keeps_full_precision(remote):
    assert remote.diag([1, 2], padding_value=0.1)[0, 1] == 0.1
    assert remote.diag(np.int64([1, 2]), padding_value=2**53 + 1)[0, 1].item() == 2**53 + 1
    assert remote.diag(np.ones(2, "bfloat16"), padding_value=1 + 2**-8 + 2**-40)[0, 1] == 1 + 2**-7
    assert remote.diag([1j, 2], padding_value=3 - 4j)[0, 1] == 3 - 4j
    assert_array_equal(remote.diag([], -2, -inf), np.full((2, 2), -inf))


@pytest.mark.parametrize("offset", [2**63 - 1, -(2**63)])
def test_a_diagonal_far_outside_the_matrix(remote, offset):
    assert remote.diag(np.ones((2, 3)), offset).shape == (0,)
    assert_array_equal(
        remote.diag_grad(x=np.ones((2, 3)), out_grad=[], offset=offset), np.zeros((2, 3))
    )


@pytest.mark.parametrize(
    ("name", "attributes", "kept"),
    [
        ("digamma", {}, True),
        ("erfinv", {}, True),
        ("logsumexp", {"axis": 1}, True),
        ("logsumexp", {"axis": -2, "keepdim": True}, False),
        ("logsumexp", {}, False),
        ("diag", {}, False),
        ("cumprod", {"dim": 0}, True),
        ("cumprod", {}, False),
    ],
)
def test_lod(remote, rng, name, attributes, kept):
    x = rng.uniform(0.1, 0.9, (4, 4))
    out = getattr(remote, name)(LoDTensor(x, LOD), **attributes)
    assert getattr(out, "lod", []) == (LOD if kept else [])
    assert_array_equal(out, getattr(remote, name)(x, **attributes))
    grad = getattr(remote, f"{name}_grad")
    assert grad(x=LoDTensor(x, LOD), out_grad=np.asarray(out), **attributes).lod == LOD


def test_a_gradient_takes_another_lod_only_where_x_has_none_and_it_fits(remote):
    x, other = np.full(4, 0.5), [[0, 4]]
    assert remote.cumprod(LoDTensor(x, LOD)).lod == LOD
    assert remote.digamma_grad(x=LoDTensor(x, LOD), out_grad=LoDTensor(x, other)).lod == LOD
    assert remote.digamma_grad(x=x, out_grad=LoDTensor(x, other)).lod == other
    assert remote.erfinv_grad(out=LoDTensor(x, LOD), out_grad=LoDTensor(x, other)).lod == LOD
    assert not hasattr(remote.cumprod_grad(x=x.reshape(2, 2), out_grad=LoDTensor(x, LOD)), "lod")


@st.composite
def calls(draw):
    """An op, a shape and attributes, with the shape that NumPy gives."""
    name = draw(st.sampled_from(["logsumexp", "diag", "cumprod"]))
    shape = draw(hnp.array_shapes(min_side=0, max_side=4, max_dims=2 if name == "diag" else 5))
    x = np.zeros(shape)
    if name == "diag":
        offset = draw(st.integers(-6, 6))
        return name, shape, {"offset": offset}, np.diag(x, offset).shape
    if name == "cumprod":
        dim = draw(st.none() | st.integers(-x.ndim, x.ndim - 1))
        return name, shape, {"dim": dim}, np.cumprod(x, dim).shape
    axis, keepdim = draw(hnp.valid_tuple_axes(x.ndim)), draw(st.booleans())
    return (
        name,
        shape,
        {"axis": axis, "keepdim": keepdim},
        x.sum(axis or None, keepdims=keepdim).shape,
    )


@given(calls(), st.data())
def test_shape_rules(remote, call, data):
    name, shape, attributes, expected = call
    assert remote.infer_shape(name, shape, **attributes).shape == expected
    assert getattr(remote, name)(np.ones(shape), **attributes).shape == expected
    partly = [data.draw(st.sampled_from([size, -1])) for size in shape]
    inferred = remote.infer_shape(name, partly, **attributes).shape
    assert all(size in (-1, known) for size, known in zip(inferred, expected, strict=True))


def test_unknown_sizes_are_resolved_where_they_can_be(remote):
    assert remote.infer_shape("diag", (-1,), "float32", offset=1) == gradwire.TensorSpec(
        np.dtype("float32"), (-1, -1)
    )
    assert remote.infer_shape("diag_v2", (-1, 3), offset=3).shape == (0,)
    assert remote.infer_shape("cumprod", (-1, 0)).shape == (0,)
    assert remote.infer_shape("cumprod", (2, 3), "float32", dtype=np.int64).dtype == np.int64
    assert remote.infer_shape("logsumexp", (-1, 5, -1), "int8", axis=0).shape == (5, -1)
    assert remote.infer_shape("digamma", (2**24, 2**24)).shape == (2**24, 2**24)
    with pytest.raises(gradwire.InvalidShapeError, match=r"2\^48"):
        remote.infer_shape("diag", (2**24 + 1,))
