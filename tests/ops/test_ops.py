"""Tests that every row of the op table gets, through the SDK and a real server."""

import json
from pathlib import Path

import numpy as np
import pytest

import gradwire
from support import exact
from support.companion_table import COMPANIONS
from support.op_table import COMPLEX, DTYPES, FLOATS, INTEGERS, ROWS

pytestmark = pytest.mark.every_backend
every_op = pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)


def ops_and_dtypes(wanted):
    pairs = [(row, dtype) for row in ROWS for dtype in DTYPES if wanted(row, dtype)]
    return pytest.mark.parametrize(
        ("row", "dtype"), pairs, ids=[f"{row.name}-{dtype}" for row, dtype in pairs]
    )


def forward_and_grad(remote, name, x, **attributes):
    out = getattr(remote, name)(x, **attributes)
    return out, getattr(remote, f"{name}_grad")(x=x, out_grad=np.ones_like(out), **attributes)


def test_the_table_covers_the_catalogue(remote):
    served = {op["name"]: set(op["dtypes"]) for op in remote.ops()}
    assert served == {row.name: set(row.dtypes) for row in (*ROWS, *COMPANIONS)}


@ops_and_dtypes(lambda row, dtype: dtype in row.dtypes and dtype not in INTEGERS)
def test_accuracy(remote, rng, row, dtype):
    for values, attributes in row.cases(rng, dtype):
        x = values.astype(dtype)
        out, x_grad = forward_and_grad(remote, row.name, x, **attributes)
        assert out.dtype == x_grad.dtype == dtype
        exact.assert_accurate(out, row.exact(x, **attributes))
        exact.assert_accurate(x_grad, row.exact_grad(x, **attributes))


@pytest.mark.parametrize("dtype", FLOATS)
def test_accuracy_of_erfinv_grad_from_out(remote, rng, dtype):
    out = np.concatenate([rng.uniform(-6, 6, 300), rng.uniform(6, 30, 200), [26.6435, 6e4]])
    out = out.astype(dtype)
    x_grad = remote.erfinv_grad(out=out, out_grad=np.ones_like(out))
    exact.assert_accurate(x_grad, exact.erfinv_grad_from_out(out))


@ops_and_dtypes(lambda row, dtype: dtype in row.dtypes and dtype in INTEGERS)
def test_integers(remote, row, dtype):
    x = np.array([1, 0, 3, np.iinfo(dtype).max if row.integers_give else 7], dtype)
    out = getattr(remote, row.name)(x)
    assert out.dtype == (row.integers_give or dtype)
    np.testing.assert_array_equal(out, getattr(remote, row.name)(x.astype(np.float64)))
    with pytest.raises(gradwire.InvalidDTypeError, match="no gradient"):
        getattr(remote, f"{row.name}_grad")(x=x, out_grad=np.ones_like(out))


@ops_and_dtypes(lambda row, dtype: dtype not in row.dtypes)
def test_other_dtypes_are_refused(remote, row, dtype):
    with pytest.raises(gradwire.InvalidDTypeError, match=f"does not take {dtype}"):
        getattr(remote, row.name)(np.ones(2, dtype))


@every_op
def test_wrong_calls_are_refused(remote, row):
    for x, attributes, error, field in [
        ([True], {}, gradwire.InvalidDTypeError, "x"),
        *row.refused,
    ]:
        with pytest.raises(error) as refusal:
            getattr(remote, row.name)(x, **attributes)
        assert refusal.value.field == field


@every_op
def test_out_grad_must_match_the_result(remote, row):
    x = np.float32([0.25, 0.5])
    out, grad = getattr(remote, row.name)(x), getattr(remote, f"{row.name}_grad")
    with pytest.raises(gradwire.InvalidShapeError, match="forward result"):
        grad(x=x, out_grad=out[None])
    with pytest.raises(gradwire.InvalidDTypeError, match="forward result"):
        grad(x=x, out_grad=out.astype(np.float64))
    assert grad(x=x, out_grad=out.tolist()).dtype == np.float32


