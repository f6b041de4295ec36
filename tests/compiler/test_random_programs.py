"""Seeded random programs over every op, with empty, 0-d and broadcast shapes and odd attributes.

A step that NumPy can compute gives NumPy's result, and any other is refused.
"""

import math
import os
import random
import warnings

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose

from support.op_table import BY_NAME
from support.programs_over_http import fetched, post_program, step
from support.samples import DTYPES, FLOATS, RandomAttributes

SEED, SCALE = int(os.getenv("FUZZ_SEED", "0")), float(os.getenv("FUZZ_SCALE", "1"))


def reference(op, operands, attributes):
    """In float64. None if NumPy refuses."""
    with warnings.catch_warnings(action="ignore"):
        try:
            operands = [each if each.dtype == int else each.astype(float) for each in operands]
            return np.asarray(BY_NAME[op].reference(*operands, **attributes))
        except (ValueError, IndexError, OverflowError):
            return None


def random_shape(rng):
    return [rng.choice([0, 1, 1, 2, 2, 3, 3]) for _ in range(rng.randrange(4))]


def random_array(rng, shape, low=0.1, high=0.9):
    return np.random.default_rng(rng.getrandbits(32)).uniform(low, high, shape)


class RandomProgram:
    """`steps` are those that NumPy computes. Each of `refused` may follow them, and is not."""

    def __init__(self, seed, dtypes):
        self.rng = rng = random.Random(f"{SEED}-{seed}")
        self.inputs = {
            name: random_array(rng, random_shape(rng)).astype(rng.choice(dtypes)) for name in "abc"
        }
        self.values, self.steps, self.refused = dict(self.inputs), [], []
        for number in range(10):
            op = rng.choice([*BY_NAME, *["reshape", "matmul", "take", "slice"] * 2])
            names = {field: rng.choice(list(self.values)) for field in BY_NAME[op].differentiable}
            operands = [self.values[name] for name in names.values()]
            if op == "take":
                operands.append(random_array(rng, random_shape(rng), -2, 2).astype(int))
                names["indices"] = f"indices{number}"
                self.inputs[names["indices"]] = operands[-1]
            attributes = BY_NAME[op].attributes(RandomAttributes(rng, operands[0], dtypes))
            out = reference(op, operands, attributes)
            if out is None:
                self.refused.append(step(op, "refused", attributes, **names))
            elif out.size < 1000:
                self.steps.append(step(op, f"v{number}", attributes, **names))
                self.values[f"v{number}"] = out


def assert_matches_numpy(each, values):
    """From the server's own operands, so that no error carries over from step to step."""
    operands = [values[name] for name in each["inputs"].values()]
    got, right = values[each["out"]], reference(each["op"], operands, each["attrs"])
    assert got.shape == right.shape, each
    # Other tests have what gradwire defines at infinities, poles and NaN.
    if all(np.isfinite(operand).all() for operand in operands):
        info = ml_dtypes.finfo(got.dtype)
        ordinary, tolerance = abs(right) < info.max / 2, max(8 * float(info.eps), 1e-12)
        size = max(1, *(abs(operand.astype(float)).sum() for operand in operands))
        assert_allclose(
            got[ordinary].astype(float), right[ordinary], tolerance, tolerance * size, err_msg=each
        )


def assert_shape_route_agrees(http, rng, each, values):
    """With some sizes unknown. Any size that it then gives is the true one."""
    # A 0 in reshape's shape means another thing if x is empty, so that must be known.
    hidden = range(1 if each["op"] == "reshape" else 0, 1000)
    body = {
        field: {
            "dtype": values[name].dtype.name,
            "shape": [-1 if n in hidden and rng.random() < 0.3 else n for n in values[name].shape],
        }
        for field, name in each["inputs"].items()
    }
    reply = http.post(f"/v1/ops/{each['op']}/shape", json={**body, **each["attrs"]})
    assert reply.status_code == 200, (body, each, reply.text)
    inferred, out = reply.json()["out"], values[each["out"]]
    assert inferred["dtype"] == out.dtype.name
    known = zip(inferred["shape"], out.shape, strict=True)
    assert all(size in (-1, true) for size, true in known), (body, each, inferred)


