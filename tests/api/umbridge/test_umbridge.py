"""UM-Bridge, as its clients in each language write it."""

import base64
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest

from gradwire_service.api.paths import UM_BRIDGE
from gradwire_service.api.routes import ROUTES
from support.callers import logged, metric
from support.servers import serve, wait_for

MODELS = f"--ops={Path(__file__).with_name('models.py')}"
A, X = np.array([[1.0, 2, 3], [4, 5, 7]]), np.array([2.0, -1, 3])
MIXED = {"name": "mixed", "input": [A.ravel().tolist(), X.tolist(), [0.5]]}
LOG = {"name": "logarithm", "input": [[1, 2]], "outWrt": 0, "inWrt": 0}
KEY = "a-key/with%41odd@characters"


@pytest.fixture(scope="module")
def server():
    with serve(MODELS) as server:
        yield server


def post(http, path, fields, **options):
    """With no Content-Type."""
    return http.post(path, content=json.dumps(fields), **options)


def output(http, path, fields, **more):
    reply = post(http, path, fields | more)
    assert (reply.status_code, list(reply.json())) == (200, ["output"]), reply.text
    return reply.json()["output"]


def test_the_paths_are_those_of_the_routes():
    assert {route.path for route in ROUTES if route.path[1:2].isupper()} == UM_BRIDGE


def test_what_it_says_of_the_models(http):
    models = '["mixed","logarithm","picked","where_largest"]'
    assert http.get("/Info").text == f'{{"protocolVersion":1.0,"models":{models}}}'
    assert post(http, "/InputSizes", {"name": "mixed"}).json() == {"inputSizes": [6, 3, 1]}
    assert post(http, "/OutputSizes", {"name": "mixed"}).json() == {"outputSizes": [2, 1, 1]}
    for name, has in ("mixed", True), ("where_largest", False):
        support = {"Evaluate": True, "Gradient": has, "ApplyJacobian": has, "ApplyHessian": has}
        assert post(http, "/ModelInfo", {"name": name}).json() == {"support": support}


def test_the_four_operations(http):
    sens, vec = np.array([1.0, -2]), np.array([1.0, 0.5, 2])
    assert output(http, "/Evaluate", MIXED) == [(A @ X**2).tolist(), [11], [2]]
    assert output(http, "/Evaluate", MIXED, config={"scale": 2})[0] == (2 * A @ X**2).tolist()
    fields = MIXED | {"outWrt": 0, "sens": sens.tolist(), "vec": vec.tolist()}
    assert output(http, "/Gradient", fields, inWrt=0) == np.outer(sens, X**2).ravel().tolist()
    assert output(http, "/Gradient", fields, inWrt=2) == [0]
    assert output(http, "/Gradient", fields, inWrt=2, outWrt=1, sens=[2]) == [44]
    assert output(http, "/ApplyJacobian", fields, inWrt=1) == (A @ (2 * X * vec)).tolist()
    assert output(http, "/ApplyHessian", fields, inWrt1=1, inWrt2=1) == list(2 * sens @ A * vec)
    mixed = np.outer(sens, 2 * X * vec).ravel().tolist()
    assert output(http, "/ApplyHessian", fields, inWrt1=0, inWrt2=1) == mixed


def test_dtypes_and_sizes_that_follow_the_config(http):
    fields = {"name": "picked", "input": [[0.1, 0.2], [1.0], [1.0]]}
    assert output(http, "/Evaluate", fields) == [[float(np.float32(0.2))] * 2]
    fields["config"] = {"copies": 3}
    assert post(http, "/OutputSizes", fields).json() == {"outputSizes": [3]}
    assert output(http, "/Gradient", fields, outWrt=0, inWrt=0, sens=[1, 2, 4]) == [0, 7]


def test_what_matlab_and_r_write(http):
    fields = MIXED | {"input": [*MIXED["input"][:2], 0.5], "outWrt": 1, "inWrt": 2}
    assert output(http, "/Gradient", fields, sens=2) == [44]
    assert output(http, "/ApplyJacobian", fields, vec=2, config=[]) == [44]
    boxed = {"name": ["mixed"], "outWrt": [0], "inWrt": [1], "config": {"scale": [0]}}
    assert output(http, "/Gradient", fields | boxed, sens=[[1], [1]]) == [0, 0, 0]


def test_an_infinite_value_is_the_largest_double(http):
    largest = sys.float_info.max
    assert output(http, "/Evaluate", LOG, input=[[0, "Inf"]]) == [[-largest, largest]]


