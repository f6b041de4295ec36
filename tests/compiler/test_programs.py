"""/v1/run, and the traced functions that are sent to it."""

import asyncio
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
import gradwire.array_api as xp
from gradwire_service.runtime.reading.documents import read_program
from support.servers import serve

# Each step, for a client and for torch. All keep values moderate, and the rank at 2.
STEPS = [
    lambda m, a, b: a + b,
    lambda m, a, b: a - 2 * b,
    lambda m, a, b: a * b,
    lambda m, a, b: a / (1 + b**2),
    lambda m, a, b: m.maximum(a, b + 0.1),
    lambda m, a, b: m.sigmoid(a) ** m.erf(b),
    lambda m, a, b: m.log1p(m.exp(-m.sqrt(1 + a * a))),
    lambda m, a, b: m.digamma(1 + m.sigmoid(a)) + m.lgamma(2 + m.erf(b)),
    lambda m, a, b: m.erfinv(m.sigmoid(a) - 0.5),
    lambda m, a, b: m.logsumexp(a, 1, True) - m.mean(b, 0, True),
    lambda m, a, b: m.cumprod(m.erf(a), 1) + m.cumsum(b, 0),
    lambda m, a, b: m.softmax(a, 0) * m.expm1(m.erf(b)),
    lambda m, a, b: m.erf(a @ a.T) @ a,
    lambda m, a, b: m.diag(m.sum(a, 1)) @ a,
    lambda m, a, b: a[[0, -1, 0]][:, :1] + b[None, 0],
]


def random_program(seed):
    def f(m, *inputs):
        rng, values = np.random.default_rng(seed), list(inputs)
        for _ in range(12):
            a, b = (values[k] for k in rng.integers(len(values), size=2))
            values.append(STEPS[rng.integers(len(STEPS))](m, a, b))
        return sum(m.sum(each) for each in values[-4:])

    return f


@pytest.mark.slow
@pytest.mark.every_backend
@pytest.mark.parametrize(("columns", "seeds"), [(4, range(40)), (3000, range(40, 46))])
def test_random_programs_agree_with_pytorch(remote, rng, columns, seeds):
    import torch

    for seed in seeds:
        f = random_program(seed)
        arrays = [rng.normal(size=s) for s in [(3, columns), (3, columns), (3, 1), (1, columns)]]
        leaves = [torch.tensor(each, requires_grad=True) for each in arrays]
        expected = f(torch, *leaves)
        grads = torch.autograd.grad(expected, leaves, materialize_grads=True)
        arrays[1] = remote.put(arrays[1])
        value, got = gradwire.compute(
            *gradwire.value_and_grad(partial(f, remote), range(4))(*arrays)
        )
        assert_allclose(value, expected.item(), rtol=1e-10)
        for ours, theirs in zip(got, grads, strict=True):
            noise = 1e-15  # what PyTorch leaves where the true gradient is 0
            assert_allclose(ours, theirs, 1e-8, noise + 1e-9 * abs(theirs).max().item())
        assert_array_equal(arrays[1].numpy(), leaves[1].detach())


def step(op, out, attrs=None, **inputs):
    return {"op": op, "inputs": inputs, "out": out, "attrs": attrs}


def run(http, steps, **program):
    reply = http.post("/v1/run", json={"inputs": {"w": [1, 2]}, "steps": steps, **program}).json()
    return (
        {name: each["data"] for name, each in reply["outputs"].items()}
        if "outputs" in reply
        else reply
    )


def test_gradients_of_inputs_intermediates_and_unused_values(http):
    steps = [
        step("cast", "same", {"dtype": "float64"}, x="w"),
        step("multiply", "a", x="w", y="same"),
        step("exp", "unused", x="w"),
        step("sum", "loss", x="a"),
    ]
    assert run(http, steps, loss="loss", fetch=["loss", "w@GRAD", "same@GRAD", "unused@GRAD"]) == {
        "loss": [5],
        "w@GRAD": [2, 4],
        "same@GRAD": [1, 2],
        "unused@GRAD": [0, 0],
    }
    assert run(http, steps, out_grads={"a": "w"}, fetch=["w@GRAD"]) == {"w@GRAD": [2, 8]}
    assert run(http, steps, tangents={"w": "w"}, fetch=["loss@TANGENT"]) == {"loss@TANGENT": [10]}


def test_gradient_ops_are_steps_and_have_gradients(http):
    inputs = {"x": [2, 0, 4], "g": [1, 1, 1], "i": [2]}
    steps = [
        step("cumprod_grad", "dx", x="x", out_grad="g"),
        step("multiply_grad", ["da", "db"], x="x", y=3, out_grad="g"),
        step("take", "row", x="dx", indices=1),
        step("take", "last", x="x", indices="i"),
    ]
    fetch = ["dx", "db", "last", "x@GRAD"]
    outputs = run(http, steps, inputs=inputs, loss="row", fetch=fetch)
    assert outputs == {"dx": [1, 10, 0], "db": [6], "last": [4], "x@GRAD": [5, 0, 2]}


GOOD = step("exp", "a", x="w")