def assert_modes_are_transposes(http, program, values):
    """Σ gradient · tangent is the same at the inputs as at the steps' results."""
    sources = [name for name in program.values if name in program.inputs]
    results = [each["out"] for each in program.steps]
    seeds = {
        f"{name}_seed": random_array(program.rng, values[name].shape).astype(values[name].dtype)
        for name in program.values
    }
    ends = {"@GRAD": sources, "@TANGENT": results}
    reply = post_program(
        http,
        program.inputs | seeds,
        program.steps,
        out_grads={name: f"{name}_seed" for name in results},
        tangents={name: f"{name}_seed" for name in sources},
        fetch=[name + mode for mode, names in ends.items() for name in names],
    )
    got, terms = fetched(reply), {mode: [] for mode in ends}
    for full_name, derivative in got.items():
        name, mode = full_name.split("@")
        assert (derivative.shape, derivative.dtype) == (values[name].shape, values[name].dtype)
        terms[f"@{mode}"].extend((derivative * seeds[f"{name}_seed"]).astype(float).flat)
    size = sum(abs(float(term)) for each in terms.values() for term in each)
    if size < 1e9 and all(each.dtype == float for each in got.values()):
        assert math.fsum(terms["@GRAD"]) == pytest.approx(
            math.fsum(terms["@TANGENT"]), abs=1e-10 * size
        )


def check_program(http, program):
    reply = post_program(http, program.inputs, program.steps, fetch=list(program.values))
    values = program.inputs | fetched(reply)
    for each in program.steps:
        assert_matches_numpy(each, values)
        assert_shape_route_agrees(http, program.rng, each, values)
    for each in program.refused:
        reply = post_program(http, program.inputs, [*program.steps, each], fetch=["refused"])
        assert 400 <= reply.status_code < 500, (
            each,
            [values[n].shape for n in each["inputs"].values()],
        )
    if program.steps:
        assert_modes_are_transposes(http, program, values)


@pytest.mark.every_backend
def test_programs_in_float64(http):
    for seed in range(int(300 * SCALE)):
        check_program(http, RandomProgram(seed, ["float64"]))


def test_programs_in_mixed_dtypes(http):
    for seed in range(int(40 * SCALE)):
        check_program(http, RandomProgram(seed, FLOATS))


def test_gradient_and_jvp_steps_in_any_dtype_give_their_shapes_or_are_refused(http):
    computed = 0
    for seed in range(int(150 * SCALE)):
        program = RandomProgram(seed, ["float64"])
        dtype = program.rng.choice([*DTYPES, *["float64"] * 20])
        inputs = program.inputs | {"a": program.inputs["a"].astype(dtype)}
        for each in program.steps[-3:]:
            op, operands, x = each["op"], each["inputs"], each["inputs"]["x"]
            outs = ["grad", "y_grad"][: len(BY_NAME[op].differentiable)]
            steps = [
                *program.steps,
                step(f"{op}_grad", outs, each["attrs"], **operands, out_grad=each["out"]),
                step(f"{op}_jvp", "jvp", each["attrs"], **operands, x_tangent="grad"),
            ]
            right = {"grad": x, "jvp": each["out"], "b@GRAD": "b", "jvp@TANGENT": each["out"]}
            modes = {"out_grads": {"jvp": "jvp"}, "tangents": {"b": "b"}}
            reply = post_program(http, inputs, steps, **modes, fetch=list(right))
            if dtype not in FLOATS and 400 <= reply.status_code < 500:
                continue
            computed += 1
            for name, got in fetched(reply).items():
                assert got.shape == program.values[right[name]].shape, (name, each)
    assert computed > 200 * SCALE
