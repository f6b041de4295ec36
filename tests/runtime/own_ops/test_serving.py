"""An operator's own ops, by every way that a caller has to them."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import gradwire
import gradwire.array_api as xp
from gradwire._cli import main
from support.metadata import assert_called_by_metadata
from support.servers import serve_on, wait_for

FILE = Path(__file__).with_name("served.py")
ALPHA, P = np.array([1.5, 2, 4]), np.array([[0.2, 0.3, 0.5], [0.6, 0.1, 0.3]])
NLL = -stats.dirichlet.logpdf(P.T, ALPHA).mean()
ALPHA_GRAD = special.digamma(ALPHA) - special.digamma(ALPHA.sum()) - np.log(P).mean(0)
P_GRAD = (1 - ALPHA) / P / len(P)


@pytest.fixture(scope="module")
def server(backend):
    with serve_on(backend, f"--ops={FILE}") as server:
        yield server


@pytest.mark.every_backend
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_forward_grad_and_jvp(remote, dtype):
    given = {"alpha": ALPHA.astype(dtype), "p": P.astype(dtype), "scale": 2}
    close = {"rtol": 100 * np.finfo(dtype).eps, "strict": True}
    assert_allclose(remote.call("dirichlet_nll", **given), np.array(2 * NLL, dtype), **close)
    gradients = remote.call("dirichlet_nll_grad", **given, out_grad=0.5)
    for found, right in zip(gradients, (ALPHA_GRAD, P_GRAD), strict=True):
        assert_allclose(found, right.astype(dtype), **close)
    tangent = remote.call("dirichlet_nll_jvp", **given, alpha_tangent=[0, 1, 0])
    assert_allclose(tangent, np.array(2 * ALPHA_GRAD[1], dtype), **close)


@pytest.mark.every_backend
def test_a_large_call_is_fused(remote, rng):
    p = rng.dirichlet(ALPHA, 100_000)
    right = -stats.dirichlet.logpdf(p.T, ALPHA).mean()
    assert remote.call("dirichlet_nll", alpha=ALPHA, p=p) == pytest.approx(right)
    with gradwire.default_device(remote):
        assert "fused" in gradwire.explain(
            lambda p: remote.call("dirichlet_nll", alpha=ALPHA, p=p)
        )(p)


@pytest.mark.every_backend
def test_indices_masks_constants_and_an_optional_tensor(remote):
    given = {"x": [1, 2, 3.5], "ids": [2, 1, 2], "mask": [True, False, True]}
    assert remote.call("picked", **given).tolist() == [350, 0, 350]
    assert remote.call("picked_grad", **given, out_grad=[1, 1, 2]).tolist() == [0, 0, 300]
    found = remote.call("picked_grad", **given, shift=1, out_grad=[1, 1, 2])
    assert found[1] == 4
    assert remote.call("picked_jvp", **given, shift=1, shift_tangent=2).tolist() == [2, 2, 2]


def test_a_bare_op_that_returns_a_dict(remote):
    x = np.array([1.0, 5, 3])
    assert remote.call("moments", x=x) == {"mean": 3, "squares": 35, "top": 1}
    assert_allclose(remote.call("moments_grad", x=x, mean_grad=3, squares_grad=1), 1 + 2 * x)
    assert remote.call("moments_jvp", x=x, x_tangent=x) == {
        "mean_tangent": 3,
        "squares_tangent": 70,
    }
    for wrong, words in [({}, "mean_grad or squares_grad"), ({"maen_grad": 1}, "'mean'")]:
        with pytest.raises(gradwire.InvalidArgumentError, match=words):
            remote.call("moments_grad", x=x, **wrong)


def test_attributes_follow_their_annotations(remote):
    assert remote.call("attributes", x=1).tolist() == [1, 0, np.inf, 0, 0, -1]
    given = {"count": 3.0, "flag": 1, "top": 2, "text": "é'\n", "mode": "b", "axes": [1, 4]}
    assert remote.call("attributes", x=1, **given).tolist() == [3, 1, 2, 3, 1, 5]
    for name, wrong in {"count": 1.5, "flag": 2, "top": None, "text": 1, "mode": "c"}.items():
        with pytest.raises(gradwire.InvalidArgumentError) as raised:
            remote.call("attributes", x=1, **{name: wrong})
        assert raised.value.field == name


def test_kept_tensors_and_built_in_ops(remote):
    out = remote.call("dirichlet_nll", alpha=ALPHA, p=remote.put(P))
    assert isinstance(out, gradwire.Array)
    assert out.numpy() == pytest.approx(NLL)
    assert remote.call("logsumexp", X=[[0, -np.inf]], axis=np.array([1])).tolist() == [0]
    assert remote.call("slogdet", x=np.eye(2)) == (1, 0)
    with pytest.raises(gradwire.UnknownOpError, match="dirichlet_nll"):
        remote.call("dirichlet_nl", alpha=ALPHA)


def test_map_jvp_and_complex_lists(remote):
    assert remote.map("where_largest", [[1, 2], {"x": [2, 1]}]) == [1, 0]
    along = remote.jvp("dirichlet_nll", alpha=remote.put(ALPHA), p=P, p_tangent=P)
    assert along.numpy() == pytest.approx(np.sum(P_GRAD * P))
    assert remote.call("solved", A=[[2]], url=[4j]).tolist() == [2j]
    with pytest.raises(gradwire.InvalidDTypeError, match="complex"):
        remote.call("solved_grad", A=[[2]], url=[4], out_grad=[1j])


def test_on_arrays_to_second_order(remote):
    def loss(alpha):
        return remote.call("dirichlet_nll", alpha=alpha, p=P.tolist(), scale=1)

    alpha, along = xp.asarray(ALPHA, device=remote), np.array([1.0, 0, 0])
    assert isinstance(loss(alpha), gradwire.Array)
    curvature = gradwire.jit(lambda a: gradwire.jvp(gradwire.grad(loss), [a], [along]))(alpha)
    assert_allclose(curvature[0], ALPHA_GRAD)
    trigamma = special.polygamma(1, [ALPHA[0], ALPHA.sum()])
    assert_allclose(curvature[1], along * trigamma[0] - trigamma[1])
    assert remote.call("moments", x=alpha)["top"].tolist() == 2


def test_the_async_client(server):
    async def both():
        async with gradwire.AsyncClient(server.url) as remote:
            lazy = await remote.call("dirichlet_nll", alpha=xp.asarray(ALPHA), p=P)
            return await lazy, await remote.call("dirichlet_nll", alpha=ALPHA, p=P)

    assert_allclose(asyncio.run(both()), NLL)


def test_a_step_whose_inputs_are_one_value(http):
    inputs = {"alpha": "w", "p": "w", "out_grad": 1}
    steps = [{"op": "dirichlet_nll_grad", "inputs": inputs, "out": ["a", "p"]}]
    reply = http.post(
        "/v1/run", json={"inputs": {"w": [0.25, 0.75]}, "steps": steps, "fetch": ["p"]}
    )
    assert_allclose(reply.json()["outputs"]["p"]["data"], [3, 1 / 3])


def test_loops(remote):
    assert remote.call("compound_grad", rate=0, out_grad=1, years=100_000) == 100_000
    assert remote.call("compound", rate=1, unrolled=True) == 1024
    with pytest.raises(gradwire.TooLargeError, match="scan"):
        remote.call("compound", rate=1, years=10**12, unrolled=True)


def test_a_size_that_follows_an_unknown_one_is_unknown(http):
    reply = http.post("/v1/ops/parts/shape", json={"x": {"shape": [-1, 3]}}).json()
    shapes = {name: x["shape"] for name, x in reply.items()}
    assert shapes == {"head": [-1, 3], "strided": [-1, 3], "tail": [-1, 3], "ends": [2, 3]}


def test_the_shape_route(http):
    reply = http.post("/v1/ops/moments/shape", json={"x": {"shape": [-1, 4, -1]}}).json()
    assert {k: x["shape"] for k, x in reply.items()} == {
        "mean": [-1, 4],
        "squares": [-1, 4],
        "top": [],
    }


@pytest.mark.parametrize(
    ("route", "fields", "status", "words"),
    [
        ("dirichlet_nll/forward", {"alpha": [1, 2], "p": [1, 2, 3]}, 422, "broadcast"),
        ("dirichlet_nll/grad", {"alpha": [1], "p": [1], "out_grad": [1, 1]}, 422, "out_grad"),
        ("dirichlet_nll/forward", {"alpha": [1], "p": [1], "scael": 1}, 422, "'scale'"),
        ("solved/forward", {"A": [[0]], "url": [1]}, 422, "solved: a matrix is singular"),
        ("picked/forward", {"x": [1, 2, 3], "ids": [3], "mask": [1]}, 422, "contains 3"),
        ("where_largest/grad", {"x": [1]}, 404, "no gradient"),
        ("faulty/forward", {"x": [1]}, 422, "needs how"),
        ("faulty/forward", {"x": [1], "how": "unpack"}, 422, "not enough values"),
        ("faulty/forward", {"x": [1], "how": "branch"}, 422, "xp.where"),
        ("faulty/forward", {"x": [1], "how": "read"}, 422, "cannot read"),
        ("faulty/forward", {"x": [1], "how": "file"}, 500, "log"),
        ("faulty/forward", {"x": [1], "how": "exit"}, 500, "log"),
    ],
)
def test_an_error_gives_the_cause_and_no_path(http, route, fields, status, words):
    reply = http.post(f"/v1/ops/{route}", json=fields)
    assert (reply.status_code, words in reply.text) == (status, True), reply.text
    assert not any(part in reply.text for part in (".py", "secret", str(FILE.parent)))


def test_it_is_traced_once_for_a_signature_and_holds_up_no_other_call(remote, tmp_path):
    log = tmp_path / "log"
    given = {"x": [1], "log": str(log), "seconds": 3}
    remote.call("dirichlet_nll", alpha=ALPHA, p=P)
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(remote.call, "noted", **given)
        wait_for(log.exists)
        assert remote.call("dirichlet_nll", alpha=ALPHA, p=P) == pytest.approx(NLL)
        assert not slow.done()
    assert remote.call("noted", **given) == remote.call("noted_grad", **given, out_grad=[1]) == 2
    remote.call("noted", x=[1, 2], log=str(log))
    assert len(log.read_text().split()) == 2
    assert "MainThread" not in log.read_text()


def test_the_catalogue_openapi_and_metrics(remote, http):
    ops = remote.ops()
    assert [op["name"] for op in ops[4:6]] == ["cumprod", "dirichlet_nll"]
    assert ops[5]["grad"]["outputs"] == ["alpha_grad", "p_grad"]
    document = http.get("/openapi.json").json()
    assert document["components"]["schemas"]["dirichlet_nll_request"]["required"] == ["alpha", "p"]
    for path, item in document["paths"].items():
        if path.startswith(("/v1/ops/dirichlet_nll/", "/v1/ops/picked/", "/v1/ops/attributes/")):
            example = item["post"]["requestBody"]["content"]["application/json"]["example"]
            assert http.post(path, json=example).status_code == 200, path
    wait_for(lambda: 'gradwire_calls_total{op="picked_grad"}' in http.get("/metrics").text)


def test_tritons_client(server):
    def infer(model, parameters=None, **arrays):
        inputs = [
            triton.InferInput(name, x.shape, "FP64").set_data_from_numpy(x)
            for name, x in arrays.items()
        ]
        return client.infer(model, inputs, parameters=parameters).as_numpy

    one = np.ones(())
    with triton.InferenceServerClient(server.url.removeprefix("http://")) as client:
        assert_allclose(infer("dirichlet_nll", {"scale": 0.5}, alpha=ALPHA, p=P)("out"), NLL / 2)
        gradients = infer("dirichlet_nll_grad", alpha=ALPHA, p=P, out_grad=one)
        assert_allclose(gradients("alpha_grad"), ALPHA_GRAD)
        assert_allclose(gradients("p_grad"), P_GRAD)
        assert {"moments", "picked_grad"} < {m["name"] for m in client.get_model_repository_index()}
        assert [x["optional"] for x in client.get_model_config("moments")["input"]] == [False]
        assert_allclose(infer("moments_grad", x=ALPHA, squares_grad=one)("x_grad"), 2 * ALPHA)
        assert infer("attributes", {"text": "12"}, x=one)("out")[3] == 2
        for model, names in {"dirichlet_nll": ["alpha", "p"], "moments": ["x"]}.items():
            assert [each["name"] for each in client.get_model_metadata(model)["inputs"]] == names


@pytest.mark.parametrize("op", ["moments", "dirichlet_nll", "total"])
def test_metadata_describes_the_default_call(server, op):
    with triton.InferenceServerClient(server.url.removeprefix("http://")) as client:
        for model in op, f"{op}_grad":
            assert_called_by_metadata(client, model)


def test_the_command_line(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRADWIRE_URL", server.url)
    for name, x in {"a": ALPHA, "p": P, "one": 1.0, "m": 2 * np.eye(3)}.items():
        np.save(name, x)
    Path("ids.json").write_text("[2]")
    np.save("mask", [True])
    for command in (
        "dirichlet_nll_grad a.npy --p p.npy --out-grad one.npy --scale 2 -o g.npy",
        "solved --A m.npy --field-url a.npy -o s.npy",
        "attributes one.npy --text 12 --flag --axes 1,2 -o t.npy",
        "picked a.npy --ids ids.json --mask mask.npy -o i.npy",
    ):
        assert main(["call", *command.split()]) == 0
    assert_allclose(np.load("g.alpha_grad.npy"), 2 * ALPHA_GRAD)
    assert_array_equal(np.load("s.npy"), ALPHA / 2)
    assert np.load("t.npy").tolist() == [1, 1, np.inf, 2, 0, 3]
    assert np.load("i.npy").tolist() == [400]