@pytest.mark.parametrize(
    ("steps", "program", "field", "words"),
    [
        ([GOOD, step("diag", "b", x="aa")], {}, "steps[1]", "Did you mean 'a'"),
        ([GOOD, step("ex", "b", x="a")], {}, "steps[1]", "unknown op"),
        ([GOOD, step("_view", "b", x="a")], {}, "steps[1]", "unknown op"),
        ([GOOD, step("sum", "b", {"axis": 3}, x="a")], {}, "steps[1]", "axis is 3"),
        ([GOOD, GOOD], {}, "steps[1]", "assigned twice"),
        ([step("exp", "a@b", x="w")], {}, "steps[0]", "no @"),
        ([step("add_grad", "a", x="w", y="w", out_grad="w")], {}, "steps[0]", "y_grad"),
        ([{**GOOD, "output": 1}], {}, "steps[0]", "unknown field"),
        ([7], {}, "steps[0]", "expected a map"),
        ([step("take", "a", x="w", indices=2)], {"fetch": ["a"]}, "steps[0]", "outside"),
        ([GOOD], {"loss": "a"}, "loss", "0-d"),
        ([GOOD], {"fetch": ["w@GRAD"]}, "fetch", "needs loss"),
        ([GOOD], {"fetch": ["a"], "keep": ["a"]}, "keep", "both"),
        ([GOOD], {"fetch": 7}, "fetch", "a list"),
        ([GOOD], {"out_grads": {"a": 1}}, "out_grads", "shape"),
        ([GOOD], {"inputs": {"w": {"shape": [2]}}, "fetch": ["a"]}, "inputs.w", "no data"),
        ([GOOD] * 10_001, {}, "steps", "10000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_names_its_place(http, steps, program, field, words):
    problem = run(http, steps, **program)
    assert (problem["field"], problem["status"] < 500) == (field, True)
    assert words in problem["detail"]


def test_a_step_that_nothing_needs_is_not_run(http):
    steps = [
        step("take", "fails", x="w", indices=9),
        step("diag", "huge", {"offset": 2**20}, x="w"),
    ]
    assert run(http, steps, fetch=["w"]) == {"w": [1, 2]}


def test_buffers_are_reused_or_freed_at_their_last_use():
    def peak(op):
        size = 1 << 17
        inputs = {"v0": {"dtype": "float64", "shape": [size // 8], "data": bytes(size)}}
        steps = [step(op, f"v{k + 1}", x=f"v{k}") for k in range(50)]
        return (
            read_program({"inputs": inputs, "steps": steps, "fetch": ["v50"]}).plan.peak_bytes
            / size
        )

    assert (peak("digamma"), peak("transpose"), peak("stop_gradient")) == (1, 0, 0)


def test_the_longest_program_and_the_time_limit(http):
    steps = [step("add", f"v{k + 1}", x=f"v{k}", y=1) for k in range(10_000)]
    program = {"inputs": {"v0": 0}, "loss": "v10000", "fetch": ["v10000", "v0@GRAD"]}
    assert run(http, steps, **program) == {"v10000": [10_000], "v0@GRAD": [1]}
    with (
        serve("--run-seconds=0.001") as server,
        gradwire.Client(server.url) as hurried,
        pytest.raises(gradwire.TimeLimitError, match="GRADWIRE_RUN_SECONDS"),
    ):
        gradwire.jit(lambda x: sum([x] * 2000))(hurried.put(1.0))


def test_trees_aux_and_arguments_that_are_not_tensors(remote):
    def loss(parameters, name, data, *, power):
        a, b = parameters["pair"]
        return xp.sum((a * data + b) ** power) / len(data), {name: -data, "n": name}

    parameters = {"pair": np.float32([1, 0]), "unused": (2.0, [np.ones(1)])}
    f = gradwire.value_and_grad(loss, has_aux=True)
    with gradwire.default_device(remote):
        (value, aux), grads = f(parameters, "minus", xp.asarray([1, 3], dtype="f4"), power=2)
    assert (value, value.dtype, aux["minus"].tolist(), aux["n"]) == (5, "f4", [-1, -3], "minus")
    assert (grads["pair"].tolist(), grads["unused"]) == ([10, 4], (0, [0]))


X = np.arange(24.0).reshape(2, 3, 4)


@given(hnp.basic_indices(X.shape, allow_newaxis=True))
def test_basic_indexing_is_numpys(remote, index):
    assert_array_equal((remote.put(X) + 0)[index].numpy(), X[index], strict=True)


def test_indexing_with_arrays(remote):
    x, picks = remote.put(X), np.array([[2, 0], [-1, 2]])
    assert_array_equal(x[:, remote.put(picks), 1:], X[:, picks, 1:])
    assert_array_equal(x[1, picks, None], X[1, picks, None])
    assert_array_equal(x[..., []], X[..., []])
    for index in [1.5, (0, 0, 0, 0), 2]:
        with pytest.raises(gradwire.InvalidArgumentError):
            x[index]


def test_async_expressions_and_functions(server):
    async def main():
        async with gradwire.AsyncClient(server.url) as remote:
            x = await remote.put([1, 2])
            y = await xp.sum(np.ones((3, 2)) @ (2 * x)[::-1])
            z = await remote.cumprod(x + 1)
            value, grad = gradwire.value_and_grad(lambda w: xp.sum(w * x))(np.full(2, 3.0))
            doubled = await gradwire.jit(lambda v: v + v)(x)
            return [y, *z, await value, *await grad, *doubled]

    assert asyncio.run(main()) == [18, 2, 6, 9, 1, 2, 2, 4]
