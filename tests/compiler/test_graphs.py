"""Building a program's graph: every shape in it is valid, and the work is linear in its steps."""

import cProfile
import gc

import numpy as np
import pytest

from gradwire import InvalidShapeError, TensorSpec
from gradwire._core import apply, parameter
from gradwire_service.compiler.cache import CACHE
from gradwire_service.runtime.reading.documents import read_program
from support.programs_over_http import step


@pytest.mark.parametrize("x", [(0,), (0, 3), (3, 0), (0, 0, 2)])
@pytest.mark.parametrize("shape", [[-1, 0], [0, -1], [2, -1, 0]])
def test_reshape_refuses_a_rest_that_could_be_any_size(remote, x, shape):
    empty = np.zeros(x)
    for call in (
        lambda: remote.reshape(empty, shape),
        lambda: remote.infer_shape("reshape", x, shape=shape),
        lambda: remote.jvp("reshape", x=empty, x_tangent=empty, shape=shape),
    ):
        with pytest.raises(InvalidShapeError, match="any size") as refusal:
            call()
        assert refusal.value.field == "shape"


@pytest.mark.parametrize("size", [6, 10**8])
def test_a_program_cannot_make_elements_from_an_empty_tensor(remote, size):
    def f(x):
        a = remote.reshape(x, [-1, 0])
        return remote.reshape(a @ a.T, [size])

    with pytest.raises(InvalidShapeError):
        f(remote.put(np.zeros((0, 3)))).numpy()


def test_unknown_sizes_are_for_the_shape_route_only(http):
    x = {"dtype": "float64", "shape": [-1, 3]}
    for route, body, shape in [
        ("reshape/shape", {"shape": [-1]}, [-1]),
        ("softmax/shape", {}, [-1, 3]),
        ("mean_grad/shape", {"out_grad": 1}, [-1, 3]),
        ("take_grad/shape", {"indices": [0], "out_grad": [1]}, [-1, 3]),
        ("sum_jvp/shape", {"axis": 1, "x_tangent": [[1, 2, 3]]}, [-1]),
    ]:
        (result,) = http.post(f"/v1/ops/{route}", json={"x": x, **body}).json().values()
        assert result["shape"] == shape
    assert http.post("/v1/ops/sum/forward", json={"x": x}).status_code == 422
    assert http.post("/v1/run", json={"inputs": {"x": x}, "fetch": ["x"]}).status_code == 422


@pytest.mark.parametrize(
    "slip",
    [
        lambda x: x.reshape((7,)),
        lambda x: x.reshape((-1, 3)),
        lambda x: x.reshape((-2, -3)),
        lambda x: x.reshape((6, *[1] * 32)),
        lambda x: x.described(TensorSpec(np.dtype("complex128"), x.shape)),
        lambda x: apply("_convert", x, shape=(4, 3), dtype=x.dtype),
        lambda x: apply("_convert", x, shape=(3,), dtype=x.dtype),
        lambda x: apply("_convert", x, shape=(-1, 2, 3), dtype=x.dtype),
        lambda x: apply("_matmul", x, x),
        lambda x: apply("_pad", x, shape=(5, 3), part=(range(1), None)),
        lambda x: apply("_pad_diagonal", x.reshape((6,)), shape=(5, 5), offset=0, fill=0),
        lambda x: apply(
            "_add_at", x, parameter("x", TensorSpec(np.dtype(int), (9,))), size=4, axis=0
        ),
        lambda x: apply("_recur", x, x.reshape((3, 2)), axis=0, reverse=False),
    ],
)
def test_a_slip_in_a_rule_never_becomes_a_node(slip):
    with pytest.raises(InvalidShapeError):
        slip(parameter("x", TensorSpec(np.dtype(float), (2, 3))))


def calls_to_parse(op, suffix, steps):
    """The function calls that a chain of steps takes to read, with its gradients and tangents."""
    attrs = {
        "polygamma": {"n": 2},
        "take": {"axis": 0},
        "reshape": {"shape": [1]},
        "unsqueeze": {"axis": 0},
        "slice": {"axes": [0], "starts": [0], "ends": [1]},
        "cast": {"dtype": "float64"},
    }.get(op["name"], {})
    tensors = [each["name"] for each in op["inputs"]]
    chain = []
    for k in range(steps):
        inputs = {name: "first" if name == "indices" else f"v{k}" for name in tensors}
        chain.append(step(op["name"], f"out{k}", attrs, **inputs))
        seed = {"out_grad": f"out{k}"} if suffix == "_grad" else {"x_tangent": f"v{k}"}
        out = [f"d{k}", f"e{k}"] if suffix == "_grad" and "y" in tensors else f"d{k}"
        chain.append(step(op["name"] + suffix, out, attrs, **inputs, **seed))
        chain.append(step("reshape", f"v{k + 1}", {"shape": [1]}, x=f"d{k}"))
    program = {
        "inputs": {"v0": [0.5], "first": {"dtype": "int64", "data": [0]}},
        "steps": [*chain, step("sum", "loss", x=f"v{steps}")],
        "loss": "loss",
        "tangents": {"v0": "v0"},
        "fetch": [f"v{k}@{mode}" for k in range(steps) for mode in ("GRAD", "TANGENT")],
    }
    # What earlier tests left must not be evicted or collected meanwhile, which would count too.
    CACHE.reset(CACHE.most_bytes)
    gc.disable()
    try:
        with cProfile.Profile() as profile:
            read_program(program)
    finally:
        gc.enable()
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("suffix", ["_grad", "_jvp"])
def test_reading_a_program_is_linear_in_its_steps(remote, suffix):
    for op in (each for each in remote.ops() if each["group"] in ("main", "companions")):
        # The first program also fills the caches that the others use.
        _, few, more, most = (calls_to_parse(op, suffix, steps) for steps in (3, 4, 8, 12))
        assert most - more <= 1.01 * (more - few), op["name"]


def test_the_longest_chain_of_gradient_steps(http):
    steps = [step("sigmoid_grad", f"v{k + 1}", x=f"v{k}", out_grad="v0") for k in range(10_000)]
    reply = http.post("/v1/run", json={"inputs": {"v0": 1}, "steps": steps, "fetch": ["v10000"]})
    (fixed_point,) = reply.json()["outputs"]["v10000"]["data"]
    assert fixed_point == pytest.approx(0.25 / np.cosh(fixed_point / 2) ** 2)
