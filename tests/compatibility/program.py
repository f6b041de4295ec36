"""A user's program that does what the docs of commit 01cee91 describe. It must work unedited.

It calls the server at GRADWIRE_URL with GRADWIRE_API_KEY, and writes files in the current folder.
"""

import asyncio
import json
import os
import pickle
import subprocess
import sys

import httpx
import msgpack
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import gradwire

URL, KEY = os.environ["GRADWIRE_URL"], os.environ["GRADWIRE_API_KEY"]
X = np.array([[0.25, 0.5, 0.75], [0.125, 0.375, 0.625]])
ONES = np.ones_like(X)


def single_ops(remote):
    assert_allclose(remote.digamma(X), special.digamma(X))
    assert_allclose(remote.erfinv(X.T), special.erfinv(X.T))
    assert_allclose(remote.logsumexp(X, 1, True), special.logsumexp(X, 1, keepdims=True))
    assert_allclose(remote.logsumexp(X, dim=[0], reduce_all=True), special.logsumexp(X))
    assert_array_equal(remote.diag([1, 2], 0, 9), [[1.0, 9], [9, 2]], strict=True)
    assert_array_equal(
        remote.cumprod([2, 3, 4], 0, "float32", reverse=True), np.float32([24, 12, 4]), strict=True
    )
    assert_allclose(remote.matmul(X, X.T), X @ X.T)
    assert_array_equal(remote.take(X, [2, 0], axis=1), X[:, [2, 0]])
    assert_array_equal(remote.slice(X, [1], [0], [3], [2]), X[:, ::2])
    assert remote.digamma(gradwire.LoDTensor(np.ones(5), [[0, 2, 5]])).lod == [[0, 2, 5]]
    assert_allclose(
        remote.map("logsumexp", [X, 2 * X], concurrency=2, axis=0), special.logsumexp([X, 2 * X], 1)
    )
    overwritten = X.copy()
    assert remote.erfinv_(overwritten) is overwritten
    assert_allclose(overwritten, special.erfinv(X))


def derivatives(remote):
    assert_allclose(remote.digamma_grad(x=X, out_grad=ONES), special.polygamma(1, X))
    by_out = remote.erfinv_grad(out=special.erfinv(X), out_grad=ONES)
    assert_allclose(by_out, remote.erfinv_grad(x=X, out_grad=ONES))
    assert_allclose(remote.logsumexp_grad(x=X, out_grad=[1, 1], axis=1), special.softmax(X, 1))
    assert_array_equal(remote.cumprod_grad(x=[2, 3, 4], out_grad=[1, 1, 1]), [16, 10, 6])
    spec = gradwire.TensorSpec(np.dtype("float64"), (2, 2))
    assert_array_equal(remote.diag_grad(x=spec, out_grad=[1, 2]), [[1, 0], [0, 2]])
    x_grad, y_grad = remote.multiply_grad(x=X, y=2.0, out_grad=ONES)
    assert (x_grad.tolist(), y_grad.item()) == ((2 * ONES).tolist(), X.sum())
    assert_allclose(remote.jvp("cumsum", x=X, x_tangent=ONES, axis=1), ONES.cumsum(1))


def descriptions(remote):
    assert remote.url.rstrip("/") == URL
    assert remote.info()["device"] == "cpu"
    assert "cumprod" in [op["name"] for op in remote.ops()]
    spec = remote.infer_shape("logsumexp", (-1, 5), "float32", axis=1)
    assert (spec.dtype, spec.shape, spec.lod) == (np.float32, (-1,), ())


def kept_tensors(remote):
    kept = remote.put(X)
    assert (kept.dtype, kept.shape, len(kept)) == (X.dtype, X.shape, 2)
    assert_allclose(
        ((1 - 2 * kept) / 3 @ -(kept.T**2))[0, ::-1].numpy(), ((1 - 2 * X) / 3 @ -(X.T**2))[0, ::-1]
    )
    assert_allclose(np.asarray(remote.digamma(kept)), special.digamma(X))
    assert float(remote.sum(kept)) == X.sum()
    with gradwire.Client(session=remote.session) as other:
        assert kept.id in [each.id for each in other.tensors()]
    kept.delete()
    with pytest.raises(gradwire.UnknownTensorError):
        kept.numpy()


