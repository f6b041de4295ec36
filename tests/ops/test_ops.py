"""The tests that run over the op table, through the SDK and a real server.

The five main ops, whose rows have an `exact_grad`, get more of them than the companions do.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose

import gradwire
from support import exact
from support.op_table import ROWS
from support.programs_over_http import fetched, post_program, step
from support.samples import COMPLEX, CUBE, DTYPES, FLOATS, INTEGERS

# They only move elements. tests/array has their results on bools.
TAKE_BOOL = {"take", "reshape", "unsqueeze", "transpose", "slice", "cast", "stop_gradient"}

pytestmark = pytest.mark.every_backend


def rows(wanted, gpu_sample=()):
    """`gpu_sample` names the ops for which the quick suite runs the test on the emulated GPU."""
    cases = [
        pytest.param(row, id=row.name, marks=[pytest.mark.gpu_sample] * (row.name in gpu_sample))
        for row in filter(wanted, ROWS)
    ]
    return pytest.mark.parametrize("row", cases)


def main_ops_and_dtypes(wanted):
    """The float32 cases are part of the quick suite's sample on the emulated GPU."""
    cases = [
        pytest.param(row, dtype, id=f"{row.name}-{dtype}", marks=marks)
        for row in ROWS
        for dtype in DTYPES
        for marks in [[pytest.mark.gpu_sample] * (dtype == "float32")]
        if row.exact_grad and wanted(row, dtype)
    ]
    return pytest.mark.parametrize(("row", "dtype"), cases)


main_ops = rows(lambda row: row.exact_grad)


def with_dtype(row, arguments, dtype):
    return arguments | {
        name: np.asarray(arguments[name]).astype(dtype) for name in row.differentiable
    }


def split(arguments):
    """`x`, and the other arguments."""
    return arguments["x"], {name: value for name, value in arguments.items() if name != "x"}


def forward_and_grad(remote, name, x, **attributes):
    out = getattr(remote, name)(x, **attributes)
    return out, getattr(remote, f"{name}_grad")(x=x, out_grad=np.ones_like(out), **attributes)


def test_every_op_has_its_row(remote):
    """Those of the other groups are in the table of array/test_standard.py."""
    ops = [op for op in remote.ops() if op["group"] in ("main", "companions")]
    served = {op["name"]: set(op["dtypes"]) for op in ops}
    assert served == {row.name: {*row.dtypes, *["bool"] * (row.name in TAKE_BOOL)} for row in ROWS}


@main_ops_and_dtypes(lambda row, dtype: dtype in row.dtypes and dtype not in INTEGERS)
@pytest.mark.both_arithmetics
def test_accuracy_with_gradient(remote, rng, row, dtype):
    for case in row.cases(rng, dtype):
        arguments = with_dtype(row, case, dtype)
        out, x_grad = forward_and_grad(remote, row.name, **arguments)
        assert out.dtype == x_grad.dtype == dtype
        exact.assert_accurate(out, row.exact(**arguments))
        exact.assert_accurate(x_grad, row.exact_grad(**arguments))


@rows(lambda row: row.exact and not row.exact_grad)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_accuracy(remote, rng, row, dtype):
    for case in row.cases(rng, dtype):
        arguments = with_dtype(row, case, dtype)
        out = getattr(remote, row.name)(**arguments)
        assert out.dtype == dtype
        exact.assert_accurate(out, row.exact(**arguments))


@rows(lambda row: row.special_values)
def test_special_values(remote, row):
    x = np.array([-inf, -2, -1, -0.0, inf, nan])
    with np.errstate(all="ignore"):
        assert_allclose(getattr(remote, row.name)(x), row.reference(x), rtol=1e-15)


