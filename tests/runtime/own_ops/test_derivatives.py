"""The routes value_and_grad, jacobian, hessian and hvp, and `wrt`, for both kinds of op."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import gradwire
import gradwire.array_api as xp
from gradwire._cli import main
from gradwire._core import GRADIENTS, JVPS
from gradwire_service.runtime.reading import calls, derivatives
from gradwire_service.runtime.reading.arguments import Arguments
from support.servers import serve_on

ALPHA, P = np.array([1.5, 2, 4]), np.array([[0.2, 0.3, 0.5], [0.6, 0.1, 0.3]])
NLL = {"alpha": ALPHA, "p": P}
ALPHA_GRAD = special.digamma(ALPHA) - special.digamma(ALPHA.sum()) - np.log(P).mean(0)
ALPHA_HESSIAN = np.diag(special.polygamma(1, ALPHA)) - special.polygamma(1, ALPHA.sum())
P_GRAD = (1 - ALPHA) / P / len(P)
ROUTES = "value_and_grad", "jacobian", "hessian", "hvp"


@pytest.fixture(scope="module")
def server(backend):
    with serve_on(backend, f"--ops={Path(__file__).with_name('served.py')}") as server:
        yield server


def assert_reply(found, **right):
    assert list(found) == list(right)
    for name, value in right.items():
        assert_allclose(found[name], value, rtol=1e-12, atol=1e-15, strict=True, err_msg=name)


def post(http, path, **fields):
    reply = http.post(f"/v1/ops/{path}", json=fields)
    assert reply.status_code == 200, reply.text
    return {name: np.reshape(x["data"], x["shape"]) for name, x in reply.json().items()}


@pytest.mark.every_backend
def test_each_route_of_an_operators_op(remote):
    def call(route, **fields):
        return remote.call(f"dirichlet_nll_{route}", **NLL, **fields)

    out, v = remote.call("dirichlet_nll", **NLL), np.array([1.0, -2, 0.5])
    assert_reply(call("value_and_grad"), out=out, alpha_grad=ALPHA_GRAD)
    assert_reply(
        call("value_and_grad", wrt=["p", "alpha"], out_grad=2),
        out=out,
        p_grad=2 * P_GRAD,
        alpha_grad=2 * ALPHA_GRAD,
    )
    assert_reply(call("jacobian", wrt="p"), out=out, p_jacobian=P_GRAD)
    assert_reply(call("hessian"), out=out, alpha_grad=ALPHA_GRAD, alpha_hessian=ALPHA_HESSIAN)
    assert_reply(
        call("hvp", alpha_tangent=v), out=out, alpha_grad=ALPHA_GRAD, alpha_hvp=ALPHA_HESSIAN @ v
    )
    assert_reply(call("hvp", alpha_tangent=v, wrt="p"), out=out, p_grad=P_GRAD, p_hvp=-v / P / 2)
    assert_allclose(call("grad", out_grad=1, wrt="p"), P_GRAD)


@pytest.mark.every_backend
def test_each_route_of_a_built_in_op(remote):
    out, s = np.asarray(special.logsumexp(ALPHA)), special.softmax(ALPHA)
    hessian = np.diag(s) - np.outer(s, s)
    assert_reply(remote.call("logsumexp_value_and_grad", x=ALPHA), out=out, x_grad=s)
    assert_reply(remote.call("logsumexp_hessian", x=ALPHA), out=out, x_grad=s, x_hessian=hessian)
    found = remote.call("logsumexp_hvp", x=ALPHA, x_tangent=ALPHA)
    assert_reply(found, out=out, x_grad=s, x_hvp=hessian @ ALPHA)
    found = remote.call("cumprod_jacobian", x=np.float32([2, 0, 3]), axis=0)["x_jacobian"]
    assert_array_equal(found, np.float32([[1, 0, 0], [0, 2, 0], [0, 6, 0]]), strict=True)
    found = remote.call("matmul_jacobian", x=P, y=P.T, wrt="y")["y_jacobian"]
    assert_allclose(found, np.einsum("ik,jl->ijkl", P, np.eye(2)), strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("op", GRADIENTS, ids=lambda op: op.name)
def test_every_op_with_a_gradient_has_the_routes(op):
    for route in ROUTES:
        record = derivatives.with_results(route, GRADIENTS[op])
        specs = calls.infer(record, record.example, Arguments())
        first = next(name for name in specs if name != "out").split("_")[0]
        shape = np.shape(op.example[first])
        if route == "jacobian":
            assert specs[f"{first}_jacobian"].shape == specs["out"].shape + shape
        if route == "hessian":
            assert specs[f"{first}_hessian"].shape == shape + shape
        if route == "hvp":
            tangents = JVPS[op].example.keys() - op.example.keys()
            assert {name.replace("tangent", "hvp") for name in tangents} < specs.keys()


@pytest.mark.slow
def test_lod_is_read_by_a_built_in_op_and_dropped_by_an_operators(remote):
    x = gradwire.LoDTensor(np.zeros(3), [[0, 1, 3]])
    found = remote.call("logsumexp_jacobian", x=x, by_sequence=True)
    assert_allclose(found["x_jacobian"], [[1, 0, 0], [0, 0.5, 0.5]])
    found = remote.call("logsumexp_hessian", x=x, by_sequence=True, out_grad=[1.0, 4.0])
    assert_allclose(found["x_hessian"], [[0, 0, 0], [0, 1, -1], [0, -1, 1]])
    assert found["x_grad"].lod == x.lod
    assert type(remote.call("total_value_and_grad", x=x)["x_grad"]) is np.ndarray


def test_wrt_on_a_built_in_gradient(remote, http):
    found = post(http, "multiply/grad", x=[1, 2], y=[3, 4], out_grad=[1, 1], wrt="y")
    assert_reply(found, y_grad=np.array([1.0, 2]))
    assert remote.call("pow_grad", x=[3.0], y=np.array([2]), out_grad=[1.0], wrt="x") == 6
    found = post(http, "erfinv/grad", out=[0], out_grad=[2], wrt=["x"])
    assert_reply(found, x_grad=np.array([np.pi**0.5]))


def test_several_results(remote):
    x = np.array([1.0, 5, 3])
    results = {"mean": np.array(3.0), "squares": np.array(35.0), "top": np.array(1)}
    assert_reply(remote.call("moments_jacobian", x=x, of="squares"), **results, x_jacobian=2 * x)
    found = remote.call("moments_hessian", x=x, mean_grad=3, squares_grad=1)
    assert_reply(found, **results, x_grad=1 + 2 * x, x_hessian=2 * np.eye(3))


def test_the_value_is_computed_once(remote):
    def by_route(p):
        return remote.call("solved_value_and_grad", A=p @ p.T, url=p, out_grad=p, wrt="url")

    text = gradwire.explain(by_route)(xp.asarray(P, device=remote))
    assert text.count(": solve\n") == 1, text


def test_an_ops_own_names_come_first(remote, http):
    given = {"wrt": [3.0], "y": [2.0], "of": 10, "out_grad": [1.0]}
    assert remote.call("clashing_grad", **given) == (40, 120)
    assert remote.call("clashing_grad", **given, wrt_="y") == 120
    assert remote.call("total_jacobian", x=[1.0]) == {"x_grad": -1}
    assert remote.call("total_jacobian_grad", x=[1.0], x_grad_grad=[1.0]) == -1
    assert list(post(http, "total/jacobian", x=[1.0])) == ["out", "x_jacobian"]


def test_kept_and_saved_tensors_and_boxed_scalars(remote, http):
    remote.save("p", P)
    p, alpha = {"name": "p"}, remote.put(ALPHA)
    fields = {"alpha": {"id": alpha.id}, "p": p, "out_grad": [1], "scale": [1], "wrt": ["alpha"]}
    kept = http.post("/v1/ops/dirichlet_nll/hessian?keep=true", json=fields).json()
    found = http.get(f"/v1/tensors/{kept['alpha_hessian']['id']}").json()
    assert_allclose(np.reshape(found["data"], (3, 3)), ALPHA_HESSIAN)
    assert_allclose(post(http, "moments/jacobian", x=[1, 2], of=["mean"])["x_jacobian"], 0.5)
    found = remote.call("dirichlet_nll_hessian", alpha=alpha, p=P)["alpha_hessian"]
    assert_allclose(found.numpy(), ALPHA_HESSIAN)


@pytest.mark.slow
def test_what_is_not_asked_for_is_not_computed(http):
    """The gradient by p has more values than a JSON reply may."""
    rows = http.get("/v1/info").json()["limits"]["max_json_values"]
    spread = {"op": "broadcast_to", "inputs": {"x": "p"}, "attrs": {"shape": [rows, 2]}, "out": "q"}
    program = {"inputs": {"p": [0.5, 0.5]}, "steps": [spread], "keep": ["q"]}
    p = {"id": http.post("/v1/run", json=program).json()["outputs"]["q"]["id"]}
    fields = {"alpha": [1, 2], "p": p, "out_grad": 1}
    assert http.post("/v1/ops/dirichlet_nll/grad", json=fields).status_code == 413
    assert list(post(http, "dirichlet_nll/grad", **fields, wrt="alpha")) == ["alpha_grad"]
    http.delete(f"/v1/tensors/{p['id']}")


def test_v2_computes_only_the_outputs_that_are_named(http):
    def infer(*outputs):
        inputs = [
            {"name": "A", "datatype": "FP64", "shape": [1, 1], "data": [0]},
            {"name": "url", "datatype": "FP64", "shape": [1], "data": [4]},
        ]
        request = {"inputs": inputs, "outputs": [{"name": name} for name in outputs]}
        return http.post("/v2/models/solved_and_doubled/infer", json=request).json()

    assert infer("doubled")["outputs"][0]["data"] == [8]
    assert "singular" in infer()["error"]
    assert "Known: solved, doubled" in infer("doubled", "solve")["error"]


@pytest.mark.parametrize(
    ("path", "fields", "field", "words"),
    [
        ("total/value_and_grad", {"x": [1], "wrt": "y"}, "wrt", "Did you mean 'x'"),
        ("total/grad", {"x": [1], "out_grad": 1, "wrt": []}, "wrt", "an input's name"),
        ("total/jacobian", {"x": [1], "wrt": 0}, "wrt", "an input's name"),
        ("digamma/grad", {"x": [1], "out_grad": [1], "wrt": "y"}, "wrt", "no input"),
        ("digamma/value_and_grad", {"x": [1, 2]}, "out_grad", "needs the tensor out_grad"),
        ("digamma/hessian", {"x": [1, 2], "out_grad": [1]}, "out_grad", "shape"),
        ("total/hvp", {"x": [1]}, "x_tangent", "needs the tensor x_tangent"),
        ("total/hvp", {"x": [1], "x_tangent": [1, 2]}, "x_tangent", "shape"),
        ("add/hessian", {"x": 1, "y": 1, "wrt": ["x", "y"]}, "wrt", "one input"),
        ("moments/jacobian", {"x": [1]}, "of", "mean, squares"),
        ("moments/jacobian", {"x": [1], "of": "top"}, "of", "no float result"),
        ("moments/hessian", {"x": [1]}, "mean_grad", "mean_grad or squares_grad"),
        (
            "picked/jacobian",
            {"x": [1] * 3, "ids": [0], "mask": [1], "wrt": "ids"},
            "ids",
            "integer",
        ),
        ("total_jacobian/value_and_grad", {"x": 1}, None, "a result named x_grad"),
    ],
)
def test_an_error_names_the_field(http, path, fields, field, words):
    problem = http.post(f"/v1/ops/{path}", json=fields).json()
    assert (problem["status"], problem.get("field")) == (422, field), problem
    assert words in problem["detail"]


@pytest.mark.slow
def test_openapi_has_them_for_the_five_and_the_operators(http):
    paths = http.get("/openapi.json").json()["paths"]
    for op in "digamma", "erfinv", "logsumexp", "diag", "cumprod", "clashing":
        for path in (f"/v1/ops/{op}/{route}" for route in ROUTES):
            example = paths[path]["post"]["requestBody"]["content"]["application/json"]["example"]
            assert http.post(path, json=example).status_code == 200, path
    assert "/v1/ops/exp/hessian" not in paths
    assert http.post("/v1/ops/where_largest/hessian", json={"x": [1]}).status_code == 404


def test_the_command_line(server, tmp_path, capsys):
    np.savez(file := tmp_path / "in.npz", **NLL)
    flags = ["--url", server.url, "--wrt", "p,alpha"]
    assert main(["call", "dirichlet_nll_value_and_grad", str(file), *flags]) == 0
    _, p_grad, alpha_grad = map(json.loads, capsys.readouterr().out.splitlines())
    assert_allclose(p_grad["data"], P_GRAD.ravel())
    assert_allclose(alpha_grad["data"], ALPHA_GRAD)
