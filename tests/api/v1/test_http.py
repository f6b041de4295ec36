"""The HTTP API as callers in other languages meet it."""

import base64
import json
import re
from http.client import parse_headers

import msgpack
import numpy as np
import pytest
from scipy import special

import gradwire
from support.callers import DIGAMMA, MIB, assert_digamma, connect, head, pack, unpack, values

MSGPACK = {"content-type": "application/msgpack"}
CUMPROD = "/v1/ops/cumprod/forward"
BINARY = np.array([[1, 2], [3, 4]], "<f8").tobytes()
SPEC = {"dtype": "float64", "shape": [2, 2]}
PRODUCTS = {"out": {**SPEC, "data": [1, 2, 3, 12]}}


@pytest.mark.parametrize(
    "body",
    [
        {"x": [[1, 2], [3, 4]], "dim": 1},
        {"X": [[1.0, 2], [3, 4]], "axis": -1.0, "dim": None, "reverse": None, "exclusive": 0},
        {"x": {"data": [[1, 2], [3, 4]], "lod": None, "shape": None}, "dim": 1},
        {"x": {"data": [1, 2, 3, 4], "shape": [2.0, 2], "lod": [], "pad": "   "}, "dim": 1},
        {"x": {**SPEC, "data": [[1, 2], [3, 4]]}, "dim": 1},
        {"x": {**SPEC, "data": base64.b64encode(BINARY).decode()}, "dim": 1},
        {"x": {**SPEC, "data": base64.encodebytes(BINARY).decode().replace("=", "")}, "dim": 1},
    ],
)
def test_spellings_of_one_call(http, body):
    assert http.post(CUMPROD, json=body).json() == PRODUCTS
    packed = http.post(CUMPROD, content=msgpack.packb(body), headers=MSGPACK)
    assert np.frombuffer(msgpack.unpackb(packed.content)["out"]["data"]).tolist() == [1, 2, 3, 12]


@pytest.mark.parametrize("text", ["++/APw==", "--_APw", "--_A\r\nPw==\r\n"])
def test_both_alphabets_of_base64(http, text):
    reply = http.post(
        CUMPROD, json={"x": {"dtype": "float32", "shape": [1], "data": text}, "dim": 0}
    )
    assert np.float32(reply.json()["out"]["data"]).tobytes() == b"\xfb\xef\xc0\x3f"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_as_curl_and_windows_send_it(http, encoding):
    body = '{"x": [[1, 2],\r\n\t[3, 4]], "dim": 1}\r\n'.encode(encoding)
    form = {"content-type": "application/x-www-form-urlencoded"}
    assert http.post(CUMPROD, content=body, headers=form).json() == PRODUCTS
    assert http.post(CUMPROD, content=iter([body[:9], body[9:]])).json() == PRODUCTS


def test_non_finite_values_and_negative_zero(http):
    body = '{"x": [0, -0, NaN, "NaN", Infinity, "-Infinity"]}'
    data = http.post("/v1/ops/digamma/forward", content=body).json()["out"]["data"]
    assert data == ["-Infinity", "Infinity", "NaN", "NaN", "Infinity", "NaN"]
    body = {"x": {"dtype": "float16", "shape": [], "data": "NaN"}, "offset": 1}
    reply = http.post("/v1/ops/diag/forward", json={**body, "padding_value": "-Infinity"})
    assert reply.json()["out"]["data"] == ["-Infinity", "NaN", "-Infinity", "-Infinity"]


def test_a_negative_zero_is_told_from_text_and_exponents_that_look_like_it(http):
    steps = '[{"op": "negative", "inputs": {"x": "a\\"-0,"}, "out": "-0"}]'
    body = f'{{"inputs": {{"a\\"-0,": [-0,2e-0,-0e1,-0]}}, "steps": {steps}, "fetch": ["-0"]}}'
    assert b'"-0":{"dtype":"float64","shape":[4],"data":[0.0,-2.0,0.0,0.0]}' in (
        http.post("/v1/run", content=body).content
    )


def test_json_numbers_are_read_exactly(http, rng):
    x = np.frombuffer(rng.bytes(8 * 500), np.float64)
    x = x[np.isfinite(x)].tolist()
    texts = [*map(repr, x), *(f"{each:.60e}" for each in x), "1" + "0" * 30, "-" + "9" * 400]
    body = f'{{"x": [{",".join(texts)}]}}'
    data = http.post("/v1/ops/stop_gradient/forward", content=body).json()["out"]["data"]
    assert data == [*x, *x, 1e30, "-Infinity"]
    body = f'{{"x": [1], "offset": 1, "padding_value": {"9" * 400}}}'
    assert http.post("/v1/ops/diag/forward", content=body).json()["out"]["data"][0] == "Infinity"