@rows(lambda row: row.smooth, gpu_sample=["multiply", "sum", "matmul", "take", "transpose"])
def test_values_gradients_and_jvps(remote, rng, row):
    forward, size, names = getattr(remote, row.name), 1e-7, row.differentiable
    for case in row.smooth:
        arguments = with_dtype(row, case, float)
        out = forward(**arguments)
        attributes = {name: value for name, value in arguments.items() if name not in names}
        right = row.reference(*map(arguments.get, names), **attributes)
        assert_allclose(out, right, rtol=1e-12, atol=1e-14, strict=True)
        out_grad = np.asarray(rng.normal(size=out.shape))
        grads = getattr(remote, f"{row.name}_grad")(**arguments, out_grad=out_grad)
        for name, grad in zip(names, grads if len(names) > 1 else [grads], strict=True):
            along = np.asarray(rng.normal(size=arguments[name].shape))
            ahead, behind = (
                forward(**{**arguments, name: arguments[name] + s * along}) for s in (size, -size)
            )
            tangent = remote.jvp(row.name, **arguments, **{f"{name}_tangent": along})
            assert_allclose(tangent, (ahead - behind) / (2 * size), rtol=1e-6, atol=1e-7)
            assert grad.shape == along.shape
            assert np.vdot(grad, along) == pytest.approx(np.vdot(out_grad, tangent))


@rows(lambda row: row.smooth)
def test_second_derivatives_match_finite_differences(remote, http, rng, row):
    """The gradient by x is differentiated by each of its inputs, in both modes."""
    size, inputs = 1e-7, [each["name"] for each in http.get(f"/v1/ops/{row.name}").json()["inputs"]]
    moving, outs = [*row.differentiable, "out_grad"], [f"{n}_grad" for n in row.differentiable]
    for case in row.smooth:
        arguments = with_dtype(row, case, float)
        arrays = {name: np.asarray(arguments.pop(name)) for name in inputs}
        arrays["out_grad"] = rng.normal(size=getattr(remote, row.name)(**arrays, **arguments).shape)
        steps = [step(f"{row.name}_grad", outs, arguments, **{name: name for name in arrays})]
        along = {name: rng.normal(size=arrays[name].shape) for name in moving}
        weights = rng.normal(size=arrays["x"].shape)
        ahead, behind = (
            fetched(post_program(http, arrays | moved, steps, fetch=["x_grad"]))["x_grad"]
            for sign in (1, -1)
            for moved in [{name: arrays[name] + sign * size * along[name] for name in moving}]
        )
        reply = post_program(
            http,
            arrays | {f"{name}_tangent": along[name] for name in moving} | {"weights": weights},
            steps,
            tangents={name: f"{name}_tangent" for name in moving},
            out_grads={"x_grad": "weights"},
            fetch=["x_grad@TANGENT", *(f"{name}@GRAD" for name in moving)],
        )
        tangent, *grads = fetched(reply).values()
        assert_allclose(tangent, (ahead - behind) / (2 * size), rtol=1e-6, atol=1e-7)
        total = sum(map(np.vdot, grads, along.values()))
        assert total == pytest.approx(np.vdot(weights, tangent))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.both_arithmetics
def test_accuracy_of_erfinv_grad_from_out(remote, rng, dtype):
    out = np.concatenate([rng.uniform(-6, 6, 300), rng.uniform(6, 30, 200), [26.6435, 6e4]])
    out = out.astype(dtype)
    x_grad = remote.erfinv_grad(out=out, out_grad=np.ones_like(out))
    exact.assert_accurate(x_grad, exact.erfinv_grad_from_out(out))


@main_ops_and_dtypes(lambda row, dtype: dtype in row.dtypes and dtype in INTEGERS)
def test_integers(remote, row, dtype):
    x = np.array([1, 0, 3, np.iinfo(dtype).max if row.integers_give else 7], dtype)
    out = getattr(remote, row.name)(x)
    assert out.dtype == (row.integers_give or dtype)
    np.testing.assert_array_equal(out, getattr(remote, row.name)(x.astype(np.float64)))
    with pytest.raises(gradwire.InvalidDTypeError, match="no gradient"):
        getattr(remote, f"{row.name}_grad")(x=x, out_grad=np.ones_like(out))