@pytest.mark.parametrize(
    ("path", "fields", "kind", "words"),
    [
        ("/Evaluate", {"name": "mixd"}, "ModelNotFound", "'mixed'"),
        ("/ModelInfo", {"name": "unsized"}, "ModelNotFound", "example"),
        ("/InputSizes", {"name": "digamma"}, "ModelNotFound", "operator's"),
        ("/Gradient", {"name": "where_largest"}, "UnsupportedFeature", "no derivatives"),
        ("/ApplyJacobian", {"name": "where_largest"}, "UnsupportedFeature", "no derivatives"),
        ("/ApplyHessian", {"name": "where_largest"}, "UnsupportedFeature", "no derivatives"),
        ("/Evaluate", [], "InvalidInput", "expected a map"),
        ("/Evaluate", {}, "InvalidInput", "name is"),
        ("/Evaluate", LOG | {"input": [1, 2]}, "InvalidInput", "sizes [2]"),
        ("/Evaluate", LOG | {"input": [[1, 2, 3]]}, "InvalidInput", "input[0] has 3 values"),
        ("/Evaluate", LOG | {"input": [[1, None]]}, "InvalidInput", "null"),
        ("/Evaluate", MIXED | {"input": [[1] * 6, [1] * 3, {"id": "a"}]}, "InvalidInput", "rate"),
        ("/Evaluate", LOG | {"confg": {}}, "InvalidInput", "'config'"),
        ("/Evaluate", LOG | {"config": {"x": [3, 4]}}, "InvalidInput", "'x' in config"),
        ("/Evaluate", MIXED | {"config": {"scale": "a"}}, "InvalidInput", "scale"),
        ("/OutputSizes", MIXED | {"config": 1}, "InvalidInput", "config is 1"),
        ("/Gradient", LOG, "InvalidInput", "needs sens"),
        ("/Gradient", LOG | {"sens": [1]}, "InvalidInput", "sens has 1"),
        ("/Gradient", LOG | {"inWrt": -1}, "InvalidInput", "inWrt is -1"),
        ("/ApplyJacobian", LOG | {"vec": [1, 1], "outWrt": 1}, "InvalidInput", "outWrt is 1"),
        ("/Gradient", MIXED | {"inWrt": 0, "outWrt": 2}, "InvalidInput", "top is int64"),
        ("/Evaluate", LOG | {"input": [[1, -1]]}, "InvalidOutput", "out[1] is nan"),
        ("/Gradient", LOG | {"input": [[0, 1]], "sens": [1, 1]}, "InvalidOutput", "is inf"),
    ],
)
def test_errors(http, path, fields, kind, words):
    reply = post(http, path, fields)
    message = reply.json()["error"]["message"]
    assert reply.json() == {"error": {"type": kind, "message": message}}
    assert reply.status_code == (500 if kind == "InvalidOutput" else 400)
    assert words in message


@pytest.mark.parametrize(
    ("headers", "status", "kind"),
    [
        ({"origin": "https://pages.example"}, 403, "ForbiddenOrigin"),
        ({"origin": "null", "content-type": "text/plain"}, 403, "ForbiddenOrigin"),
        ({"host": "pages.example"}, 401, "Unauthorized"),
    ],
)
def test_another_sites_page_cannot_call_a_server_without_keys(http, headers, status, kind):
    for reply in post(http, "/Evaluate", LOG, headers=headers), http.get("/Info", headers=headers):
        assert (reply.status_code, reply.json()["error"]["type"]) == (status, kind)


@pytest.mark.slow
def test_keys_limits_and_logs(tmp_path):
    (keys := tmp_path / "keys").write_text(f"alice:{KEY}\n")
    flags = MODELS, f"--api-keys-file={keys}", "--max-json-values=64"
    with serve(*flags) as server, httpx.Client(base_url=server.url, trust_env=False) as http:
        for header in "", "Basic !", "Basic é", f"Basic {base64.b64encode(KEY.encode()).decode()}":
            refused = http.get("/Info", headers={"authorization": header.strip().encode()})
            assert (refused.status_code, refused.json()["error"]["type"]) == (401, "Unauthorized")
            assert "Basic" in refused.headers["www-authenticate"]
        assert http.get("/Info", headers={"authorization": f"Bearer {KEY}"}).status_code == 200

        http.auth = "anyone", KEY
        elsewhere = http.get("/v1/ops")
        assert (elsewhere.status_code, elsewhere.headers["www-authenticate"]) == (401, "Bearer")
        reply = post(http, "/Gradient", LOG | {"sens": [1, 1]})
        assert reply.json() == {"output": [1, 0.5]}
        assert "compute" in reply.headers["server-timing"]
        assert logged(server, reply.headers["x-request-id"])[-1]["caller"] == "alice"
        fields = {"name": "picked", "input": [[1, 2], 1, 1], "config": {"copies": 65}}
        reply = post(http, "/Evaluate", fields)
        assert (reply.status_code, reply.json()["error"]["type"]) == (413, "TooLarge")
        assert KEY not in server.log


def test_a_reply_has_the_ops_version(http):
    version = http.get("/v1/ops/logarithm").json()["version"]
    for path in "/Evaluate", "/Gradient":  # which lacks sens, and so fails
        assert post(http, path, LOG).headers["x-op-version"] == version
    for route in "value_and_grad", "jacobian", "hessian", "hvp":
        reply = http.post(f"/v1/ops/logarithm/{route}", json={"x": 1})
        assert reply.headers["x-op-version"] == version
    assert "x-op-version" not in http.post("/v1/ops/log/hessian", json={"x": 1}).headers


@pytest.mark.slow
def test_calls_at_once_each_get_their_own_answer(http):
    def call(x):
        return post(http, "/Gradient", LOG | {"input": [[x, 2]], "sens": [1, x]}).json()

    with ThreadPoolExecutor(16) as pool:
        failed, *replies = pool.map(call, range(64))
    assert failed["error"]["type"] == "InvalidOutput"
    assert replies == [{"output": [1 / x, x / 2]} for x in range(1, 64)]


def test_a_call_counts_as_its_ops(server, http):
    before = metric(server, "calls_total", op="logarithm_jvp")
    assert output(http, "/ApplyJacobian", LOG, vec=[1, 1]) == [1, 0.5]
    wait_for(lambda: metric(server, "calls_total", op="logarithm_jvp") == before + 1)