def test_complex_values_alternate(http):
    for x in ({"data": [1, 2, 3, 4]}, {"data": [[1, 2], [3, 4]], "shape": [2]}):
        body = {"X": {"dtype": "complex64", **x}, "Out@GRAD": [1, 1]}
        x_grad = http.post("/v1/ops/cumprod/grad", json=body).json()["x_grad"]
        assert x_grad == {"dtype": "complex64", "shape": [2], "data": [4, -4, 1, -2]}


@pytest.mark.parametrize("shift", range(4))
def test_a_bin_needs_no_alignment(http, rng, shift):
    x = rng.uniform(2, 9, 70_000)
    body = {"x": {"pad": bytes(shift), "dtype": "float64", "shape": x.shape, "data": x.tobytes()}}
    reply = http.post("/v1/ops/digamma/forward", content=msgpack.packb(body), headers=MSGPACK)
    out = np.frombuffer(msgpack.unpackb(reply.content)["out"]["data"])
    np.testing.assert_allclose(out, special.digamma(x), rtol=1e-14)


@pytest.mark.parametrize(
    ("content_type", "accept", "expected"),
    [
        ("application/json", "*/*", "json"),
        ("application/json", "application/x-msgpack", "msgpack"),
        ("application/json", "application/json;q=0.5, application/msgpack", "msgpack"),
        ("application/json", "text/html", "json"),
        ("Application/VND.msgpack; charset=binary", "*/*", "msgpack"),
        ("application/x-msgpack", "", "msgpack"),
        ("application/msgpack", "application/json, text/plain, */*", "json"),
        ("application/msgpack", "application/msgpack;q=0, */*", "json"),
    ],
)
def test_the_reply_follows_accept(http, content_type, accept, expected):
    body = json.dumps({"x": 2}) if "json" in content_type else msgpack.packb({"x": 2})
    reply = http.post(
        CUMPROD, content=body, headers={"content-type": content_type, "accept": accept}
    )
    assert reply.headers["content-type"] == f"application/{expected}"
    assert (json.loads if expected == "json" else msgpack.unpackb)(reply.content)["out"][
        "shape"
    ] == [1]


def test_reply_headers(http):
    first, second = (http.post(CUMPROD, json=body).headers for body in ({"x": 1}, {}))
    assert re.fullmatch(r"queue;dur=[\d.]+, compute;dur=[\d.]+", first["server-timing"])
    assert first["x-replica"] == second["x-replica"]
    assert first["x-request-id"] != second["x-request-id"]


def test_info_and_probes(http):
    info = http.get("/v1/info").json()
    assert (info["version"], info["device"]) == (gradwire.__version__, "cpu")
    assert info["limits"]["max_body_bytes"] == 2**30
    assert [http.get(probe).status_code for probe in ("/healthz", "/readyz")] == [200, 200]


def test_an_offer_to_upgrade_is_declined_and_the_body_kept(http):
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": ""}
    for padding in ("", " " * 2_000_000, ""):
        body = '{"x": [[1, 2], [3, 4]], "dim": 1' + padding + "}"
        assert http.post(CUMPROD, content=body, headers=offer).json() == PRODUCTS


def test_pipelined_requests_get_whole_replies_in_order(server):
    inputs = [values(size, seed) for seed, size in enumerate((64, 100_000, 64))]
    calls = [head(DIGAMMA, len(pack(x))) + pack(x) for x in inputs[:-1]]
    calls.append(head(DIGAMMA, len(pack(inputs[-1])), "Connection: close") + pack(inputs[-1]))
    with connect(server) as connection, connection.makefile("rb") as replies:
        connection.sendall(b"".join([b"HEAD /v1/info HTTP/1.1\r\nHost: x\r\n\r\n", *calls]))
        for x in (None, *inputs):
            assert replies.readline() == b"HTTP/1.1 200 OK\r\n"
            length = int(parse_headers(replies)["content-length"])
            if x is not None:
                assert_digamma(unpack(replies.read(length)), x)
        assert not replies.read()


@pytest.mark.parametrize("listed", [1, 10_000])
def test_a_large_bin_beside_an_envelope_of_any_size(http, listed):
    x = values(MIB)[: 20 * 10_000].reshape(-1, listed)
    body = pack(x, y={"dtype": "float32", "data": [0.5] * listed})
    reply = http.post("/v1/ops/add/forward", content=body, headers=MSGPACK)
    np.testing.assert_array_equal(unpack(reply.content), x + np.float32(0.5))


@pytest.mark.parametrize("name", ["redoc.standalone.js", "%2e%2e", "..%2fcore.py"])
def test_only_the_docs_pages_own_files_are_served(http, name):
    assert http.get(f"/docs/{name}").json()["code"] == "not_found"