@ops_and_dtypes(lambda row, dtype: dtype in row.dtypes and dtype in ("float64", "complex128"))
def test_gradients_match_finite_differences(remote, rng, row, dtype):
    def noise(shape):
        values = rng.normal(size=shape) + 1j * rng.normal(size=shape)
        return np.asarray(values if dtype in COMPLEX else values.real)

    forward, step = getattr(remote, row.name), 1e-7
    for values, attributes in row.smooth:
        x = np.array(values, dtype)
        x = x * (1 + 0.5j) if dtype in COMPLEX else x
        out_grad = noise(forward(x, **attributes).shape)
        x_grad = getattr(remote, f"{row.name}_grad")(x=x, out_grad=out_grad, **attributes)
        for direction in map(noise, [x.shape] * 3):
            ahead, behind = (forward(x + s * direction, **attributes) for s in (step, -step))
            slope = np.vdot(out_grad, ahead - behind) / (2 * step)
            assert np.vdot(x_grad, direction) == pytest.approx(slope, rel=1e-6, abs=1e-7)


@every_op
@pytest.mark.parametrize("shape", [(), (0,), (3, 0)])
def test_scalars_and_empty_tensors(remote, row, shape):
    x = np.full(shape, 0.5, np.float32)
    out, x_grad = forward_and_grad(remote, row.name, x)
    assert out.shape == remote.infer_shape(row.name, shape, "float32").shape
    assert x_grad.shape == shape
    if x.size:
        as_vector = forward_and_grad(remote, row.name, x.reshape(1))
        assert (out.item(), x_grad.item()) == tuple(each.item() for each in as_vector)


@every_op
def test_json_gives_what_msgpack_gives(remote, http, row):
    for x, attributes in row.smooth:
        expected = forward_and_grad(remote, row.name, x, **attributes)
        body = {"x": np.asarray(x).tolist(), **attributes}
        out = http.post(f"/v1/ops/{row.name}/forward", json=body).json()["out"]
        body["out_grad"] = {**out, "data": [1] * len(out["data"])}
        x_grad = http.post(f"/v1/ops/{row.name}/grad", json=body).json()["x_grad"]
        for tensor, array in zip((out, x_grad), expected, strict=True):
            assert (tensor["data"], tensor["shape"]) == (array.ravel().tolist(), list(array.shape))


EDGE_CASES = [
    json.loads(line)
    for line in Path(__file__).with_name("edge_cases.jsonl").read_text().splitlines()
]


def edge_tolerance(case, right):
    """The accuracy table's bound; `right` is itself rounded, which adds nothing at these points."""
    double, name = case["dtype"] == "float64", case["op"]
    wide = {"digamma": 4, "digamma_grad": 8, "erfinv": 4, "cumprod": right.size}
    ulps = {"logsumexp": 4, "logsumexp_grad": 8}.get(
        name, wide.get(name, 2 * right.size) if double else 1
    )
    with np.errstate(invalid="ignore"):
        return np.where(np.isfinite(right) & (right != 0), ulps * np.spacing(abs(right)), 0)


def line_layouts(name, x):
    """The line alone, in each lane of a batch on either axis, and padded to be a long one."""
    everything = slice(None)
    yield x, 0, everything
    yield np.repeat(x[:, None], 19, 1), 0, everything
    yield np.repeat(x[None], 19, 0), 1, everything
    if name.startswith("logsumexp") and x.size and x.max() != -np.inf:
        for before in (0, 13, 70, 250_000):
            padded = np.pad(x, (before, 77), constant_values=-np.inf)
            yield padded, 0, slice(before, before + x.size) if "grad" in name else everything
    if name.startswith("cumprod"):
        for before in (13, 254, 4094, 250_000):
            yield np.pad(x, (before, 0), constant_values=1), 0, slice(before, None)


@pytest.mark.parametrize("case", EDGE_CASES, ids=lambda case: f"{case['op']}{case['x']}")
def test_edge_cases(remote, case):
    line, right = (np.array(case[key], float).astype(case["dtype"]) for key in ("x", "right"))
    name = case["op"].removesuffix("_grad")
    for x, axis, part in line_layouts(case["op"], line):
        attributes = {"logsumexp": {"axis": axis, "keepdim": True}, "cumprod": {"dim": axis}}
        out, x_grad = forward_and_grad(remote, name, x, **attributes.get(name, {}))
        got = np.moveaxis(out if name == case["op"] else x_grad, axis, -1)[..., part]
        with np.errstate(invalid="ignore"):
            close = abs(got - right) <= edge_tolerance(case, right)
        assert np.all(close | (got == right) | (np.isnan(got) & np.isnan(right))), (x.shape, got)