@main_ops_and_dtypes(lambda row, dtype: dtype not in row.dtypes)
def test_other_dtypes_are_refused(remote, row, dtype):
    with pytest.raises(gradwire.InvalidDTypeError, match=f"does not take {dtype}"):
        getattr(remote, row.name)(np.ones(2, dtype))


@rows(lambda row: row.smooth)
def test_wrong_calls_are_refused(remote, row):
    unsupported = [dtype for dtype in ("bool", "complex64") if dtype not in row.dtypes]
    unsupported = unsupported[row.name in TAKE_BOOL :]
    wrong_dtypes = [
        (with_dtype(row, row.smooth[0], dtype), gradwire.InvalidDTypeError, "x")
        for dtype in unsupported
    ]
    if row.exact_grad:
        wrong_dtypes.append(({"x": [True]}, gradwire.InvalidDTypeError, "x"))
    for arguments, error, field in [*wrong_dtypes, *row.refused]:
        with pytest.raises(error) as refusal:
            getattr(remote, row.name)(**arguments)
        assert refusal.value.field == field


@main_ops
def test_out_grad_must_match_the_result(remote, row):
    x = np.float32([0.25, 0.5])
    out, grad = getattr(remote, row.name)(x), getattr(remote, f"{row.name}_grad")
    with pytest.raises(gradwire.InvalidShapeError, match="forward result"):
        grad(x=x, out_grad=out[None])
    with pytest.raises(gradwire.InvalidDTypeError, match="forward result"):
        grad(x=x, out_grad=out.astype(np.float64))
    assert grad(x=x, out_grad=out.tolist()).dtype == np.float32


@main_ops_and_dtypes(lambda row, dtype: dtype in row.dtypes and dtype in ("float64", "complex128"))
def test_gradients_match_finite_differences(remote, rng, row, dtype):
    def noise(shape):
        values = rng.normal(size=shape) + 1j * rng.normal(size=shape)
        return np.asarray(values if dtype in COMPLEX else values.real)

    forward, size = getattr(remote, row.name), 1e-7
    for values, attributes in map(split, row.smooth):
        x = np.array(values, dtype)
        x = x * (1 + 0.5j) if dtype in COMPLEX else x
        out_grad = noise(forward(x, **attributes).shape)
        x_grad = getattr(remote, f"{row.name}_grad")(x=x, out_grad=out_grad, **attributes)
        for direction in map(noise, [x.shape] * 3):
            ahead, behind = (forward(x + s * direction, **attributes) for s in (size, -size))
            slope = np.vdot(out_grad, ahead - behind) / (2 * size)
            assert np.vdot(x_grad, direction) == pytest.approx(slope, rel=1e-6, abs=1e-7)


@main_ops
@pytest.mark.parametrize("shape", [(), (0,), (3, 0)])
def test_scalars_and_empty_tensors(remote, row, shape):
    x = np.full(shape, 0.5, np.float32)
    out, x_grad = forward_and_grad(remote, row.name, x)
    assert out.shape == remote.infer_shape(row.name, shape, "float32").shape
    assert x_grad.shape == shape
    if x.size:
        as_vector = forward_and_grad(remote, row.name, x.reshape(1))
        assert (out.item(), x_grad.item()) == tuple(each.item() for each in as_vector)


@rows(lambda row: True)
def test_json_gives_what_msgpack_gives(remote, http, row):
    def post(route, body):
        reply = http.post(f"/v1/ops/{row.name}/{route}", json=body)
        return list(reply.raise_for_status().json().values())

    for case in row.smooth or [{"x": CUBE}]:
        out, grads = forward_and_grad(remote, row.name, **with_dtype(row, case, float))
        body = {name: np.asarray(value).tolist() for name, value in case.items()}
        (tensor,) = post("forward", body)
        tensors = [tensor, *post("grad", body | {"out_grad": tensor | {"data": [1] * out.size}})]
        arrays = [out, *(grads if len(row.differentiable) > 1 else [grads])]
        for tensor, array in zip(tensors, arrays, strict=True):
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
@pytest.mark.both_arithmetics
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