def errors(remote):
    with pytest.raises(ValueError, match="dim") as refusal:
        remote.cumprod([1, 2], dim=1)
    error = refusal.value
    assert type(error) is gradwire.InvalidArgumentError
    assert (error.code, error.field, error.status) == ("invalid_argument", "dim", 422)
    assert error.request_id
    assert pickle.loads(pickle.dumps(error)).field == "dim"
    with pytest.raises(gradwire.InvalidShapeError):
        remote.diag(np.ones((2, 2, 2)))
    with pytest.raises(gradwire.InvalidDTypeError):
        remote.digamma([1j])
    with pytest.raises(gradwire.UnknownOpError):
        remote.infer_shape("no_such_op", (1,))
    with (
        gradwire.Client(URL, api_key="wrong", timeout=30, retries=0) as stranger,
        pytest.raises(gradwire.UnauthorizedError),
    ):
        stranger.digamma(1)


async def with_asyncio():
    async with gradwire.AsyncClient() as remote:
        diagonal, zero = await asyncio.gather(remote.diag(X), remote.erfinv(0))
        assert (diagonal.tolist(), zero.item()) == ([0.25, 0.375], 0)
        kept = await remote.put(X)
        assert_array_equal(await kept.numpy(), X)
        assert_array_equal(await (2 * kept + 1), 2 * X + 1)


def routes(http):
    def post(path, **body):
        return http.post(path, json=body).raise_for_status().json()

    def tensor(*data):
        return {"dtype": "float64", "shape": [len(data)], "data": list(data)}

    assert post("/v1/ops/cumprod/forward", X=[2, "Infinity"]) == {"out": tensor(2, "Infinity")}
    assert post("/v1/ops/cumprod/grad", x=[2, 3], out_grad=[1, 1]) == {"x_grad": tensor(4, 2)}
    assert post("/v1/ops/cumprod/jvp", x=[2, 3], x_tangent=[1, 0]) == {"out_tangent": tensor(1, 3)}
    assert post("/v1/ops/logsumexp/shape", x={"shape": [-1, 5]}, axis=1)["out"]["shape"] == [-1]

    kept = {"id": post("/v1/ops/negative/forward?keep=true", x=[-1, -2])["out"]["id"]}
    assert http.get(f"/v1/tensors/{kept['id']}").json() == tensor(1, 2)
    steps = [
        {"op": "pow", "inputs": {"x": "w", "y": 2}, "out": "a"},
        {"op": "sum", "inputs": {"x": "a"}, "attrs": {"axis": 0}, "out": "loss"},
    ]
    reply = post("/v1/run", inputs={"w": kept}, steps=steps, loss="loss", fetch=["w@GRAD"])
    assert reply == {"outputs": {"w@GRAD": tensor(2, 4)}}
    assert http.delete(f"/v1/tensors/{kept['id']}").status_code == 204

    body = msgpack.packb({"x": {"dtype": "float64", "shape": X.shape, "data": X.tobytes()}})
    reply = http.post(
        "/v1/ops/diag/forward", content=body, headers={"content-type": "application/msgpack"}
    )
    assert msgpack.unpackb(reply.content)["out"]["data"] == X.diagonal().tobytes()
    assert {"x-request-id", "x-replica", "server-timing"} <= set(reply.headers)

    x = {"name": "x", "shape": [2], "datatype": "FP64", "data": [2, 3]}
    assert post("/v2/models/cumprod/infer", inputs=[x])["outputs"][0]["data"] == [2, 6]
    problem = http.post("/v1/ops/cumprod/forward", json={"x": [1], "dim": 1}).json()
    assert (problem["status"], problem["code"], problem["field"]) == (
        422,
        "invalid_argument",
        "dim",
    )
    for path in ("/healthz", "/readyz", "/docs", "/v2", "/v2/health/ready", "/v2/models/diag"):
        http.get(path).raise_for_status()


def command_line():
    def run(command):
        return subprocess.check_output(
            [sys.executable, "-m", "gradwire", *command.split()], text=True
        )

    np.save("x.npy", X)
    run(f"call logsumexp x.npy --axis 1 -o out.npy --url {URL}")
    assert_allclose(np.load("out.npy"), special.logsumexp(X, 1))
    gradient = json.loads(run("call logsumexp_grad x.npy --out-grad out.npy --axis -1"))
    assert gradient["shape"] == [2, 3]
    assert "exclusive" in run("ops cumprod")


with gradwire.Client() as client:
    for part in (single_ops, derivatives, descriptions, kept_tensors, errors):
        part(client)
asyncio.run(with_asyncio())
with httpx.Client(
    base_url=URL, headers={"Authorization": f"Bearer {KEY}"}, timeout=60, trust_env=False
) as client:
    routes(client)
command_line()
